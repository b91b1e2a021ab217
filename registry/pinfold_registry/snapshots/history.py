"""A tenant's snapshots, present and past, read from the database."""

import time
from collections.abc import Mapping

import msgspec
from sqlalchemy import Connection, bindparam, select

from pinfold.errors import PinExpiredError, UnavailableError
from pinfold.formats.snapshot import ALL_VIEWS, Head, Root, Snapshot
from pinfold.formats.views import View
from pinfold_registry.snapshots.keyring import Keyring
from pinfold_registry.storage.audit import Act
from pinfold_registry.storage.commit import Commit, ForkedError, read_roots
from pinfold_registry.storage.records import changes_between
from pinfold_registry.storage.tables import revisions, tenants

_STATE = select(tenants.c.head, tenants.c.forked).where(tenants.c.name == bindparam("name"))


def read_snapshot(
    connection: Connection, tenant: str, keyring: Keyring, held: Snapshot | None = None
) -> Snapshot:
    """The present snapshot, signed afresh. With one that is `held`, only what changed is read."""
    now = time.time()  # before reading, so that the head never claims more than we know
    data, forked = connection.execute(_STATE, {"name": tenant}).one()
    if forked:
        raise ForkedError
    head = msgspec.structs.replace(msgspec.json.decode(data, type=Head), issued_at=now)
    roots = read_roots(connection)
    envelope = keyring.sign(head, roots[-1].claims(Root))
    return Snapshot(roots, envelope, read_views(connection, head, held))


def read_past(
    connection: Connection, present: Snapshot, revision: str, keyring: Keyring
) -> Snapshot:
    query = select(revisions.c.head).filter_by(tenant=present.head.tenant, id=revision)
    data = connection.scalar(query)
    if data is None:
        raise PinExpiredError("the revision that the pin names is no longer kept")
    # With today's key and its own time: it proves what was served, and cannot pass for current.
    head = msgspec.json.decode(data, type=Head)
    envelope = keyring.sign(head, present.roots[-1].claims(Root))
    return Snapshot(present.roots, envelope, read_views(connection, head, present))


def read_views(connection: Connection, head: Head, held: Snapshot | None) -> Mapping[str, View]:
    if held and held.id == head.id:
        return held.views
    changes = changes_between(
        connection, head.tenant, held.head.revision if held else 0, head.revision
    )
    views: dict[str, View] = {
        n: (held.views[n] if held else View()).apply(changes[n]) for n in ALL_VIEWS
    }
    if all(view.hash == head.views[name] for name, view in views.items()):
        return views
    if held:  # it is from before a restore, or from before the history that is kept
        return read_views(connection, head, None)
    raise UnavailableError("the stored records do not give the signed hash: restore the database")


def is_foreign(connection: Connection, head: Head) -> bool:
    """Whether a head that we once signed is missing from this database's history."""
    state = connection.execute(_STATE, {"name": head.tenant}).one()
    present = msgspec.json.decode(state.head, type=Head)
    if head.epoch != present.epoch or head.revision > present.revision:
        return head.position > present.position  # an earlier epoch was already recovered from
    query = select(revisions.c.id).filter_by(tenant=head.tenant, revision=head.revision)
    return connection.scalar(query) not in (None, head.id)


def note_fork(commit: Commit, head: Head) -> None:
    # Asked again under the lock, since `recover` may have just run.
    if not commit.forked and is_foreign(commit.connection, head):
        commit.forked = True
        commit.record(Act.FORK, "history", epoch=head.epoch, revision=head.revision)
