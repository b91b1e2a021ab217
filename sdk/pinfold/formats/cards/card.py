"""A card that has been checked."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from pinfold.formats.canonical import Json, canonical
from pinfold.formats.cards.interfaces import endpoint
from pinfold.formats.limits import CARD_BYTES, check_size


@dataclass(frozen=True, slots=True)
class Card:
    document: Json  # to store and serve: what the valid signatures cover, and those signatures
    content: Json  # the same as A2A 1.0, without signatures
    fingerprint: str  # of `content`
    signers: tuple[str, ...] = ()  # key ids
    expiries: Mapping[str, float] = field(default_factory=dict)  # of the signers that have one
    uncovered: tuple[str, ...] = ()  # places that it was given with, and `content` lacks

    @property
    def expires_at(self) -> float | None:
        return last_expiry(self.signers, self.expiries)

    @property
    def name(self) -> str:
        return str(self.content["name"])

    @property
    def version(self) -> str:
        return str(self.content["version"])

    @property
    def description(self) -> str:
        return str(self.content["description"])

    @property
    def skills(self) -> tuple[str, ...]:
        return tuple({skill["id"]: None for skill in self.content["skills"]})

    @property
    def tags(self) -> tuple[str, ...]:
        return tuple({tag: None for skill in self.content["skills"] for tag in skill["tags"]})

    @property
    def endpoints(self) -> tuple[str, ...]:
        """The HTTP URLs that callers connect to."""
        urls = map(endpoint, self.content["supportedInterfaces"])
        return tuple({url: None for url in urls if url})


def card_bytes(card: Json) -> bytes:
    data = canonical(card)
    check_size(len(data), CARD_BYTES, "the card")
    return data


def last_expiry(signers: Iterable[str], expiries: Mapping[str, float]) -> float | None:
    """When the last of these signatures expires, in Unix time, if each of them does."""
    last = max((expiries.get(signer, math.inf) for signer in signers), default=math.inf)
    return None if last == math.inf else last
