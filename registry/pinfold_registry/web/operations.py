"""Turns a plain typed function into an endpoint.

Every endpoint states its permission here, and is authenticated before its body is read. The
function takes a `Call`, then any of `body`, `query` and the parameters in its path.
"""

import asyncio
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, get_type_hints
from urllib.parse import unquote

import msgspec
import structlog
from litestar import Response
from litestar.handlers import HTTPRouteHandler

from pinfold.formats.canonical import encode_json, parse_json, sha256, structure
from pinfold.formats.limits import KIB, check_size
from pinfold_registry.access.roles import Permission, require
from pinfold_registry.web.services import AnyRequest, Call, Services, bearer_token

Function = Callable[..., Awaitable[Any]]
Method = Literal["GET", "POST", "PUT", "DELETE"]

SMALL_BODY = 128 * KIB

log = structlog.get_logger()


@dataclass(frozen=True)
class Operation:
    function: Function
    method: Method
    path: str
    permission: Permission
    limit: int
    answer: Any  # the type of the answer, where the function returns it already encoded
    urgent: Callable[[Any], bool]

    @cached_property
    def hints(self) -> dict[str, Any]:
        return get_type_hints(self.function, include_extras=True)

    @cached_property
    def path_parameters(self) -> list[str]:
        return re.findall(r"{(\w+)", self.path)

    def handler(self) -> HTTPRouteHandler:
        async def handle(request: AnyRequest) -> Response[bytes]:
            return await self._handle(request)

        return HTTPRouteHandler(
            re.sub(r"{(\w+)}", r"{\1:str}", self.path),
            http_method=self.method,
            name=self.function.__name__,
            status_code=200,
            request_max_body_size=None,  # `_body` has the limit, and names it
        )(handle)

    async def _handle(self, request: AnyRequest) -> Response[bytes]:
        services = Services.of(request)
        holder = await services.authenticator.identify(bearer_token(request))
        actor = holder.actor
        require(actor, self.permission)
        arguments = {name: self._from_path(request, name) for name in self.path_parameters}
        if "query" in self.hints:
            arguments["query"] = parse_query(request, self.hints["query"])
        if "body" in self.hints:
            arguments["body"] = await self._body(request)
        if not self.urgent(arguments.get("body")):
            services.authenticator.count_request(actor)

        result = await self.function(Call(services, request, holder), **arguments)
        if self.method != "GET" and self.permission not in ("follow", "report"):
            log.info(self.function.__name__, tenant=actor.tenant, actor=actor.name)
        if result is None:
            return Response(b"", status_code=204)
        body = result if isinstance(result, bytes) else msgspec.json.encode(result)
        if self.method == "GET":
            return tagged(request, body, cache="private, no-cache")
        headers = {"cache-control": "no-store"}
        return Response(body, status_code=200, media_type="application/json", headers=headers)

    def _from_path(self, request: AnyRequest, name: str) -> Any:
        value = request.path_params[name]
        if self.path.endswith(f"{{{name}:path}}"):
            value = rest_of_path(request, self.path.count("/"))
        return structure(value, self.hints[name], f"the {name} in the path")

    async def _body(self, request: AnyRequest) -> Any:
        data = await read_body(request, self.limit)
        if len(data) > SMALL_BODY:
            return await asyncio.to_thread(self._parse, data)
        return self._parse(data or b"{}")

    def _parse(self, data: bytes) -> Any:
        value = parse_json(data, limit=self.limit, what="the request")
        encode_json(value, "the request")  # what could not be stored is refused here
        return structure(value, self.hints["body"], "the request")


def operation(
    method: Method,
    path: str,
    permission: Permission,
    *,
    limit: int = SMALL_BODY,
    answer: Any = None,
    urgent: Callable[[Any], bool] | bool = False,
) -> Callable[[Function], Operation]:
    """What is `urgent`, always or for some bodies, is never held up by the rate limit."""
    is_urgent = urgent if callable(urgent) else lambda _: urgent
    return lambda function: Operation(function, method, path, permission, limit, answer, is_urgent)


async def read_body(request: AnyRequest, limit: int) -> bytes:
    check_size(request.content_length or 0, limit, "the request")
    parts, size = [], 0
    async for part in request.stream():
        size += len(part)
        check_size(size, limit, "the request")
        parts.append(part)
    return b"".join(parts)


def parse_query(request: AnyRequest, shape: Any) -> Any:
    given = request.query_params.dict() if request.scope["query_string"] else {}
    values = {k: v if k == "label" else v[-1] for k, v in given.items() if v[-1]}
    return structure(values, shape, "the query", strict=False)


def rest_of_path(request: AnyRequest, slashes: int) -> str:
    """From the raw path, because routing tidies away slashes that may be part of a name."""
    return unquote(request.scope["raw_path"].decode("latin-1").split("/", slashes)[-1])


def tagged(request: AnyRequest, body: bytes, *, cache: str) -> Response[bytes]:
    """A JSON answer with an ETag, or 304 if the client has it."""
    headers = {"etag": f'"{sha256(body)}"', "cache-control": cache}
    if headers["etag"] in request.headers.get("if-none-match", ""):
        return Response(b"", status_code=304, headers=headers)
    return Response(body, status_code=200, media_type="application/json", headers=headers)
