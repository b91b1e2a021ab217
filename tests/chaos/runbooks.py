"""Runs the commands of docs/operations.md as they are written, and checks what each promises.

What the page leaves to prose, such as stopping a service, is done here.
"""

import asyncio
import json
import os
import re
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from pinfold import Registry
from pinfold.cli.client import Client
from pinfold.errors import TokenRefusedError
from pinfold_reconciler.demo.cards import trip_planner
from tests.support import eventually, free_port, programs
from tests.support.calls import echo, listed_tools
from tests.support.deployments import Service, http_get, start_together
from tests.support.mcp_servers import McpServer
from tests.support.servers import Nats, Postgres

PAGE = programs.ROOT / "docs" / "operations.md"


class Operator:
    """One shell, whose variables last from each command to the next."""

    def __init__(self, stack):
        self._enter = stack.enter_context
        self._own = stack.callback
        self.folder = Path(self._enter(tempfile.TemporaryDirectory()))
        self.postgres, self.nats = self._enter(Postgres()), self._enter(Nats())
        self.upstream = self._enter(McpServer())
        self.ports = {example: free_port() for example in (8700, 8701, 8702)}
        self.url, self.gateway_url = (f"http://127.0.0.1:{self.ports[p]}" for p in (8700, 8701))
        self.blocks = _blocks(self._on_loopback(PAGE.read_text()))
        self.services = {}
        tools = Path(programs.postgres_tool("pg_dump")).parent
        path = os.pathsep.join(map(str, (Path(sys.executable).parent, tools, os.environ["PATH"])))
        self.env = os.environ | {"PATH": path, "XDG_CACHE_HOME": str(self.folder / "cache")}

    def follow(self, heading):
        """Runs the next block under that heading, and returns what it printed."""
        return self.shell("\n".join(self.blocks[heading].pop(0)))

    def shell(self, script):
        done = subprocess.run(
            ["bash", "-ec", f"{script}\nenv -0 > variables"],
            env=self.env,
            cwd=self.folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert done.returncode == 0, f"{script}\n{done.stdout}{done.stderr}"
        pairs = (self.folder / "variables").read_text().split("\0")[:-1]
        self.env = dict(pair.split("=", 1) for pair in pairs)
        return done.stdout

    def launch(self, name, port, lines, without=()):
        service = self.services[name] = Service(env=self.env, port=self.ports[port])
        self._own(service.close)
        steps = [f"cd {self.folder}", *(f"unset {variable}" for variable in without), *lines[:-1]]
        service.command = ["bash", "-ec", "\n".join([*steps, f"exec {lines[-1]}"])]

    def token(self, name):
        return (self.folder / f"{name}.token").read_text().strip()

    def acting_as(self, name, command):
        return self.shell(f"PINFOLD_TOKEN={self.token(name)} pinfold {command}")

    def add_route(self, name, options=""):
        self.shell(f"pinfold route add {name} --upstream {self.upstream.url} --tool echo {options}")
        self.acting_as("reviewer", f"approve route/{name} --wait")

    def add_card(self, version):
        card = trip_planner("https://agents.example.com/", version=version)
        (self.folder / "card.json").write_text(json.dumps(card))
        self.shell(f"pinfold sign card.json --key travel.pem --out {version}.json")
        self.acting_as("travel-ci", f"publish {version}.json")
        self.acting_as("reviewer", f"approve agent/trip-planner@{version}")

    def status_of(self, route, token=None):
        answer = listed_tools(self.gateway_url, route, token or self.token("planner"))
        return 200 if answer == ["echo"] else answer

    def is_refused(self, token):
        try:
            Client(self.url, token).send("GET", "/v1/identity")
        except TokenRefusedError:
            return True
        return False

    def check_agent(self, route="tools", cache="agent"):
        """An agent starts, resolves the honest card and calls a tool."""
        urls, root = [self.url, self.gateway_url], self.env["PINFOLD_TRUST_ROOT"]

        async def work():
            settings = {"token": self.token("planner"), "trust_root": root}
            async with Registry(urls, cache=self.folder / cache, **settings) as registry:
                await registry.refresh()
                card = await registry.resolve("trip-planner")
                return card.version, await echo(registry.pin(), route, "hello")

        assert asyncio.run(work()) == ("1.0.0", "hello")

    def wait_for_gateway(self):
        def is_level():
            status = json.loads(self.shell("pinfold status --json"))
            return self.services["gateway"].metric("pinfold_gateway_revision") == status["revision"]

        eventually(is_level)

    def _on_loopback(self, text):
        for example, ours in {
            r"postgresql://\S+": self.postgres.url(),
            r"nats://\S+": self.nats.url,
            r"https://registry\.example\.com": self.url,
            r"https://gateway\.example\.com": self.gateway_url,
            r"10\.20\.0\.0/16": "127.0.0.0/8",
            r"0\.0\.0\.0": "127.0.0.1",
            r"/(etc|var/lib)/pinfold": rf"{self.folder}/\1",
            **{f"--port {example}": f"--port {port}" for example, port in self.ports.items()},
        }.items():
            text = re.sub(example, ours, text)
        return text


def _blocks(text):
    """The commands of each block, by heading."""
    _, *parts = re.split(r"^#+ (.+)\n", text, flags=re.M)
    return {
        heading: [
            re.findall(r"^\$ (.+)", block, re.M)
            for block in re.findall(r"```console\n(.+?)```", body, re.S)
        ]
        for heading, body in zip(parts[::2], parts[1::2], strict=True)
    }


def setting_up(op):
    op.follow("Setting up")
    serve, reconcile = op.blocks["Setting up"].pop(0)
    op.launch("registry", 8700, [serve])
    op.launch("reconciler", 8702, [reconcile])
    start_together(op.services.values())
    op.follow("Setting up")
    withheld = ("PINFOLD_DATABASE_URL", "PINFOLD_KEY_DIR")
    op.launch("gateway", 8701, op.blocks["Setting up"].pop(0), withheld)
    start_together(op.services.values())
    op.follow("Setting up")

    op.shell("pinfold keygen --out travel.pem; pinfold key add travel.pub.pem --names 'trip-*'")
    op.add_card("1.0.0")
    for route in ("tools", "bookings", "mistake"):
        op.add_route(route)
    op.check_agent()


def an_outage(op):
    failed = [op.postgres, op.nats, op.services["registry"], op.services["reconciler"]]
    for part in failed:
        part.kill()
    op.follow("An outage")
    eventually(lambda: op.status_of("bookings") == 403)
    assert http_get(f"{op.gateway_url}/readyz").status == 200
    op.check_agent(cache="empty-in-the-outage")
    start_together(failed[::-1])
    op.follow("An outage")
    eventually(lambda: op.status_of("bookings") == 410)


def backup_and_restore(op):
    op.follow("Backup and restore")
    op.add_route("late")
    op.shell("pinfold revoke route/mistake --wait")
    op.check_agent()
    for name in ("registry", "reconciler"):
        op.services[name].stop()
    op.shell('rm "$PINFOLD_KEY_DIR"/*; tar --extract --file keys.tar -C "$PINFOLD_KEY_DIR"')
    assert "route/late@1" in op.follow("Backup and restore").partition("lost")[2]
    start_together(op.services.values())
    op.add_route("late")
    op.check_agent("late")
    [mistake] = json.loads(op.shell("pinfold list --json --state revoked"))[-1:]
    assert (mistake["name"], op.status_of("mistake")) == ("mistake", 410)


def an_upgrade(op):
    op.follow("An upgrade")
    for service in op.services.values():
        assert service.stop() == 0
        service.start()
        op.check_agent()


def a_publisher_key(op):
    op.add_card("6.6.6")
    assert "stopped 0 approved cards" in op.follow("A publisher key")
    op.check_agent()


def the_online_key(op):
    keys = Path(op.env["PINFOLD_KEY_DIR"])
    [old] = keys.glob("online-*")
    op.follow("The online key")
    assert not old.exists()
    op.wait_for_gateway()
    op.check_agent()


def the_root_key(op):
    fingerprint = re.search(r"Fingerprint\W+(\S+)", op.follow("The root key"))[1]
    op.wait_for_gateway()
    op.check_agent()
    assert fingerprint != op.env["PINFOLD_TRUST_ROOT"]
    op.env["PINFOLD_TRUST_ROOT"] = op.services["gateway"].env["PINFOLD_TRUST_ROOT"] = fingerprint
    op.services["gateway"].restart()
    op.check_agent()


def an_admin_token(op):
    leaked = op.env["PINFOLD_TOKEN"]
    op.shell("pinfold token create backdoor --role admin; pinfold token revoke admin")
    assert "backdoor" in op.follow("An admin token")
    assert op.is_refused(leaked)


def a_publisher_token(op):
    leaked = op.token("travel-ci")
    op.acting_as("travel-ci", f"route add trip-tools --upstream {op.upstream.url} --tool echo")
    assert "route/trip-tools@1" in op.follow("A publisher token")
    assert op.is_refused(leaked) and not op.is_refused(op.token("travel-ci"))


def an_approver_token(op):
    leaked = op.token("reviewer")
    assert "route/late@2" in op.follow("An approver token")
    assert op.is_refused(leaked)


def a_runtime_token(op):
    leaked = op.token("planner")
    op.follow("A runtime token")
    eventually(lambda: op.status_of("tools", leaked) == 401)
    op.check_agent()


def a_gateway_token(op):
    leaked = op.token("gateway")
    op.follow("A gateway token")
    op.check_agent()
    op.services["gateway"].stop()
    op.services["gateway"].start()
    op.check_agent()
    op.follow("A gateway token")
    op.wait_for_gateway()
    op.check_agent()
    assert op.is_refused(leaked)


def an_upstream_secret(op):
    def last_credential():
        op.check_agent("crm")
        return op.upstream.requests[-1].headers.get("authorization")

    op.shell(
        'mkdir -p "$PINFOLD_SECRET_DIR/prod"; echo old > "$PINFOLD_SECRET_DIR/prod/crm-key"\n'
        f"pinfold policy allow --secret crm-key={op.upstream.url.removesuffix('/mcp')}\n"
        "echo new > new-crm-key"
    )
    op.add_route("crm", "--secret crm-key")
    assert last_credential() == "Bearer old"
    op.follow("An upstream secret")
    eventually(lambda: last_credential() == "Bearer new")


RUNBOOKS = (
    *(setting_up, an_outage, backup_and_restore, an_upgrade),
    *(a_publisher_key, the_online_key, the_root_key, an_admin_token, a_publisher_token),
    *(an_approver_token, a_runtime_token, a_gateway_token, an_upstream_secret),
)


def rehearse():
    """Yields the name of each runbook once it has held."""
    with ExitStack() as stack:
        operator = Operator(stack)
        for runbook in RUNBOOKS:
            runbook(operator)
            yield runbook.__name__
        assert not any(operator.blocks.values()), f"these were never run: {operator.blocks}"
