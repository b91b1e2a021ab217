"""Carries one passed request to its upstream, and the answer back."""

import asyncio
from contextlib import AbstractAsyncContextManager

import aiohttp
from aiohttp import web

from pinfold.errors import LimitError, PinfoldError, UpstreamError
from pinfold.formats.limits import TOOL_CALL_BYTES, size_text
from pinfold.formats.mcp import EVENT_STREAM, Event, EventParser
from pinfold.runtime.bodies import await_end
from pinfold_reconciler.gateway.builtin.core.callers import Caller
from pinfold_reconciler.gateway.builtin.core.refusals import Reason, Refusal
from pinfold_reconciler.gateway.builtin.core.rules import Rules
from pinfold_reconciler.gateway.builtin.core.verdicts import Forward
from pinfold_reconciler.gateway.builtin.telemetry import Visit
from pinfold_registry.outbound.client import Outbound, SilenceError, read_body

LINGER_SECONDS = 0.05
FAREWELL_SECONDS = 1

# What these say of a request holds for the caller too. Any other, such as a 401 or a redirect,
# is between us and the upstream.
_CALLERS_FAULTS = frozenset((400, 404, 405, 406, 409, 413, 415, 422, 429))
_STREAM = {
    "Content-Type": EVENT_STREAM,
    "Cache-Control": "no-cache, no-transform",
    "X-Accel-Buffering": "no",
}
_KEEP_ALIVE = Event().encode()


class Relay:
    def __init__(
        self,
        outbound: Outbound,
        rules: Rules,
        caller: Caller,
        forward: Forward,
        request: web.BaseRequest,
        visit: Visit,
    ) -> None:
        self.caller = caller
        self.forward = forward
        self._ended: Refusal | None = None
        self._visit = visit
        self._outbound = outbound
        self._rules = rules
        self._request = request
        self._response: web.StreamResponse | None = None  # once it has begun
        self._interrupt = asyncio.timeout(None)

    def end(self, reason: Reason, message: str) -> None:
        """Stop a running relay, whatever it is waiting for."""
        if self._ended is None:
            self._ended = Refusal(reason, message)
            self._interrupt.reschedule(0)

    async def run(self) -> web.StreamResponse:
        """Raises a Refusal, unless the response has begun: then its last event says why."""
        forward, answered = self.forward, False
        try:
            async with (
                self._interrupt,
                self._send(self._request.method, forward.body) as upstream,
            ):
                answered = True
                if upstream.status == 200 and upstream.content_type == EVENT_STREAM:
                    return await self._stream(upstream)
                return await self._whole(upstream)
        except aiohttp.ClientConnectionResetError:  # from writing to a caller that hung up
            raise
        except (Refusal, PinfoldError, aiohttp.ClientError, TimeoutError) as error:
            refusal = self._ended = self._ended or self._explain(error, answered)
        refusal.request_id = forward.request_id
        if self._response is None:
            raise refusal
        if not (forward.listening and refusal.reason is Reason.upstream_silent):  # merely idle
            self._visit.refused(refusal)
        await self._say_last(self._response, refusal)
        return self._response

    def _send(
        self, method: str, body: bytes, headers: dict[str, str] | None = None
    ) -> AbstractAsyncContextManager[aiohttp.ClientResponse]:
        spec = self.forward.route.spec
        return self._outbound.request(
            method,
            self.forward.url,
            policy=self._rules.policy,
            tenant=self._rules.snapshot.head.tenant,
            auth=spec.auth,
            ca=spec.ca,
            headers=headers or self.forward.headers,
            data=body or None,
            timeout=spec.timeout,
        )

    async def _whole(self, upstream: aiohttp.ClientResponse) -> web.StreamResponse:
        status, route, replies = upstream.status, self.forward.route, self.forward.replies
        if not 200 <= status < 300 and status not in _CALLERS_FAULTS:
            refused = ", refusing the gateway's credentials" if status in (401, 403) else ""
            raise route.failure(f"answered HTTP {status}{refused}")
        wait = upstream.headers.get("Retry-After", "")
        advice = {"Retry-After": wait} if wait.isascii() and wait.isdecimal() else {}
        body = replies.body(status, await read_body(upstream, TOOL_CALL_BYTES))
        if body is None and status < 300:
            raise route.failure("gave an answer that its protocol does not know")
        if body is None:
            message = f"the upstream of {route.ref} answered HTTP {status}"
            raise Refusal(Reason.upstream_declined, message, status=status, headers=advice)
        headers = replies.headers(upstream.headers) | advice
        if body:
            headers["Content-Type"] = "application/json"
        self._visit.status, self._visit.outcome = status, "passed"
        return web.Response(status=status, body=body, headers=headers)

    async def _stream(self, upstream: aiohttp.ClientResponse) -> web.StreamResponse:
        replies, parser = self.forward.replies, EventParser(TOOL_CALL_BYTES)
        headers = replies.headers(upstream.headers) | _STREAM
        if self.forward.listening:
            await self._begin(web.StreamResponse(headers=headers))
        passed = b""
        while chunk := await upstream.content.readany():
            events = filter(None, map(replies.event, parser.feed(chunk)))
            passed = b"".join(map(Event.encode, events))
            if replies.finished:
                break
            response = self._response or await self._begin(web.StreamResponse(headers=headers))
            await response.write(passed or _KEEP_ALIVE)
            passed = b""
            while replies.declined:
                await self._decline(replies.declined.pop())
        if replies.is_cut_short():
            raise self.forward.route.failure("ended its stream without an answer")
        if self._response is None:  # the usual case: one event, which needs no stream
            response = await self._begin(web.Response(body=passed, headers=headers))
            await response.write_eof()
        else:
            await (response := self._response).write_eof(passed)
        await await_end(upstream.content, LINGER_SECONDS)
        return response

    async def _begin(self, response: web.StreamResponse) -> web.StreamResponse:
        self._response = response
        self._visit.status, self._visit.outcome = 200, "passed"
        await response.prepare(self._request)
        return response

    async def _decline(self, answer: bytes) -> None:
        headers = self.forward.headers | {
            "Accept": "application/json, text/event-stream",
            "Content-Type": "application/json",
        }
        async with self._send("POST", answer, headers):
            pass

    async def _say_last(self, response: web.StreamResponse, refusal: Refusal) -> None:
        try:
            async with asyncio.timeout(FAREWELL_SECONDS):
                await response.write_eof(self.forward.replies.last_event(refusal).encode())
        except TimeoutError:  # a caller that does not read must not keep its connection
            if self._request.transport:
                self._request.transport.abort()

    def _explain(self, error: Exception, answered: bool) -> Refusal:
        """In words that leave out the upstream's address; the cause goes to the log."""
        route = self.forward.route
        who = f"the upstream of {route.ref}"
        if isinstance(error, Refusal):
            return error
        if isinstance(error, SilenceError | TimeoutError):
            refusal = Refusal(
                Reason.upstream_silent, f"{who} was silent for {route.spec.timeout} s"
            )
        elif answered and isinstance(error, LimitError):
            refusal = route.failure(f"sent more than the limit of {size_text(TOOL_CALL_BYTES)}")
            if self.forward.tool:  # one tool's failure, which must not read as the route's outage
                refusal.status = 200
        elif answered or type(error) is UpstreamError:
            refusal = route.failure("broke off its answer")
        else:  # no connection, no secret, or an address that policy forbids
            message = f"{who} cannot be reached; the gateway's log says why"
            refusal = Refusal(Reason.upstream_unreachable, message)
        if isinstance(error, PinfoldError):  # aiohttp's errors can quote what was sent
            refusal.__cause__ = error
        return refusal
