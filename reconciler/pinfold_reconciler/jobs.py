"""The schedule of each tenant's chores. Every replica runs them all, which is safe."""

import asyncio
import logging
import random
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import NamedTuple

import structlog
from apscheduler.schedulers.asyncio import AsyncIOScheduler
from prometheus_client import Counter, Gauge

from pinfold.errors import PinfoldError, UnavailableError
from pinfold_registry import upkeep
from pinfold_registry.access.tenants import tenant_names
from pinfold_registry.outbound.client import Outbound
from pinfold_registry.storage.store import Store

NEW_TENANT_SECONDS = 5
FIRST_RUN_SECONDS = 60  # so that a process that restarts often still does its rare chores

# Metrics need no token, so they name no tenant.
_FAILED = Counter("pinfold_job_failures", "Runs that failed", ["job_name"])
_SUCCEEDED_AT = Gauge(
    "pinfold_job_last_success_timestamp_seconds", "When a run last ended well", ["job_name"]
)

log = structlog.get_logger()


class Chore(NamedTuple):
    run: Callable[[str], Awaitable[object]]  # given the tenant
    seconds: float


def chores(store: Store, outbound: Outbound, probe_interval: float) -> dict[str, Chore]:
    async def probe(tenant: str) -> None:
        from pinfold_registry.entries.drift import probe_tenant

        await probe_tenant(store, outbound, tenant)

    return {
        "sign": Chore(partial(upkeep.sign_afresh, store), 30),
        "drain": Chore(partial(upkeep.end_drains, store), 60),
        "prune": Chore(partial(upkeep.prune, store), 3600),
        "probe": Chore(probe, probe_interval),
    }


@asynccontextmanager
async def scheduled(store: Store, chores: Mapping[str, Chore]) -> AsyncIterator[None]:
    """Each chore of each tenant is a job of its own, so a slow one delays no other."""
    logging.getLogger("apscheduler").setLevel(logging.WARNING)
    defaults = {"coalesce": True, "max_instances": 1, "misfire_grace_time": None}
    scheduler = AsyncIOScheduler(timezone=UTC, job_defaults=defaults)

    async def schedule_new_tenants() -> None:
        # The relay reports an outage, and APScheduler would log its own cancelling as a crash.
        with suppress(UnavailableError, asyncio.CancelledError):
            for tenant in await store.read(tenant_names):
                for name, chore in chores.items():
                    if not scheduler.get_job(job := f"{name}/{tenant}"):
                        spread = random.uniform(0, min(chore.seconds, FIRST_RUN_SECONDS))
                        every(chore.seconds, partial(_run, name, chore, tenant), job, spread)

    def every(seconds: float, work: Callable[[], Awaitable[None]], job: str, wait: float) -> None:
        first = datetime.now(UTC) + timedelta(seconds=wait)
        scheduler.add_job(work, "interval", seconds=seconds, next_run_time=first, id=job, name=job)

    every(NEW_TENANT_SECONDS, schedule_new_tenants, "tenants", 0)
    scheduler.start()
    try:
        yield
    finally:
        scheduler.shutdown()
        await asyncio.sleep(0)  # it shuts down, and cancels what runs, at the loop's next turn


async def _run(name: str, chore: Chore, tenant: str) -> None:
    try:
        with suppress(asyncio.CancelledError):
            await chore.run(tenant)
            _SUCCEEDED_AT.labels(name).set(time.time())
    except Exception as error:
        _FAILED.labels(name).inc()
        unexpected = not isinstance(error, PinfoldError)
        log.warning("a job failed", job=name, tenant=tenant, cause=str(error), exc_info=unexpected)
