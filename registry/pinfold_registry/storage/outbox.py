"""Events that are committed and not yet published.

Relays need no lease. Each publishes a tenant's events in order and deletes them afterwards, so an
event's first copy always follows the one before it, and the bus or the follower drops the repeats.
"""

from typing import NamedTuple

from sqlalchemy import Connection, bindparam, delete, exists, select

from pinfold.formats.canonical import sha256
from pinfold.formats.limits import KIB
from pinfold_registry.storage.tables import outbox, tenants

EVENT_BYTES = 960 * KIB  # a NATS message holds 1 MiB, with its headers
BATCH = 64

_NEXT = (
    select(outbox.c.id, outbox.c.created_at, outbox.c.payload)
    .where(outbox.c.tenant == bindparam("tenant"))
    .order_by(outbox.c.id)
    .limit(bindparam("limit"))
)
_DELETE = delete(outbox).where(outbox.c.id.in_(bindparam("rows", expanding=True)))


class Event(NamedTuple):
    row: int
    created_at: float
    payload: bytes

    @property
    def id(self) -> str:
        """Unlike the row's number, a restored database never gives this out again."""
        return sha256(self.payload)


def waiting_tenants(connection: Connection) -> list[str]:
    query = select(tenants.c.name).where(exists().where(outbox.c.tenant == tenants.c.name))
    return list(connection.scalars(query))


def next_events(connection: Connection, tenant: str, limit: int = BATCH) -> list[Event]:
    return [Event(*row) for row in connection.execute(_NEXT, {"tenant": tenant, "limit": limit})]


def mark_published(connection: Connection, events: list[Event]) -> None:
    connection.execute(_DELETE, {"rows": [event.row for event in events]})
