"""A card that has been checked."""

from dataclasses import dataclass

from pinfold.formats.canonical import Json, canonical
from pinfold.formats.cards.interfaces import endpoint
from pinfold.formats.limits import CARD_BYTES, check_size


@dataclass(frozen=True, slots=True)
class Card:
    document: Json  # to store and serve: what the valid signatures cover, and those signatures
    content: Json  # the same as A2A 1.0, without signatures
    fingerprint: str  # of `content`
    signers: tuple[str, ...] = ()  # key ids
    expires_at: float | None = None  # when its last signature expires, in Unix time
    uncovered: tuple[str, ...] = ()  # places that it was given with, and `content` lacks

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
