"""Pinfold as real processes: `Dev` is the embedded set-up, and `Cluster` the production one."""

import os
import shlex
import shutil
import subprocess
import sys
import urllib.error
import urllib.request
from contextlib import ExitStack
from functools import cached_property
from typing import NamedTuple

from pinfold import Registry
from pinfold.cli.client import Client
from pinfold.formats.api import Decided, Entry, NewGateway, NewToken, PublisherKey, Status
from pinfold.formats.cards import sign_card
from pinfold.formats.keys import generate_key
from pinfold_reconciler.demo.cards import trip_planner
from tests.support.ports import free_port
from tests.support.processes import Process, new_folder
from tests.support.servers import Nats, Postgres
from tests.support.waiting import eventually

PINFOLD = (sys.executable, "-m", "pinfold")


class Answer(NamedTuple):
    status: int | None  # None if nobody answered
    text: str


def http_get(url, timeout=5):
    try:
        with urllib.request.urlopen(url, timeout=timeout) as response:
            return Answer(response.status, response.read().decode())
    except urllib.error.HTTPError as refusal:
        with refusal:
            return Answer(refusal.code, refusal.read().decode())
    except OSError as error:
        return Answer(None, str(error))


def read_env(path):
    return dict(word.split("=", 1) for word in shlex.split(path.read_text()) if "=" in word)


def run_pinfold(*arguments, env=(), cwd=None, check=True):
    """One command, as a process."""
    done = subprocess.run(
        [*PINFOLD, *map(str, arguments)],
        env=os.environ | dict(env),
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert not check or done.returncode == 0, done.stdout + done.stderr
    return done


class Service(Process):
    """A `pinfold` command that takes --port, and is ready when /readyz says so."""

    def __init__(self, *arguments, env=None, port=None):
        port = port or free_port()
        super().__init__([*PINFOLD, *arguments, "--port", port], port=port, env=env)
        self.url = f"http://127.0.0.1:{port}"

    def is_ready(self):
        return http_get(f"{self.url}/readyz").status == 200

    def metric(self, name):
        """The sum of that metric's samples. `name` may go on into its labels."""
        lines = http_get(f"{self.url}/metrics").text.splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(name))


class Tenant:
    """What a tenant's people do, over the REST API. `admin` holds the settings of admin.env."""

    admin: dict

    @property
    def api(self):
        return Client(self.admin["PINFOLD_URL"], self.admin["PINFOLD_TOKEN"])

    @cached_property
    def approver(self):
        return self.new_token("test-approver", "approver")

    @cached_property
    def runtime(self):
        """The settings of an agent."""
        return self.new_token("test-runtime", "runtime")

    @cached_property
    def key(self):
        """A publisher key that is trusted for every name."""
        key = generate_key()
        self.api.post("/v1/keys", {"jwk": key.public_key.jwk, "names": ["*"]}, PublisherKey)
        return key

    def new_token(self, name, role, **grants):
        made = self.api.post("/v1/tokens", {"name": name, "role": role, **grants}, NewToken)
        return self.admin | {"PINFOLD_TOKEN": made.token}

    def new_gateway(self, name, url, **options):
        made = self.api.post("/v1/gateways", {"name": name, "url": url, **options}, NewGateway)
        return self.admin | {"PINFOLD_TOKEN": made.token}

    def cli(self, *arguments, env=None, **options):
        return run_pinfold(*arguments, env=env or self.admin, **options)

    def sdk(self, url=None, **options):
        """A Registry with the runtime token, to open with `async with`."""
        settings = self.runtime
        token, root = settings["PINFOLD_TOKEN"], settings["PINFOLD_TRUST_ROOT"]
        return Registry(url or settings["PINFOLD_URL"], token=token, trust_root=root, **options)

    def publish(self, card):
        """Signs and submits a card, or an example card of that name."""
        if isinstance(card, str):
            card = trip_planner("https://agents.example.com/", name=card)
        return self.api.post("/v1/agents", sign_card(card, self.key), Entry)

    def add_route(self, name, upstream, tools=("echo",), **options):
        body = {"name": name, "upstream": upstream, "tools": tools, **options}
        return self.api.post("/v1/routes", body, Entry)

    def decide(self, action, *entries):
        """As the approver, on entries or references. Returns the revision that has the decision."""
        client = Client(self.admin["PINFOLD_URL"], self.approver["PINFOLD_TOKEN"])
        targets = [{"ref": getattr(entry, "digest", entry)} for entry in entries]
        return client.post(
            "/v1/decisions", {"action": action, "targets": targets}, Decided
        ).revision

    def approve(self, *entries):
        return self.decide("approve", *entries)

    def status(self):
        return self.api.get("/v1/status", Status)


class Dev(Service, Tenant):
    """`pinfold dev`, with further arguments if any. `state` is its --dir."""

    def __init__(self, *arguments, env=None):
        gateway_port = free_port()
        super().__init__("dev", "--gateway-port", gateway_port, *arguments, env=env)
        self.gateway_url = f"http://127.0.0.1:{gateway_port}"
        self.state = self.folder / ".pinfold"

    @property
    def admin(self):
        return read_env(self.state / "admin.env")

    @property
    def runtime(self):
        return read_env(self.state / "runtime.env")


class Gateway(Service):
    """`pinfold gateway run`, with a cache of its own that outlives a restart."""

    def __init__(self, settings, *arguments, port=None):
        super().__init__("gateway", "run", *arguments, env=settings, port=port)
        self.cache = self.folder / "cache"
        self.env["PINFOLD_CACHE_DIR"] = self.cache

    @property
    def revision(self):
        return int(self.metric("pinfold_gateway_revision"))

    def wait_for(self, revision):
        eventually(lambda: self.revision >= revision)


class Cluster(Tenant):
    """`init`, `serve`, `reconcile` and `gateway run` on PostgreSQL and NATS, for the tenant acme.

    It starts its own `postgres` and `nats` unless it is given running ones; with a `pooler`, that
    stands in front of `postgres`. `registries`, `reconcilers` and `gateways` are Processes, and
    `registry`, `reconciler` and `gateway` the first of each. Clients are given those first ones.
    """

    def __init__(self, *, replicas=1, postgres=None, pooler=None, nats=None, env=None):
        self.postgres, self.pooler, self.nats = postgres, pooler, nats
        self._replicas, self._env = replicas, env or {}
        self._stack = ExitStack()

    def __enter__(self):
        try:
            self._start()
        except BaseException:
            self._stack.close()
            raise
        return self

    def __exit__(self, *_):
        self._stack.close()

    @property
    def services(self):
        return [*self.registries, *self.reconcilers, *self.gateways]

    def own(self, process):
        """Has a process closed with the cluster."""
        self._stack.callback(process.close)
        return process

    def operate(self, *arguments, **options):
        """Runs a command that needs the database and the keys."""
        return run_pinfold(*arguments, env=self.env, cwd=self.folder, **options)

    def add_tenant(self, name):
        self.operate("tenant", "add", name, "--out", name, "--allow-network", "127.0.0.0/8")
        tenant = Tenant()
        tenant.admin = self._admin_of(name)
        return tenant

    def heal(self):
        """Thaws or restarts whatever a test stopped, and waits until all of it is ready."""
        servers = [self.postgres, self.pooler, *getattr(self.nats, "nodes", [self.nats])]
        start_together([*filter(None, servers), *self.services])

    def _start(self):
        self.folder = new_folder()
        self._stack.callback(shutil.rmtree, self.folder)
        self.postgres = self.postgres or self._stack.enter_context(Postgres())
        self.nats = self.nats or self._stack.enter_context(Nats())
        self.database = self.postgres.create_database()
        self.nats_env = getattr(self.nats, "env", None) or {"PINFOLD_NATS_URL": self.nats.url}
        self.env = {
            "PINFOLD_DATABASE_URL": (self.pooler or self.postgres).url(self.database),
            "PINFOLD_KEY_DIR": str(self.folder / "keys"),
            **self.nats_env,
            **self._env,
        }
        self.operate("init", "--tenant", "acme", "--out", "acme", "--allow-network", "127.0.0.0/8")

        copies = range(self._replicas)
        self.registries = [self.own(Service("serve", env=self.env)) for _ in copies]
        self.reconcilers = [self.own(Service("reconcile", env=self.env)) for _ in copies]
        self.registry, self.reconciler = self.registries[0], self.reconcilers[0]
        self.admin = self._admin_of("acme")
        start_together([*self.registries, *self.reconcilers])

        ports = [free_port() for _ in copies]
        self.gateway_url = f"http://127.0.0.1:{ports[0]}"
        settings = self.new_gateway("main", self.gateway_url) | self.nats_env | self._env
        self.gateways = [
            self.own(Gateway(settings | {"PINFOLD_URL": registry.url}, port=port))
            for registry, port in zip(self.registries, ports, strict=True)
        ]
        self.gateway = self.gateways[0]
        start_together(self.gateways)

    def _admin_of(self, tenant):
        return read_env(self.folder / tenant / "admin.env") | {"PINFOLD_URL": self.registry.url}


def start_together(processes):
    for process in processes:
        process.thaw()
        process.start(wait=False)
    for process in processes:
        process.wait_until_ready()
