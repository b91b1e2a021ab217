"""A `Registry` for unit tests. It uses no network, no disk and no background task."""

import inspect
import math
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Self, cast

import msgspec

from pinfold.errors import ConflictError, NotFoundError, PinExpiredError, ToolCallError
from pinfold.formats.canonical import Json, structure
from pinfold.formats.entries import RouteSpec, Tool
from pinfold.formats.keys import generate_key
from pinfold.formats.names import Ref, Slug
from pinfold.formats.records import CardRecord, RouteRecord
from pinfold.formats.snapshot import Snapshot, Update
from pinfold.formats.tools import check_definition
from pinfold.formats.verifier import GapError, Verifier
from pinfold.runtime.calls.channel import Channel
from pinfold.runtime.lookups.guard import Guard
from pinfold.runtime.pin import Pin
from pinfold.runtime.registry import TIMEOUT, Registry
from pinfold.runtime.route import Route
from pinfold.runtime.toolset import Toolset
from pinfold.testing import records
from pinfold.testing.publisher import Publisher

if TYPE_CHECKING:
    from a2a.types import AgentCard

Handler = Callable[..., Any]


class _Feed:
    """Takes each change from a publisher at once, through the real verifier."""

    refusal = error = cache_error = None
    connected = True

    def __init__(self, publisher: Publisher) -> None:
        self.token, self.tenant = publisher.token, publisher.tenant
        self.snapshot: Snapshot | None = None
        self.handlers: dict[str, Mapping[str, Handler]] = {}  # by the route's digest
        self._publisher = publisher
        self._verifier = Verifier(publisher.trust_root, publisher.tenant)
        self._kept: dict[str, Snapshot] = {}

    def publish(self, changes: Mapping[str, Any]) -> None:
        self._publisher.publish(changes)
        while not self.snapshot or self.snapshot.id != self._publisher.snapshot.id:
            with suppress(GapError):
                answer = self._publisher.answer(self._verifier.poll(shards=True))
                self.snapshot = self._verifier.accept(Update.parse(answer), time.time())

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *details: object) -> None:
        pass

    async def refresh(self, timeout: float) -> bool:
        return True

    def keep(self, snapshot: Snapshot) -> None:
        self._kept[snapshot.id] = snapshot

    async def recall(self, revision: str) -> Snapshot:
        if revision not in self._kept:
            raise PinExpiredError("this FakeRegistry did not export that pin")
        return self._kept[revision]


class _Channel:
    """Runs a test's functions in place of a gateway and its upstream."""

    def __init__(self, handlers: Mapping[str, Handler]) -> None:
        self._handlers = handlers

    async def call(self, params: Json, *_: object, **__: object) -> Json:
        if params["name"] not in self._handlers:
            raise ToolCallError(f"`add_route` was given no handler for {params['name']!r}")
        arguments = msgspec.json.decode(params["arguments"])
        value = self._handlers[params["name"]](**arguments)
        value = await value if inspect.isawaitable(value) else value
        if isinstance(value, str):
            return {"content": [{"type": "text", "text": value}]}
        return {"structuredContent": msgspec.json.decode(msgspec.json.encode(value))}


class _Pin(Pin):
    def _toolset_type(self) -> type[Toolset]:
        handlers = cast(_Feed, self._feed).handlers

        class FakeToolset(Toolset):
            def _channel(self, route: Route) -> Channel:
                return cast(Channel, _Channel(handlers[route.digest]))

        return FakeToolset


class FakeRegistry(Registry):
    """Open from the start. What a test adds is signed, approved and served at once.

    `rules` are those of `Registry`: `agents`, `routes`, `fingerprints`, `endpoints` and `verify`.
    """

    _pin_type = _Pin

    def __init__(self, *, tenant: str = "test", **rules: Any) -> None:
        self._fake = _Feed(Publisher(tenant))
        self._signer = generate_key()
        self._entries: dict[Ref, dict[str, CardRecord | RouteRecord]] = {}
        self._revoked: set[Ref] = set()
        self._attach(self._fake, Guard(**rules), math.inf, TIMEOUT)
        self._open = True
        gateway = records.gateway_records("fake", "https://gateway.invalid")
        self._fake.publish(gateway | records.key_records(self._signer.public_key))

    async def __aexit__(self, *details: object) -> None:
        """It stays open, so that code under test may enter and leave it as it likes."""

    def add_agent(self, card: "Json | AgentCard") -> str:
        """Serve a card, given as JSON of any A2A version or as an `AgentCard`. Gives its REF."""
        if not isinstance(card, dict):
            from google.protobuf.json_format import MessageToDict

            card = MessageToDict(card)
        served = records.agent_records(card, self._signer)
        [record] = served.values()
        ref = Ref("agent", record.name, record.version)
        if any(held.digest != record.digest for held in self._entries.get(ref, {}).values()):
            raise ConflictError(f"{ref} exists with other content: give it a new version")
        if ref in self._revoked:
            raise ConflictError(f"{ref} was revoked, which is final")
        self._entries[ref] = served
        self._fake.publish(served)
        return str(ref)

    def add_route(
        self,
        name: str,
        tools: Iterable[Json] = (),
        *,
        handlers: Mapping[str, Handler] | None = None,
        instructions: str | None = None,
    ) -> str:
        """Serve the next version of an MCP route, and give its REF.

        `tools` are MCP definitions. A handler takes its tool's arguments by name, and returns
        text or structured content; one without a definition is a tool that takes anything.
        """
        structure(name, Slug, "the route's name")
        definitions = {
            tool: {"name": tool, "inputSchema": {"type": "object"}} for tool in handlers or {}
        }
        for definition in tools:
            check_definition(definition)
            definitions[definition["name"]] = definition
        allowed = tuple(map(Tool, definitions.values()))
        spec = RouteSpec(
            upstream="https://upstream.invalid", tools=allowed, instructions=instructions
        )
        earlier = [ref for ref in self._entries if (ref.kind, ref.name) == ("route", name)]
        version = str(len(earlier) + 1)
        ref = Ref("route", name, version)
        served = self._entries[ref] = records.route_records(name, spec, version)
        [record] = served.values()
        self._fake.handlers[record.digest] = dict(handlers or {})
        self._fake.publish(dict.fromkeys(self._records(earlier)) | served)
        return str(ref)

    def withdraw(self, ref: str) -> None:
        """Hide `kind/name@version`, or every version of `kind/name`, from new pins."""
        self._fake.publish(dict.fromkeys(self._records(self._named(ref))))

    def revoke(self, ref: str) -> None:
        """Stop `kind/name@version`, or every version of `kind/name`, in running pins too."""
        refs = self._named(ref)
        self._revoked.update(refs)
        self._fake.publish(records.revoking(self._records(refs)))

    def _named(self, text: str) -> list[Ref]:
        for wanted in Ref.readings(text):
            if refs := [r for r in self._entries if wanted in (r, r._replace(version=None))]:
                return refs
        raise NotFoundError(f"{text!r} was never added")

    def _records(self, refs: Iterable[Ref]) -> dict[str, Any]:
        return {key: record for ref in refs for key, record in self._entries[ref].items()}
