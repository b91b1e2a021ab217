"""Immutable sets of content-addressed records, hashed in shards.

A key is `subject@id`. All the records of a subject, such as the versions of one agent, share a
shard. A changed view shares every other shard with the view it came from.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from hashlib import sha256
from typing import Any, Self, TypeVar

SHARDS = 256

T = TypeVar("T")
Changes = Mapping[str, bytes | None]  # a new body for each key, or None to remove it


def subject_of(key: str) -> str:
    return key.rpartition("@")[0]


def shard_of(subject: str) -> int:
    return sha256(subject.encode(errors="replace")).digest()[0]


def record_hash(key: str, body: bytes) -> bytes:
    digest = sha256(key.encode() + b"\0")
    digest.update(body)
    return digest.digest()


def shard_hash(record_hashes: Iterable[bytes]) -> bytes:
    return sha256(b"".join(sorted(record_hashes))).digest()


def view_hash(shard_hashes: Iterable[bytes]) -> str:
    return f"sha256:{sha256(b''.join(shard_hashes)).hexdigest()}"


class Immutable:
    """Since the value never changes, what is computed from it can be kept with it."""

    __slots__ = ("_derived",)
    _derived: dict[Any, Any] | None  # None at first, since most records are never read

    def derive(self, compute: Callable[[Self], T]) -> T:
        derived = self._derived
        if derived is None:
            derived = self._derived = {}
        if compute not in derived:
            derived[compute] = compute(self)
        value: T = derived[compute]
        return value


class Record(Immutable):
    __slots__ = ("body", "hash", "key")

    def __init__(self, key: str, body: bytes) -> None:
        self._derived = None
        self.key = key
        self.body = body
        self.hash = record_hash(key, body)


class Shard(Immutable):
    __slots__ = ("hash", "records")

    def __init__(self, records: Iterable[Record] = ()) -> None:
        self._derived = None
        self.records = {record.key: record for record in records}
        self.hash = shard_hash(record.hash for record in self.records.values())

    @classmethod
    def of(cls, bodies: Mapping[str, bytes]) -> "Shard":
        return cls(Record(key, body) for key, body in bodies.items())

    def bodies(self) -> dict[str, bytes]:
        return {key: record.body for key, record in self.records.items()}

    def apply(self, changes: Changes) -> "Shard":
        kept = [record for key, record in self.records.items() if key not in changes]
        return Shard(kept + [Record(k, body) for k, body in changes.items() if body is not None])


class View(Immutable):
    __slots__ = ("hash", "shards")

    def __init__(self, shards: Iterable[Shard] = (Shard(),) * SHARDS) -> None:
        self._derived = None
        self.shards = tuple(shards)
        self.hash = view_hash(shard.hash for shard in self.shards)

    def __iter__(self) -> Iterator[Record]:
        return (record for shard in self.shards for record in shard.records.values())

    def shard(self, subject: str) -> Shard:
        return self.shards[shard_of(subject)]

    def get(self, key: str) -> Record | None:
        return self.shard(subject_of(key)).records.get(key)

    def group(self, subject: str) -> list[Record]:
        return self.shard(subject).derive(_by_subject).get(subject, [])

    def apply(self, changes: Changes) -> "View":
        if not changes:
            return self
        shards = list(self.shards)
        for index, part in by_shard(changes).items():
            shards[index] = shards[index].apply(part)
        return View(shards)

    def changes_since(self, old: "View") -> dict[str, bytes | None]:
        """What `old.apply` needs to become this view. It reads only the shards that differ."""
        changes: dict[str, bytes | None] = {}
        for before, after in zip(old.shards, self.shards, strict=True):
            if before.hash != after.hash:
                changes |= dict.fromkeys(before.records.keys() - after.records.keys())
                for key, record in after.records.items():
                    if key not in before.records or before.records[key].hash != record.hash:
                        changes[key] = record.body
        return changes


def by_shard(changes: Changes) -> dict[int, dict[str, bytes | None]]:
    parts: dict[int, dict[str, bytes | None]] = defaultdict(dict)
    for key, body in changes.items():
        parts[shard_of(subject_of(key))][key] = body
    return parts


def _by_subject(shard: Shard) -> dict[str, list[Record]]:
    groups: dict[str, list[Record]] = defaultdict(list)
    for key, record in shard.records.items():
        groups[subject_of(key)].append(record)
    return dict(groups)
