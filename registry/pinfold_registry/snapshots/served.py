"""Reading what a snapshot serves."""

from pinfold.formats.records import CardRecord, read
from pinfold.formats.snapshot import Snapshot
from pinfold.formats.versions import matcher, version_key
from pinfold.formats.views import Record


def served_card(snapshot: Snapshot, name: str, version: str | None = None) -> CardRecord | None:
    fits = matcher(version)
    cards = (record.derive(_card) for record in snapshot.views["runtime"].group(f"agent/{name}"))
    return max(
        (card for card in cards if fits(card.card_version)),
        key=lambda card: version_key(card.card_version),
        default=None,
    )


def _card(record: Record) -> CardRecord:
    return read(record, CardRecord)
