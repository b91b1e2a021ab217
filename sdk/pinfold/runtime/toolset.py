"""The approved tools of some pinned routes, to show to a model and to call."""

import asyncio
import inspect
import json
import re
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any, Self

import aiohttp
import msgspec

from pinfold.errors import (
    ConflictError,
    InvalidInputError,
    NotFoundError,
    NotPermittedError,
    PinfoldError,
    RateLimitError,
    TokenRefusedError,
    ToolCallError,
)
from pinfold.formats import mcp
from pinfold.formats.canonical import Json
from pinfold.formats.entries import Tool
from pinfold.formats.limits import TOOL_CALL_BYTES, size_text
from pinfold.formats.tools import ArgumentChecker, argument_checker
from pinfold.runtime.calls.channel import Channel
from pinfold.runtime.calls.tool_names import model_name
from pinfold.runtime.route import Route

# A bearer token for the gateway, such as an end user's, or a function that gives one for each call.
Credential = str | Callable[[], str | Awaitable[str]]

_CONNECT_SECONDS = 10
_BEARER_TOKEN = re.compile(r"[!-~]+")


class ToolResult(msgspec.Struct, frozen=True, rename="camel"):
    """What a tool answered. With `is_error`, it ran and says why it failed."""

    content: list[Json] = []
    structured_content: Any = None
    is_error: bool = False

    @classmethod
    def of_error(cls, error: PinfoldError) -> Self:
        return cls([{"type": "text", "text": str(error)}], is_error=True)

    @property
    def text(self) -> str:
        """The text blocks; failing those, the structured content as JSON."""
        texts = [str(part.get("text", "")) for part in self.content if part.get("type") == "text"]
        if texts or self.structured_content is None:
            return "\n".join(texts)
        return msgspec.json.encode(self.structured_content).decode()


class PinnedTool:
    """An approved tool, under the name that a model sees."""

    def __init__(self, route: Route, tool: Tool) -> None:
        self.name = model_name(route.name, tool.name)
        self.description: str = tool.definition.get("description") or ""
        self.route = route
        self.scopes = tool.scopes
        self._tool = tool

    def __repr__(self) -> str:
        return f"<PinnedTool {self.name}>"

    @property
    def definition(self) -> Json:
        """The whole MCP definition under this name: the caller's own copy."""
        copy: Json = msgspec.to_builtins(self._tool.definition)
        return copy | {"name": self.name}

    @property
    def input_schema(self) -> Json:
        schema: Json = msgspec.to_builtins(self._tool.definition["inputSchema"])
        return schema

    def request(self, arguments: Json) -> tuple[Json, dict[str, str]]:
        """The parameters and headers of a call, if its arguments are valid."""
        try:
            encoded = msgspec.json.encode(arguments)
            if b"null" in encoded:  # which is also what msgspec makes of NaN and infinity
                json.dumps(msgspec.to_builtins(arguments), allow_nan=False)
        except (TypeError, ValueError, OverflowError, RecursionError) as error:
            raise self._invalid(f"they are not JSON ({type(error).__name__})") from None
        if len(encoded) > TOOL_CALL_BYTES:
            raise self._invalid(f"they are larger than the limit of {size_text(TOOL_CALL_BYTES)}")
        if problem := self._checker(arguments):
            raise self._invalid(problem)
        params = {"name": self._tool.name, "arguments": msgspec.Raw(encoded)}
        return params, mcp.argument_headers(self._mirrored, arguments)

    def _invalid(self, problem: str) -> ToolCallError:
        return ToolCallError(f"the arguments of {self.name} are not valid: {problem}")

    @cached_property
    def _checker(self) -> ArgumentChecker:
        return argument_checker(self._tool.definition)

    @cached_property
    def _mirrored(self) -> dict[str, tuple[str, ...]]:
        return mcp.mirrored_arguments(self._tool.definition["inputSchema"])


class Toolset:
    """Made by `Pin.toolset`. Iterate over it for its tools; only `call` uses the network.

    `skipped` says why each optional route that is missing was left out.
    """

    def __init__(
        self,
        routes: Iterable[Route],
        *,
        token: Credential,
        check: Callable[[Route], None],
        skipped: Mapping[str, PinfoldError] = {},
        credential: Credential | None = None,
        timeout: float = 60.0,
    ) -> None:
        self.routes = {route.name: route for route in routes}
        self.skipped = dict(skipped)
        self._credential = token if credential is None else credential
        self._check = check
        self._timeout = timeout
        self._http: aiohttp.ClientSession | None = None
        self._channels: dict[str, Channel] = {}
        self._tools: dict[str, PinnedTool] = {}
        for route in self.routes.values():
            if route.protocol != "mcp":
                raise InvalidInputError(f"route/{route.name} carries an agent, and has no tools")
            for tool in (PinnedTool(route, tool) for tool in route.tools):
                if self._tools.setdefault(tool.name, tool) is not tool:
                    raise ConflictError(f"two tools would both be named {tool.name}")

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.close()

    def __iter__(self) -> Iterator[PinnedTool]:
        return iter(self._tools.values())

    def __len__(self) -> int:
        return len(self._tools)

    def __contains__(self, name: str) -> bool:
        return name in self._tools

    def __getitem__(self, name: str) -> PinnedTool:
        try:
            return self._tools[name]
        except KeyError:
            raise NotFoundError(f"this toolset has no approved tool named {name!r}") from None

    @property
    def instructions(self) -> str:
        """The servers' approved instructions, for a system prompt."""
        given = (route for route in self.routes.values() if route.instructions)
        return "\n\n".join(f"## {route.name}\n\n{route.instructions}" for route in given)

    async def call(
        self,
        name: str,
        arguments: Json | None = None,
        *,
        timeout: float | None = None,
        credential: Credential | None = None,
    ) -> ToolResult:
        """Call a tool through its gateway, once. `timeout` is the deadline, in seconds."""
        tool = self[name]
        route = tool.route
        self._check(route)
        params, mirrored = tool.request({} if arguments is None else arguments)
        deadline = self._timeout if timeout is None else timeout
        token, left = await _token(self._credential if credential is None else credential, deadline)
        try:
            result = await self._channel(route).call(params, mirrored, token=token, timeout=left)
            return msgspec.convert(result, ToolResult)
        except msgspec.ValidationError as error:
            raise ToolCallError(f"{name} ran, but its result is malformed: {error}") from None
        except PinfoldError:
            self._check(route)  # a revocation explains the failure best
            raise

    async def call_for_model(
        self, name: str, arguments: Json | None, *, credential: Credential | None = None
    ) -> ToolResult:
        """As `call`, but a failure that a model can mend or work around is a result.

        One that should end the run, such as a revocation or a refused token, is still raised.
        """
        try:
            return await self.call(name, arguments, credential=credential)
        except TokenRefusedError:
            raise
        except (ToolCallError, NotFoundError, NotPermittedError, RateLimitError) as error:
            return ToolResult.of_error(error)

    async def close(self) -> None:
        """End the sessions and connections. A later call opens new ones."""
        http, channels, self._http, self._channels = self._http, self._channels, None, {}
        if http is not None:
            async with http:
                await asyncio.gather(*(channel.close() for channel in channels.values()))

    def _channel(self, route: Route) -> Channel:
        if route.name not in self._channels:
            self._http = self._http or aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0),  # or a slow route would hold every slot
                cookie_jar=aiohttp.DummyCookieJar(),  # calls may be made for different users
                timeout=aiohttp.ClientTimeout(connect=_CONNECT_SECONDS),
            )
            self._channels[route.name] = Channel(self._http, route)
        return self._channels[route.name]


async def _token(credential: Credential, timeout: float) -> tuple[str, float]:
    """The token for one call, and the seconds then left of its deadline."""
    token = credential() if callable(credential) else credential
    if inspect.isawaitable(token):
        clock = asyncio.get_running_loop().time
        started = clock()
        try:
            token = await asyncio.wait_for(token, timeout)
        except TimeoutError:
            raise ToolCallError("the credential did not come in time", retryable=True) from None
        timeout -= clock() - started
    # A user without a token must never get the agent's own rights instead.
    if not token:
        raise TokenRefusedError("the credential gave no token for this call")
    if not isinstance(token, str) or not _BEARER_TOKEN.fullmatch(token):
        raise TokenRefusedError("the credential is not a token: give it bare, without 'Bearer'")
    return token, timeout
