"""Every decision to trust a snapshot, whether it came from the network, NATS or a cache."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain

from pinfold.errors import VerificationError
from pinfold.formats.envelope import Envelope
from pinfold.formats.records import REVOKED
from pinfold.formats.snapshot import (
    SDK_VIEWS,
    Head,
    Poll,
    Root,
    Snapshot,
    Update,
    ViewName,
    fingerprint,
)
from pinfold.formats.views import SHARDS, Shard, View, view_hash

_EMPTY = View()


class RollbackError(VerificationError):
    """The head is genuine but older than ours: a repeated event, a lagging mirror, or a lie."""


class GapError(VerificationError):
    """The head is genuine, but the update does not reach it from here. Ask for shards."""


def verify_roots(roots: Sequence[Envelope], trust_root: str) -> Root:
    """Walk a whole chain that has the trusted root in it, and return the last."""
    fingerprints = ["", *map(fingerprint, roots)]
    if trust_root not in fingerprints[1:]:
        raise VerificationError("no root matches PINFOLD_TRUST_ROOT")
    last = roots[0].claims(Root)
    for number, envelope in enumerate(roots, 1):
        root = envelope.claims(Root)
        place = (number, fingerprints[number - 1], last.registry)
        if (root.number, root.previous, root.registry) != place or root.epoch < last.epoch:
            raise VerificationError(f"root {root.number} does not follow root {last.number}")
        if not (envelope.is_signed_by(last.root_key) and envelope.is_signed_by(root.root_key)):
            raise VerificationError(f"root {number} is not signed by both root keys")
        last = root
    return last


def verify_head(envelope: Envelope, root: Root, tenant: str) -> Head:
    if not envelope.is_signed_by(*root.online_keys):
        raise VerificationError("the head is not signed by a current online key")
    head = envelope.claims(Head)
    if (head.registry, head.tenant) != (root.registry, tenant):
        raise VerificationError("the head is another registry's or another tenant's")
    return head


def is_fresher(head: Head, other: Head, now: float) -> bool:
    """The nearer to now wins, so that a head dated in the future cannot shut out later ones."""
    return abs(now - head.issued_at) < abs(now - other.issued_at)


def revocations_beyond(views: Mapping[str, View], others: Mapping[str, View]) -> set[str]:
    """The keys of the revocations in `views` that `others` lack. It skips the shards they share."""
    return {
        key
        for name, view in views.items()
        for ours, theirs in zip(view.shards, others.get(name, _EMPTY).shards, strict=True)
        if ours is not theirs
        for key in ours.records
        if key.startswith(REVOKED) and key not in theirs.records
    }


class Verifier:
    """Holds the newest snapshot that has proved itself, and moves only forward from it.

    It replaces its state and never changes it in place, so a shallow copy is independent.
    """

    def __init__(self, trust_root: str, tenant: str, views: tuple[ViewName, ...] = SDK_VIEWS):
        self.trust_root = trust_root
        self.tenant = tenant
        self.views = views
        self.roots: tuple[Envelope, ...] = ()
        self.snapshot: Snapshot | None = None
        self._root: Root | None = None
        self._remembered: frozenset[str] = frozenset()
        self._fetched: dict[bytes, Shard] = {}  # shards of a snapshot that is still arriving

    def poll(self, *, wait: float = 0, shards: bool = False, at: str | None = None) -> Poll:
        """The request for what we lack."""
        held = self.snapshot
        have = list(self._known_shards()) if shards or at or not held else None
        return Poll(self.views, held.envelope if held else None, len(self.roots), have, wait, at)

    def accept(self, update: Update, now: float, *, shards: Iterable[Shard] = ()) -> Snapshot:
        """Advance to the update, or raise and keep what we hold.

        A cache passes what it kept as `shards`. They need no trust: they count by their hashes.
        """
        root = self._advance_roots(update.roots)
        head = verify_head(update.head, root, self.tenant)
        if head.epoch != root.epoch:  # a later epoch means that we lack its root
            kind = RollbackError if head.epoch < root.epoch else GapError
            raise kind(f"the head is from epoch {head.epoch}, not {root.epoch}")
        held = self.snapshot
        if held and head.id == held.id:
            if held.roots == self.roots and not is_fresher(head, held.head, now):
                return held  # a replayed head does not age us
            views = held.views
        else:
            if held:
                _check_follows(held.head, head)
            views, self._fetched = self._reach(head, update, shards), {}
            if held and (dropped := revocations_beyond(held.views, views)):
                self._remembered |= dropped
        self.snapshot = Snapshot(self.roots, update.head, views, self._remembered)
        return self.snapshot

    def adopt(self, other: "Verifier", now: float) -> None:
        """Take over whatever a copy of this verifier has that is newer."""
        self._fetched = self._fetched or other._fetched
        theirs = other.snapshot
        if theirs and theirs is not self.snapshot:
            update = Update(theirs.envelope, theirs.roots, listing=theirs.listing())
            with suppress(VerificationError):
                self.accept(update, now, shards=chain(*(v.shards for v in theirs.views.values())))

    def remember(self, revocations: frozenset[str]) -> None:
        """Add revocations that were seen earlier. They need no proof: they only take away."""
        if not revocations <= self._remembered:
            self._remembered |= revocations
            if self.snapshot:
                self.snapshot = replace(self.snapshot, remembered=self._remembered)

    def recall(self, update: Update, revision: str, *, shards: Iterable[Shard] = ()) -> Snapshot:
        """Verify the past revision with that id, for a restored pin. We stay where we are."""
        head = verify_head(update.head, self._advance_roots(update.roots), self.tenant)
        if head.id != revision:
            raise VerificationError("the head is not the revision that was asked for")
        return Snapshot(self.roots, update.head, self._reach(head, update, shards))

    def _advance_roots(self, offered: tuple[Envelope, ...]) -> Root:
        if any(a.payload != b.payload for a, b in zip(offered, self.roots, strict=False)):
            raise VerificationError("the roots contradict those that we hold")
        if self._root is None or len(offered) > len(self.roots):
            # Kept even if the head then fails, so that a retired key stays retired.
            self._root, self.roots = verify_roots(offered, self.trust_root), offered
        return self._root

    def _reach(self, head: Head, update: Update, shards: Iterable[Shard]) -> Mapping[str, View]:
        held = self.snapshot
        if held and update.base == held.id:
            views = dict(held.views)
            for name in views.keys() & update.deltas.keys():
                views[name] = views[name].apply(update.deltas[name].changes())
            if any(view.hash != head.views.get(name) for name, view in views.items()):
                raise VerificationError("the delta does not give the signed hash")
            return views
        if not update.listing:
            raise GapError(f"revision {head.revision} does not follow from what we hold")
        return self._assemble(head, update, shards)

    def _assemble(self, head: Head, update: Update, shards: Iterable[Shard]) -> dict[str, View]:
        listing: dict[str, list[bytes]] = {v: update.listing.get(v, []) for v in self.views}
        for name, hashes in listing.items():
            whole = len(hashes) == SHARDS and all(len(digest) == 32 for digest in hashes)
            if not whole or view_hash(hashes) != head.views.get(name):
                raise VerificationError("the list of shards does not give the signed hash")
        wanted = set(chain(*listing.values()))
        sent = [Shard.of({k: bytes(body) for k, body in raw.items()}) for raw in update.shards]
        if any(shard.hash not in wanted for shard in sent):
            raise VerificationError("a shard is not part of the signed view")
        known = self._known_shards() | {shard.hash: shard for shard in chain(sent, shards)}
        if missing := wanted - known.keys():
            self._fetched = {digest: known[digest] for digest in wanted - missing}
            raise GapError(f"{len(missing)} shards of revision {head.revision} are missing")
        return {name: View(known[digest] for digest in hashes) for name, hashes in listing.items()}

    def _known_shards(self) -> dict[bytes, Shard]:
        views = self.snapshot.views.values() if self.snapshot else ()
        held = chain([Shard()], *(view.shards for view in views))
        return self._fetched | {shard.hash: shard for shard in held}


def _check_follows(held: Head, head: Head) -> None:
    if head.position < held.position:
        raise RollbackError(f"revision {head.revision} is older than our {held.revision}")
    is_next = head.position == (held.epoch, held.revision + 1)
    if head.position == held.position or (is_next and head.previous != held.id):
        raise VerificationError(f"history has forked: our revision {held.revision} is not in it")
