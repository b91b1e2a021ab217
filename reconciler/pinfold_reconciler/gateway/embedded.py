"""One gateway instance, put together. `gateway run` and `dev` both run this."""

import asyncio
import math
import socket
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from pathlib import Path

import aiohttp
from prometheus_client import Gauge

from pinfold.formats.api import Report
from pinfold.formats.canonical import structure
from pinfold.formats.plan import Gateway, Plan
from pinfold.formats.snapshot import ALL_VIEWS
from pinfold.runtime import settings
from pinfold.runtime.cache import DiskCache
from pinfold.runtime.following.follower import Follower
from pinfold.runtime.waiting import running
from pinfold_reconciler.bus import Bus
from pinfold_reconciler.gateway.builtin import Proxy
from pinfold_reconciler.gateway.converge import Converger
from pinfold_reconciler.gateway.reports import Reporter
from pinfold_registry.outbound.client import Outbound
from pinfold_registry.outbound.secrets import LocalSecrets, SecretProvider

BUS_CHECK_EVERY = 0.1

REVISION = Gauge("pinfold_gateway_revision", "The revision that is served and saved")
SNAPSHOT_AGE = Gauge("pinfold_gateway_snapshot_age_seconds", "How long it has been out of touch")
REFUSED_ROUTES = Gauge("pinfold_gateway_refused_routes", "Approved routes that it cannot serve")
CONVERGED = Gauge("pinfold_gateway_converged", "1 unless applying its snapshot failed")


class Builtin:
    """The proxy reads the snapshot itself for each request, so it has nothing to load or lose."""

    kind = "builtin"

    async def apply(self, plan: Plan) -> Mapping[str, str]:
        return {}

    async def drift(self) -> Sequence[str]:
        return ()


class Instance:
    def __init__(
        self, name: str, kind: str, follower: Follower, proxy: Proxy, converger: Converger
    ) -> None:
        structure({"instance": name, "kind": kind, "revision": 0}, Report, "the instance")
        self.name, self.kind = name, kind
        self.url, self.port = proxy.url, proxy.port
        self.follower = follower
        self._proxy = proxy
        self._converger = converger
        self.reporter: Reporter

    def describe(self) -> Report:
        follower, converger = self.follower, self._converger
        errors = (converger.error, self._proxy.error, follower.cache_error, follower.error)
        return Report(
            instance=self.name,
            kind=self.kind,
            revision=converger.revision,
            error="; ".join(str(error) for error in errors if error) or None,
            refused=dict(converger.refused),
        )

    async def ready(self) -> None:
        """Wait until the registry knows that this instance serves a revision."""
        reporter = self.reporter
        await self._converger.changed.until(
            lambda: reporter.accepted and reporter.accepted.revision
        )


@asynccontextmanager
async def run_gateway(
    *,
    urls: Sequence[str],
    token: str,
    trust_root: str,
    cache_dir: Path | None = None,
    host: str = "127.0.0.1",
    port: int = 8701,
    bus: Bus | None = None,
    deny_file: Path | None = None,
    gateway: Gateway | None = None,
    secrets: SecretProvider | None = None,
    name: str | None = None,
    start_timeout: float = 0,
) -> AsyncIterator[Instance]:
    """Run the proxy, and keep `gateway` in step beside it. Neither registry nor bus need be up.

    The port opens once there is a snapshot to serve, or after `start_timeout` seconds.
    """
    gateway = gateway or Builtin()
    cache = DiskCache(cache_dir)
    follower = Follower(
        urls=urls,
        token=token,
        trust_root=trust_root,
        views=ALL_VIEWS,
        cache=cache,
        start_timeout=start_timeout,
    )
    token = follower.token
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        outbound = await enter(Outbound(secrets or LocalSecrets.from_env()))
        converger = Converger(follower, gateway, outbound)
        await enter(follower)
        if bus:
            await enter(running(_take_pushes(bus, follower), _watch_bus(bus, follower)))
        await enter(running(converger.run()))
        proxy = await enter(
            Proxy(
                follower,
                outbound,
                token=token,
                host=host,
                port=port,
                cache_dir=cache.directory,
                deny_file=deny_file,
            )
        )
        name = name or f"{socket.gethostname()}:{proxy.port}"
        instance = Instance(name, gateway.kind, follower, proxy, converger)
        _measure(follower, converger)
        session = await enter(aiohttp.ClientSession(cookie_jar=aiohttp.DummyCookieJar()))
        registry = settings.urls(urls)[0]
        instance.reporter = Reporter(session, registry, token, instance.describe, converger.changed)
        stack.push_async_callback(instance.reporter.leave)
        await enter(running(instance.reporter.run()))
        yield instance


async def _take_pushes(bus: Bus, follower: Follower) -> None:
    async with aclosing(bus.subscribe(follower.tenant)) as events:
        async for event in events:
            await follower.offer(event)


async def _watch_bus(bus: Bus, follower: Follower) -> None:
    """While the bus is down, the follower long-polls."""
    while True:
        follower.pushed = bus.connected
        await asyncio.sleep(BUS_CHECK_EVERY)


def _measure(follower: Follower, converger: Converger) -> None:
    REVISION.set_function(lambda: converger.revision)
    REFUSED_ROUTES.set_function(lambda: len(converger.refused))
    CONVERGED.set_function(lambda: converger.revision > 0 and converger.error is None)
    SNAPSHOT_AGE.set_function(
        lambda: follower.snapshot.age(time.time()) if follower.snapshot else math.inf
    )
