"""Answers polls from a snapshot. The registry and a gateway's mirror both serve through this."""

from collections.abc import Iterator

import msgspec
from msgspec import Raw

from pinfold.errors import PinExpiredError
from pinfold.formats.limits import MIB
from pinfold.formats.snapshot import Delta, Head, Poll, Snapshot, Update, ViewName

RECENT = 64  # revisions from which a client still gets a delta; they share most of their memory
PAGE_BYTES = 16 * MIB
SHARED_ANSWERS = 8


class Source:
    """Never changes, so that threads can share it; `advanced` gives the next one."""

    def __init__(self, snapshot: Snapshot, earlier: tuple[Snapshot, ...] = ()) -> None:
        self.snapshot = snapshot
        self._recent = {held.id: held for held in (*earlier[-RECENT:], snapshot)}
        # One change wakes every client with the same question.
        self._answers: dict[tuple[str | None, tuple[ViewName, ...], bool], bytes] = {}

    def advanced(self, snapshot: Snapshot) -> "Source":
        return Source(snapshot, tuple(self._recent.values()))

    def knows(self, revision: str) -> bool:
        return revision in self._recent

    def has_news(self, poll: Poll) -> bool:
        """Whether to answer at once, rather than wait for a change."""
        if poll.head is None or poll.have is not None or poll.roots < len(self.snapshot.roots):
            return True
        return poll.head.claims(Head).position < self.snapshot.head.position

    def answer(self, poll: Poll) -> bytes:
        """An encoded Update. One with shards can be large: make it off the event loop."""
        if poll.at is not None and poll.at not in self._recent:
            raise PinExpiredError("the revision that the pin names is no longer kept")
        with_roots = poll.roots < len(self.snapshot.roots)
        if poll.have is None and poll.at is None:
            base = poll.head.claims(Head).id if poll.head else None
            question = (base if base in self._recent else None, poll.views, with_roots)
            answer = self._answers.get(question) or self._from_base(*question)
            if len(self._answers) < SHARED_ANSWERS:
                self._answers[question] = answer
            return answer
        snapshot = self._recent[poll.at] if poll.at else self.snapshot
        update = Update(
            snapshot.envelope,
            self.snapshot.roots if with_roots else (),
            listing=snapshot.listing(*poll.views),
            shards=list(_page_of_shards(snapshot, poll)),
        )
        return msgspec.json.encode(update)

    def _from_base(self, base: str | None, views: tuple[ViewName, ...], with_roots: bool) -> bytes:
        new = self.snapshot
        update = Update(new.envelope, new.roots if with_roots else ())
        if base is not None:
            old = self._recent[base]
            changes = {name: new.views[name].changes_since(old.views[name]) for name in views}
            if sum(len(b or b"") for c in changes.values() for b in c.values()) <= PAGE_BYTES:
                deltas: dict[str, Delta] = {n: Delta.of(c) for n, c in changes.items() if c}
                update = msgspec.structs.replace(update, base=base, deltas=deltas)
        return msgspec.json.encode(update)


def _page_of_shards(snapshot: Snapshot, poll: Poll) -> Iterator[dict[str, Raw]]:
    have, size = set(poll.have or ()), 0
    for name in poll.views:
        for shard in snapshot.views[name].shards:
            if shard.hash not in have and shard.records and size < PAGE_BYTES:
                size += sum(len(record.body) for record in shard.records.values())
                yield {key: Raw(record.body) for key, record in shard.records.items()}
