"""A tenant's keys and entries, in the form that a batch takes."""

import time
from typing import Any

import msgspec
from sqlalchemy import Connection, Text, cast, select

from pinfold.formats.api import (
    Page,
    PeerSubmission,
    PublisherKey,
    Resource,
    RouteSubmission,
)
from pinfold.formats.canonical import Json
from pinfold.formats.entries import PeerSpec, RouteSpec
from pinfold_registry.access.publishers import trusted_keys
from pinfold_registry.entries.drafts import choice_of, options_of
from pinfold_registry.entries.lifecycle import Version
from pinfold_registry.entries.queries import read_contents
from pinfold_registry.storage.paging import Paging
from pinfold_registry.storage.tables import entries


def export_resources(connection: Connection, tenant: str, paging: Paging) -> Page[Resource]:
    """The keys, then what is approved or waits and has not expired: one of a route or peer."""
    other = entries.alias()
    replaced = (
        select(other.c.number)
        .where(other.c.tenant == tenant, other.c.family == entries.c.family)
        .where(
            (other.c.state == "approved")
            | ((other.c.state == "pending") & (other.c.number > entries.c.number))
        )
        .exists()
    )
    is_agent, is_signed = entries.c.kind == "agent", cast(entries.c.signers, Text) != "[]"
    waits = (entries.c.state == "pending") & ((is_agent & is_signed) | (~is_agent & ~replaced))
    query = select(entries).where(
        entries.c.tenant == tenant,
        (entries.c.state == "approved") | waits,
        entries.c.expires_at.is_(None) | (entries.c.expires_at > time.time()),
    )
    page = paging.page(connection, query, entries.c.number, Version)
    bodies = read_contents(connection, tenant, (entry.digest for entry in page.items))
    keys = [] if paging.cursor else trusted_keys(connection, tenant)
    return Page(
        [Resource("key", _declaration(key)) for key in keys]
        + [Resource(e.kind, _submission(e, bodies[e.digest])) for e in page.items],
        page.next,
    )


def _declaration(key: PublisherKey) -> Json:
    return {"jwk": key.jwk, "names": key.names} | (
        {"retired": True} if key.state == "retired" else {}
    )


def _submission(entry: Version, content: bytes) -> Any:
    if entry.kind == "agent":
        return msgspec.json.decode(content)
    if entry.kind == "peer":
        peer = msgspec.json.decode(content, type=PeerSpec)
        return msgspec.to_builtins(PeerSubmission(url=peer.url, key=peer.key, card=peer.card))
    spec = msgspec.json.decode(content, type=RouteSpec)
    choices = [choice_of(tool) for tool in spec.tools]
    route = RouteSubmission(
        **options_of(spec),
        name=entry.name,
        tools=tuple(c if c.scopes or c.description is not None else c.name for c in choices),
        definitions=[tool.definition for tool in spec.tools] if spec.protocol == "mcp" else None,
        instructions=spec.instructions,
        own_instructions=spec.own_instructions,
    )
    return msgspec.to_builtins(route)
