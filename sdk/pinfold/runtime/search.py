"""Finds the records of cards in a view, best first. The indexes are kept with their shards."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator
from operator import attrgetter
from typing import Any, NamedTuple

from pinfold.errors import InvalidInputError, VerificationError
from pinfold.formats.records import CardRecord, card_key, read
from pinfold.formats.versions import version_key
from pinfold.formats.views import Record, Shard, View, subject_of

_AGENTS = subject_of(card_key("", ""))
_INVERTED = bytes(reversed(range(256)))
_rank = attrgetter("rank")

Term = tuple[str, str]
EVERYTHING: Term = ("", "")


class Listed(NamedTuple):
    rank: tuple[Any, bytes]  # higher is better: the newest version, then the first name
    entry: CardRecord
    record: Record


def versions_of(view: View, names: Iterable[str]) -> list[Listed]:
    records = (record for name in names for record in view.group(_AGENTS + name))
    return sorted(_readable(records), key=_rank, reverse=True)


def has_records(view: View, name: str) -> bool:
    return bool(view.group(_AGENTS + name))


def with_term(view: View, term: Term) -> Iterator[Listed]:
    """The cards with a ("skill", id) or a ("tag", tag)."""
    found = [listed for shard in view.shards if (listed := shard.derive(_index).get(term))]
    return heapq.merge(*found, key=_rank, reverse=True)


def _index(shard: Shard) -> dict[Term, list[Listed]]:
    cards = (record for key, record in shard.records.items() if key.startswith(_AGENTS))
    index: dict[Term, list[Listed]] = defaultdict(list)
    for listed in sorted(_readable(cards), key=_rank, reverse=True):
        index[EVERYTHING].append(listed)
        for skill in set(listed.entry.skills):
            index["skill", skill].append(listed)
        for tag in set(listed.entry.tags):
            index["tag", tag].append(listed)
    return dict(index)


def _readable(records: Iterable[Record]) -> Iterator[Listed]:
    return filter(None, (record.derive(_listed) for record in records))


def _listed(record: Record) -> Listed | None:
    try:
        entry = read(record, CardRecord)
        version = version_key(entry.card_version)
    except (VerificationError, InvalidInputError):
        return None
    if subject_of(record.key) != _AGENTS + entry.name:
        return None
    first_name_highest = entry.name.encode().translate(_INVERTED) + b"\xff"
    return Listed((version, first_name_highest), entry, record)
