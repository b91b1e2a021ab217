"""The read half of the MCP Registry API, v0.1: each approved MCP route, at its gateway.

It is built from the runtime view, which holds no upstream.
"""

import asyncio
from bisect import bisect_right
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import islice
from operator import attrgetter
from typing import Annotated, Literal, NamedTuple

from msgspec import Meta, Struct, field
from sqlalchemy import Connection, func, select

from pinfold.errors import NotFoundError
from pinfold.formats.canonical import Json
from pinfold.formats.names import Text, permits
from pinfold.formats.records import ROUTES, GatewayRecord, read
from pinfold.formats.served import gateway_for, gateways_of
from pinfold.formats.views import Shard, View
from pinfold_registry.storage.audit import Act
from pinfold_registry.storage.paging import MAX_LIMIT
from pinfold_registry.storage.tables import audit
from pinfold_registry.web.catalogue.endpoints import endpoint
from pinfold_registry.web.services import Call

SCHEMA = "https://static.modelcontextprotocol.io/schemas/2025-12-11/server.schema.json"
DESCRIPTION_LENGTH = 100

_BY_NAME = attrgetter("route.name")
_AUTHORIZATION: Json = {
    "name": "Authorization",
    "value": "Bearer {token}",
    "isRequired": True,
    "variables": {
        "token": {"description": "A Pinfold runtime token", "isRequired": True, "isSecret": True}
    },
}


class ServersQuery(Struct, frozen=True, kw_only=True):
    cursor: Annotated[str, Meta(description="The `nextCursor` of the page before")] = ""
    limit: Annotated[int, Meta(ge=1, description=f"More than {MAX_LIMIT} means that many")] = 100
    search: Annotated[str, Meta(description="A part of the name")] = ""
    updated_since: datetime | None = None
    version: Annotated[str, Meta(description="`latest`, or an exact version")] = "latest"


class Remote(Struct, frozen=True):
    type: Literal["streamable-http"]
    url: str
    headers: list[Json]


class Server(Struct, frozen=True, kw_only=True):
    schema: str = field(name="$schema", default=SCHEMA)
    name: str
    title: str
    description: str
    version: str
    remotes: list[Remote]


class Standing(Struct, frozen=True, rename="camel"):
    published_at: datetime
    updated_at: datetime
    status: Literal["active"] = "active"
    is_latest: bool = True


class ServerResponse(Struct, frozen=True):
    server: Server
    meta: dict[str, Standing] = field(name="_meta")


class ServerPaging(Struct, frozen=True, rename="camel", omit_defaults=True):
    count: int
    next_cursor: str | None = None


class ServerList(Struct, frozen=True):
    servers: list[ServerResponse]
    metadata: ServerPaging


class _Route(Struct, frozen=True):
    """A RouteRecord, without reading its tools."""

    name: str
    version: str
    digest: str
    protocol: str
    description: str | None
    labels: dict[str, str]


class _Served(NamedTuple):
    route: _Route
    gateway: GatewayRecord


@endpoint("/v0.1/servers")
async def list_servers(call: Call, query: ServersQuery) -> ServerList:
    """List the approved MCP routes, by name."""
    return await call.read(_page, call.actor.names, await _served(call), query)


@endpoint("/v0.1/servers/{name:path}/versions")
async def list_server_versions(call: Call, name: Text) -> ServerList:
    """List a server's versions. Only the approved one is offered."""
    return ServerList([await _find(call, name, "latest")], ServerPaging(1))


@endpoint("/v0.1/servers/{name:path}/versions/{version}")
async def get_server(call: Call, name: Text, version: Text) -> ServerResponse:
    """A server's approved version, by its number or as `latest`."""
    return await _find(call, name, version)


async def _find(call: Call, name: str, version: str) -> ServerResponse:
    served, own_name = await _served(call), name.partition("/")[2]
    end = bisect_right(served, own_name, key=_BY_NAME)
    for found in served[max(0, end - 1) : end]:
        if (
            _server_name(call.actor.tenant, found.route) == name
            and version in ("latest", found.route.version)
            and permits(call.actor.names, own_name)
        ):
            return (await call.read(_describe, [found]))[0]
    raise NotFoundError(f"no approved server is named {name!r} and has the version {version!r}")


async def _served(call: Call) -> list[_Served]:
    view = (await call.feed.as_of(call.revision_id)).snapshot.views["runtime"]
    return await asyncio.to_thread(view.derive, _at_gateways)


def _at_gateways(view: View) -> list[_Served]:
    """By name, leaving out the routes that no gateway serves."""
    gateways = gateways_of(view)
    served = (
        _Served(route, gateway)
        for shard in view.shards
        for route in shard.derive(_mcp_routes)
        if (gateway := gateway_for(route.labels, gateways))
    )
    return sorted(served, key=_BY_NAME)


def _mcp_routes(shard: Shard) -> list[_Route]:
    routes = (read(r, _Route) for key, r in shard.records.items() if key.startswith(ROUTES))
    return [route for route in routes if route.protocol == "mcp"]


def _page(
    connection: Connection,
    tenant: str,
    names: tuple[str, ...],
    served: list[_Served],
    query: ServersQuery,
) -> ServerList:
    limit, search = min(query.limit, MAX_LIMIT), query.search.lower()
    fitting: Iterator[_Served] = (
        each
        for each in served[bisect_right(served, query.cursor, key=_BY_NAME) :]
        if search in _server_name(tenant, each.route).lower()
        and query.version in ("latest", each.route.version)
        and permits(names, each.route.name)
    )
    if since := query.updated_since:
        seconds = since.replace(tzinfo=since.tzinfo or UTC).timestamp()
        if _gateways_changed_at(connection, tenant) < seconds:
            recent = select(audit.c.digest).filter_by(tenant=tenant, action=Act.APPROVE)
            approved = set(connection.scalars(recent.where(audit.c.at >= seconds)))
            fitting = (each for each in fitting if each.route.digest in approved)
    found = list(islice(fitting, limit + 1))
    servers = _describe(connection, tenant, found[:limit])
    cursor = found[limit - 1].route.name if len(found) > limit else None
    return ServerList(servers, ServerPaging(len(servers), cursor))


def _describe(connection: Connection, tenant: str, served: list[_Served]) -> list[ServerResponse]:
    approvals = (
        select(audit.c.digest, func.max(audit.c.at))
        .filter_by(tenant=tenant, action=Act.APPROVE)
        .where(audit.c.digest.in_([each.route.digest for each in served]))
        .group_by(audit.c.digest)
    )
    approved_at: dict[str, float] = dict(connection.execute(approvals).all())
    moved_at = _gateways_changed_at(connection, tenant)

    def describe(route: _Route, gateway: GatewayRecord) -> ServerResponse:
        # An editor keeps the URL, so it is the one that follows each approval.
        remote = Remote("streamable-http", f"{gateway.url}/mcp/{route.name}", [_AUTHORIZATION])
        server = Server(
            name=_server_name(tenant, route),
            title=route.name,
            description=_shortened(route.description or "") or f"The tools of {route.name}",
            version=route.version,
            remotes=[remote],
        )
        published_at = approved_at.get(route.digest, moved_at)
        standing = Standing(
            datetime.fromtimestamp(published_at, UTC),
            datetime.fromtimestamp(max(published_at, moved_at), UTC),
        )
        return ServerResponse(server, {"io.modelcontextprotocol.registry/official": standing})

    return [describe(*each) for each in served]


def _gateways_changed_at(connection: Connection, tenant: str) -> float:
    """When any server's URL may last have changed."""
    changes = (Act.GATEWAY_ADD, Act.GATEWAY_UPDATE, Act.GATEWAY_REMOVE)
    query = select(func.max(audit.c.at)).filter_by(tenant=tenant, digest=None)
    return connection.scalar(query.where(audit.c.action.in_(changes))) or 0.0


def _server_name(tenant: str, route: _Route) -> str:
    return f"pinfold.{tenant}/{route.name}"


def _shortened(text: str) -> str:
    line = " ".join(text.split())
    return line if len(line) <= DESCRIPTION_LENGTH else line[: DESCRIPTION_LENGTH - 1] + "…"
