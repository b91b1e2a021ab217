"""What a gateway must serve at one revision, and the protocol through which it is told."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol, TypeVar

from msgspec import Struct

from pinfold.errors import VerificationError
from pinfold.formats import records
from pinfold.formats.entries import selects
from pinfold.formats.policy import Policy
from pinfold.formats.records import BackendRecord, CallerRecord, GatewayRecord, revocation_key
from pinfold.formats.served import is_agent_revoked, policy_of
from pinfold.formats.snapshot import Snapshot
from pinfold.formats.views import Record

T = TypeVar("T", bound=Struct)


@dataclass(frozen=True)
class Plan:
    """Its parts are read when first asked for, which takes time in proportion to their number."""

    snapshot: Snapshot
    gateway: GatewayRecord | None  # None once it is removed: then it serves nobody anything
    now: float
    unfit: Collection[str] = ()  # routes that the policy or a missing secret rules out

    @property
    def tenant(self) -> str:
        return self.snapshot.head.tenant

    @cached_property
    def policy(self) -> Policy:
        return policy_of(self.snapshot)

    @cached_property
    def routes(self) -> Mapping[str, BackendRecord]:
        """By `name@version`: each current or draining version that is ours to serve."""
        ours = filter(self._serves, self._all(records.ROUTES, _backend))
        by_ref = {f"{route.name}@{route.version}": route for route in ours}
        return {ref: by_ref[ref] for ref in sorted(by_ref)}

    @cached_property
    def callers(self) -> Sequence[CallerRecord]:
        live = filter(self._admits, self._all(records.CALLERS, _caller))
        return sorted(live, key=lambda caller: caller.hash)

    def _serves(self, route: BackendRecord) -> bool:
        return (
            self.gateway is not None
            and selects(self.gateway.selector, route.spec.labels)
            and f"{route.name}@{route.version}" not in self.unfit
            and (route.drains_until is None or self.now < route.drains_until)
            and not self.snapshot.is_revoked(revocation_key("route", route.name, route.digest))
            and not (route.spec.agent and is_agent_revoked(self.snapshot, route.spec.agent))
        )

    def _admits(self, caller: CallerRecord) -> bool:
        return (
            self.gateway is not None
            and (caller.expires_at is None or self.now < caller.expires_at)
            and not self.snapshot.is_revoked(revocation_key("token", caller.hash))
        )

    def _all(self, prefix: str, read: Callable[[Record], T]) -> Iterator[T]:
        for record in self.snapshot.views["gateway"]:
            if record.key.startswith(prefix):
                try:
                    yield record.derive(read)  # so the next plan reads only what changed
                except VerificationError:
                    continue  # a record that we cannot read grants nothing


class Gateway(Protocol):
    """Something that serves routes. Its methods are called one at a time, and must not block."""

    @property
    def kind(self) -> str:
        """One word, which `pinfold status` shows."""

    async def apply(self, plan: Plan) -> Mapping[str, str]:
        """Start serving this plan and nothing else, whatever is served now.

        Leave out each route that cannot be enforced in full, and return why, by `name@version`.
        """

    async def drift(self) -> Sequence[str]:
        """Read back what is really served, and say how it differs from what was last applied."""


def _backend(record: Record) -> BackendRecord:
    return records.read(record, BackendRecord)


def _caller(record: Record) -> CallerRecord:
    return records.read(record, CallerRecord)
