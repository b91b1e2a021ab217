"""The one write transaction: a change, its revision, signed head, audit and event, or nothing."""

import time
from collections import defaultdict
from functools import cached_property
from typing import Any

import msgspec
from msgspec import Struct
from sqlalchemy import Connection, bindparam, func, insert, select, update

from pinfold.errors import NotFoundError, UnavailableError
from pinfold.formats.api import Identity
from pinfold.formats.builder import next_head
from pinfold.formats.envelope import Envelope
from pinfold.formats.policy import Policy
from pinfold.formats.records import Revocation
from pinfold.formats.snapshot import ALL_VIEWS, Delta, Head, Root, Update, ViewName
from pinfold.formats.views import View
from pinfold_registry.snapshots.keyring import Keyring
from pinfold_registry.storage.audit import Act, chained
from pinfold_registry.storage.database import CHANNEL
from pinfold_registry.storage.outbox import EVENT_BYTES
from pinfold_registry.storage.records import ViewChanges, write_views
from pinfold_registry.storage.tables import audit, outbox, revisions, roots, tenants

# NO KEY UPDATE, which does not block those who only refer to the tenant's row.
_LOCK = select(tenants).where(tenants.c.name == bindparam("name")).with_for_update(key_share=True)
_SAVE = update(tenants).where(tenants.c.name == bindparam("tenant"))
_ROOTS = select(roots.c.envelope).order_by(roots.c.number)
_ANNOUNCE = insert(outbox).inline()
_ANNOUNCE_AND_NOTIFY = _ANNOUNCE.returning(func.pg_notify(CHANNEL, outbox.c.tenant))
_RECORD, _REVISE = insert(audit), insert(revisions)


class ForkedError(UnavailableError):
    def __init__(self) -> None:
        super().__init__(
            "a client holds history that this database lacks, as after a restore, so nothing is "
            "signed for this tenant: run `pinfold recover`"
        )


def system(tenant: str, job: str) -> Identity:
    """Pinfold itself, as an actor. No token can have this name."""
    return Identity(tenant, f"pinfold:{job}", "admin")


def read_roots(connection: Connection) -> tuple[Envelope, ...]:
    return tuple(msgspec.json.decode(data, type=Envelope) for data in connection.scalars(_ROOTS))


def lock_roots(connection: Connection) -> None:
    """Keeps a new root and a new tenant apart, or the tenant would miss that root."""
    connection.execute(select(roots.c.number).where(roots.c.number == 1).with_for_update())


class Commit:
    """Takes the tenant's lock before anything is read, and gathers what `finish` then writes."""

    def __init__(self, connection: Connection, actor: Identity, keyring: Keyring) -> None:
        row = connection.execute(_LOCK, {"name": actor.tenant}).one_or_none()
        if row is None:
            raise NotFoundError(f"there is no tenant {actor.tenant!r}")
        self.connection = connection
        self.actor = actor
        self.tenant = actor.tenant
        self.now = time.time()
        self.policy = msgspec.json.decode(row.policy, type=Policy)
        self.head = msgspec.json.decode(row.head, type=Head) if row.head else None
        self.forked: bool = row.forked
        self.entries: int = row.entries
        self.served: int = row.served
        self.announced = False
        self._keyring = keyring
        self._audit_records: int = row.audit_records
        self._audit_hash: str = row.audit_hash
        self._audit: list[dict[str, Any]] = []
        self._changes: ViewChanges = defaultdict(dict)
        self._roots_changed = False

    @property
    def revision(self) -> int:
        return self.head.revision if self.head else 0

    @cached_property
    def roots(self) -> tuple[Envelope, ...]:
        return read_roots(self.connection)

    def put(self, view: ViewName, key: str, record: Struct | None) -> None:
        body = None if record is None else msgspec.json.encode(record)
        self._changes[view][key] = body

    def revoke(self, revocation: Revocation, *, tell_agents: bool) -> None:
        self.put("gateway", revocation.key, revocation)
        if tell_agents:
            self.put("runtime", revocation.key, revocation)

    def record(
        self,
        action: Act,
        subject: str,
        *,
        digest: str | None = None,
        reason: str | None = None,
        by: Identity | None = None,
        **detail: Any,
    ) -> None:
        actor = by or self.actor
        self._audit_records += 1
        row = {
            "tenant": self.tenant,
            "number": self._audit_records,
            "at": self.now,
            "actor": actor.name,
            "issued_by": actor.issued_by,
            "action": action.value,
            "subject": subject,
            "digest": digest,
            "reason": reason,
            "detail": msgspec.to_builtins(detail),
        }
        row["hash"] = self._audit_hash = chained(self._audit_hash, row)
        self._audit.append(row)

    def follow_new_root(self) -> None:
        """Make a revision even if no view changed, and send the roots with it."""
        self._roots_changed = True

    def sign_afresh(self) -> None:
        """Tell the gateways that the present revision still holds."""
        if self.head and not self.forked:
            fresh = msgspec.structs.replace(self.head, issued_at=self.now)
            self._announce(Update(self._sign(fresh), base=fresh.id))

    def finish(self) -> None:
        advanced = self._advance()
        if self._audit:
            self.connection.execute(_RECORD, self._audit)
        if self._audit or advanced:
            state = {
                "tenant": self.tenant,
                "policy": msgspec.json.encode(self.policy),
                "head": msgspec.json.encode(self.head),
                "forked": self.forked,
                "entries": self.entries,
                "served": self.served,
                "audit_records": self._audit_records,
                "audit_hash": self._audit_hash,
            }
            self.connection.execute(_SAVE, state)

    def _advance(self) -> bool:
        if not (self._changes or self._roots_changed):
            return False
        before = self.head
        real, changed = write_views(self.connection, self.tenant, self._changes, self.revision + 1)
        hashes: dict[str, str] = (
            dict(before.views) if before else dict.fromkeys(ALL_VIEWS, View().hash)
        )
        hashes |= changed
        deltas = {name: Delta.of(changes) for name, changes in real.items()}
        if not (deltas or self._roots_changed):
            return False
        if self.forked:
            raise ForkedError

        head = next_head(self.roots[-1].claims(Root), self.tenant, before, hashes, self.now)
        row = {"revision": head.revision, "id": head.id, "head": msgspec.json.encode(head)}
        self.connection.execute(_REVISE, row | {"tenant": self.tenant, "created_at": self.now})
        chain = self.roots if self._roots_changed else ()
        self._announce(Update(self._sign(head), chain, head.previous, deltas))
        self.head = head
        return True

    def _sign(self, head: Head) -> Envelope:
        return self._keyring.sign(head, self.roots[-1].claims(Root))

    def _announce(self, event: Update) -> None:
        payload = msgspec.json.encode(event)
        if len(payload) > EVENT_BYTES:
            payload = msgspec.json.encode(Update(event.head, event.roots))
        row = {"tenant": self.tenant, "created_at": self.now, "payload": payload}
        is_postgres = self.connection.dialect.name == "postgresql"
        self.connection.execute(_ANNOUNCE_AND_NOTIFY if is_postgres else _ANNOUNCE, row)
        self.announced = True
