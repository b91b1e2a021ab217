"""A thin MCP client over streamable HTTP, for servers of every revision.

It offers the server no capabilities, returns results as they came, and repeats no request.
"""

import asyncio
import itertools
from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass

import aiohttp
import msgspec

from pinfold.errors import PinfoldError, UpstreamError
from pinfold.formats import mcp
from pinfold.formats.canonical import Json
from pinfold.runtime.bodies import await_end, read_at_most

# Makes one HTTP request to the server, given its method, headers and body.
Send = Callable[
    [str, dict[str, str], bytes | None], AbstractAsyncContextManager[aiohttp.ClientResponse]
]

_COURTESY_SECONDS = 2.0
_STREAM_END_SECONDS = 0.02
_SHORTEST_RESUME_SECONDS = 0.05

_CLIENT = {"name": "pinfold", "version": "1"}
_ENVELOPE = {
    mcp.REVISION_META: mcp.STATELESS_REVISION,
    mcp.CAPABILITIES_META: {},
    mcp.CLIENT_META: _CLIENT,
}
_HEADERS = {"Accept": f"application/json, {mcp.EVENT_STREAM}", "Content-Type": "application/json"}


class _Message(msgspec.Struct):
    id: int | str | None = None
    method: str | None = None
    result: Json | None = None
    error: mcp.Failure | None = None


_decode = msgspec.json.Decoder(_Message).decode


class AnswerError(UpstreamError):
    """The server answered with an error. Its own words are in `failure`, not in the message."""

    def __init__(self, response: aiohttp.ClientResponse, failure: mcp.Failure | None) -> None:
        code = f", with the JSON-RPC error {failure.code}" if failure else ""
        super().__init__(f"the server answered HTTP {response.status}{code}")
        self.status = response.status
        self.failure = failure
        self.from_gateway = mcp.REFUSAL_HEADER in response.headers


class SessionLostError(AnswerError):
    """The server no longer knows the session, so it did not act. `open` starts another."""


class NotSentError(UpstreamError):
    """No connection was made."""


@dataclass
class _Exchange:
    """One request, whose answer may take several streams."""

    id: int
    headers: dict[str, str]
    session: str | None = None
    last_event: str | None = None
    resume_after: float = 1.0


class McpClient:
    """The caller sets the deadlines. `limit` bounds each message from the server.

    With `stateless`, the server is known to speak the revision that needs no opening.
    """

    def __init__(self, send: Send, *, limit: int, stateless: bool = False) -> None:
        self.revision = mcp.STATELESS_REVISION if stateless else None
        self.instructions: str | None = None
        self._send = send
        self._limit = limit
        self._headers = _HEADERS
        self._ids = itertools.count(1)
        self._opening = asyncio.Lock()
        self._cancellations: set[asyncio.Task[None]] = set()

    async def open(self) -> None:
        """Agree on a revision, unless that is done."""
        async with self._opening:
            if self.revision is None:
                self.revision, greeting = await self._discover() or await self._initialize()
                instructions = greeting.get("instructions")
                self.instructions = instructions if isinstance(instructions, str) else None

    async def request(self, method: str, params: Json, mirrored: Mapping[str, str] = {}) -> Json:
        """The result of a request, once open. `mirrored` holds a call's `Mcp-Param-*` headers."""
        if self.revision == mcp.STATELESS_REVISION:
            return await self._stateless(method, params, mirrored)
        exchange = _Exchange(next(self._ids), self._headers)
        try:
            return await self._exchange(exchange, method, params)
        except SessionLostError:
            if self._headers is exchange.headers:
                self.revision = None
            raise
        except asyncio.CancelledError:
            # In these revisions, hanging up does not cancel a request.
            notice = _notification("notifications/cancelled", {"requestId": exchange.id})
            task = asyncio.create_task(self._courtesy("POST", exchange.headers, notice))
            self._cancellations.add(task)
            task.add_done_callback(self._cancellations.discard)
            raise

    async def close(self) -> None:
        await asyncio.gather(*self._cancellations)
        headers, self._headers, self.revision = self._headers, _HEADERS, None
        if mcp.SESSION_HEADER in headers:
            await self._courtesy("DELETE", headers, None)

    async def _discover(self) -> tuple[str, Json] | None:
        try:
            greeting = await self._stateless("server/discover", {}, {})
        except AnswerError as error:
            if error.status in (401, 403, 429):
                raise
            return None  # older servers refuse this in many ways
        offered = greeting.get("supportedVersions")
        if isinstance(offered, list) and mcp.STATELESS_REVISION in offered:
            return mcp.STATELESS_REVISION, greeting
        return None

    async def _initialize(self) -> tuple[str, Json]:
        exchange = _Exchange(next(self._ids), _HEADERS)
        newest = mcp.HANDSHAKE_REVISIONS[-1]
        offer = {"protocolVersion": newest, "capabilities": {}, "clientInfo": _CLIENT}
        greeting = await self._exchange(exchange, "initialize", offer)
        session = {mcp.SESSION_HEADER: exchange.session} if exchange.session else {}
        self._headers = _HEADERS | session
        revision = greeting.get("protocolVersion")
        if revision not in mcp.HANDSHAKE_REVISIONS:
            raise UpstreamError(f"the server speaks none of MCP {', '.join(mcp.REVISIONS)}")
        self._headers[mcp.REVISION_HEADER] = revision
        await self._notify("POST", self._headers, _notification("notifications/initialized", {}))
        return revision, greeting

    async def _stateless(self, method: str, params: Json, mirrored: Mapping[str, str]) -> Json:
        headers = {
            **_HEADERS,
            **mirrored,
            mcp.REVISION_HEADER: mcp.STATELESS_REVISION,
            mcp.METHOD_HEADER: method,
        }
        if "name" in params:
            headers[mcp.NAME_HEADER] = mcp.encode_header(params["name"])
        exchange = _Exchange(next(self._ids), headers)
        try:
            return await self._exchange(exchange, method, {**params, "_meta": _ENVELOPE})
        except AnswerError as error:
            if error.status == 400:
                self.revision = None  # an older server may have taken this one's place
            raise

    async def _exchange(self, exchange: _Exchange, method: str, params: Json) -> Json:
        request = {"jsonrpc": "2.0", "id": exchange.id, "method": method, "params": params}
        try:
            async with self._send("POST", exchange.headers, msgspec.json.encode(request)) as answer:
                exchange.session = answer.headers.get(mcp.SESSION_HEADER)
                result = await self._read(answer, exchange)
        except (aiohttp.ClientError, TimeoutError) as error:
            raise _transport_failure(error) from None
        return await self._resume(exchange) if result is None else result

    async def _resume(self, exchange: _Exchange) -> Json:
        """A server may end a stream early, and send the rest when given its last event id."""
        session = {mcp.SESSION_HEADER: exchange.session} if exchange.session else {}
        while exchange.last_event is not None:
            await asyncio.sleep(exchange.resume_after)
            headers = exchange.headers | session | {mcp.LAST_EVENT_HEADER: exchange.last_event}
            # The request was acted on, so no failure here may read as "not sent" or "refused".
            try:
                async with self._send("GET", headers, None) as answer:
                    if answer.status != 200 or answer.content_type != mcp.EVENT_STREAM:
                        break
                    if (result := await self._read(answer, exchange)) is not None:
                        return result
            except (aiohttp.ClientError, TimeoutError):
                break
        raise UpstreamError("the server ended its stream without a result")

    async def _read(self, answer: aiohttp.ClientResponse, exchange: _Exchange) -> Json | None:
        """The result; None if the answer is a stream that ends before it."""
        if answer.status == 200 and answer.content_type == mcp.EVENT_STREAM:
            message = await self._read_stream(answer, exchange)
            if message is None:
                return None
        else:
            message = _parse(await read_at_most(answer.content, self._limit, "the answer"))
        if answer.status == 200 and message.id == exchange.id and message.result is not None:
            return message.result
        if mcp.SESSION_HEADER in exchange.headers and _is_session_lost(answer.status, message):
            raise SessionLostError(answer, message.error)
        raise AnswerError(answer, message.error)

    async def _read_stream(
        self, answer: aiohttp.ClientResponse, exchange: _Exchange
    ) -> _Message | None:
        parser = mcp.EventParser(self._limit)
        while chunk := await answer.content.readany():
            for event in parser.feed(chunk):
                if event.id and event.id.isascii() and event.id.decode().isprintable():
                    exchange.last_event = event.id.decode()
                if event.retry and event.retry.isdigit():
                    exchange.resume_after = max(float(event.retry) / 1000, _SHORTEST_RESUME_SECONDS)
                message = _parse(event.data) if event.data and event.is_message else _Message()
                if message.method is None and (message.id == exchange.id or message.error):
                    await await_end(answer.content, _STREAM_END_SECONDS)
                    return message
                if message.method is not None and message.id is not None:
                    await self._courtesy("POST", self._headers, _reply(message))
        return None

    async def _notify(self, method: str, headers: dict[str, str], body: bytes | None) -> None:
        try:
            async with self._send(method, headers, body) as answer:
                if answer.status >= 300:
                    await self._read(answer, _Exchange(0, _HEADERS))  # which raises its error
        except (aiohttp.ClientError, TimeoutError) as error:
            raise _transport_failure(error) from None

    async def _courtesy(self, method: str, headers: dict[str, str], body: bytes | None) -> None:
        """Send something whose loss does not change any result of ours."""
        with suppress(PinfoldError, TimeoutError):
            async with asyncio.timeout(_COURTESY_SECONDS):
                await self._notify(method, headers, body)


def _parse(data: bytes) -> _Message:
    """What is not JSON-RPC, such as a proxy's error page, reads as a message that says nothing."""
    try:
        return _decode(data)
    except (ValueError, RecursionError):
        return _Message()


def _is_session_lost(status: int, message: _Message) -> bool:
    """The protocol says 404, but the TypeScript SDK's example servers answer 400 and say why.

    Only their very words count, since the call is then sent again.
    """
    said = message.error.message.lower() if message.error else ""
    return status == 404 or (status == 400 and said == "bad request: no valid session id provided")


def _notification(method: str, params: Json) -> bytes:
    return msgspec.json.encode({"jsonrpc": "2.0", "method": method, "params": params})


def _reply(request: _Message) -> bytes:
    if request.method == "ping":
        return mcp.result_message(request.id, {})
    return mcp.error_message(request.id, mcp.METHOD_NOT_FOUND, "the client does not offer this")


def _transport_failure(error: Exception) -> UpstreamError:
    """In our own words, because aiohttp's can quote the request's headers."""
    match error:
        case aiohttp.ClientConnectorCertificateError():
            return NotSentError("the server's certificate cannot be verified")
        case aiohttp.ClientConnectorError() | aiohttp.ConnectionTimeoutError():
            return NotSentError("the server does not accept connections")
        case TimeoutError():
            return UpstreamError("the server did not answer in time")
        case _:
            return UpstreamError("the connection broke before the answer was complete")
