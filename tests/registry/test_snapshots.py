import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest
from sqlalchemy import func, select

from pinfold import PinExpiredError
from pinfold.errors import InvalidInputError, UnavailableError
from pinfold.formats.snapshot import ALL_VIEWS, Root, Update
from pinfold.formats.verifier import GapError, Verifier
from pinfold_registry.snapshots.roots import rotate
from pinfold_registry.storage.outbox import EVENT_BYTES, mark_published, next_events
from pinfold_registry.storage.tables import records, revisions
from pinfold_registry.upkeep import prune, sign_afresh
from tests.support import eventually_async
from tests.support.mcp_servers import definition


def take_events(tenant):
    with tenant.registry.store.database.writing() as connection:
        events = next_events(connection, tenant.name)
        mark_published(connection, events)
    return [event.payload for event in events]


def follower(tenant, caller=None):
    verifier = Verifier(tenant.registry.trust_root, tenant.name, ALL_VIEWS)
    verifier.accept(
        Update.parse(sync(caller or tenant.new_gateway(), verifier).content), time.time()
    )
    return verifier


def sync(caller, verifier, **options):
    return caller.send("POST", "/v1/sync", msgspec.to_builtins(verifier.poll(**options)))


def test_the_events_alone_bring_a_gateway_to_the_present(tenant):
    verifier = follower(tenant)
    take_events(tenant)
    tenant.approver.decide("revoke", tenant.approve(tenant.publish()))
    tenant.approve(tenant.add_route())
    for event in take_events(tenant):
        verifier.accept(Update.parse(event), time.time())
    assert verifier.snapshot.id == tenant.snapshot().id


def test_a_change_too_large_for_nats_is_announced_by_its_head(tenant):
    verifier = follower(tenant)
    entry = tenant.add_route(tools=["big"], definitions=[definition("big", "x" * EVENT_BYTES)])
    take_events(tenant)
    tenant.approve(entry)

    [event] = take_events(tenant)
    assert len(event) < 2_000
    with pytest.raises(GapError):
        verifier.accept(Update.parse(event), time.time())


def test_signing_afresh_keeps_the_revision_and_does_not_pile_up(registry, tenant):
    verifier = follower(tenant)
    before = verifier.snapshot
    take_events(tenant)
    for _ in range(3):
        registry.run(sign_afresh(registry.store, tenant.name))

    [event] = take_events(tenant)
    after = verifier.accept(Update.parse(event), time.time())
    assert after.id == before.id
    assert after.head.issued_at > before.head.issued_at


def test_a_token_that_is_revoked_during_a_long_poll_gets_nothing_more(tenant):
    gateway = tenant.new_gateway()
    verifier = follower(tenant, gateway)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(sync, gateway, verifier, wait=30)
        tenant.admin.get("/v1/status")
        tenant.admin.post("/v1/tokens/gateway:main/revoke")
        assert waiting.result().status_code == 401


async def test_a_change_on_one_replica_wakes_the_clients_of_another(registry, tenant):
    with registry.replica() as other:
        async with tenant.on(other).sdk() as sdk:
            entry = tenant.publish()
            tenant.approve(entry)
            await eventually_async(lambda: sdk.pin().find_all(skill="plan-trip"), timeout=10)


async def test_a_pin_restores_from_history_until_that_is_pruned(registry, tenant, tmp_path):
    first = tenant.approve(tenant.publish())
    async with tenant.sdk() as sdk:
        saved = sdk.pin().export()
    tenant.approver.decide("withdraw", first)
    tenant.approve(tenant.publish(version="2.0.0"))

    registry.run(prune(registry.store, tenant.name))
    async with tenant.sdk(cache=tmp_path / "one") as sdk:
        assert (await (await sdk.restore(saved)).resolve("trip-planner")).version == "1.0.0"

    registry.run(prune(registry.store, tenant.name, keep=0))
    async with tenant.sdk(cache=tmp_path / "two") as sdk:
        assert (await sdk.resolve("trip-planner")).version == "2.0.0"
        with pytest.raises(PinExpiredError):
            await sdk.restore(saved)
    count = select(func.count())
    assert registry.sql(count.where(revisions.c.tenant == tenant.name)) == [(1,)]
    assert registry.sql(count.where(records.c.tenant == tenant.name, records.c.until > 0)) == [(0,)]


async def test_running_and_long_stopped_clients_follow_both_rotations(own_registry, tmp_path):
    tenant, store = own_registry.new_tenant(), own_registry.store
    tenant.approve(tenant.publish())
    async with tenant.sdk(cache=tmp_path / "stopped") as stopped:
        saved = stopped.pin().export()

    async with tenant.sdk(cache=tmp_path / "running") as running:
        new_key = tmp_path / "root-2.pem"
        await asyncio.to_thread(rotate, store, own_registry.root_key, new_root_key_file=new_key)
        with pytest.raises(InvalidInputError, match="not the root key"):
            rotate(store, own_registry.root_key)
        await asyncio.to_thread(rotate, store, new_key)
        tenant.approve(tenant.publish(version="2.0.0"))
        await eventually_async(lambda: running.pin().find(name="trip-planner").version == "2.0.0")

    async with tenant.sdk(cache=tmp_path / "stopped") as stopped:
        await stopped.refresh()
        assert (await stopped.resolve("trip-planner")).version == "2.0.0"
        assert (await (await stopped.restore(saved)).resolve("trip-planner")).version == "1.0.0"
    assert len(list(store.keyring.folder.glob("online-*.pem"))) == 1


async def test_rotating_a_leaked_key_frees_those_whom_a_thief_sent_far_ahead(own_registry):
    tenant, store = own_registry.new_tenant(), own_registry.store
    gateway = tenant.new_gateway()
    misled = follower(tenant, gateway)
    held = misled.snapshot
    ahead = msgspec.structs.replace(held.head, revision=10**9)
    forged = store.keyring.sign(ahead, held.roots[-1].claims(Root))
    misled.accept(Update(forged, base=held.id), time.time())
    assert sync(gateway, misled).status_code == 503  # it passes for a fork
    with pytest.raises(UnavailableError):
        rotate(store, own_registry.root_key)

    rotate(store, own_registry.root_key, leaked=True)
    update = Update.parse(sync(gateway, misled, shards=True).content)
    assert misled.accept(update, time.time()).head.position == (2, held.head.revision + 1)
