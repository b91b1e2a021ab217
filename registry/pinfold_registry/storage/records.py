"""The views in the database: their records, with the revisions for which each one held."""

from collections import defaultdict

from sqlalchemy import BigInteger, Connection, bindparam, insert, select, update

from pinfold.formats.snapshot import ALL_VIEWS
from pinfold.formats.views import (
    Changes,
    View,
    by_shard,
    record_hash,
    shard_hash,
    view_hash,
)
from pinfold_registry.storage.database import chunks
from pinfold_registry.storage.tables import records, views

ViewChanges = dict[str, dict[str, bytes | None]]

# Built once: making a statement costs more than running it.
_IN_VIEW = (records.c.tenant == bindparam("owner"), records.c.view == bindparam("name"))
_LIVE = (*_IN_VIEW, records.c.until.is_(None))
# Not `_LIVE`, which would draw the planner from the primary key to the index by shard.
_OF_KEYS = select(records.c.key, records.c.until).where(
    *_IN_VIEW, records.c.key.in_(bindparam("keys", expanding=True))
)
_IN_SHARDS = select(records.c.shard, records.c.key, records.c.hash).where(
    *_LIVE, records.c.shard.in_(bindparam("shards", expanding=True))
)
_CLOSE = update(records).where(
    *_LIVE, records.c.shard == bindparam("index"), records.c.key == bindparam("closed")
)
_ADD = insert(records)

_SINCE, _UNTIL = records.c.since, records.c.until
_LOW, _HIGH = bindparam("low", type_=BigInteger), bindparam("high", type_=BigInteger)
_OWN = select(records.c.view, records.c.key, records.c.body).filter_by(tenant=bindparam("owner"))
_CAME = _OWN.where(_SINCE > _LOW, _SINCE <= _HIGH, _UNTIL.is_(None) | (_UNTIL > _HIGH))
_WENT = _OWN.where(_SINCE <= _LOW, _UNTIL > _LOW, _UNTIL <= _HIGH)

_VIEW = (views.c.tenant == bindparam("owner"), views.c.name == bindparam("view"))
_READ_HASHES = select(views.c.shard_hashes).where(*_VIEW)
_WRITE_HASHES = update(views).where(*_VIEW)


def create_views(connection: Connection, tenant: str) -> None:
    empty = b"".join(shard.hash for shard in View().shards)
    rows = [{"tenant": tenant, "name": name, "shard_hashes": empty} for name in ALL_VIEWS]
    connection.execute(insert(views), rows)


def write_view(
    connection: Connection, tenant: str, view: str, changes: Changes, revision: int
) -> tuple[Changes, str | None]:
    """Store what really differs, and return that with the view's new hash, if it has one."""
    where = {"owner": tenant, "name": view}
    parts = by_shard(changes)
    shards: dict[int, dict[str, bytes]] = defaultdict(dict)
    for index, key, digest in connection.execute(_IN_SHARDS, where | {"shards": list(parts)}).all():
        shards[index][key] = digest

    real, closed, added = {}, [], []
    for index, part in parts.items():
        for key, body in part.items():
            old = shards[index].pop(key, None)
            new = None if body is None else shards[index].setdefault(key, record_hash(key, body))
            if new == old:
                continue
            real[key] = body
            if old:
                closed.append(where | {"index": index, "closed": key, "until": revision})
            if new:
                row = {"key": key, "since": revision, "shard": index, "hash": new, "body": body}
                added.append(row | {"tenant": tenant, "view": view})
    if not real:
        return real, None
    if closed:
        connection.execute(_CLOSE, closed)
    if added:
        connection.execute(_ADD, added)

    this_view = {"owner": tenant, "view": view}
    hashes = bytearray(connection.scalars(_READ_HASHES, this_view).one())
    for index in parts:
        hashes[32 * index : 32 * (index + 1)] = shard_hash(shards[index].values())
    connection.execute(_WRITE_HASHES, this_view | {"shard_hashes": bytes(hashes)})
    return real, view_hash([bytes(hashes)])


def live_keys(connection: Connection, tenant: str, view: str, keys: list[str]) -> set[str]:
    """Those of the keys that the view holds now."""
    where = {"owner": tenant, "name": view}
    return {
        key
        for chunk in chunks(keys)
        for key, until in connection.execute(_OF_KEYS, where | {"keys": chunk})
        if until is None
    }


def changes_between(connection: Connection, tenant: str, start: int, end: int) -> ViewChanges:
    """What turns the views at revision `start` into those at `end`, which may be the earlier."""
    span = {"owner": tenant, "low": min(start, end), "high": max(start, end)}
    put, drop = (_CAME, _WENT) if start < end else (_WENT, _CAME)
    changes: ViewChanges = {name: {} for name in ALL_VIEWS}
    for view, key, _ in connection.execute(drop, span).all():
        changes[view][key] = None
    for view, key, body in connection.execute(put, span).all():
        changes[view][key] = body
    return changes
