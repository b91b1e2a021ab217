"""Serves the signed runtime view, so that an agent with an empty disk can start in an outage."""

import asyncio
import time

import msgspec
from aiohttp import web

from pinfold.errors import InvalidInputError, NotPermittedError, PinfoldError
from pinfold.formats import problems, salvage
from pinfold.formats.limits import KIB
from pinfold.formats.snapshot import SDK_VIEWS, Poll, Snapshot
from pinfold.formats.source import Source
from pinfold.runtime.waiting import Signal
from pinfold_reconciler.gateway.builtin.core.refusals import Reason, Refusal
from pinfold_reconciler.gateway.builtin.core.verdicts import check_http_method
from pinfold_reconciler.gateway.builtin.intake import bearer_token, identify, read_request
from pinfold_reconciler.gateway.builtin.telemetry import Visit
from pinfold_reconciler.gateway.builtin.warden import Warden
from pinfold_registry.outbound.jwts import JwtVerifier

POLL_BYTES = 256 * KIB
SYNC_SCOPE = "pinfold:sync"  # or every end user's JWT could read the whole catalogue


class Mirror:
    def __init__(self, warden: Warden, jwts: JwtVerifier) -> None:
        self._warden, self._jwts = warden, jwts
        self._source: Source | None = None
        self._changed = Signal()
        self._closed = False

    def advance(self, snapshot: Snapshot) -> Source:
        if self._source is None:
            self._source = Source(snapshot)
        elif self._source.snapshot is not snapshot:
            self._source = self._source.advanced(snapshot)
            self._changed.notify()
        return self._source

    def close(self) -> None:
        self._closed = True
        self._changed.notify()

    async def serve(self, request: web.BaseRequest, visit: Visit) -> web.Response:
        """Answers as the registry does, errors included."""
        try:
            update = await self._update(request, visit)
        except Refusal as refusal:
            visit.refused(refusal)
            return _problem(refusal.as_error())
        except PinfoldError as error:
            response = _problem(error)
            visit.status, visit.outcome = response.status, "bad_poll"
            return response
        visit.status, visit.outcome = 200, "answered"
        return web.Response(body=update, content_type="application/json")

    async def _update(self, request: web.BaseRequest, visit: Visit) -> bytes:
        check_http_method(request.method, "POST")
        token = bearer_token(request)
        poll = _parse(await read_request(request, POLL_BYTES))
        sees_all = await self._admit(token, poll, visit)
        if poll.views != SDK_VIEWS and not sees_all:
            raise NotPermittedError("a gateway mirrors the runtime view alone")
        await self._changed.until(lambda: self._closed or self._latest().has_news(poll), poll.wait)
        await self._admit(token, poll, visit)  # the news may be that this token was revoked
        if poll.have is None and poll.at is None:
            return self._latest().answer(poll)
        return await asyncio.to_thread(self._latest().answer, poll)

    async def _admit(self, token: str, poll: Poll, visit: Visit) -> bool:
        """Whether the root key vouches for the caller, as it does for `pinfold recover`."""
        rules, now = self._warden.rules(), time.time()
        if token.startswith(salvage.PREFIX) and salvage.may_salvage(token, rules.snapshot, now):
            visit.caller = "root key"
            return True
        # An SDK whose token is refused stops serving from its cache. So where the registry might
        # well accept the token, we are only unavailable.
        try:
            caller = await identify(token, rules, self._jwts)
        except Refusal as refusal:
            if poll.head and refusal.reason in (Reason.unknown_token, Reason.invalid_jwt):
                raise Refusal(
                    Reason.not_mirrored, f"only the registry can tell: {refusal}"
                ) from None
            raise
        visit.caller = caller.name
        rules.check_caller(caller, now)
        if caller.issuer is not None and SYNC_SCOPE not in caller.scopes:
            raise Refusal(Reason.not_mirrored, f"a JWT needs the scope {SYNC_SCOPE} at a mirror")
        return False

    def _latest(self) -> Source:
        return self.advance(self._warden.rules().snapshot)


def _parse(body: bytes) -> Poll:
    try:
        return msgspec.json.decode(body or b"{}", type=Poll)
    except (ValueError, RecursionError) as error:
        raise InvalidInputError(f"the poll is not valid: {error}") from None


def _problem(error: PinfoldError) -> web.Response:
    problem = problems.to_problem(error)
    return web.Response(
        status=problem.status,
        body=msgspec.json.encode(problem),
        content_type=problems.MEDIA_TYPE,
        headers={"WWW-Authenticate": 'Bearer realm="pinfold"'} if problem.status == 401 else None,
    )
