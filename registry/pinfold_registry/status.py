"""How a tenant stands: what waits, what drifted, and how far behind its gateways are."""

import time

from sqlalchemy import ColumnElement, Connection, and_, func, or_, select, text

from pinfold.formats.api import Status
from pinfold_registry.access.gateways import list_gateways
from pinfold_registry.access.tenants import read_head, tenant_names
from pinfold_registry.snapshots.roots import trust_root
from pinfold_registry.storage.database import shaped
from pinfold_registry.storage.tables import SUSPENDED, TROUBLED, entries, outbox, tenants

EXPIRING_SECONDS = 7 * 86_400


def read_status(connection: Connection, tenant: str) -> Status:
    def count(*conditions: ColumnElement[bool]) -> int:
        query = select(func.count()).where(entries.c.tenant == tenant, *conditions)
        return connection.scalars(query).one()

    now, approved = time.time(), entries.c.state == "approved"
    troubled = and_(approved, text(TROUBLED))
    drifted = or_(entries.c.drift.is_not(None), text(SUSPENDED))
    unpublished = select(func.count(), func.min(outbox.c.created_at)).where(
        outbox.c.tenant == tenant
    )
    events, oldest = connection.execute(unpublished).one()
    head = read_head(connection, tenant)
    status = {
        "tenant": tenant,
        "trust_root": trust_root(connection),
        "epoch": head.epoch,
        "revision": head.revision,
        "forked": connection.scalar(select(tenants.c.forked).filter_by(name=tenant)),
        "now": now,
        "pending": count(entries.c.state == "pending"),
        "drifted": count(troubled, drifted),
        "failing_probes": count(troubled, entries.c.probe_error.is_not(None)),
        "expired": count(approved, entries.c.expires_at <= now),
        "expiring": count(approved, entries.c.expires_at.between(now, now + EXPIRING_SECONDS)),
        "outbox": events,
        "oldest_event_at": oldest,
        "gateways": list_gateways(connection, tenant),
    }
    return shaped([status], Status)[0]


def every_status(connection: Connection) -> list[Status]:
    return [read_status(connection, tenant) for tenant in tenant_names(connection)]
