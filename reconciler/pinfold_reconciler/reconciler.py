"""The reconciler, put together: the relay, the jobs, and the process that `reconcile` runs."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager

import structlog
from aiohttp import web
from prometheus_client.aiohttp import make_aiohttp_handler

from pinfold.runtime.waiting import running
from pinfold_reconciler.bus import Bus, MemoryBus
from pinfold_reconciler.jobs import chores, scheduled
from pinfold_reconciler.relay import Relay
from pinfold_registry.outbound.client import Outbound
from pinfold_registry.outbound.secrets import LocalSecrets
from pinfold_registry.settings import Settings
from pinfold_registry.snapshots.roots import check_signing
from pinfold_registry.storage.schema import wait_for_database
from pinfold_registry.storage.store import Store

log = structlog.get_logger()


def open_bus(nats_url: str | None) -> AbstractAsyncContextManager[Bus]:
    if not nats_url:
        return MemoryBus()
    from pinfold_reconciler.nats_bus import NatsBus

    return NatsBus(nats_url)


@asynccontextmanager
async def reconciling(
    store: Store, bus: Bus, outbound: Outbound, probe_interval: float
) -> AsyncIterator[Relay]:
    relay = Relay(store, bus)
    async with running(relay.run()), scheduled(store, chores(store, outbound, probe_interval)):
        yield relay


async def run_reconciler(
    settings: Settings, nats_url: str | None, probe_interval: float, host: str, port: int | None
) -> None:
    """Runs until it is cancelled. Neither the database nor NATS need be up."""
    relay: Relay | None = None

    def obstacle() -> str | None:
        if relay is None or relay.problem:
            return "the database is unavailable"
        return None if bus.connected else "NATS is unavailable"

    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        store = stack.enter_context(Store(settings))
        bus = await enter(open_bus(nats_url))
        outbound = await enter(Outbound(LocalSecrets.from_env()))
        if port is not None:
            await enter(_serving_health(host, port, obstacle))
        if not nats_url:
            log.warning("PINFOLD_NATS_URL is not set, so nothing is pushed: gateways must poll")
        await wait_for_database(store.database, lambda db: check_signing(db, store.keyring))
        relay = await enter(reconciling(store, bus, outbound, probe_interval))
        log.info("reconciling", probe_interval=probe_interval)
        await asyncio.Future()


@asynccontextmanager
async def _serving_health(
    host: str, port: int, obstacle: Callable[[], str | None]
) -> AsyncIterator[None]:
    async def alive(_: web.Request) -> web.Response:
        return web.json_response({"status": "ok"})

    async def ready(_: web.Request) -> web.Response:
        cause = obstacle()
        return web.json_response({"status": cause or "ok"}, status=503 if cause else 200)

    app = web.Application()
    app.router.add_get("/healthz", alive)
    app.router.add_get("/readyz", ready)
    app.router.add_get("/metrics", make_aiohttp_handler())
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        await web.TCPSite(runner, host, port).start()
        yield
    finally:
        await runner.cleanup()
