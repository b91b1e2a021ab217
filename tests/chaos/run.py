"""One fault run: work, faults, healing, and the history of it all."""

import asyncio
import tempfile
import time
from contextlib import AsyncExitStack, suppress
from pathlib import Path

import aiohttp

from pinfold import UnavailableError
from pinfold.formats.api import AuditCheck, AuditRecord, Entry
from tests.chaos.history import Ending, History
from tests.chaos.rig import Rig
from tests.chaos.workload import Agent, Prober, Writer, ref_of
from tests.support import eventually_async
from tests.support.deployments import PINFOLD
from tests.support.waiting import PATIENCE

WRITERS, AGENTS = 3, 3
STAGGER = 0.1  # seconds between the faults of a round


async def fault_run(seed, rounds, *, program=PINFOLD, patience=PATIENCE):
    """`program` stands for `pinfold`, and `patience` is the time given to converge."""
    history = History()
    async with Rig.running(program) as rig, AsyncExitStack() as stack:
        caches = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        http = aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=30))
        await stack.enter_async_context(http)

        async def new_agent(name):
            agent = Agent(name, rig, history, seed, cache=caches / name)
            await agent.open()
            stack.push_async_callback(agent.close)
            return agent

        writers = [Writer(f"writer-{n}", rig, history, seed) for n in range(WRITERS)]
        observers = [await new_agent(f"agent-{n}") for n in range(AGENTS)]
        observers += [Prober(name, rig, history, seed, http=http) for name in rig.gateways]
        async with asyncio.TaskGroup() as group:
            for actor in writers + observers:
                group.create_task(actor.work())
            await _progress(rig, history, 30)
            for each in rounds:
                await _suffer(rig, history, each)
                healed = time.monotonic()
                await _progress(rig, history, 5)
            for actor in writers + observers:
                actor.stopping = True

        observers.append(await new_agent("newcomer"))
        ending = history.ending = Ending()
        await _converge(rig, observers, ending, patience)
        ending.seconds = time.monotonic() - healed
        for observer in observers:
            await observer.sweep()
        await asyncio.to_thread(_read_registry, rig, ending)
        ending.pushed = await _is_pushed(rig, patience)
        history.crashes += rig.revive() + rig.tracebacks()
    return history


async def _suffer(rig, history, each):
    for fault in each.faults:
        history.faults.append((time.monotonic(), *fault))
        await rig.inflict(fault)
        await asyncio.sleep(STAGGER)
    await asyncio.sleep(each.seconds)
    for fault in each.faults:
        await rig.heal(fault)
        await asyncio.sleep(STAGGER)


async def _progress(rig, history, count):
    """Waits until writers get through again, so that the next faults have something to spoil."""
    start = len(history.changes)

    def done():
        history.crashes += rig.revive()
        return sum(change.acknowledged for change in history.changes[start:]) >= count

    try:
        await eventually_async(done)
    except AssertionError:
        history.crashes.append(f"the registry takes no change after {history.faults[-5:]}")


async def _converge(rig, observers, ending, patience):
    async def done():
        status = await asyncio.to_thread(rig.status)
        ending.revision, ending.outbox = status.revision, status.outbox
        ending.held = {observer.name: await observer.revision() for observer in observers}
        return not ending.outbox and set(ending.held.values()) == {ending.revision}

    with suppress(AssertionError):  # the checker says what is missing
        await eventually_async(done, timeout=patience, ignoring=(UnavailableError,))


def _read_registry(rig, ending):
    entries = {entry.digest: entry for entry in rig.api.items("/v1/entries", Entry)}
    ending.states = {ref_of(entry): entry.state for entry in entries.values()}
    ending.audited = [
        (record.action.rpartition(".")[2], record.subject)
        for record in rig.api.items("/v1/audit", AuditRecord)
    ]
    ending.audit_problem = rig.api.get("/v1/audit/check", AuditCheck).problem
    ending.tools_run = sorted({name for name, _ in rig.upstream.calls})


async def _is_pushed(rig, patience):
    """Polling would hide a push that never recovered, so the last change goes without it."""
    rig.links["gateways-registry"].cut()
    revision = await asyncio.to_thread(lambda: rig.approve(rig.publish("last")))

    def arrived():
        return all(gateway.revision >= revision for gateway in rig.gateways.values())

    with suppress(AssertionError):
        return await eventually_async(lambda: asyncio.to_thread(arrived), timeout=patience)
    return False
