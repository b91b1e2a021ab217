"""G3: a pinned run outlives the control plane. G4: new processes start without it."""

import asyncio
import os
import subprocess
import sys

import pytest

from pinfold import UnavailableError
from tests.support import eventually_async
from tests.support.agents import Agent
from tests.support.calls import ask, echo

NEW_PROCESS = """
import asyncio
from pinfold import Registry

async def main():
    async with Registry.from_env() as registry:
        run = registry.pin()
        card = await run.resolve("g3-agent")
        async with run.toolset("g3-tools") as tools:
            result = await tools.call("g3-tools__echo", {"text": "from the cache"})
        print(card.name, run.revision, run.stale, result.text)

asyncio.run(main())
"""


@pytest.fixture(scope="module")
def agent():
    with Agent("g3-agent") as running:
        yield running


async def test_a_run_and_new_processes_work_with_the_control_plane_killed(
    cluster, upstream, agent, tmp_path
):
    settings = cluster.runtime
    card = cluster.publish(agent.card)
    cluster.approve(card)
    revision = cluster.approve(
        cluster.add_route("g3-tools", upstream.url),
        cluster.add_route("g3-carrier", agent.url, [], protocol="a2a", agent="g3-agent"),
    )
    cluster.gateway.wait_for(revision)

    async with cluster.sdk() as registry:
        run, rounds = registry.pin(), []
        first = await run.resolve("g3-agent")

        async def work():
            async with run.toolset("g3-tools") as tools:
                while True:
                    assert await run.resolve("g3-agent") == first
                    assert (await tools.call("g3-tools__echo", {"text": "on"})).text == "on"
                    rounds.append(True)

        async def more_rounds():
            done = len(rounds)
            await eventually_async(lambda: len(rounds) > done + 3)

        async with asyncio.TaskGroup() as group:
            working = group.create_task(work())
            for part in (cluster.postgres, cluster.nats, cluster.registry, cluster.reconciler):
                await more_rounds()
                await asyncio.to_thread(part.kill)
            await eventually_async(lambda: registry.status().stale)
            await more_rounds()
            working.cancel()
        assert "Porto" in await ask(run, "g3-agent", "Porto")

        await asyncio.to_thread(cluster.gateway.restart)
        assert await echo(run, "g3-tools", "again") == "again"

    printed = await asyncio.to_thread(
        subprocess.check_output, [sys.executable, "-c", NEW_PROCESS], env=os.environ | settings
    )
    assert printed.decode().strip() == f"g3-agent {revision} True from the cache"

    # With an empty disk, a gateway is the way in; without one, the outage is said as it is.
    both = [cluster.registry.url, cluster.gateway_url]
    async with cluster.sdk(both, cache=tmp_path / "empty") as registry:
        assert await registry.resolve("g3-agent") == first
    with pytest.raises(UnavailableError):
        await cluster.sdk(cache=tmp_path / "also-empty").__aenter__()
