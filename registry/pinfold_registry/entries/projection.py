"""From the versions of one name to the records that clients see. Pure."""

from collections.abc import Callable, Iterator
from typing import Literal, cast

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from pinfold.formats.cards import read_card
from pinfold.formats.entries import PeerSpec, RouteSpec
from pinfold.formats.records import (
    BackendRecord,
    CardRecord,
    CarrierRecord,
    Revocation,
    RouteRecord,
    StopRecord,
    card_key,
    carrier_key,
    route_key,
    stop_key,
)
from pinfold.formats.snapshot import ViewName
from pinfold_registry.entries.lifecycle import Family, Version

Put = tuple[ViewName, str, Struct | None]
ContentOf = Callable[[Version], bytes]


def project(family: Family, changed: list[Version], content: ContentOf) -> Iterator[Put]:
    """The records to put, or to remove, now that these versions have changed."""
    for entry in changed:
        if entry.state == "revoked":
            revocation = Revocation(
                kind=entry.kind, name=entry.name, version=entry.version, digest=entry.digest
            )
            yield "gateway", revocation.key, revocation
            if entry.turn:  # agents do not learn the names of what was never served
                yield "runtime", revocation.key, revocation
    if once_served := [entry for entry in changed if entry.turn]:
        if once_served[0].kind == "route":
            yield from _routes(family, once_served, content)
        else:
            for entry in once_served:
                card = _card(entry, content(entry)) if entry.state == "approved" else None
                yield "runtime", card_key(entry.name, entry.version), card


def project_stops(family: Family, moved: list[Version]) -> Iterator[Put]:
    """Whether the agent's routes stop or start, now that these versions have changed state."""
    cards = [entry for entry in moved if entry.kind != "route"]
    for name in {entry.name for entry in cards if entry.state == "approved"}:
        yield "gateway", stop_key(name), None
    revoked = {e.name for e in cards if e.state == "revoked" or e.cause == "unsigned"}
    if revoked and not family.having("approved"):
        yield from (("gateway", stop_key(name), StopRecord(name)) for name in revoked)


def shrink(spec: RouteSpec, later: RouteSpec) -> RouteSpec:
    """A draining version, with no grant that a later version took away."""
    kept = {tool.name: tool for tool in later.tools}
    limits = [limit for limit in (spec.rate_limit, later.rate_limit) if limit]
    return replace(
        spec,
        tools=tuple(
            replace(tool, scopes=_union(tool.scopes, kept[tool.name].scopes))
            for tool in spec.tools
            if tool.name in kept
        ),
        scopes=_union(spec.scopes, later.scopes),
        resources=spec.resources and later.resources,
        prompts=spec.prompts and later.prompts,
        rate_limit=min(limits, default=None),
    )


def _routes(family: Family, changed: list[Version], content: ContentOf) -> Iterator[Put]:
    for entry in changed:
        yield "runtime", route_key(entry.name, entry.version), None
        yield "gateway", route_key(entry.name, entry.version), None
    live = [v for v in family.versions if v.state == "approved" or v.drains_until]
    if not live:
        return
    first = min(entry.turn for entry in live)
    later = None  # the grants that every version approved after this one has in common
    for entry in sorted(family.versions, key=lambda version: -version.turn):
        if entry.turn < first:
            break
        spec = msgspec.json.decode(content(entry), type=RouteSpec)
        later = spec = shrink(spec, later) if later else spec
        if entry.state == "approved" or entry.drains_until:
            yield from _route(entry, spec)


def _route(entry: Version, spec: RouteSpec) -> Iterator[Put]:
    key = route_key(entry.name, entry.version)
    rewritten = tuple(tool.name for tool in spec.tools if tool.own_description)
    backend = BackendRecord(
        name=entry.name,
        version=entry.version,
        digest=entry.digest,
        spec=spec,
        suspended=tuple(entry.suspended),
        reworded=_union(tuple(entry.reworded), rewritten),
        drains_until=entry.drains_until,
    )
    yield "gateway", key, backend
    if entry.state == "approved":
        yield "runtime", key, RouteRecord.of(backend)
        if spec.agent:
            carrier = CarrierRecord(spec.agent, entry.name)
            yield "runtime", carrier_key(spec.agent, entry.name), carrier


def signed_card(kind: str, content: bytes) -> bytes:
    """The card in an agent's or a peer's content."""
    if kind == "agent":
        return content
    return msgspec.json.encode(msgspec.json.decode(content, type=PeerSpec).card)


def _card(entry: Version, content: bytes) -> CardRecord:
    document = signed_card(entry.kind, content)
    card = read_card(msgspec.json.decode(document), fingerprint=entry.content_hash)
    return CardRecord(
        kind=cast(Literal["agent", "peer"], entry.kind),
        name=entry.name,
        version=entry.version,
        card_version=card.version,
        digest=entry.digest,
        fingerprint=card.fingerprint,
        signers=tuple(entry.signers),
        skills=tuple(card.skills),
        tags=tuple(card.tags),
        card=Raw(document),
    )


def _union(first: tuple[str, ...], second: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(first + second))
