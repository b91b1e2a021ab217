import asyncio
from collections import Counter

from pinfold.formats.policy import Policy
from pinfold.formats.snapshot import Head, Update
from pinfold.runtime.waiting import running
from pinfold_reconciler import jobs
from pinfold_reconciler.bus import MemoryBus
from pinfold_reconciler.jobs import Chore, chores, scheduled
from pinfold_reconciler.relay import Relay
from pinfold_registry.access.tenants import new_tenant
from pinfold_registry.outbound.client import Outbound
from pinfold_registry.outbound.secrets import LocalSecrets
from tests.support import eventually_async


async def test_a_chore_that_hangs_or_fails_for_one_tenant_goes_on_for_all_it_can(
    store, monkeypatch
):
    monkeypatch.setattr(jobs, "NEW_TENANT_SECONDS", 0.05)
    runs, cancelled = Counter(), asyncio.Event()

    async def chore(tenant):
        runs[tenant] += 1
        if tenant == "other":
            raise RuntimeError("it broke")
        if tenant == "acme":
            try:
                await asyncio.Future()
            finally:
                cancelled.set()

    async with scheduled(store, {"test": Chore(chore, 0.02)}):
        await eventually_async(lambda: runs["acme"] and runs["other"] > 2)
        with new_tenant(store, "late", Policy()):
            pass
        await eventually_async(lambda: runs["late"] > 2)
    await eventually_async(cancelled.is_set)
    assert runs["acme"] == 1


async def test_every_chore_runs_and_a_quiet_tenants_head_is_signed_afresh(store):
    bus, done = MemoryBus(), set()

    def hurried(name, chore):
        async def run(tenant):
            await chore.run(tenant)
            done.add(name)

        return Chore(run, 0.05)

    async def heads():
        found = [Update.parse(data).head.claims(Head) for data in await bus.history("acme")]
        return len(found) > 1 and done == {"sign", "drain", "prune", "probe"} and found

    async with Outbound(LocalSecrets.from_env()) as outbound, running(Relay(store, bus).run()):
        every = {name: hurried(name, chore) for name, chore in chores(store, outbound, 1).items()}
        async with scheduled(store, every):
            first, *_, last = await eventually_async(heads)
    assert last.id == first.id
    assert last.issued_at > first.issued_at
