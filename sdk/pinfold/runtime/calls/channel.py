"""Tool calls on one route: its sessions, its breaker, and what each failure means to the caller."""

import asyncio
from collections import Counter
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from functools import partial

import aiohttp
from yarl import URL

from pinfold import errors
from pinfold.errors import PinfoldError, ToolCallError
from pinfold.formats import mcp
from pinfold.formats.canonical import Json
from pinfold.formats.limits import TOOL_CALL_BYTES
from pinfold.runtime.calls.breaker import Breaker
from pinfold.runtime.calls.mcp_client import AnswerError, McpClient, NotSentError, SessionLostError
from pinfold.runtime.route import Route

SESSIONS = 256
_QUOTED_CHARACTERS = 2_000
_CONTINUE_SECONDS = 0.05
# Other people's gateways refuse a caller with a bare status.
_DENIALS = {401: errors.TokenRefusedError, 403: errors.NotPermittedError}


class ToolUnavailableError(ToolCallError, errors.UnavailableError):
    """The call did not reach the tool, so it is safe to repeat."""

    def __init__(self, message: str) -> None:
        super().__init__(message, retryable=True)


class Channel:
    def __init__(self, http: aiohttp.ClientSession, route: Route) -> None:
        self._http = http
        self._route = route
        self._url = URL(route.url)
        self._breaker = Breaker()
        # A session belongs to the credential that opened it. The last used comes last.
        self._clients: dict[str, McpClient] = {}
        self._calling: Counter[str] = Counter()
        self._closing: set[asyncio.Task[None]] = set()

    async def call(
        self, params: Json, mirrored: Mapping[str, str], *, token: str, timeout: float
    ) -> Json:
        if not self._breaker.admits():
            raise ToolUnavailableError(f"route/{self._route.name} keeps failing, so calls pause")
        attempt = _Attempt(self._client(token), params, mirrored)
        self._calling[token] += 1
        try:
            async with asyncio.timeout(timeout):
                result = await attempt.run()
        except (PinfoldError, TimeoutError) as error:
            if _is_outage(error):
                self._breaker.failed()
            else:
                self._breaker.succeeded()
            cause = f"no answer in {timeout:.3g} s" if isinstance(error, TimeoutError) else error
            raise self._meaning(cause, attempt) from None
        finally:
            self._calling[token] -= 1
            if not self._calling[token]:
                del self._calling[token]
        self._breaker.succeeded()
        return result

    async def close(self) -> None:
        await asyncio.gather(*self._closing, *(client.close() for client in self._clients.values()))

    def _client(self, token: str) -> McpClient:
        client = self._clients.pop(token, None) or self._new_client(token)
        self._clients[token] = client
        return client

    def _new_client(self, token: str) -> McpClient:
        latest = next(reversed(self._clients.values()), None)
        idle = (held for held in self._clients if held not in self._calling)
        if len(self._clients) >= SESSIONS and (oldest := next(idle, None)):
            task = asyncio.create_task(self._clients.pop(oldest).close())
            self._closing.add(task)
            task.add_done_callback(self._closing.discard)
        send = partial(self._send, self._route.headers | {"Authorization": f"Bearer {token}"})
        stateless = latest is not None and latest.revision == mcp.STATELESS_REVISION
        return McpClient(send, limit=TOOL_CALL_BYTES, stateless=stateless)

    def _send(
        self, ours: dict[str, str], method: str, headers: dict[str, str], body: bytes | None
    ) -> AbstractAsyncContextManager[aiohttp.ClientResponse]:
        # A redirect would lead around the gateway.
        return self._http.request(
            method, self._url, headers=headers | ours, data=body, allow_redirects=False
        )

    def _meaning(self, cause: PinfoldError | str, attempt: "_Attempt") -> PinfoldError:
        """The error for the caller, which is retryable only if the tool certainly did not run."""
        may_have_run = attempt.sent and not isinstance(cause, NotSentError | SessionLostError)
        if isinstance(cause, AnswerError) and cause.status in _DENIALS and not cause.from_gateway:
            return _DENIALS[cause.status](f"route/{self._route.name} refuses the caller: {cause}")
        if isinstance(cause, AnswerError) and cause.failure:
            said = cause.failure.message[:_QUOTED_CHARACTERS]
            refusal = mcp.from_refusal(cause.failure.code, said)
            if isinstance(refusal, errors.RevokedError):
                return refusal  # also as a stream's last event, when no header can mark it
            if cause.from_gateway and not attempt.begun:
                if type(refusal) is errors.UnavailableError:
                    may_have_run = False
                elif isinstance(refusal, errors.InvalidInputError):
                    return ToolCallError(said)
                elif not isinstance(refusal, errors.UpstreamError):
                    return refusal
            cause = said
        what = f"{attempt.params['name']!r} on route/{self._route.name}"
        if may_have_run or attempt.begun:
            return ToolCallError(f"{what} failed, and may have run: {cause}")
        return ToolUnavailableError(f"{what} was not called: {cause}")


class _Attempt:
    """One call, and how far it got."""

    def __init__(self, client: McpClient, params: Json, mirrored: Mapping[str, str]) -> None:
        self.params = params
        self.sent = False
        self.begun = False  # the server has answered once, and asked us to continue
        self._client = client
        self._mirrored = mirrored

    async def run(self) -> Json:
        try:
            result = await self._request(self.params)
        except SessionLostError:
            result = await self._request(self.params)
        while result.get("resultType") == "input_required":
            self.begun = True
            if result.get("inputRequests") or "requestState" not in result:
                raise ToolCallError("it asks for a person's input, which a toolset cannot give")
            await asyncio.sleep(_CONTINUE_SECONDS)
            result = await self._request(self.params | {"requestState": result["requestState"]})
        return result

    async def _request(self, params: Json) -> Json:
        self.sent = False
        await self._client.open()
        self.sent = True
        return await self._client.request("tools/call", params, self._mirrored)


def _is_outage(error: Exception) -> bool:
    """A refusal, or a tool's own error, shows that the route works."""
    if isinstance(error, AnswerError):
        # A pause would outlast the lag, and so let the control plane fail a call that could work.
        if error.from_gateway and error.failure and error.failure.data == {"reason": "behind"}:
            return False
        return error.status >= 500 or (error.failure is None and error.status not in _DENIALS)
    return isinstance(error, errors.UnavailableError | TimeoutError)
