"""Serves a request to a route: identify, decide, count, relay."""

import asyncio
import time

from aiohttp import web

from pinfold.formats.limits import KIB, TOOL_CALL_BYTES
from pinfold.formats.mcp import PIN_REVISION_HEADER
from pinfold.runtime.following.follower import Follower
from pinfold_reconciler.gateway.builtin.core import oauth
from pinfold_reconciler.gateway.builtin.core.callers import Caller
from pinfold_reconciler.gateway.builtin.core.decision import decide
from pinfold_reconciler.gateway.builtin.core.rates import Rates
from pinfold_reconciler.gateway.builtin.core.refusals import Reason, Refusal
from pinfold_reconciler.gateway.builtin.core.seals import Seals
from pinfold_reconciler.gateway.builtin.core.verdicts import Answer, Forward, Request, Target
from pinfold_reconciler.gateway.builtin.intake import bearer_token, identify, read_request
from pinfold_reconciler.gateway.builtin.relay import Relay
from pinfold_reconciler.gateway.builtin.telemetry import Visit
from pinfold_reconciler.gateway.builtin.warden import Warden
from pinfold_registry.outbound.client import Outbound
from pinfold_registry.outbound.jwts import JwtVerifier

CATCH_UP_SECONDS = 5
CATCH_UPS_IN_VAIN = 60  # a minute, so that nobody can use us to poll the registry without end
INLINE_BYTES = 64 * KIB  # a larger body is parsed and checked off the event loop
UPKEEP_ALLOWANCE = 10  # handshakes, pings and notifications, for each call that a limit allows

# A later revision may hold what these miss.
_CURABLE = {
    *(Reason.unknown_token, Reason.unknown_route, Reason.drained, Reason.digest_mismatch),
    *(Reason.unknown_tool, Reason.suspended_tool),
}


class Calls:
    def __init__(
        self,
        follower: Follower,
        outbound: Outbound,
        warden: Warden,
        seals: Seals,
        jwts: JwtVerifier,
    ) -> None:
        self.rates = Rates()
        self._follower, self._outbound, self._warden = follower, outbound, warden
        self._seals, self._jwts = seals, jwts

    async def serve(
        self, request: web.BaseRequest, target: Target, visit: Visit
    ) -> web.StreamResponse:
        if (origin := request.headers.get("Origin")) is not None:
            self._warden.rules().check_origin(origin)
        try:
            caller, verdict = await self._settle(request, target, visit)
        except Refusal as refusal:
            if refusal.status == 401 or refusal.reason is Reason.route_scope:
                challenge = oauth.challenge(self._warden.rules(), target, refusal)
                refusal.headers["WWW-Authenticate"] = challenge
            raise
        visit.route, visit.operation = verdict.route.ref, verdict.operation
        if isinstance(verdict, Answer):
            visit.status, visit.outcome = 200, "answered"
            return web.Response(body=verdict.body, content_type="application/json")
        visit.tool = verdict.tool
        self._count(caller, verdict)
        relay = Relay(self._outbound, self._warden.rules(), caller, verdict, request, visit)
        self._warden.relays.add(relay)
        try:
            return await relay.run()
        finally:
            self._warden.relays.remove(relay)

    async def _settle(
        self, request: web.BaseRequest, target: Target, visit: Visit
    ) -> tuple[Caller, Forward | Answer]:
        """The decision under the newest rules, which are at least those of the caller's pin."""
        body = None
        while True:
            rules, caller = self._warden.rules(), None
            try:
                caller = await identify(bearer_token(request), rules, self._jwts)
                visit.caller = caller.name
                if body is None:
                    body = await read_request(request, TOOL_CALL_BYTES)
                query = request.rel_url.raw_query_string
                asked = Request(request.method, target, query, request.headers, body)
                rules = self._warden.rules()
                question = (rules, self._seals, caller, asked, time.time())
                if len(body) <= INLINE_BYTES:
                    verdict = decide(*question)
                else:
                    verdict = await asyncio.to_thread(decide, *question)
                if isinstance(verdict, Refusal):
                    raise verdict
            except Refusal as refusal:
                pinned = _pinned_revision(request)
                if refusal.reason not in _CURABLE or pinned <= rules.snapshot.head.revision:
                    raise
                await self._catch_up(pinned, caller, refusal)
                continue
            if rules is not self._warden.rules():  # they changed while a thread was deciding
                self._warden.check(caller, verdict.route)
            return caller, verdict

    async def _catch_up(self, revision: int, caller: Caller | None, refusal: Refusal) -> None:
        """A caller that is ahead of us is told to try again, never that its route is unknown."""
        key = ("catch up", caller and caller.id)
        if self.rates.wait(key, CATCH_UPS_IN_VAIN, time.monotonic()) == 0:
            if await self._follower.reach(revision, CATCH_UP_SECONDS):
                return
            self.rates.spend(key, CATCH_UPS_IN_VAIN, time.monotonic())
        message = f"this gateway has not yet reached revision {revision}"
        behind = Refusal(Reason.behind, message, headers={"Retry-After": "1"})
        behind.request_id = refusal.request_id
        raise behind from None

    def _count(self, caller: Caller, forward: Forward) -> None:
        route = forward.route
        if (limit := route.spec.rate_limit) is None:
            return
        if forward.upkeep:
            limit *= UPKEEP_ALLOWANCE
        # By name, so that pinning another version gives no second allowance.
        key, now = (caller.id, route.name, forward.upkeep), time.monotonic()
        if wait := self.rates.wait(key, limit, now):
            message = f"over {route.name}'s limit of {limit} requests a minute; retry in {wait} s"
            refusal = Refusal(Reason.rate_limit, message, headers={"Retry-After": str(wait)})
            refusal.request_id = forward.request_id
            raise refusal
        self.rates.spend(key, limit, now)


def _pinned_revision(request: web.BaseRequest) -> int:
    text = request.headers.get(PIN_REVISION_HEADER, "")
    return int(text) if text.isdecimal() and len(text) <= 16 else 0
