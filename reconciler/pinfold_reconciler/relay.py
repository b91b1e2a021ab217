"""Moves committed events from the outbox to the bus.

An event is published before it is deleted, so a crash repeats it and never loses it. Replicas hold
no lease: each relays everything, so one that dies or freezes delays nothing.
"""

import asyncio
import time
from contextlib import suppress

import msgspec
import structlog
from prometheus_client import Counter, Histogram

from pinfold.errors import LimitError, PinfoldError, UnavailableError
from pinfold.formats.snapshot import Update
from pinfold_reconciler.bus import Bus
from pinfold_registry.storage.outbox import (
    BATCH,
    Event,
    mark_published,
    next_events,
    waiting_tenants,
)
from pinfold_registry.storage.store import Store

POLL_SECONDS = 0.5  # the longest delay where notifications do not arrive, as behind PgBouncer
SILENT_SECONDS = 3

_PUBLISHED = Counter("pinfold_relay_events", "Events published")
_FAILED = Counter("pinfold_relay_failures", "Attempts to relay that failed")
_DELAY = Histogram("pinfold_relay_delay_seconds", "From a change to the bus having its event")

log = structlog.get_logger()


class Relay:
    """Each tenant has a task of its own, which keeps its order and holds up no other tenant."""

    def __init__(self, store: Store, bus: Bus) -> None:
        self.problem: str | None = None  # why the outbox cannot be read
        self._store = store
        self._bus = bus
        self._news: dict[str, asyncio.Event] = {}
        self._tasks = asyncio.TaskGroup()

    async def run(self) -> None:
        async with self._tasks, self._store.watching(self._wake):
            while True:
                await self._poll()
                await asyncio.sleep(POLL_SECONDS)

    async def _poll(self) -> None:
        try:
            for tenant in await asyncio.wait_for(self._store.read(waiting_tenants), SILENT_SECONDS):
                self._wake(tenant)
        except TimeoutError:
            silence = UnavailableError("the database does not answer")
            self.problem = _report("cannot read the outbox", silence, self.problem)
        except Exception as error:
            self.problem = _report("cannot read the outbox", error, self.problem)
        else:
            self.problem = None

    def _wake(self, tenant: str) -> None:
        if tenant not in self._news:
            with suppress(RuntimeError):  # a commit's notice can arrive as we shut down
                self._tasks.create_task(self._serve(tenant))
        self._news.setdefault(tenant, asyncio.Event()).set()

    async def _serve(self, tenant: str) -> None:
        news, problem = self._news[tenant], None
        while await news.wait():
            news.clear()
            try:
                await self._drain(tenant)
            except Exception as error:
                _FAILED.inc()
                problem = _report("cannot relay events", error, problem, tenant=tenant)
                await asyncio.sleep(POLL_SECONDS)
            else:
                problem = None

    async def _drain(self, tenant: str) -> None:
        while events := await self._store.read(next_events, tenant):
            for event in events:
                await self._publish(tenant, event)
            await self._store.tidy(mark_published, events)
            if len(events) < BATCH:  # what came since has woken us again, or the next poll will
                return

    async def _publish(self, tenant: str, event: Event) -> None:
        try:
            await self._bus.publish(tenant, event.id, event.payload)
        except LimitError:
            # The head alone tells gateways to fetch the change from the registry.
            head = msgspec.json.encode(Update(Update.parse(event.payload).head))
            await self._bus.publish(tenant, event.id, head)
        _PUBLISHED.inc()
        _DELAY.observe(time.time() - event.created_at)


def _report(message: str, error: Exception, reported: str | None, **context: str) -> str:
    """Logs a failure that keeps recurring only once."""
    cause = str(error)
    if cause != reported:
        log.warning(message, cause=cause, exc_info=not isinstance(error, PinfoldError), **context)
    return cause
