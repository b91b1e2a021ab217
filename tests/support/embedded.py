"""A registry inside the test process, on a thread of its own: a new tenant costs milliseconds."""

import asyncio
import copy
import threading
from concurrent.futures import Future
from itertools import count

import httpx
import msgspec

from pinfold import Registry
from pinfold.formats.api import TokenRequest
from pinfold.formats.cards import sign_card
from pinfold.formats.keys import generate_key
from pinfold.formats.policy import Policy
from pinfold.formats.snapshot import ALL_VIEWS
from pinfold_reconciler.demo.cards import trip_planner
from pinfold_registry.access.tenants import new_tenant
from pinfold_registry.access.tokens import create_token
from pinfold_registry.outbound.client import Outbound
from pinfold_registry.outbound.secrets import LocalSecrets
from pinfold_registry.settings import Settings
from pinfold_registry.snapshots.history import read_snapshot
from pinfold_registry.snapshots.roots import create_root
from pinfold_registry.storage.schema import migrate
from pinfold_registry.storage.store import Store
from pinfold_registry.web.server import serving
from tests.support.mcp_servers import CANCEL_BOOKING, ECHO, GET_BOOKING

ROLES = ("admin", "publisher", "approver", "runtime")


class EmbeddedRegistry:
    def __init__(self, database_url, folder, port=0, **settings):
        self.port = port
        self.store = Store(Settings(database_url=database_url, key_dir=folder / "keys", **settings))
        self.root_key = folder / "root.pem"
        migrate(self.store.database)
        self.trust_root = create_root(self.store, self.root_key)
        self.numbers = count(1)

    def __enter__(self):
        self._started = Future()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._serve()), daemon=True)
        self._thread.start()
        self.url = self._started.result(60)
        self.http = httpx.Client(base_url=self.url, timeout=60)
        return self

    def __exit__(self, *_):
        self.http.close()
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join()
        self.store.__exit__()

    def replica(self):
        """Another server on the same database, with connections and locks of its own."""
        twin = copy.copy(self)
        twin.store, twin.port = Store(self.store.settings), 0
        return twin

    def run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(120)

    def sql(self, statement):
        with self.store.database.writing() as connection:
            result = connection.execute(statement)
            return result.all() if result.returns_rows else None

    def new_tenant(self, name=None, **policy):
        name = name or f"tenant-{next(self.numbers)}"
        with new_tenant(
            self.store, name, Policy(**{"networks": ("127.0.0.0/8",)} | policy)
        ) as commit:
            tokens = {role: create_token(commit, TokenRequest(role, role)).token for role in ROLES}
        return Tenant(self, name, tokens)

    async def _serve(self):
        self._loop, self._stop = asyncio.get_running_loop(), asyncio.Event()
        async with (
            Outbound(LocalSecrets.from_env()) as self.outbound,
            serving(self.store, self.outbound, host="127.0.0.1", port=self.port) as url,
        ):
            self._started.set_result(url)
            await self._stop.wait()


class Caller:
    """One credential. Calls return the JSON answer, having checked its status."""

    def __init__(self, http, token):
        self.http, self.token = http, token

    def send(self, method, path, body=None, headers=(), **options):
        headers = dict(headers) | ({"authorization": f"Bearer {self.token}"} if self.token else {})
        return self.http.request(method, path, json=body, headers=headers, **options)

    def call(self, method, path, body=None, *, status=200, **options):
        answer = self.send(method, path, body, **options)
        assert answer.status_code == status, answer.text
        return answer.json() if answer.content else None

    def get(self, path, status=200, **query):
        return self.call("GET", path, status=status, params=query)

    def post(self, path, body=None, status=200):
        return self.call("POST", path, body, status=status)

    def refused(self, path, body=None, *, status):
        """The text of the error."""
        problem = self.post(path, body, status)
        return "\n".join([problem["detail"], *problem["problems"]])

    def decide(self, action, entry, status=200, **body):
        return self.post(f"/v1/entries/{entry['digest']}/{action}", body, status)


class Tenant:
    def __init__(self, registry, name, tokens):
        self.registry, self.name = registry, name
        self.admin, self.publisher, self.approver, self.runtime = (
            Caller(registry.http, tokens[role]) for role in ROLES
        )
        self.key = self.new_key()

    def on(self, replica):
        twin = copy.copy(self)
        twin.registry = replica
        for role in ROLES:
            setattr(twin, role, Caller(replica.http, getattr(self, role).token))
        return twin

    def new_key(self, *names):
        key = generate_key()
        self.admin.post("/v1/keys", {"jwk": key.public_key.jwk, "names": names or ["*"]})
        return key

    def new_token(self, name, role, **grants):
        made = self.admin.post("/v1/tokens", {"name": name, "role": role, **grants})
        return Caller(self.registry.http, made["token"])

    def new_gateway(self, name="main"):
        made = self.admin.post("/v1/gateways", {"name": name, "url": "https://gateway.example.com"})
        return Caller(self.registry.http, made["token"])

    def set_policy(self, **changes):
        self.admin.call("PUT", "/v1/policy", self.admin.get("/v1/policy") | changes)

    def card(self, name="trip-planner", version="1.0.0", key=None, **changes):
        card = trip_planner("https://agents.example.com/", name=name, version=version) | changes
        return sign_card(card, key or self.key)

    def publish(self, *args, **options):
        return self.publisher.post("/v1/agents", self.card(*args, **options))

    def add_route(self, *args, **options):
        return self.publisher.post("/v1/routes", route(*args, **options))

    def approve(self, entry, **body):
        return self.approver.decide("approve", entry, **body)

    def show(self, entry):
        return self.admin.get(f"/v1/entries/{entry['digest']}")

    def states(self, name):
        return {e["version"]: e["state"] for e in self.admin.get("/v1/entries", name=name)["items"]}

    def sdk(self, **options):
        token, root = self.runtime.token, self.registry.trust_root
        return Registry(self.registry.url, token=token, trust_root=root, **options)

    def snapshot(self):
        store = self.registry.store
        with store.database.reading() as connection:
            return read_snapshot(connection, self.name, store.keyring)

    def served(self, view):
        assert view in ALL_VIEWS
        return {r.key: msgspec.json.decode(r.body) for r in self.snapshot().views[view]}


def route(name="bookings", tools=("echo",), **options):
    """A route that needs no server, since it brings its tools' definitions."""
    definitions = [ECHO, GET_BOOKING, CANCEL_BOOKING]
    body = {"name": name, "upstream": "https://tools.example.com/mcp", "definitions": definitions}
    return body | {"tools": list(tools)} | options
