import asyncio
from copy import copy

import msgspec
import pytest
from aiohttp import web

from pinfold import TokenRefusedError, UnavailableError, VerificationError
from pinfold.formats import source
from pinfold.formats.snapshot import Poll
from pinfold.runtime.following import follower as following
from pinfold.runtime.following import link, poller
from tests.support import eventually_async, free_port
from tests.support.loopback import answering
from tests.support.snapshots import StuckCache, Tenant

REVOCATION = "revoked/agent/a@sha256:0"


@pytest.fixture(autouse=True)
def _quick_retries(monkeypatch):
    monkeypatch.setattr(poller, "BACKOFF_FIRST", 0.01)
    monkeypatch.setattr(poller, "BACKOFF_MOST", 0.05)
    monkeypatch.setattr(poller, "SAFETY_NET", 3600)
    monkeypatch.setattr(following, "START_GRACE", 60)  # however busy this machine is


@pytest.fixture
def tenant():
    return Tenant()


@pytest.fixture
def nowhere():
    return f"http://127.0.0.1:{free_port()}"


async def hang(request):
    await asyncio.Event().wait()


async def level(follower, tenant):
    await eventually_async(lambda: follower.snapshot and follower.snapshot.id == tenant.snapshot.id)


def mirror_of(tenant):
    mirror = copy(tenant)
    mirror.polls, mirror.refused, mirror._listeners = [], set(), set()
    return mirror


async def test_a_long_poll_brings_each_change_as_a_delta(tenant):
    async with tenant.serve() as url, tenant.follower(url) as follower:
        seen = []
        follower.subscribe(lambda snapshot: 1 / 0)
        follower.subscribe(lambda snapshot: seen.append(snapshot.head.revision))
        for n in range(3):
            tenant.publish({"a@1": n})
            await level(follower, tenant)
    assert sorted(set(seen)) == [3, 4, 5]
    assert all(poll.have is None and poll.wait for poll in tenant.polls[1:])


async def test_a_start_from_the_cache_fetches_no_shard(tenant):
    async with tenant.serve() as url:
        async with tenant.follower(url):
            tenant.polls.clear()
        async with tenant.follower(url) as follower:
            assert follower.connected
    assert all(poll.have is None for poll in tenant.polls)


async def test_a_snapshot_of_many_pages_is_verified_off_the_loop(tenant, monkeypatch):
    monkeypatch.setattr(source, "PAGE_BYTES", 100_000)
    tenant.publish({f"{n}@1": "x" * 1000 for n in range(500)})
    async with tenant.serve() as url, tenant.follower(url) as follower:
        assert follower.snapshot.id == tenant.snapshot.id
    assert sum(poll.have is not None for poll in tenant.polls) > 3


async def test_it_starts_before_the_registry_and_waits(tenant):
    port = free_port()
    async with tenant.follower(f"http://127.0.0.1:{port}") as follower:
        assert follower.snapshot is None
        assert isinstance(follower.error, UnavailableError)
        async with tenant.serve(port):
            await level(follower, tenant)
            await eventually_async(lambda: follower.error is None)


async def test_pushed_events_need_no_poll_and_old_ones_cause_none(tenant):
    async with tenant.serve() as url, tenant.follower(url, pushed=True) as follower:
        events = [tenant.publish({"a@1": n}) for n in range(3)]
        for event in events + events:
            await follower.offer(event)
        assert follower.snapshot.id == tenant.snapshot.id
        assert await follower.refresh(60)
    assert len(tenant.polls) == 2


@pytest.mark.parametrize("fault", ["gap", "junk", "forged", "bus down"])
async def test_a_fault_in_the_push_path_prompts_a_poll(tenant, fault):
    async with tenant.serve() as url, tenant.follower(url, pushed=True) as follower:
        tenant.publish({"a@1": 1})
        events = {"gap": tenant.publish({"a@1": 2}), "junk": b"{", "forged": Tenant().publish()}
        if fault in events:
            await follower.offer(events[fault])
        else:
            follower.pushed = False
        await level(follower, tenant)


async def test_callers_of_reach_share_a_poll_and_learn_of_a_revision_that_is_not_there(tenant):
    async with tenant.serve() as url, tenant.follower(url, pushed=True) as follower:
        tenant.publish()
        assert all(await asyncio.gather(*(follower.reach(3, 60) for _ in range(50))))
        assert len(tenant.polls) == 2
        assert not await follower.reach(99, 3600)


async def test_a_demand_cuts_a_long_poll_short(tenant):
    async with tenant.serve() as url, tenant.follower(url, wait=60) as follower:
        await eventually_async(lambda: tenant.polls[-1].wait)
        assert await follower.refresh(30)


async def test_a_hanging_registry_does_not_block_a_cold_start_from_a_mirror(tenant, monkeypatch):
    monkeypatch.setattr(link, "SILENCE", 3600)
    async with answering(hang) as registry, tenant.serve() as mirror:
        follower = tenant.follower([registry, mirror], start_timeout=3600)
        async with follower:
            assert follower.snapshot.id == tenant.snapshot.id
            assert not follower.connected


async def test_a_hanging_registry_does_not_block_a_start_from_the_cache(tenant, monkeypatch):
    monkeypatch.setattr(link, "SILENCE", 3600)
    async with tenant.serve() as url, tenant.follower(url):
        pass
    monkeypatch.setattr(following, "START_GRACE", 0.05)
    async with answering(hang) as url, tenant.follower(url, start_timeout=3600) as follower:
        assert follower.snapshot.id == tenant.snapshot.id


async def test_it_turns_to_a_mirror_in_an_outage_and_back_afterwards(tenant):
    port, mirror = free_port(), mirror_of(tenant)
    async with mirror.serve() as second:
        urls = [f"http://127.0.0.1:{port}", second]
        async with tenant.follower(urls) as follower:
            mirror.publish({"a@1": 1})
            await level(follower, mirror)
            tenant.source = mirror.source
            async with tenant.serve(port):
                tenant.publish({"a@1": 2})
                await level(follower, tenant)
                await eventually_async(lambda: follower.connected)


async def test_a_lagging_mirror_is_no_error_and_moves_nothing_back(tenant, nowhere, caplog):
    lagging = mirror_of(tenant)
    tenant.publish({"a@1": 1})
    async with tenant.serve() as url, tenant.follower(url):
        pass
    async with lagging.serve() as mirror, tenant.follower([nowhere, mirror]) as follower:
        assert await follower.refresh(60)
        assert follower.snapshot.id == tenant.snapshot.id
    assert f"{mirror}:" not in caplog.text


async def test_a_registry_that_rolls_back_is_an_error_and_moves_nothing_back(tenant):
    restored = mirror_of(tenant)
    tenant.publish({"a@1": 1})
    async with tenant.serve() as url, tenant.follower(url):
        pass
    async with restored.serve() as url, tenant.follower(url) as follower:
        assert "older" in str(await eventually_async(lambda: follower.error))
        assert follower.snapshot.id == tenant.snapshot.id


async def test_only_the_registry_can_undo_its_refusal(tenant, monkeypatch):
    monkeypatch.setattr(poller, "HEDGE", 3600)
    port, mirror = free_port(), mirror_of(tenant)
    tenant.refused.add(tenant.token)
    async with mirror.serve() as second:
        follower = tenant.follower([f"http://127.0.0.1:{port}", second])
        async with tenant.serve(port):
            await follower.__aenter__()
        assert not await follower.refresh(60)
        assert isinstance(follower.error, TokenRefusedError)
        assert not mirror.polls
        tenant.refused.clear()
        async with tenant.serve(port):
            await eventually_async(lambda: follower.snapshot and follower.refusal is None)
        await follower.__aexit__()


@pytest.mark.parametrize("status", [204, 302, 401, 404, 500])
async def test_somebody_elses_answer_is_an_outage(tenant, status):
    async def proxy(request):
        return web.Response(status=status, headers={"Location": real + "/v1/sync"})

    async with tenant.serve() as real, answering(proxy) as url, tenant.follower(url) as follower:
        assert type(follower.error) is UnavailableError
        assert follower.snapshot is follower.refusal is None
    assert not tenant.polls


@pytest.mark.parametrize(("status", "error"), [(200, VerificationError), (500, UnavailableError)])
async def test_an_endless_answer_is_cut_off(tenant, monkeypatch, status, error):
    monkeypatch.setattr(link, "UPDATE_BYTES", 2**20)

    async def endless(request):
        response = web.StreamResponse(status=status)
        await response.prepare(request)
        while True:
            await response.write(b" " * 65_536)

    async with answering(endless) as url, tenant.follower(url) as follower:
        assert type(follower.error) is error


async def test_an_answer_that_drips_for_ever_is_cut_off(tenant, monkeypatch):
    monkeypatch.setattr(link, "TRANSFER_TIMEOUT", 0.2)

    async def drip(request):
        response = web.StreamResponse()
        await response.prepare(request)
        while True:
            await response.write(b" ")
            await asyncio.sleep(0.01)

    async with answering(drip) as url, tenant.follower(url) as follower:
        assert "in time" in str(follower.error)


async def test_a_server_that_withholds_shards_gives_no_snapshot(tenant):
    async def withhold(request):
        update = msgspec.json.decode(tenant.answer(Poll(have=[])))
        return web.Response(body=msgspec.json.encode(update | {"shards": update["shards"][1:]}))

    tenant.publish({f"{n}@1": n for n in range(9)})
    async with answering(withhold) as url, tenant.follower(url) as follower:
        assert follower.snapshot is None
        assert "missing" in str(follower.error)


async def test_a_token_function_is_asked_for_each_poll(tenant):
    token = "first.jwt"
    tenant.refused.add(token)
    async with tenant.serve() as url:
        follower = tenant.follower(url, token=lambda: token, tenant="test")
        async with follower:
            assert follower.refusal
            token = "second.jwt"
            await level(follower, tenant)


async def test_a_revocation_is_in_the_cache_when_it_is_first_seen(tenant, nowhere, monkeypatch):
    monkeypatch.setattr("pinfold.runtime.following.keeper.REVOCATION_DELAY", 60)
    async with tenant.serve() as url:
        async with tenant.follower(url):
            pass
        cache = StuckCache("commit")  # as if killed before the snapshot itself is written
        async with tenant.follower(url, cache=cache, pushed=True) as follower:
            await follower.offer(tenant.publish({REVOCATION: {}}))
            async with tenant.follower(nowhere) as restarted:
                assert restarted.snapshot.head.revision < follower.snapshot.head.revision
                assert restarted.snapshot.is_revoked(REVOCATION)
            cache.release.set()


async def test_a_cache_that_hangs_stops_neither_the_start_nor_a_revocation(tenant, monkeypatch):
    monkeypatch.setattr(following, "START_GRACE", 0.05)
    cache = StuckCache("names", "read", "commit", "remember", "revocations")
    async with tenant.serve() as url, tenant.follower(url, cache=cache) as follower:
        tenant.publish({REVOCATION: {}})
        await eventually_async(lambda: follower.snapshot.is_revoked(REVOCATION))
        assert "in time" in follower.cache_error
        cache.release.set()
        await eventually_async(lambda: follower.cache_error is None)


async def test_in_an_outage_it_learns_from_a_process_that_shares_its_cache(
    tenant, nowhere, monkeypatch
):
    monkeypatch.setattr(following, "CACHE_INTERVAL", 0.02)
    async with tenant.follower(nowhere) as cut_off:
        async with tenant.serve() as url, tenant.follower(url):
            tenant.publish({REVOCATION: {}})
            await level(cut_off, tenant)
        assert cut_off.snapshot.is_revoked(REVOCATION)


async def test_closing_leaves_no_task(tenant):
    before = asyncio.all_tasks()
    async with tenant.serve() as url, tenant.follower([url, url + "/mirror"]):
        await eventually_async(lambda: tenant.polls[-1].wait)
    await eventually_async(lambda: asyncio.all_tasks() == before)
