import asyncio
from contextlib import aclosing, asynccontextmanager

import pytest
from structlog.testing import capture_logs

from pinfold.errors import InvalidInputError, LimitError, UnavailableError
from pinfold_reconciler import nats_bus
from pinfold_reconciler.bus import MemoryBus
from pinfold_reconciler.nats_bus import NatsBus
from tests.support import eventually_async
from tests.support.servers import PASSWORD, Nats, NatsCluster


@pytest.fixture(params=["memory", "nats"])
async def bus(request):
    in_memory = request.param == "memory"
    async with MemoryBus() if in_memory else NatsBus(request.getfixturevalue("nats_url")) as bus:
        yield bus


async def send(bus, tenant, data):
    """Tries until the event is stored, as the relay does."""

    async def stored():
        await bus.publish(tenant, data[:32].hex(), data)
        return True

    await eventually_async(stored, ignoring=UnavailableError)


@asynccontextmanager
async def listening(bus, tenant):
    heard = []

    async def listen():
        async with aclosing(bus.subscribe(tenant)) as events:
            async for data in events:
                heard.append(data)

    task = asyncio.create_task(listen())
    try:
        yield heard
    finally:
        task.cancel()
        await asyncio.wait([task])


async def test_a_subscriber_hears_recent_then_new_events_of_its_tenant_only(bus):
    await send(bus, "acme", b"before")
    async with listening(bus, "acme") as heard:
        await eventually_async(lambda: heard)
        await send(bus, "other", b"not ours")
        await send(bus, "acme", b"after")
        await eventually_async(lambda: len(heard) == 2)
    assert heard == [b"before", b"after"] == await bus.history("acme")
    assert await bus.history("nobody") == []


async def test_an_event_sent_twice_is_stored_once(nats_url):
    async with NatsBus(nats_url) as bus:
        await send(bus, "acme", b"once")
        await send(bus, "acme", b"once")
        assert await bus.history("acme") == [b"once"]


async def test_the_largest_event_arrives_and_a_larger_one_is_refused_for_good(nats_url):
    largest = b"x" * 1023 * 1024
    async with NatsBus(nats_url) as bus:
        await send(bus, "acme", largest)
        assert await bus.history("acme") == [largest]
        with pytest.raises(LimitError):
            await send(bus, "acme", largest + b"x")


async def test_a_full_stream_drops_its_own_oldest_events(nats_url, monkeypatch):
    monkeypatch.setattr(nats_bus, "KEPT_BYTES", 50_000)
    events = [b"%d" % number * 10_000 for number in range(10)]
    async with NatsBus(nats_url) as bus:
        await send(bus, "quiet", b"kept")
        for data in events:
            await send(bus, "busy", data)
        assert await bus.history("busy") == events[-4:]
        assert await bus.history("quiet") == [b"kept"]


async def test_it_waits_for_nats_and_survives_a_freeze_and_a_wiped_store(nats):
    nats.kill()
    async with NatsBus(nats.url) as bus, listening(bus, "acme") as heard:
        with pytest.raises(UnavailableError, match="NATS cannot be reached"):
            await bus.publish("acme", "1", b"too early")
        await asyncio.to_thread(nats.start)
        await send(bus, "acme", b"first")
        await eventually_async(lambda: b"first" in heard)

        nats.freeze()
        await eventually_async(lambda: not bus.connected)
        await asyncio.to_thread(nats.wipe)
        await asyncio.to_thread(nats.start)
        await send(bus, "acme", b"second")
        await eventually_async(lambda: b"second" in heard)
        assert await bus.history("acme") == [b"second"]


async def test_nats_permissions_keep_a_gateway_to_its_tenant():
    gateway = {
        "subscribe": ["pinfold.acme.>"],
        "publish": ["$JS.API.STREAM.INFO.PINFOLD_acme", "$JS.API.STREAM.MSG.GET.PINFOLD_acme"],
    }
    users = [
        {"user": "reconciler", "password": "a/b,c"},
        {"user": "gateway", "password": PASSWORD, "permissions": gateway},
    ]
    with Nats(authorization={"users": users}) as server:
        address = f"127.0.0.1:{server.port}"
        async with (
            NatsBus(f"nats://reconciler:a%2Fb%2Cc@{address}") as relay,
            NatsBus(f"nats://gateway:{PASSWORD}@{address}", tenant="acme") as bus,
            listening(bus, "acme") as heard,
        ):
            await send(relay, "other", b"theirs")
            await send(relay, "acme", b"ours")
            await eventually_async(lambda: heard)
            reading, writing = await asyncio.gather(
                bus.history("other"), bus.publish("acme", "2", b"forged"), return_exceptions=True
            )
            assert isinstance(reading, UnavailableError)
            assert isinstance(writing, UnavailableError)
            assert await bus.history("acme") == [b"ours"]
            assert set(heard) == {b"ours"}


async def test_a_refused_password_is_named_as_the_cause_and_never_logged():
    with Nats(authorization={"user": "pinfold", "password": "another"}) as server:
        with capture_logs() as logs:
            async with NatsBus(f"nats://pinfold:{PASSWORD}@127.0.0.1:{server.port}"):
                await eventually_async(lambda: "authorization violation" in str(logs).lower())
        assert PASSWORD not in str(logs)


@pytest.mark.parametrize("url", ["", "http://u:{}@h", "nats://u:{}/x@h", "nats://u:{},x@h", "u:{}"])
def test_a_malformed_url_is_refused_without_repeating_it(url):
    with pytest.raises(InvalidInputError, match="a NATS URL is") as refusal:
        NatsBus(url.format(PASSWORD))
    assert PASSWORD not in str(refusal.value)


async def test_a_cluster_is_trusted_only_by_its_ca_and_outlives_the_streams_leader(monkeypatch):
    with NatsCluster() as cluster:
        with capture_logs() as logs:
            async with NatsBus(cluster.url) as untrusting:
                await eventually_async(lambda: "certificate verify failed" in str(logs))
                assert not untrusting.connected

        monkeypatch.setenv("PINFOLD_NATS_CA", str(cluster.ca_file))
        async with NatsBus(cluster.url) as bus, listening(bus, "acme") as heard:
            await send(bus, "acme", b"first")
            (await eventually_async(lambda: cluster.leader_of("PINFOLD_acme"))).kill()
            await send(bus, "acme", b"second")
            await eventually_async(lambda: b"second" in heard)
            assert await bus.history("acme") == [b"first", b"second"]
