"""The records that make up the views, and the key under which each one stands.

Readers ignore fields and keys that they do not know, so a later release can add both.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Literal, TypeVar

import msgspec
from msgspec import Raw, Struct

from pinfold.errors import VerificationError
from pinfold.formats.canonical import Json
from pinfold.formats.entries import Labels, Protocol, RouteSpec, Tool
from pinfold.formats.views import Record

T = TypeVar("T", bound=Struct)

GATEWAYS = "gateway"  # the subject of every GatewayRecord
POLICY = "policy@"  # the key of the tenant's Policy, in the gateway view

# One of these and a name make a subject, under which `View.group` finds each version.
CARDS = "agent/"  # of peers too
ROUTES = "route/"
CARRIERS = "carrier/"
CALLERS = "caller/"
REVOKED = "revoked/"
STOPPED = "stopped/"


def card_key(name: str, version: str) -> str:
    return f"{CARDS}{name}@{version}"


def route_key(name: str, version: str) -> str:
    return f"{ROUTES}{name}@{version}"


def carrier_key(agent: str, route: str) -> str:
    return f"{CARRIERS}{agent}@{route}"


def stop_key(agent: str) -> str:
    return f"{STOPPED}{agent}@"


def publisher_key(key_id: str) -> str:
    return f"key/{key_id}@"


def gateway_key(name: str) -> str:
    return f"{GATEWAYS}@{name}"


def own_gateway_key(token_hash: str) -> str:
    """Gateway view: the GatewayRecord again, so that a gateway finds itself by its token."""
    return f"gateway-token/{token_hash}@"


def caller_key(token_hash: str) -> str:
    return f"{CALLERS}{token_hash}@"


def revocation_subject(kind: str, name: str) -> str:
    return f"{REVOKED}{kind}/{name}"


def revocation_key(kind: str, name: str, digest: str = "") -> str:
    """An entry is named with its digest; a key by its id, and a token by its hash, alone."""
    return f"{revocation_subject(kind, name)}@{digest}"


class CardRecord(Struct, frozen=True, kw_only=True):
    """Runtime view: an approved agent or peer. All but `card` is there to search by."""

    kind: Literal["agent", "peer"]
    name: str
    version: str  # the entry's: a peer's is counted
    card_version: str
    digest: str
    fingerprint: str
    signers: tuple[str, ...]  # ids of publisher keys; a peer has none
    skills: tuple[str, ...]
    tags: tuple[str, ...]
    card: Raw  # as signed, and only what the signatures cover

    @property
    def revocation(self) -> str:
        return revocation_key(self.kind, self.name, self.digest)


class KeyRecord(Struct, frozen=True):
    """Runtime view: a publisher key, and the name patterns it may sign for."""

    id: str
    jwk: Json
    names: tuple[str, ...]


class RouteRecord(Struct, frozen=True, kw_only=True):
    """Runtime view: a route's current version, without its upstream or its suspended tools."""

    name: str
    version: str
    digest: str
    protocol: Protocol
    agent: str | None
    description: str | None
    labels: Labels
    scopes: tuple[str, ...]
    instructions: str | None
    tools: tuple[Tool, ...]

    @classmethod
    def of(cls, backend: "BackendRecord") -> "RouteRecord":
        spec = backend.spec
        return cls(
            name=backend.name,
            version=backend.version,
            digest=backend.digest,
            protocol=spec.protocol,
            agent=spec.agent,
            description=spec.description,
            labels=spec.labels,
            scopes=spec.scopes,
            instructions=spec.instructions,
            tools=tuple(tool for tool in spec.tools if tool.name not in backend.suspended),
        )


class CarrierRecord(Struct, frozen=True):
    """Runtime view: a route that carries, or once carried, an agent.

    It outlasts the route, so that stopping a route never sends callers around the gateway.
    """

    agent: str
    route: str


class StopRecord(Struct, frozen=True):
    """Gateway view: a revocation, of a card or of its key, left this agent no approved card.

    The routes that carry the agent are stopped until a card is approved.
    """

    agent: str


class GatewayRecord(Struct, frozen=True):
    """Runtime view: a gateway, which serves the routes whose labels include its selector."""

    name: str
    url: str
    selector: Labels


class BackendRecord(Struct, frozen=True, kw_only=True):
    """Gateway view: a route version that is current or draining, with the grants it has now."""

    name: str
    version: str
    digest: str
    spec: RouteSpec
    suspended: tuple[str, ...] = ()  # tools that are gone, or whose schemas changed
    reworded: tuple[str, ...] = ()  # tools whose text at the upstream is not the approved text
    drains_until: float | None = None  # None for the current version


class CallerRecord(Struct, frozen=True, kw_only=True):
    """Gateway view: a runtime token."""

    hash: str
    name: str
    scopes: tuple[str, ...] = ()
    names: tuple[str, ...] = ("*",)
    expires_at: float | None = None


class Revocation(Struct, frozen=True, kw_only=True):
    """The gateway view has every revocation; the runtime view, those of what it ever held."""

    kind: Literal["agent", "route", "peer", "key", "token"]
    name: str
    version: str = ""
    digest: str = ""

    @property
    def key(self) -> str:
        return revocation_key(self.kind, self.name, self.digest)


def read(record: Record, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(record.body, type=shape)
    except (ValueError, RecursionError) as error:
        raise VerificationError(f"the record {record.key!r} is malformed: {error}") from None


def readable(records: Iterable[Record], shape: type[T]) -> Iterator[T]:
    """Leaves out those that are malformed."""
    for record in records:
        with suppress(VerificationError):
            yield read(record, shape)
