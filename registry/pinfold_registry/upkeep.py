"""The chores that the reconciler schedules. Each is safe to run in several processes at once."""

import time
from functools import partial

from sqlalchemy import Connection, delete, func, select

from pinfold.formats.records import caller_key
from pinfold_registry.access.gateways import SILENT_SECONDS
from pinfold_registry.entries.ledger import open_ledger
from pinfold_registry.storage.commit import Commit, system
from pinfold_registry.storage.outbox import next_events
from pinfold_registry.storage.store import Store
from pinfold_registry.storage.tables import entries, instances, outbox, records, revisions, tokens

HISTORY_SECONDS = 7 * 86_400


async def sign_afresh(store: Store, tenant: str) -> None:
    def sign(commit: Commit) -> None:
        if not next_events(commit.connection, tenant, 1):  # or they pile up while NATS is down
            commit.sign_afresh()

    await store.write(system(tenant, "upkeep"), sign)


async def end_drains(store: Store, tenant: str) -> None:
    """Take out of the view what gateways already refuse by its signed deadline."""

    def end(commit: Commit) -> None:
        with open_ledger(commit) as ledger:
            drained = (
                [] if commit.forked else ledger.load_where(entries.c.drains_until < commit.now)
            )
            for entry in drained:
                entry.drains_until = None
            ledger.touch(drained)

    await store.write(system(tenant, "upkeep"), end)


async def prune(store: Store, tenant: str, *, keep: float = HISTORY_SECONDS) -> None:
    horizon = time.time() - keep
    await store.write(system(tenant, "upkeep"), partial(_drop_callers, horizon))
    await store.tidy(_prune, tenant, horizon)


def _drop_callers(horizon: float, commit: Commit) -> None:
    """An expired token stays in the view for a while, so that a gateway can say why it fails."""
    expired = select(tokens.c.hash).filter_by(tenant=commit.tenant, role="runtime")
    if not commit.forked:
        for digest in commit.connection.scalars(expired.where(tokens.c.expires_at < horizon)):
            commit.put("gateway", caller_key(digest), None)


def _prune(connection: Connection, tenant: str, horizon: float) -> None:
    # The last revision made before the horizon was still current after it, so it stays.
    oldest = connection.scalar(
        select(func.max(revisions.c.revision)).where(
            revisions.c.tenant == tenant, revisions.c.created_at < horizon
        )
    )
    # A gateway that misses an event sees the gap at the next one, and polls.
    spent = {
        revisions: revisions.c.revision < (oldest or 0),
        records: records.c.until <= (oldest or 0),
        outbox: outbox.c.created_at < horizon,
        instances: instances.c.seen_at < time.time() - 10 * SILENT_SECONDS,
    }
    for table, condition in spent.items():
        connection.execute(delete(table).where(table.c.tenant == tenant, condition))
