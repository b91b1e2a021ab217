"""Who may call which route, by one snapshot and the deny file."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property

from yarl import URL

from pinfold.errors import VerificationError
from pinfold.formats import records
from pinfold.formats.entries import selects
from pinfold.formats.names import permits
from pinfold.formats.policy import Policy
from pinfold.formats.records import CallerRecord, CardRecord, GatewayRecord, Revocation
from pinfold.formats.served import cards_of, is_agent_revoked, own_gateway, policy_of
from pinfold.formats.snapshot import Snapshot
from pinfold.formats.versions import is_prerelease, version_key
from pinfold.formats.views import Record
from pinfold_reconciler.gateway.builtin.core.callers import Caller
from pinfold_reconciler.gateway.builtin.core.denials import Denials
from pinfold_reconciler.gateway.builtin.core.refusals import Reason, Refusal, quoted
from pinfold_reconciler.gateway.builtin.core.routes import Route

_LOOPBACK = {"localhost", "127.0.0.1", "::1"}


class Rules:
    """Reads records by key when they are asked for, so a new snapshot costs nothing per route.

    It remembers only what it found, and so strangers cannot make it grow.
    """

    def __init__(self, snapshot: Snapshot, own_hash: str, denials: Denials) -> None:
        self.snapshot = snapshot
        self.denials = denials
        self._own_hash = own_hash
        self._view = snapshot.views["gateway"]
        self._callers: dict[str, Caller] = {}
        self._routes: dict[tuple[str, str | None], Route] = {}

    @cached_property
    def gateway(self) -> GatewayRecord:
        with _reading("gateway"):
            gateway = own_gateway(self.snapshot, self._own_hash)
        if gateway is None:
            raise Refusal(Reason.not_ready, "this gateway is not registered, or was removed")
        return gateway

    @property
    def url(self) -> str:
        return self.gateway.url.rstrip("/")

    @cached_property
    def policy(self) -> Policy:
        with _reading("policy"):
            return policy_of(self.snapshot)

    def check_origin(self, origin: str) -> None:
        """Against DNS rebinding: a browser may call from the gateway's own pages alone."""
        with suppress(ValueError):
            page, own = URL(origin), URL(self.url)
            same = (page.scheme, page.host, page.port) == (own.scheme, own.host, own.port)
            if same or {page.host, own.host} <= _LOOPBACK:
                return
        raise Refusal(Reason.foreign_origin, f"pages of {quoted(origin)} may not call this gateway")

    def token_holder(self, token_hash: str) -> Caller:
        if caller := self._callers.get(token_hash):
            return caller
        if self.snapshot.is_revoked(records.revocation_key("token", token_hash)):
            raise Refusal(Reason.revoked_token, "the token was revoked")
        record = self._view.get(records.caller_key(token_hash))
        if record is None:
            raise Refusal(Reason.unknown_token, "the token is not a runtime token of this tenant")
        caller = self._callers[token_hash] = record.derive(_caller)
        return caller

    def check_caller(self, caller: Caller, now: float) -> Caller:
        """The caller as it stands now, which may be long after it presented its token."""
        if self.denials.callers and permits(self.denials.callers, caller.name):
            raise Refusal(Reason.denied, "this gateway's deny file stops the caller")
        if caller.issuer is None:
            caller = self.token_holder(caller.id)
        elif caller.issuer not in self.policy.caller_issuers:
            raise Refusal(Reason.revoked_token, "the JWT's issuer is no longer trusted")
        if now >= caller.expires_at:
            raise Refusal(Reason.expired_token, "the token has expired")
        return caller

    def admit(self, caller: Caller, name: str, version: str | None, now: float) -> Route:
        """The route version that this caller may use now; without `version`, the current one."""
        caller = self.check_caller(caller, now)
        if "*" not in caller.names and not permits(caller.names, name):
            raise Refusal(Reason.route_not_permitted, f"the token is not for the route {name}")
        route = self._routes.get((name, version))
        if route is None:
            route = self._routes[name, version] = self._find(name, version)
        if now >= route.served_until:
            raise Refusal(Reason.drained, f"{route.ref} was withdrawn, and has drained")
        if not route.scopes <= caller.scopes:
            needed = " ".join(route.spec.scopes)
            message = f"{route.ref} needs the scopes: {needed}"
            raise Refusal(Reason.route_scope, message, data={"scope": needed})
        return route

    def check_stops(self, route: Route) -> None:
        """The emergency stops, which hold for a route whether or not it is still served."""
        if self.snapshot.is_revoked(route.revocation):
            raise Refusal(Reason.revoked_route, f"{route.ref} was revoked")
        if any(permits(self.denials.routes, n) for n in (route.name, route.ref, route.digest)):
            raise Refusal(Reason.denied, f"this gateway's deny file stops {route.ref}")
        with _reading("agent"):
            if route.spec.agent and is_agent_revoked(self.snapshot, route.spec.agent):
                raise Refusal(Reason.revoked_route, f"the agent of {route.ref} was revoked")

    def card(self, route: Route) -> CardRecord:
        """The highest approved card of the agent that the route carries."""
        with _reading("agent"):
            cards = cards_of(self.snapshot, route.spec.agent or "")
        if not cards:
            raise Refusal(Reason.unknown_route, f"the agent of {route.ref} has no approved card")
        return max(cards, key=lambda c: (not is_prerelease(c.version), version_key(c.version)))

    def _find(self, name: str, version: str | None) -> Route:
        selector = self.gateway.selector
        route = self._current(name) if version is None else self._version(name, version)
        if route is None or not selects(selector, route.spec.labels):
            raise self._missing(name, version)
        self.check_stops(route)
        return route

    def _version(self, name: str, version: str) -> Route | None:
        record = self._view.get(records.route_key(name, version))
        return record.derive(_route) if record else None

    def _current(self, name: str) -> Route | None:
        malformed = None
        for record in self._view.group(records.ROUTES + name):
            try:
                if (route := record.derive(_route)).is_current:
                    return route
            except Refusal as refusal:
                malformed = refusal
        if malformed:
            raise malformed
        return None

    def _missing(self, name: str, version: str | None) -> Refusal:
        ref = f"{name}@{version}" if version else name
        with _reading("route"):
            held = self._view.group(records.revocation_subject("route", name))
            revoked = {records.read(record, Revocation).version for record in held}
        if version in revoked or (revoked and not version):
            return Refusal(Reason.revoked_route, f"{ref} was revoked")
        return Refusal(Reason.unknown_route, f"this gateway serves no route {ref}")


@contextmanager
def _reading(what: str) -> Iterator[None]:
    """A malformed record refuses what needs it, and nothing else."""
    try:
        yield
    except (VerificationError, KeyError, ValueError):  # the last two: half a tool, a broken URL
        message = f"this gateway cannot read the {what}'s record"
        raise Refusal(Reason.malformed_record, message) from None


def _route(record: Record) -> Route:
    with _reading("route"):
        return Route(record)


def _caller(record: Record) -> Caller:
    with _reading("caller"):
        return Caller.of_token(records.read(record, CallerRecord))
