"""Many clients through a restart, and many changes through everything that keeps them."""

import asyncio
import time
from contextlib import asynccontextmanager
from typing import NamedTuple

import psutil

from pinfold_reconciler.nats_bus import KEPT_BYTES, KEPT_SECONDS
from pinfold_registry import upkeep
from pinfold_registry.settings import Settings
from pinfold_registry.storage.database import READERS, WRITERS, chunks
from pinfold_registry.storage.store import Store
from tests.support import eventually, eventually_async

# The pools of a registry and a reconciler, and the one on which each listens.
MOST_CONNECTIONS = 2 * (READERS + WRITERS + 1)
PATIENCE = 180  # seconds, since the clients share one core with whatever else runs
ENTRIES = 20
MIB = 2**20


class NoCache:
    """A thousand clients stand for a thousand machines, which would share no disk."""

    def names(self, scope):
        return ()

    def read(self, scope, names):
        return [None for _ in names]

    def commit(self, scope, **change):
        return True

    def remember(self, scope, revocations):
        pass

    def revocations(self, scope):
        return ()


class Crowd(NamedTuple):
    clients: int
    sockets_at_the_registry: int
    database_connections_before: int
    database_connections_with_clients: int
    database_connections_in_restart: int
    registry_mib_before: int
    registry_mib_with_clients: int
    seconds_for_a_change_to_reach_all: float
    seconds_for_all_to_come_back: float
    token_lookups_to_come_back: int

    def problems(self):
        if self.sockets_at_the_registry < self.clients:
            yield "not every client is connected"
        most = max(self.database_connections_with_clients, self.database_connections_in_restart)
        if most > MOST_CONNECTIONS:
            yield f"the database had {most} connections"
        if self.token_lookups_to_come_back > 5 * self.clients:
            yield "the clients swamp the database when they come back"


async def crowd(cluster, count):
    await asyncio.to_thread(lambda: cluster.approve(cluster.publish("crowd-first")))
    before, memory = _connections(cluster), _mib(cluster.registry)
    async with _opened([cluster.sdk(cache=NoCache()) for _ in range(count)]) as clients:

        def waiting(condition):
            return (not condition(client.status()) for client in clients)

        async def all_are(condition):
            began = time.monotonic()
            await eventually_async(lambda: not any(waiting(condition)), timeout=PATIENCE)
            return round(time.monotonic() - began, 2)

        async def change(name):
            revision = await asyncio.to_thread(lambda: cluster.approve(cluster.publish(name)))
            return await all_are(lambda status: status.revision >= revision)

        async with _peak_connections(cluster) as connected:
            reaching = await change("crowd-second")
        sockets = len(psutil.Process(cluster.registry.pid).net_connections())
        crowded = _mib(cluster.registry)

        await asyncio.to_thread(cluster.registry.kill)
        await all_are(lambda status: status.stale)
        lookups = await asyncio.to_thread(_token_lookups, cluster)
        async with _peak_connections(cluster) as restarting:
            await asyncio.to_thread(cluster.registry.start)
            returning = await all_are(lambda status: not status.stale)
        await change("crowd-third")
    await asyncio.to_thread(cluster.registry.stop)  # its connections report as they close
    lookups = await asyncio.to_thread(_token_lookups, cluster) - lookups
    connections = before, max(connected), max(restarting)
    return Crowd(count, sockets, *connections, memory, crowded, reaching, returning, lookups)


class Sizes(NamedTuple):
    changes: int
    registry_mib: int
    reconciler_mib: int
    gateway_mib: int
    client_mib: int
    outbox_rows: int
    history_rows: int
    gateway_cache_files: int
    client_cache_files: int
    stream_kib: int


async def soak(cluster, cache, *, laps, changes):
    """The sizes after each lap, in which the same entries are withdrawn and approved again.

    Pruning is told to keep no past, so that a lap stands for more than the seven days it keeps.
    """
    entries = [cluster.publish(f"soak-{n}") for n in range(ENTRIES)]
    cluster.approve(*entries)
    env = cluster.env
    settings = Settings(database_url=env["PINFOLD_DATABASE_URL"])

    def churn():
        for number in range(changes // 2):
            cluster.decide("withdraw", entries[number % ENTRIES])
            revision = cluster.approve(entries[number % ENTRIES])
        cluster.gateway.wait_for(revision)
        eventually(lambda: cluster.status().outbox == 0)

    sizes = []
    async with cluster.sdk(cache=cache) as client:
        with Store(settings) as store:
            for lap in range(1, laps + 1):
                await asyncio.to_thread(churn)
                await client.refresh()
                await upkeep.prune(store, "acme", keep=0)
                sizes.append(_sizes(cluster, cache, lap * changes))
    return sizes


def growth(cluster, sizes):
    """What went on growing after the first lap, which fills the pools and the caches."""
    first, last = sizes[0]._asdict(), sizes[-1]._asdict()
    for unit, slack in {"mib": 10, "rows": 1, "files": 40}.items():
        for name in (name for name in last if name.endswith(unit)):
            if last[name] > first[name] + slack:
                yield f"{name} grew from {first[name]} to {last[name]}"
    limits = _stream(cluster)["config"]  # which NATS enforces
    if (limits["max_bytes"], limits["max_age"]) != (KEPT_BYTES, KEPT_SECONDS * 10**9):
        yield "the stream has no limits"


def _sizes(cluster, cache, changes):
    def rows(*tables):
        return sum(_number(cluster, f"SELECT count(*) FROM {table}") for table in tables)

    return Sizes(
        changes,
        *map(_mib, (cluster.registry, cluster.reconciler, cluster.gateway, psutil.Process())),
        rows("outbox"),
        rows("revisions", "records"),
        *(len(list(folder.rglob("*"))) for folder in (cluster.gateway.cache, cache)),
        _stream(cluster)["state"]["bytes"] // 1024,
    )


def _stream(cluster):
    [account] = cluster.nats.monitor("jsz?streams=1&config=1")["account_details"]
    return next(each for each in account["stream_detail"] if each["name"] == "PINFOLD_acme")


@asynccontextmanager
async def _opened(clients):
    try:
        for batch in chunks(clients, 20):  # they all share this process's one core
            await asyncio.gather(*(client.__aenter__() for client in batch))
        yield clients
    finally:
        await asyncio.gather(*(client.__aexit__() for client in clients))


@asynccontextmanager
async def _peak_connections(cluster):
    counts = [await asyncio.to_thread(_connections, cluster)]

    async def sample():
        while True:
            counts.append(await asyncio.to_thread(_connections, cluster))
            await asyncio.sleep(0.05)

    sampling = asyncio.create_task(sample())
    try:
        yield counts
    finally:
        sampling.cancel()


def _connections(cluster):
    others = "datname = current_database() AND pid != pg_backend_pid() AND client_port > 0"
    return _number(cluster, f"SELECT count(*) FROM pg_stat_activity WHERE {others}")


def _token_lookups(cluster):
    query = "SELECT seq_scan + idx_scan FROM pg_stat_user_tables WHERE relname = 'tokens'"
    return _number(cluster, query)


def _number(cluster, query):
    return cluster.postgres.execute(query, cluster.database)[0][0]


def _mib(process):
    return psutil.Process(process.pid).memory_info().rss // MIB
