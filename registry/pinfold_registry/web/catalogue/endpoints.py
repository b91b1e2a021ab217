"""Who may read the catalogue, and how its paths are matched.

A token names its tenant. A caller without one names it in the path, under `/t/{tenant}`, and gets
the same refusal from a tenant that has not opted in as from one that does not exist.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, get_type_hints
from urllib.parse import unquote

import msgspec
from litestar import Response
from litestar.exceptions import NotFoundException
from litestar.handlers import HTTPRouteHandler
from msgspec import Struct
from sqlalchemy import Connection, select

from pinfold.errors import NotFoundError, TokenRefusedError
from pinfold.formats.api import Identity
from pinfold.formats.canonical import structure
from pinfold.formats.policy import Policy
from pinfold.formats.snapshot import Head
from pinfold.formats.tokens import TENANT_NAME
from pinfold_registry.access.roles import Permission, require
from pinfold_registry.access.tokens import Holder
from pinfold_registry.storage.tables import tenants
from pinfold_registry.web.operations import Function, parse_query, tagged
from pinfold_registry.web.problems import answer_problem
from pinfold_registry.web.services import AnyRequest, Call, Services, bearer_token

PUBLIC_PREFIX = "/t/{tenant}"
PERMISSION: Permission = "follow"
CACHE_SECONDS = 30  # so long may a cache go on showing what was revoked
ANONYMOUS = "pinfold:anonymous"  # no token can have this name

# Any origin is safe to allow: cookies count for nothing here.
_CORS = {
    "access-control-allow-origin": "*",
    "access-control-allow-methods": "GET, OPTIONS",
    "access-control-allow-headers": "Authorization, Content-Type, If-None-Match, *",
    "access-control-expose-headers": "ETag",
    "vary": "Authorization",
}
_PARAMETER = re.compile(r"{(\w+)(:path)?}")


class Missing(Struct, frozen=True):
    """A 404, as the MCP Registry API words it."""

    error: str


@dataclass(frozen=True)
class Endpoint:
    """A function of a `Call`, the parameters in its path and perhaps a `query`."""

    function: Function
    path: str
    answer: Any = None  # the type of the answer, where the function returns it already encoded

    @property
    def is_public(self) -> bool:
        return self.path.startswith(PUBLIC_PREFIX)

    @property
    def is_mcp(self) -> bool:
        return "/v0.1/" in self.path

    @cached_property
    def hints(self) -> dict[str, Any]:
        return {"tenant": str} | get_type_hints(self.function, include_extras=True)

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        def group(parameter: re.Match[str]) -> str:
            return f"(?P<{parameter[1]}>{'.+' if parameter[2] else '[^/]+'})"

        return re.compile(_PARAMETER.sub(group, self.path.replace(".", r"\.")) + "/?")

    @property
    def route(self) -> str:
        """Litestar decodes `%2F` before it routes, so it gets the path only as far as a name."""
        start = re.sub(r"{\w+:path}.*", "{rest:path}", self.path)
        return start.replace("{tenant}", "{tenant:str}")

    async def respond(self, request: AnyRequest, parameters: dict[str, str]) -> Response[bytes]:
        services = Services.of(request)
        holder = await _admit(services, request, parameters.pop("tenant", None))
        require(holder.actor, PERMISSION)
        services.authenticator.count_request(holder.actor)
        arguments = {
            name: structure(value, self.hints[name], f"the {name} in the path")
            for name, value in parameters.items()
        }
        if "query" in self.hints:
            arguments["query"] = parse_query(request, self.hints["query"])
        try:
            result = await self.function(Call(services, request, holder), **arguments)
        except NotFoundError as error:
            if not self.is_mcp:
                raise
            body = msgspec.json.encode(Missing(str(error)))
            return Response(body, status_code=404, media_type="application/json")
        body = result if isinstance(result, bytes) else msgspec.json.encode(result)
        audience = "private" if bearer_token(request) else "public"
        return tagged(request, body, cache=f"{audience}, max-age={CACHE_SECONDS}")


def endpoint(path: str, *, answer: Any = None) -> Callable[[Function], Endpoint]:
    return lambda function: Endpoint(function, path, answer)


def with_public_twins(*endpoints: Endpoint) -> list[Endpoint]:
    return [*endpoints, *(replace(each, path=PUBLIC_PREFIX + each.path) for each in endpoints)]


def catalogue_handler(endpoints: list[Endpoint]) -> HTTPRouteHandler:
    async def dispatch(request: AnyRequest) -> Response[bytes]:
        if request.method == "OPTIONS":
            return Response(b"", status_code=204)
        path = request.scope["raw_path"].decode("latin-1")
        for each in endpoints:
            if found := each.pattern.fullmatch(path):
                parameters = {name: unquote(text) for name, text in found.groupdict().items()}
                return await each.respond(request, parameters)
        raise NotFoundException

    async def catalogue(request: AnyRequest) -> Response[bytes]:
        try:
            response = await dispatch(request)
        except Exception as error:  # here, so that a browser may read the refusal too
            response = answer_problem(request, error)
        response.headers.update(_CORS)
        return response

    routes = list({each.route for each in endpoints})
    return HTTPRouteHandler(routes, http_method=["GET", "OPTIONS"], status_code=200)(catalogue)


async def _admit(services: Services, request: AnyRequest, tenant: str | None) -> Holder:
    token = bearer_token(request)
    if token or tenant is None:
        holder = await services.authenticator.identify(token)
        if tenant in (None, holder.actor.tenant):
            return holder
    if tenant and re.fullmatch(TENANT_NAME, tenant):
        revision_id = await services.store.read(_public_revision, tenant)
        if revision_id:
            return Holder(Identity(tenant, ANONYMOUS, "runtime"), revision_id)
    raise TokenRefusedError("there is no anonymous catalogue here: send a token of that tenant")


def _public_revision(connection: Connection, tenant: str) -> str | None:
    query = select(tenants.c.policy, tenants.c.head).where(tenants.c.name == tenant)
    row = connection.execute(query).first()
    if row and msgspec.json.decode(row.policy, type=Policy).anonymous_catalogue:
        return msgspec.json.decode(row.head, type=Head).id
    return None
