"""How snapshots are laid out in a cache. Everything here blocks.

A shard is a blob named by its hash, so a change writes only the shards it touched. A revision
is a blob with its head and its list of shards. The index has the newest head and names the
past revisions that are kept.
"""

import secrets
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from hashlib import sha256
from itertools import chain
from typing import TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from pinfold.errors import UnavailableError, VerificationError
from pinfold.formats.envelope import Envelope
from pinfold.formats.names import Digest
from pinfold.formats.snapshot import Head, Snapshot, Update
from pinfold.formats.verifier import Verifier, is_fresher, verify_head, verify_roots
from pinfold.formats.views import SHARDS, Shard
from pinfold.runtime.cache import INDEX, SnapshotCache

T = TypeVar("T")

HISTORY = 7 * 86_400  # seconds for which a past revision can be restored
RECENT = 16  # past revisions that are kept although nobody exported a pin of them
REVISIONS = 256  # past revisions in all
GROWTH = 4  # all the shards that are kept, as a multiple of those in one revision
ATTEMPTS = 8


class Kept(Struct, frozen=True, array_like=True):
    id: Digest
    since: float  # when it was last known to be the newest
    exported: bool = False


class Index(Struct, frozen=True):
    roots: tuple[Envelope, ...]
    head: Envelope
    revisions: list[Kept]  # the head's first, then ever older
    nonce: bytes  # so that an index which compares equal means that no blob was dropped


class Archive:
    """One tenant's snapshots in a cache."""

    def __init__(self, cache: SnapshotCache, verifier: Verifier) -> None:
        self._cache = cache
        self._trust_root, self._tenant = verifier.trust_root, verifier.tenant
        identity = "\n".join([verifier.trust_root, verifier.tenant, *sorted(verifier.views)])
        self._scope = sha256(identity.encode()).hexdigest()[:32]
        self._shard_budget = GROWTH * SHARDS * len(verifier.views)
        self._shards_of: dict[str, frozenset[bytes]] = {}
        self._damaged = False  # then a blob that is there may be no good, and we write it again

    def revocations(self) -> Collection[str]:
        return self._cache.revocations(self._scope)

    def remember(self, revocations: Collection[str]) -> None:
        self._cache.remember(self._scope, revocations)

    def load(self, verifier: Verifier, now: float) -> None:
        """Advance the verifier to what is cached, if that is newer."""
        try:
            self._load(verifier, now)
        except VerificationError as error:
            self._damaged = True
            raise VerificationError(f"the cached snapshot is refused: {error}") from None
        except OSError:
            self._damaged = True
            raise

    def _load(self, verifier: Verifier, now: float) -> None:
        data = self._read(INDEX)
        if data is None:
            return
        index = _decode(data, Index)
        head, held = index.head.claims(Head), verifier.snapshot
        if held and head.position < held.head.position:
            return
        update = Update(index.head, index.roots, listing=self._revision(head.id).listing)
        verifier.accept(update, now, shards=self._shards(update, held))

    def recall(self, verifier: Verifier, revision: str, now: float) -> Snapshot | None:
        data = self._read(INDEX)
        kept = _decode(data, Index).revisions if data else []
        if not any(k.id == revision and now - k.since < HISTORY for k in kept):
            return None
        try:
            update = self._revision(revision)
            return verifier.recall(update, revision, shards=self._shards(update, verifier.snapshot))
        except VerificationError:
            return None  # damaged, or signed by a key that has been retired since

    def save(self, snapshot: Snapshot, now: float, *, exported: bool = False) -> None:
        """Make the snapshot the newest if it is. An exported one is kept in any case."""
        for _ in range(ATTEMPTS):
            if self._try_save(snapshot, now, exported):
                return
        raise UnavailableError("other processes kept changing the cache")

    def _try_save(self, snapshot: Snapshot, now: float, exported: bool) -> bool:
        expected = self._read(INDEX)
        old = self._genuine(expected, snapshot)
        index = _merged(old, snapshot, now, exported)
        shards = {s.hash: s for view in snapshot.views.values() for s in view.shards}
        stored = set(self._cache.names(self._scope) if old and not self._damaged else ())
        blobs: dict[str, Shard | Update] = {
            **{digest.hex(): shard for digest, shard in shards.items()},
            _revision_name(snapshot.id): Update(snapshot.envelope, listing=snapshot.listing()),
        }
        if old and old.roots != index.roots:  # its head may be signed by a key now retired
            stored.discard(_revision_name(snapshot.id))
        self._shards_of[snapshot.id] = frozenset(shards)
        revisions, keep = self._within_bounds(index.revisions, now)
        index = replace(index, revisions=revisions)
        add = (blobs.keys() & keep) - stored
        if index == old and not add:
            return True
        done = self._cache.commit(
            self._scope,
            expected=expected,
            index=msgspec.msgpack.encode(replace(index, nonce=secrets.token_bytes(16))),
            add=((name, _encode(blobs[name])) for name in add),
            keep=keep,
        )
        if done and revisions[0].id == snapshot.id:
            self._damaged = False
        return done

    def _genuine(self, data: bytes | None, snapshot: Snapshot) -> Index | None:
        """The index, unless it is damaged or forged: such a one must not hold off writers."""
        try:
            index = _decode(data, Index)
            verify_head(index.head, verify_roots(index.roots, self._trust_root), self._tenant)
        except VerificationError:
            return None
        shared = zip(index.roots, snapshot.roots, strict=False)
        same_roots = all(theirs.payload == ours.payload for theirs, ours in shared)
        lists_head = [kept.id for kept in index.revisions[:1]] == [index.head.claims(Head).id]
        return index if same_roots and lists_head else None

    def _within_bounds(self, revisions: list[Kept], now: float) -> tuple[list[Kept], set[str]]:
        """The revisions to keep, and their blobs. Exported ones have the first claim."""
        newest, *past = revisions
        past = [kept for kept in past if now - kept.since < HISTORY]
        wanted = [k for k in past if k.exported] + [k for k in past if not k.exported][:RECENT]
        shards, chosen = set(self._needs(newest.id)), {newest.id}
        for kept in wanted[:REVISIONS]:
            extra = self._needs(kept.id) - shards
            if len(shards) + len(extra) <= self._shard_budget:
                shards |= extra
                chosen.add(kept.id)
        self._shards_of = {id: held for id, held in self._shards_of.items() if id in chosen}
        names = {*map(bytes.hex, shards), *map(_revision_name, chosen)}
        return [kept for kept in revisions if kept.id in chosen], names

    def _needs(self, revision: str) -> frozenset[bytes]:
        if revision not in self._shards_of:
            try:
                listing = self._revision(revision).listing
            except VerificationError:
                return frozenset()
            self._shards_of[revision] = frozenset(chain(*listing.values()))
        return self._shards_of[revision]

    def _revision(self, revision: str) -> Update:
        return _decode(self._read(_revision_name(revision)), Update)

    def _shards(self, update: Update, held: Snapshot | None) -> Iterator[Shard]:
        """Read lazily, so that the verifier has checked the listing before we act on it."""
        have = chain(*held.listing().values()) if held else ()
        wanted = [digest.hex() for digest in set(chain(*update.listing.values())).difference(have)]
        for data in self._cache.read(self._scope, wanted):
            with suppress(VerificationError):  # the verifier will miss it, and keep the others
                yield Shard.of(_decode(data, dict[str, bytes]))

    def _read(self, name: str) -> bytes | None:
        [data] = self._cache.read(self._scope, [name])
        return data


def _merged(old: Index | None, snapshot: Snapshot, now: float, exported: bool) -> Index:
    """The index with the snapshot in it. Its head moves only forward."""
    if old is None:
        return Index(snapshot.roots, snapshot.envelope, [Kept(snapshot.id, now, exported)], b"")
    known = next((kept for kept in old.revisions if kept.id == snapshot.id), None)
    entry = Kept(snapshot.id, now, exported or bool(known and known.exported))
    if _supersedes(snapshot, old, now):
        first, *rest = old.revisions
        others = _without(snapshot.id, [replace(first, since=now), *rest])
        return Index(snapshot.roots, snapshot.envelope, [entry, *others], old.nonce)
    if not exported or (known and known.exported):
        return old
    first, *rest = old.revisions
    front = [entry] if first.id == snapshot.id else [first, entry]
    return replace(old, revisions=front + _without(snapshot.id, rest))


def _supersedes(snapshot: Snapshot, index: Index, now: float) -> bool:
    ours, theirs = snapshot.head, index.head.claims(Head)
    if len(snapshot.roots) != len(index.roots):
        return len(snapshot.roots) > len(index.roots) and ours.position >= theirs.position
    if ours.position == theirs.position:
        return snapshot.id == theirs.id and is_fresher(ours, theirs, now)
    return ours.position > theirs.position


def _without(revision: str, revisions: Iterable[Kept]) -> list[Kept]:
    return [kept for kept in revisions if kept.id != revision]


def _revision_name(revision: str) -> str:
    return "revision-" + revision.removeprefix("sha256:")


def _encode(blob: Shard | Update) -> bytes:
    return msgspec.msgpack.encode(blob.bodies() if isinstance(blob, Shard) else blob)


def _decode(data: bytes | None, shape: type[T]) -> T:
    try:
        return msgspec.msgpack.decode(data or b"", type=shape)
    except (ValueError, RecursionError) as error:
        raise VerificationError(f"a blob is missing or damaged: {error}") from None
