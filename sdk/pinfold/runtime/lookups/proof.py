"""Checks a card in a view against its publishers' keys, and against what the view says of it."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from pinfold.errors import InvalidInputError, VerificationError
from pinfold.formats.canonical import parse_json
from pinfold.formats.cards import Card, read_card, to_agent_card, verify_card
from pinfold.formats.entries import entry_digest
from pinfold.formats.keys import PublicKey
from pinfold.formats.limits import ROUTE_BYTES
from pinfold.formats.names import permits
from pinfold.formats.records import CardRecord, KeyRecord, publisher_key, read
from pinfold.formats.views import Record, View
from pinfold.runtime.lookups.search import Listed

if TYPE_CHECKING:
    from collections.abc import Callable

    from a2a.types import AgentCard


@dataclass(frozen=True, slots=True)
class Proven:
    """A verified card. It is kept as protobuf, from which a copy takes a microsecond."""

    wire: bytes
    parse: "Callable[[bytes], AgentCard]"
    signers: tuple[str, ...]
    endpoints: tuple[str, ...]
    expires_at: float

    def card(self) -> "AgentCard":
        return self.parse(self.wire)


def trusted_keys(view: View, entry: CardRecord) -> Iterator[PublicKey]:
    """Those of the card's signers that the view trusts for its name."""
    for key_id in entry.signers:
        record = view.get(publisher_key(key_id))
        if trusted := record and record.derive(_publisher):
            key, names = trusted
            if key.id == key_id and permits(names, entry.name):
                yield key


def prove(listed: Listed, keys: Iterable[PublicKey] | None, now: float) -> Proven:
    """Verify the card under `keys`. With None it needs no signature, as a peer's does not."""
    keys = None if keys is None else list(keys)
    proofs = listed.record.derive(_proofs)
    under = None if keys is None else tuple(key.id for key in keys)
    proven = proofs.get(under)
    if proven is None or proven.expires_at <= now:
        proven = proofs[under] = _verify(listed.entry, keys, now)
    return proven


def _verify(entry: CardRecord, keys: list[PublicKey] | None, now: float) -> Proven:
    if keys == []:
        raise VerificationError(f"no trusted key has signed the card of {entry.name!r}")
    try:
        document = parse_json(bytes(entry.card), limit=ROUTE_BYTES, what="the card")
        card = read_card(document) if keys is None else verify_card(document, keys, now=now)
        _check_listing(entry, card)
        message = to_agent_card(card)
    except (InvalidInputError, VerificationError) as error:
        raise VerificationError(f"the card of {entry.name!r} is refused: {error}") from None
    expires_at = math.inf if keys is None or card.expires_at is None else card.expires_at
    wire, parse = message.SerializeToString(), type(message).FromString
    return Proven(wire, parse, tuple(card.signers), tuple(card.endpoints), expires_at)


def _check_listing(entry: CardRecord, card: Card) -> None:
    version = card.version if entry.kind == "agent" else entry.version
    digest = entry_digest(entry.kind, card.name, version, card.fingerprint)
    listed = (entry.name, entry.card_version, entry.fingerprint, entry.digest)
    if listed != (card.name, card.version, card.fingerprint, digest):
        raise VerificationError("it is not the card that was approved")
    if not (set(entry.skills) <= set(card.skills) and set(entry.tags) <= set(card.tags)):
        raise VerificationError("it lacks a skill or tag that it is listed under")


def _publisher(record: Record) -> tuple[PublicKey, tuple[str, ...]] | None:
    try:
        key = read(record, KeyRecord)
        return PublicKey.from_jwk(key.jwk), key.names
    except (InvalidInputError, VerificationError):
        return None


def _proofs(_: Record) -> dict[tuple[str, ...] | None, Proven]:
    return {}
