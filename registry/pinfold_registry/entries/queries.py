"""Reading entries."""

from collections.abc import Iterable
from functools import lru_cache

import msgspec
from msgspec import Struct
from sqlalchemy import Connection, bindparam, select, text

from pinfold.errors import InvalidInputError, NotFoundError
from pinfold.formats.api import Entry, EntryDetail, Page
from pinfold.formats.entries import State
from pinfold.formats.names import Kind, Ref, fold
from pinfold_registry.entries.lifecycle import Family, Version, family_of, rank
from pinfold_registry.storage.database import chunks, shaped
from pinfold_registry.storage.paging import STATEMENTS, Paging, Query
from pinfold_registry.storage.tables import TROUBLED, contents, entries

_OWN = entries.c.tenant == bindparam("tenant")
_KEYS = bindparam("keys", expanding=True, type_=entries.c.digest.type)
_FAMILIES = select(entries).where(_OWN, entries.c.family.in_(_KEYS))
_FAMILY_OF_DIGESTS = select(entries.c.digest, entries.c.family).where(
    _OWN, entries.c.digest.in_(_KEYS)
)
_CONTENTS = select(contents.c.digest, contents.c.body).where(
    contents.c.tenant == bindparam("tenant"), contents.c.digest.in_(_KEYS)
)
_DETAIL = (
    select(entries, contents.c.body)
    .join_from(entries, contents)
    .where(_OWN, entries.c.digest == bindparam("digest"))
)
_LISTED = select(entries.c.number, *(entries.c[name] for name in Entry.__struct_fields__))


class EntryFilter(Struct, frozen=True, kw_only=True):
    kind: Kind | None = None
    state: State | None = None
    name: str | None = None
    labels: tuple[str, ...] = ()  # each is `key=value`
    words: str | None = None  # all must be in the name, the description, the skills or the tools
    troubled: bool = False  # only what is served, and has drifted or fails its probe


def as_entries(versions: Iterable[Version]) -> list[Entry]:
    return shaped(versions, Entry)


def read_families(connection: Connection, tenant: str, keys: Iterable[str]) -> dict[str, Family]:
    families = {key: Family() for key in keys}
    for chunk in chunks(families):
        rows = connection.execute(_FAMILIES, {"tenant": tenant, "keys": chunk})
        for entry in sorted(shaped(rows, Version), key=lambda version: version.number):
            families[entry.family].add(entry)
    return families


def read_contents(connection: Connection, tenant: str, digests: Iterable[str]) -> dict[str, bytes]:
    return {
        digest: body
        for chunk in chunks(digests)
        for digest, body in connection.execute(_CONTENTS, {"tenant": tenant, "keys": chunk})
    }


class References:
    """Finds what references and digests stand for, reading each family once."""

    def __init__(self, connection: Connection, tenant: str, texts: Iterable[str]) -> None:
        self._readings = {t: None if t.startswith("sha256:") else Ref.readings(t) for t in texts}
        digests = [text for text, readings in self._readings.items() if readings is None]
        self._family_of = {
            digest: family
            for chunk in chunks(digests)
            for digest, family in connection.execute(
                _FAMILY_OF_DIGESTS, {"tenant": tenant, "keys": chunk}
            )
        }
        named = (ref for readings in self._readings.values() for ref in readings or ())
        self.families = {*self._family_of.values(), *(family_of(r.kind, r.name) for r in named)}

    def find(self, text: str, families: dict[str, Family]) -> tuple[list[Version], bool]:
        """The versions, newest first, and whether the text named one exactly."""
        if text in self._family_of:
            return [families[self._family_of[text]].by_digest[text]], True
        for ref in self._readings[text] or ():
            family = families[family_of(ref.kind, ref.name)]
            meant = family.versions if ref.version is None else [family.by_version.get(ref.version)]
            if found := [v for v in meant if v and (v.kind, v.name) == (ref.kind, ref.name)]:
                return sorted(found, key=rank, reverse=True), ref.version is not None
        raise NotFoundError(f"there is no {text}")


def look_up(connection: Connection, tenant: str, texts: list[str]) -> list[Version]:
    references = References(connection, tenant, texts)
    families = read_families(connection, tenant, references.families)
    found = {v.digest: v for text in texts for v in references.find(text, families)[0]}
    return list(found.values())


def show_entry(connection: Connection, tenant: str, digest: str) -> EntryDetail:
    row = connection.execute(_DETAIL, {"tenant": tenant, "digest": digest}).first()
    if row is None:
        raise NotFoundError(f"there is no {digest}")
    [entry] = shaped([row], Entry)
    return EntryDetail(**msgspec.structs.asdict(entry), content=msgspec.json.decode(row.body))


def list_entries(
    connection: Connection, tenant: str, where: EntryFilter, paging: Paging
) -> Page[Entry]:
    return paging.page(connection, _matching(tenant, where), entries.c.number, Entry)


@lru_cache(STATEMENTS)
def _matching(tenant: str, where: EntryFilter) -> Query:
    query = _LISTED.where(entries.c.tenant == tenant)
    if where.kind:
        query = query.where(entries.c.kind == where.kind)
    if where.state:
        query = query.where(entries.c.state == where.state)
    if where.name:
        families = [family_of(kind, where.name) for kind in ("agent", "route")]
        # Asked apart, or SQLite would walk every entry in the page's order.
        named = select(entries.c.number).filter_by(tenant=tenant, name=where.name)
        named = named.where(entries.c.family.in_(families)).correlate(None)
        query = query.where(entries.c.number.in_(named))
    if where.troubled:
        query = query.where(entries.c.state == "approved", text(TROUBLED))
    for label in where.labels:
        key, equals, value = label.partition("=")
        if not (equals and key.isascii() and key.translate(_PUNCTUATION).isalnum()):
            raise InvalidInputError(f"the label filter {label!r} is not key=value")
        query = query.where(entries.c.labels[key].as_string() == value)
    if words := fold(where.words or "").split():
        query = query.join(contents).where(
            *(contents.c.words.contains(word, autoescape=True) for word in words[:32])
        )
    return query


_PUNCTUATION = str.maketrans("", "", "._-")
