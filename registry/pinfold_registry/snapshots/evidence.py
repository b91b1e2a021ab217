"""What gateways and NATS remember of the history that a restore lost. Pure."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec import Struct

from pinfold.errors import VerificationError
from pinfold.formats.envelope import Envelope
from pinfold.formats.names import Kind
from pinfold.formats.records import (
    CARDS,
    REVOKED,
    ROUTES,
    CallerRecord,
    CardRecord,
    GatewayRecord,
    Revocation,
    read,
    readable,
)
from pinfold.formats.snapshot import Delta, Head, Snapshot, fingerprint
from pinfold.formats.verifier import verify_roots
from pinfold.formats.views import Record, View, subject_of

Views = Mapping[str, View]


class Counted(Struct, frozen=True):
    """What a route's record, a card's and a revocation have in common."""

    name: str
    version: str
    digest: str
    kind: Kind = "route"


class LostHistory(NamedTuple):
    """Where the lost history ended."""

    head: Head
    views: Views  # as far as is known: they may only take away
    proven: Views  # the last that gave a signed hash: they may also grant


@dataclass
class Evidence:
    """What is still held of one tenant."""

    snapshots: list[Snapshot] = field(default_factory=list)  # verified whole
    # An event's head is signed, but after a gap nothing proves its deltas.
    events: list[tuple[Head, Mapping[str, Delta]]] = field(default_factory=list)
    # The ids of those heads that a retired key signed. It may have leaked, so they prove nothing.
    doubted: set[str] = field(default_factory=set)

    def revocations(self) -> list[Revocation]:
        """From any epoch, so that a second `recover` finds what the first could not reach."""
        found = {record.key: record for record in self._records(REVOKED)}
        return list(readable(found.values(), Revocation))

    def numbers(self) -> list[Counted]:
        """The version numbers that routes and peers were given."""
        return [
            each
            for each in readable(self._records(ROUTES, CARDS, REVOKED), Counted)
            if each.kind != "agent" and each.version.isdecimal() and len(each.version) < 16
        ]

    def replay(self, ours: Views, is_lost: Callable[[Head], bool]) -> LostHistory | None:
        """From the newest lost snapshot, or else from our own views, through the later events."""
        ends = [LostHistory(s.head, s.views, s.views) for s in self.snapshots if is_lost(s.head)]
        end = max(ends, key=lambda each: _order(each.head), default=None)
        for head, deltas in sorted(self.events, key=lambda event: _order(event[0])):
            if (end and _order(head) <= _order(end.head)) or not is_lost(head):
                continue
            before, proven = (end.views, end.proven) if end else (ours, ours)
            views = {n: view.apply(deltas.get(n, Delta()).changes()) for n, view in before.items()}
            is_proven = all(view.hash == head.views.get(name) for name, view in views.items())
            end = LostHistory(
                head, views, views if is_proven and head.id not in self.doubted else proven
            )
        return end

    def _records(self, *prefixes: str) -> Iterator[Record]:
        for view in (view for snapshot in self.snapshots for view in snapshot.views.values()):
            yield from (record for record in view if record.key.startswith(prefixes))
        for delta in (delta for _, deltas in self.events for delta in deltas.values()):
            yield from (Record(k, bytes(b)) for k, b in delta.put.items() if k.startswith(prefixes))


def longest_chain(chains: Sequence[tuple[Envelope, ...]]) -> tuple[Envelope, ...]:
    """The longest valid chain of roots that goes on from the first one given."""
    best = chains[0]
    for chain in chains:
        if len(chain) > len(best) and chain[: len(best)] == best:
            with suppress(VerificationError):
                verify_roots(chain, fingerprint(best[0]))
                best = chain
    return best


def missing_from(ours: Views, theirs: Views) -> set[str]:
    """In words, what their views serve and ours do not."""
    missing = set()
    for name, view in theirs.items():
        for record in view:
            mine = ours[name].get(record.key)
            if record.key.startswith(ROUTES):  # whose record also changes as it drains or drifts
                lacks = name == "runtime" and mine is None
            elif record.key.startswith("key/"):  # whose names are reported as they are narrowed
                lacks = mine is None
            else:
                lacks = mine is None or mine.hash != record.hash
            if lacks and (words := describe(record)):
                is_resigned = mine and record.key.startswith(CARDS)
                missing.add(f"a new signature of {words}" if is_resigned else words)
    return missing


def describe(record: Record) -> str | None:
    kind, _, name = subject_of(record.key).partition("/")
    with suppress(VerificationError):
        match kind:
            case "agent":
                card = read(record, CardRecord)
                return f"{card.kind}/{card.name}@{card.version}"
            case "route":
                return record.key
            case "key":
                return f"the publisher key {name}"
            case "caller":
                return f"the token {read(record, CallerRecord).name}"
            case "gateway-token":
                return f"the gateway {read(record, GatewayRecord).name}"
    return None


def _order(head: Head) -> tuple[int, int, float]:
    return *head.position, head.issued_at
