"""The entries that one transaction works on: read in bulk, changed in memory, written in bulk."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any

import msgspec
from msgspec.structs import asdict
from sqlalchemy import ColumnElement, bindparam, func, insert, select, update

from pinfold.errors import LimitError
from pinfold.formats.cards import Card
from pinfold.formats.limits import SERVED_ENTRIES
from pinfold_registry.entries.lifecycle import Family, Version
from pinfold_registry.entries.projection import project, project_stops
from pinfold_registry.entries.queries import read_contents, read_families
from pinfold_registry.storage.commit import Commit
from pinfold_registry.storage.database import chunks
from pinfold_registry.storage.tables import contents, entries, spent_versions

_ADD_ENTRY, _ADD_CONTENT = insert(entries), insert(contents)
_UPDATE_ENTRY = update(entries).where(
    entries.c.tenant == bindparam("owner"), entries.c.digest == bindparam("of")
)
_UPDATE_CONTENT = update(contents).where(
    contents.c.tenant == bindparam("owner"), contents.c.digest == bindparam("of")
)
_FIXED = ("number", "family", "kind", "name", "version", "digest")


class Ledger:
    def __init__(self, commit: Commit) -> None:
        self.commit = commit
        self._families: dict[str, Family] = {}
        self._served_before = 0
        self._steps: dict[str, int] = {}  # as they were loaded
        self._contents: dict[str, bytes] = {}
        self._new: dict[str, str] = {}  # digest to search words
        self._changed: dict[str, Version] = {}
        self._signed_again: set[str] = set()

    def load(self, families: Iterable[str]) -> None:
        wanted = [key for key in families if key not in self._families]
        found = read_families(self.commit.connection, self.commit.tenant, wanted)
        self._families |= found
        self._steps |= {v.digest: v.step for family in found.values() for v in family.versions}
        self._served_before += _served(found.values())

    def load_where(self, *conditions: ColumnElement[bool]) -> list[Version]:
        """The entries that meet the conditions as stored, with their families loaded."""
        query = select(entries.c.digest, entries.c.family).where(
            entries.c.tenant == self.commit.tenant, *conditions
        )
        found = dict(self.commit.connection.execute(query).all())
        families = dict.fromkeys(found.values())
        self.load(families)
        return [v for f in families for v in self._families[f].versions if v.digest in found]

    def family(self, key: str) -> Family:
        self.load([key])
        return self._families[key]

    def content(self, entry: Version) -> bytes:
        self.load_contents([entry.digest])
        return self._contents[entry.digest]

    def load_contents(self, digests: Iterable[str]) -> None:
        wanted = [digest for digest in digests if digest not in self._contents]
        self._contents |= read_contents(self.commit.connection, self.commit.tenant, wanted)

    def next_version(self, key: str) -> str:
        query = select(func.max(spent_versions.c.version)).where(
            spent_versions.c.tenant == self.commit.tenant, spent_versions.c.family == key
        )
        spent = self.commit.connection.scalar(query) or 0
        taken = (int(v.version) for v in self.family(key).versions if v.version.isdecimal())
        return str(1 + max([spent, *taken]))

    def add(self, content: bytes, words: str, **fields: Any) -> Version:
        self.commit.entries += 1
        entry = Version(
            number=self.commit.entries,
            submitted_by=self.commit.actor.name,
            submitted_at=self.commit.now,
            **fields,
        )
        self.family(entry.family).add(entry)
        self._contents[entry.digest], self._new[entry.digest] = content, words
        self.touch([entry])
        return entry

    def replace_signatures(self, entry: Version, card: Card) -> None:
        entry.rest_on(card.signers, card.expiries)
        self._contents[entry.digest] = msgspec.json.encode(card.document)
        self._signed_again.add(entry.digest)
        self.touch([entry])

    def touch(self, changed: Iterable[Version]) -> None:
        self._changed |= {entry.digest: entry for entry in changed}

    def flush(self) -> None:
        growth = _served(self._families.values()) - self._served_before
        self.commit.served += growth
        if growth > 0 and self.commit.served > SERVED_ENTRIES:
            raise LimitError(f"a tenant serves at most {SERVED_ENTRIES:,} entries")
        self._write_rows()
        by_family = defaultdict(list)
        for entry in self._changed.values():
            by_family[entry.family].append(entry)
        # Read as we go: PostgreSQL takes a writer that is silent for long to be frozen.
        for keys in chunks(by_family):
            self.load_contents(
                e.digest for k in keys for e in by_family[k] if e.state == "approved"
            )
            for key in keys:
                family, changed = self._families[key], by_family[key]
                moved = [entry for entry in changed if entry.step != self._steps.get(entry.digest)]
                for put in chain(
                    project(family, changed, self.content), project_stops(family, moved)
                ):
                    self.commit.put(*put)

    def _write_rows(self) -> None:
        connection, tenant = self.commit.connection, self.commit.tenant
        # The approved ones go last, since the database allows a route one at any moment.
        changed = sorted(self._changed.values(), key=lambda entry: entry.state == "approved")
        if old := [entry for entry in changed if entry.digest not in self._new]:
            rows = [
                {k: v for k, v in asdict(entry).items() if k not in _FIXED}
                | {"owner": tenant, "of": entry.digest}
                for entry in old
            ]
            connection.execute(_UPDATE_ENTRY, rows)
        if new := [entry for entry in changed if entry.digest in self._new]:
            rows = [
                {"tenant": tenant, "digest": digest, "words": words, "body": self._contents[digest]}
                for digest, words in self._new.items()
            ]
            connection.execute(_ADD_CONTENT, rows)
            connection.execute(_ADD_ENTRY, [asdict(e) | {"tenant": tenant} for e in new])
        if self._signed_again:
            rows = [
                {"owner": tenant, "of": d, "body": self._contents[d]} for d in self._signed_again
            ]
            connection.execute(_UPDATE_CONTENT, rows)


@contextmanager
def open_ledger(commit: Commit) -> Iterator[Ledger]:
    ledger = Ledger(commit)
    yield ledger
    ledger.flush()


def _served(families: Iterable[Family]) -> int:
    return sum(len(family.having("approved")) for family in families)
