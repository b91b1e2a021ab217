"""Holds the rules in force, and ends the open exchanges that they no longer allow."""

import time
from functools import cache

import structlog

from pinfold.runtime.following.follower import Follower
from pinfold_reconciler.gateway.builtin.core.callers import Caller
from pinfold_reconciler.gateway.builtin.core.decision import reconsider
from pinfold_reconciler.gateway.builtin.core.denials import Denials
from pinfold_reconciler.gateway.builtin.core.refusals import Reason, Refusal
from pinfold_reconciler.gateway.builtin.core.routes import Route
from pinfold_reconciler.gateway.builtin.core.rules import Rules
from pinfold_reconciler.gateway.builtin.relay import Relay

log = structlog.get_logger(__name__)


class Warden:
    def __init__(self, follower: Follower, own_hash: str) -> None:
        self.relays: set[Relay] = set()
        self._follower = follower
        self._own_hash = own_hash
        self._denials = Denials()
        self._rules: Rules | None = None

    def rules(self) -> Rules:
        snapshot = self._follower.snapshot
        if snapshot is None:
            raise Refusal(Reason.not_ready, "this gateway has no snapshot yet")
        if self._rules is None or self._rules.snapshot is not snapshot:
            self._rules = Rules(snapshot, self._own_hash, self._denials)
        return self._rules

    def deny(self, denials: Denials) -> None:
        self._denials, self._rules = denials, None
        routes, callers = sorted(denials.routes), sorted(denials.callers)
        log.info("deny file applied", routes=routes, callers=callers)
        self.review()

    def check(self, caller: Caller, route: Route) -> None:
        if refusal := reconsider(self.rules(), caller, route, time.time(), listening=False):
            raise refusal

    def review(self) -> None:
        now = time.time()

        @cache  # a fleet of agents with one token is one question
        def objection(caller: Caller, route: Route, listening: bool) -> Refusal | None:
            return reconsider(self.rules(), caller, route, now, listening=listening)

        for relay in self.relays:
            if refusal := objection(relay.caller, relay.forward.route, relay.forward.listening):
                relay.end(refusal.reason, str(refusal))

    def dismiss(self, *, calls: bool) -> None:
        for relay in self.relays:
            if calls or relay.forward.listening:
                relay.end(Reason.interrupted, "this gateway is shutting down")
