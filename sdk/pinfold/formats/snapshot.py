"""Roots, heads and snapshots, and the messages in which they travel."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Raw, Struct

from pinfold.errors import VerificationError
from pinfold.formats.canonical import sha256
from pinfold.formats.envelope import Envelope
from pinfold.formats.records import REVOKED
from pinfold.formats.views import SHARDS, Changes, View

# The gateway view holds only what it adds to the runtime view, so a gateway follows both.
ViewName = Literal["runtime", "gateway"]
SDK_VIEWS: tuple[ViewName, ...] = ("runtime",)
ALL_VIEWS: tuple[ViewName, ...] = ("runtime", "gateway")

MAX_WAIT = 60

Counter = Annotated[int, Meta(ge=0, le=2**53)]
ShardHashes = Annotated[list[bytes], Meta(max_length=SHARDS)]


class Root(Struct, frozen=True, kw_only=True):
    """Who may sign. Signed by its own root key and by that of the root before it."""

    format: Literal[1] = 1
    registry: str
    number: Counter
    epoch: Counter
    root_key: str
    online_keys: tuple[str, ...]
    previous: str = ""  # the fingerprint of the root before, so that one root vouches for its past


class Head(Struct, frozen=True, kw_only=True):
    """What a tenant serves at one revision. Signed by an online key."""

    format: Literal[1] = 1
    registry: str
    epoch: Counter
    tenant: str
    revision: Counter
    previous: str
    views: dict[str, str]
    issued_at: float

    @property
    def id(self) -> str:
        """The revision's hash, which signing the head afresh does not change."""
        timeless = msgspec.structs.replace(self, issued_at=0.0)
        return sha256(msgspec.json.encode(timeless, order="sorted"))

    @property
    def position(self) -> tuple[int, int]:
        return self.epoch, self.revision


class Delta(Struct, frozen=True, omit_defaults=True):
    put: dict[str, Raw] = {}
    drop: list[str] = []

    @classmethod
    def of(cls, changes: Changes) -> "Delta":
        return cls(
            put={key: Raw(body) for key, body in changes.items() if body is not None},
            drop=[key for key, body in changes.items() if body is None],
        )

    def changes(self) -> Changes:
        return dict.fromkeys(self.drop) | {key: bytes(body) for key, body in self.put.items()}


class Update(Struct, frozen=True, omit_defaults=True):
    """An outbox event, or the answer to a poll: a head, and a way to reach it.

    The way is either `deltas` on the revision whose id is `base`, or the `listing` of each view's
    shard hashes with some of the `shards`. With neither, the head only announces a change.
    """

    head: Envelope
    roots: tuple[Envelope, ...] = ()  # the whole chain, when the receiver may lack part of it
    base: str | None = None
    deltas: dict[str, Delta] = {}
    listing: dict[str, ShardHashes] = {}
    shards: list[dict[str, Raw]] = []

    @classmethod
    def parse(cls, data: bytes) -> "Update":
        try:
            return msgspec.json.decode(data, type=cls)
        except (ValueError, RecursionError) as error:
            raise VerificationError(f"the update is malformed: {error}") from None


class Poll(Struct, frozen=True, omit_defaults=True):
    """The body of `POST /v1/sync`, at the registry or at a gateway's mirror."""

    views: Annotated[tuple[ViewName, ...], Meta(min_length=1, max_length=2)] = SDK_VIEWS
    head: Envelope | None = None
    roots: Counter = 0  # how many roots the client holds
    have: Annotated[list[bytes], Meta(max_length=8 * SHARDS)] | None = None  # asks for shards
    wait: Annotated[float, Meta(ge=0, le=MAX_WAIT)] = 0
    at: Annotated[str, Meta(pattern="^sha256:[0-9a-f]{64}$")] | None = None  # a past revision


@dataclass(frozen=True)
class Snapshot:
    """A tenant's views at one revision, with the documents that prove them."""

    roots: tuple[Envelope, ...]
    envelope: Envelope
    views: Mapping[str, View]
    # Keys of revocations that we once saw and that these views lack, as after a restore.
    remembered: frozenset[str] = frozenset()

    @cached_property
    def head(self) -> Head:
        return self.envelope.claims(Head)

    @cached_property
    def id(self) -> str:
        return self.head.id

    def age(self, now: float) -> float:
        """Seconds out of touch. A head from the future is as doubtful as one from the past."""
        return abs(now - self.head.issued_at)

    def is_revoked(self, key: str) -> bool:
        return key in self.remembered or any(view.get(key) for view in self.views.values())

    def revocations(self) -> frozenset[str]:
        held = (record.key for view in self.views.values() for record in view)
        return self.remembered.union(key for key in held if key.startswith(REVOKED))

    def listing(self, *names: str) -> dict[str, list[bytes]]:
        return {name: [s.hash for s in self.views[name].shards] for name in names or self.views}


def fingerprint(root: Envelope) -> str:
    """What clients are given as their trust root: the first root's, unless its key leaked."""
    return sha256(root.payload)
