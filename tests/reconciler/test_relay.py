import asyncio

import pytest

from pinfold.errors import UnavailableError
from pinfold.formats.api import TokenRequest
from pinfold.formats.snapshot import Head, Update
from pinfold.runtime.waiting import running
from pinfold_reconciler import relay
from pinfold_reconciler.bus import MemoryBus
from pinfold_reconciler.nats_bus import NatsBus
from pinfold_reconciler.relay import Relay
from pinfold_registry.access.tokens import create_token
from pinfold_registry.storage.commit import system
from pinfold_registry.storage.outbox import next_events, waiting_tenants
from tests.support import eventually_async
from tests.support.servers import Nats


def relaying(store, bus):
    return running(Relay(store, bus).run())


async def change(store, tenant, name, scopes=()):
    """Makes one revision, and returns its number."""
    request = TokenRequest(name, "runtime", scopes=scopes)
    _, revision = await store.write(system(tenant, "test"), lambda c: create_token(c, request))
    return revision


async def revisions(bus, tenant):
    return [Update.parse(data).head.claims(Head).revision for data in await bus.history(tenant)]


async def drained(store, *, but=()):
    async def empty():
        return await store.read(waiting_tenants) == list(but)

    await eventually_async(empty)


class ChoosyBus(MemoryBus):
    """Refuses the tenants in `refused`, and never answers for those in `ignored`."""

    def __init__(self, *, refused=(), ignored=()):
        super().__init__()
        self.refused, self.ignored, self.attempts = refused, ignored, 0

    async def publish(self, tenant, event_id, data):
        if tenant in self.refused or tenant in self.ignored:
            self.attempts += 1
            if tenant in self.ignored:
                await asyncio.Future()
            raise UnavailableError("not now")
        await super().publish(tenant, event_id, data)


async def test_two_relays_publish_each_event_once_and_in_order(store, nats_url):
    async with (
        NatsBus(nats_url) as one,
        NatsBus(nats_url) as other,
        relaying(store, one),
        relaying(store, other),
    ):
        made = await asyncio.gather(*(change(store, "acme", f"t{n}") for n in range(80)))
        await drained(store)
        assert await revisions(one, "acme") == list(range(1, max(made) + 1))


async def test_a_commit_wakes_the_relay_without_a_poll(store, monkeypatch):
    monkeypatch.setattr(relay, "POLL_SECONDS", 3600)
    bus = MemoryBus()
    async with relaying(store, bus):
        await drained(store)
        revision = await change(store, "acme", "late")
        await drained(store)
    assert (await revisions(bus, "acme"))[-1] == revision


async def test_an_event_stays_in_the_outbox_until_the_bus_has_it(store):
    bus = ChoosyBus(refused=["acme"])
    revision = await change(store, "acme", "patient")
    async with relaying(store, bus):
        await eventually_async(lambda: bus.attempts >= 2)
        assert len(await store.read(next_events, "acme")) == revision
        bus.refused = []
        await drained(store)
    assert await revisions(bus, "acme") == list(range(1, revision + 1))


@pytest.mark.parametrize("trouble", ["refused", "ignored"])
async def test_a_tenant_that_is_stuck_holds_up_no_other(store, trouble):
    bus = ChoosyBus(**{trouble: ["acme"]})
    async with relaying(store, bus):
        await eventually_async(lambda: bus.attempts)
        revision = await change(store, "other", "unhindered")
        await drained(store, but=["acme"])
    assert (await revisions(bus, "other"))[-1] == revision


async def test_an_event_too_large_for_the_bus_goes_as_its_head(store):
    large = await change(store, "acme", "large", tuple(f"scope-{n:0100}" for n in range(100)))
    small = await change(store, "acme", "small")
    with Nats(max_payload=8192) as server:
        async with NatsBus(server.url) as bus, relaying(store, bus):
            await drained(store)
            assert (await revisions(bus, "acme"))[-2:] == [large, small]
            head_alone, whole = map(Update.parse, (await bus.history("acme"))[-2:])
    assert not head_alone.deltas and head_alone.base is None
    assert whole.deltas


async def test_a_rolled_back_transaction_publishes_nothing(store):
    def give_up(commit):
        create_token(commit, TokenRequest("never", "runtime"))
        commit.finish()  # so that its event is in the outbox when it fails
        raise RuntimeError("before the commit")

    bus = MemoryBus()
    async with relaying(store, bus):
        with pytest.raises(RuntimeError):
            await store.write(system("acme", "test"), give_up)
        revision = await change(store, "acme", "real")
        await drained(store)
    assert await revisions(bus, "acme") == list(range(1, revision + 1))
    assert b"never" not in b"".join(await bus.history("acme"))
