"""The views in the database: their records, with the revisions for which each one held."""

from collections import defaultdict

from sqlalchemy import Connection, bindparam, insert, select, update

from pinfold.formats.snapshot import ALL_VIEWS
from pinfold.formats.views import (
    Changes,
    View,
    by_shard,
    record_hash,
    shard_hash,
    shard_of,
    subject_of,
    view_hash,
)
from pinfold_registry.storage.database import chunks
from pinfold_registry.storage.tables import records, views

ViewChanges = dict[str, dict[str, bytes | None]]

_LIVE = (
    records.c.tenant == bindparam("owner"),
    records.c.view == bindparam("name"),
    records.c.until.is_(None),
)
_IN_SHARDS = select(records.c.shard, records.c.key, records.c.hash).where(
    *_LIVE, records.c.shard.in_(bindparam("shards", expanding=True))
)
_CLOSE = update(records).where(
    *_LIVE, records.c.shard == bindparam("index"), records.c.key == bindparam("closed")
)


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
        connection.execute(insert(records), added)

    this_view = (views.c.tenant == tenant, views.c.name == view)
    hashes = bytearray(connection.scalars(select(views.c.shard_hashes).where(*this_view)).one())
    for index in parts:
        hashes[32 * index : 32 * (index + 1)] = shard_hash(shards[index].values())
    connection.execute(update(views).where(*this_view), {"shard_hashes": bytes(hashes)})
    return real, view_hash([bytes(hashes)])


def live_keys(connection: Connection, tenant: str, view: str, keys: list[str]) -> set[str]:
    """Those of the keys that the view holds now."""
    query = select(records.c.key).where(records.c.tenant == tenant, records.c.view == view)
    return {
        key
        for chunk in chunks(keys)
        for key in connection.scalars(
            query.where(
                records.c.until.is_(None),
                records.c.shard.in_({shard_of(subject_of(key)) for key in chunk}),
                records.c.key.in_(chunk),
            )
        )
    }


def changes_between(connection: Connection, tenant: str, start: int, end: int) -> ViewChanges:
    """What turns the views at revision `start` into those at `end`, which may be the earlier."""
    low, high = sorted((start, end))
    since, until = records.c.since, records.c.until
    came = (since > low) & (since <= high) & (until.is_(None) | (until > high))
    went = (since <= low) & (until > low) & (until <= high)
    put, drop = (came, went) if start < end else (went, came)

    changes: ViewChanges = {name: {} for name in ALL_VIEWS}
    keys = select(records.c.view, records.c.key).where(records.c.tenant == tenant)
    for view, key in connection.execute(keys.where(drop)):
        changes[view][key] = None
    for view, key, body in connection.execute(keys.add_columns(records.c.body).where(put)):
        changes[view][key] = body
    return changes
