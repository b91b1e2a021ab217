"""How soon a decision takes effect."""

import asyncio
import time
import uuid
from contextlib import AsyncExitStack

import msgspec
import nats
import psycopg

from pinfold import PinfoldError
from pinfold.formats.snapshot import Poll, Update
from tests.bench import floors, samples
from tests.bench.load import PATIENCE, Connection, fetch, request
from tests.bench.rows import FLAT, Row, size, within
from tests.bench.stage import submit
from tests.bench.timing import in_turn, percentile
from tests.support.servers import Nats

PAUSE = 0.04  # between decisions, so that each meets a system at rest
LOOK_EVERY = 0.001
LIST_TOOLS = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}


async def measure(stage):
    scale = stage.scale
    count = 2 * scale.few
    hop = await _bare_hops(stage, count)
    usual = {}
    for database, site in stage.sites(scale.usual).items():
        usual[database] = await _decisions(stage, site, count), await _bytes_sent(stage, site)
        for percent in (50, 99):
            path = f"Decision to enforced and seen, p{percent}, {database}"
            ours, floor = percentile(usual[database][0], percent), percentile(hop, percent)
            yield Row(
                path,
                ours,
                "bare commit to JetStream consumer",
                floor,
                within(4 if percent == 99 else None),
            )

        ours, floor = await _broadcast(stage, site)
        path = f"One change to {scale.usual:,} long polls, {database}"
        yield Row(path, ours, "bare Litestar broadcast", floor, within(3))

    against = f"at {scale.usual:,} entries"
    for database, site in stage.sites(scale.most).items():
        before, sent_before = usual[database]
        seconds, sent = await _decisions(stage, site, count), await _bytes_sent(stage, site)
        where = f"{scale.most:,} entries, {database}"
        for percent in (50, 99):
            ours, floor = percentile(seconds, percent), percentile(before, percent)
            yield Row(f"Decision at {where}, p{percent}", ours, against, floor, within(2))
        yield Row(f"Sent for it at {where}", sent, against, sent_before, FLAT, size)


async def _decisions(stage, site, count):
    """The seconds that approvals and revocations of routes take, by turns."""
    seconds = []
    async with site.sdk(timeout=PATIENCE):
        pass  # so that filling the cache is over
    async with (
        site.sdk(timeout=PATIENCE) as sdk,
        Connection(site.admin["PINFOLD_URL"]) as registry,
        Connection(site.gateway_url) as gateway,
    ):

        async def takes_effect(route, served):
            # With no revision in the request, the gateway cannot fetch what was not yet pushed.
            ask = request(f"/mcp/{route.name}", site.runtime["PINFOLD_TOKEN"], LIST_TOOLS)
            while _has_route(sdk, route.name) != served:  # noqa: ASYNC110
                await asyncio.sleep(LOOK_EVERY)
            while ((await gateway.send(ask))[0] == 200) != served:  # noqa: ASYNC110
                await asyncio.sleep(LOOK_EVERY)

        for route in _new_routes(stage, site, count // 2):
            for action in ("approve", "revoke"):
                decision = _decision(site, route, action)
                await asyncio.sleep(PAUSE)
                async with asyncio.timeout(PATIENCE):
                    started = time.perf_counter()
                    await registry.call(decision)
                    await takes_effect(route, action == "approve")
                    seconds.append(time.perf_counter() - started)
    return seconds


async def _bare_hops(stage, count):
    """A durable commit with NOTIFY, a relay process, JetStream and a consumer."""
    url, seconds = stage.new_database(), []
    with Nats() as server, floors.start(floors.relay, url, server.url):
        async with (
            await psycopg.AsyncConnection.connect(url) as database,
            await nats.connect(server.url) as client,
        ):
            consumer = await client.jetstream().subscribe("hop", ordered_consumer=True)
            for number in range(count):
                await asyncio.sleep(PAUSE)
                started = time.perf_counter()
                await database.execute("INSERT INTO events VALUES (%s, %s)", [number, bytes(1500)])
                await database.execute("SELECT pg_notify('events', %s)", [str(number)])
                await database.commit()
                await consumer.next_msg(PATIENCE)
                seconds.append(time.perf_counter() - started)
    return seconds


async def _bytes_sent(stage, site):
    """To an SDK, for one approval."""
    [route], poll = _new_routes(stage, site, 1), await _next_poll(site)
    site.approve(route)
    async with Connection(site.admin["PINFOLD_URL"]) as connection:
        update = await connection.call(poll, route.digest.encode())
    site.decide("revoke", route)
    return len(update)


async def _broadcast(stage, site):
    """Until the last answer has arrived. Real SDKs would check it on machines of their own."""
    routes = iter(_new_routes(stage, site, 1 + stage.scale.rounds))
    poll = update = None

    async def ours():
        nonlocal poll, update
        route, poll = next(routes), await _next_poll(site)
        approval = _decision(site, route, "approve")
        seconds, updates = await _wake(site.admin["PINFOLD_URL"], poll, approval, stage.scale.usual)
        assert all(route.digest.encode() in each for each in updates)
        update = updates[0]
        site.decide("revoke", route)
        return seconds

    async def bare():
        same_poll, tell = (
            poll.replace(b"/v1/sync", b"/poll"),
            request("/tell", "", msgspec.Raw(update)),
        )
        seconds, updates = await _wake(floor.url, same_poll, tell, stage.scale.usual)
        assert set(updates) == {update}
        return seconds

    with floors.start(floors.broadcaster) as floor:
        return await in_turn(stage.scale.rounds, ours, bare)


async def _wake(url, poll, change, clients):
    async with AsyncExitStack() as stack, asyncio.timeout(PATIENCE):
        waker, *waiters = [
            await stack.enter_async_context(Connection(url)) for _ in range(1 + clients)
        ]
        answers = asyncio.gather(*(waiter.send(poll) for waiter in waiters))
        await asyncio.sleep(0.1 + clients * 0.0004)  # for the server to take them all in
        started = time.perf_counter()
        await waker.call(change)
        updates = [body for _, body in await answers]
        return time.perf_counter() - started, updates


async def _next_poll(site):
    """The long poll of an SDK that is up to date."""
    token = site.runtime["PINFOLD_TOKEN"]
    present = await fetch(site.admin["PINFOLD_URL"], request("/v1/sync", token, Poll()))
    update = msgspec.convert(present, Update)
    return request("/v1/sync", token, Poll(head=update.head, roots=len(update.roots), wait=25))


def _new_routes(stage, site, count):
    routes = (samples.route(f"r{uuid.uuid4().hex}", stage.upstream) for _ in range(count))
    return submit(site, "route", routes)


def _decision(site, entry, action):
    return request(f"/v1/entries/{entry.digest}/{action}", site.approver["PINFOLD_TOKEN"], {})


def _has_route(sdk, name):
    try:
        return bool(sdk.pin().route(name))
    except PinfoldError:
        return False
