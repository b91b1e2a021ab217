"""Finds the records of cards in a view, best first. The indexes are kept with their shards."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

from pinfold.errors import InvalidInputError, VerificationError
from pinfold.formats.records import CARDS, CardRecord, read
from pinfold.formats.versions import version_key
from pinfold.formats.views import Record, Shard, View, subject_of

_INVERTED = bytes(reversed(range(256)))
_rank = attrgetter("rank")


class Listed(NamedTuple):
    rank: tuple[Any, bytes]  # higher is better: the newest version, then the first name
    entry: CardRecord
    record: Record


def versions_of(view: View, names: Iterable[str]) -> list[Listed]:
    records = (record for name in names for record in view.group(CARDS + name))
    return sorted(_readable(records), key=_rank, reverse=True)


def has_records(view: View, name: str) -> bool:
    return bool(view.group(CARDS + name))


def everything(view: View) -> Iterator[Listed]:
    return _merged(shard.derive(_ranked) for shard in view.shards)


def with_skill(view: View, skill: str) -> Iterator[Listed]:
    return _merged(shard.derive(_by_skill).get(skill) for shard in view.shards)


def with_tag(view: View, tag: str) -> Iterator[Listed]:
    return _merged(shard.derive(_by_tag).get(tag) for shard in view.shards)


def _merged(rankings: Iterable[list[Listed] | None]) -> Iterator[Listed]:
    return heapq.merge(*filter(None, rankings), key=_rank, reverse=True)


def _ranked(shard: Shard) -> list[Listed]:
    cards = (record for key, record in shard.records.items() if key.startswith(CARDS))
    return sorted(_readable(cards), key=_rank, reverse=True)


def _index(member: str, shard: Shard) -> dict[str, list[Listed]]:
    index: dict[str, list[Listed]] = defaultdict(list)
    for listed in shard.derive(_ranked):
        for term in set(getattr(listed.entry, member)):
            index[term].append(listed)
    return index


_by_skill = partial(_index, "skills")
_by_tag = partial(_index, "tags")


def _readable(records: Iterable[Record]) -> Iterator[Listed]:
    return filter(None, (record.derive(_listed) for record in records))


def _listed(record: Record) -> Listed | None:
    try:
        entry = read(record, CardRecord)
        version = version_key(entry.card_version)
    except (VerificationError, InvalidInputError):
        return None
    if subject_of(record.key) != CARDS + entry.name:
        return None
    first_name_highest = entry.name.encode().translate(_INVERTED) + b"\xff"
    return Listed((version, first_name_highest), entry, record)
