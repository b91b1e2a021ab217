"""The views in the database: their records, with the revisions for which each one held."""

from collections import defaultdict
from collections.abc import Collection

from sqlalchemy import BigInteger, Connection, bindparam, insert, select, union_all, update

from pinfold.formats.snapshot import ALL_VIEWS
from pinfold.formats.views import (
    View,
    by_shard,
    record_hash,
    shard_hash,
    shard_of,
    subject_of,
    view_hash,
)
from pinfold_registry.storage.tables import records, views

ViewChanges = dict[str, dict[str, bytes | None]]
Shards = dict[tuple[str, int], dict[str, bytes]]  # by view and index: each key's record hash

# Built once: making a statement costs more than running it.
_LIVE = (
    records.c.tenant == bindparam("owner"),
    records.c.view == bindparam("name"),
    records.c.until.is_(None),
)
_BODIES = select(records.c.key, records.c.body).where(
    *_LIVE, records.c.shard.in_(bindparam("shards", expanding=True))
)
_IN_SHARDS = union_all(
    *(
        select(records.c.view, records.c.shard, records.c.key, records.c.hash)
        .filter_by(tenant=bindparam("owner"), view=name, until=None)
        .where(records.c.shard.in_(bindparam(name, expanding=True)))
        for name in ALL_VIEWS
    )
)
_CLOSE = update(records).where(
    *_LIVE, records.c.shard == bindparam("index"), records.c.key == bindparam("closed")
)
_ADD = insert(records)

_SINCE, _UNTIL = records.c.since, records.c.until
_LOW, _HIGH = bindparam("low", type_=BigInteger), bindparam("high", type_=BigInteger)
_OWN = select(records.c.view, records.c.key, records.c.body, _SINCE > _LOW).filter_by(
    tenant=bindparam("owner")
)
_CAME_OR_WENT = union_all(
    _OWN.where(_SINCE > _LOW, _SINCE <= _HIGH, _UNTIL.is_(None) | (_UNTIL > _HIGH)),
    _OWN.where(_SINCE <= _LOW, _UNTIL > _LOW, _UNTIL <= _HIGH),
)

_READ_HASHES = select(views.c.name, views.c.shard_hashes).filter_by(tenant=bindparam("owner"))
_WRITE_HASHES = update(views).filter_by(tenant=bindparam("owner"), name=bindparam("view"))


def create_views(connection: Connection, tenant: str) -> None:
    empty = b"".join(shard.hash for shard in View().shards)
    rows = [{"tenant": tenant, "name": name, "shard_hashes": empty} for name in ALL_VIEWS]
    connection.execute(insert(views), rows)


def write_views(
    connection: Connection, tenant: str, changes: ViewChanges, revision: int
) -> tuple[ViewChanges, dict[str, str]]:
    """Store what really differs, and return that with the new hash of each view that it is in.

    The views share each statement, since the round trips are most of an approval's time.
    """
    parts = {
        (view, index): part for view in changes for index, part in by_shard(changes[view]).items()
    }
    shards: Shards = defaultdict(dict)
    wanted: dict[str, object] = {
        name: [i for view, i in parts if view == name] for name in ALL_VIEWS
    }
    for view, index, key, digest in connection.execute(
        _IN_SHARDS, wanted | {"owner": tenant}
    ).all():
        shards[view, index][key] = digest

    real: ViewChanges = defaultdict(dict)
    closed, added = [], []
    for (view, index), part in parts.items():
        shard = shards[view, index]
        for key, body in part.items():
            old = shard.pop(key, None)
            new = None if body is None else shard.setdefault(key, record_hash(key, body))
            if new == old:
                continue
            real[view][key] = body
            if old:
                where = {"owner": tenant, "name": view, "index": index, "closed": key}
                closed.append(where | {"until": revision})
            if new:
                row = {"key": key, "since": revision, "shard": index, "hash": new, "body": body}
                added.append(row | {"tenant": tenant, "view": view})
    if closed:
        connection.execute(_CLOSE, closed)
    if added:
        connection.execute(_ADD, added)
    return real, _rehash(connection, tenant, real.keys(), shards) if real else {}


def _rehash(
    connection: Connection, tenant: str, names: Collection[str], shards: Shards
) -> dict[str, str]:
    stored = connection.execute(_READ_HASHES, {"owner": tenant})
    hashes = {view: bytearray(data) for view, data in stored if view in names}
    for (view, index), shard in shards.items():
        if view in names:
            hashes[view][32 * index : 32 * (index + 1)] = shard_hash(shard.values())
    rows = [{"owner": tenant, "view": v, "shard_hashes": bytes(data)} for v, data in hashes.items()]
    connection.execute(_WRITE_HASHES, rows)
    return {view: view_hash([bytes(data)]) for view, data in hashes.items()}


def live_bodies(connection: Connection, tenant: str, view: str, subjects: set[str]) -> list[bytes]:
    """Of the records that the view now holds under those subjects."""
    where = {"owner": tenant, "name": view, "shards": list(set(map(shard_of, subjects)))}
    rows = connection.execute(_BODIES, where)
    return [body for key, body in rows if subject_of(key) in subjects]


def changes_between(connection: Connection, tenant: str, start: int, end: int) -> ViewChanges:
    """What turns the views at revision `start` into those at `end`, which may be the earlier."""
    span = {"owner": tenant, "low": min(start, end), "high": max(start, end)}
    changes: ViewChanges = {name: {} for name in ALL_VIEWS}
    for view, key, body, came in connection.execute(_CAME_OR_WENT, span).all():
        if came == (start < end):
            changes[view][key] = body
        else:
            changes[view].setdefault(key, None)
    return changes
