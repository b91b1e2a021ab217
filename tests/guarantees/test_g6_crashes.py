"""G6: a process that is killed the moment it enforces a revocation still knows of it afterwards."""

import sys

from tests.support import eventually
from tests.support.calls import listed_tools
from tests.support.processes import Process

AGENT = """
import asyncio, os, pathlib, signal
from pinfold import Registry, RevokedError

async def main():
    saved = pathlib.Path("pin")
    async with Registry.from_env() as registry:
        if not saved.exists():
            saved.write_text(registry.pin().export())
        run = await registry.restore(saved.read_text())
        try:
            await run.resolve("g6-card")
            print("served", flush=True)
            while await run.resolve("g6-card"):
                await asyncio.sleep(0.001)
        except RevokedError:
            print("revoked", flush=True)
            os.kill(os.getpid(), signal.SIGKILL)

asyncio.run(main())
"""


def test_a_killed_agent_and_a_killed_gateway_remember_with_nobody_to_ask(cluster, upstream):
    token = cluster.runtime["PINFOLD_TOKEN"]
    entries = cluster.publish("g6-card"), cluster.add_route("g6-tools", upstream.url)
    cluster.gateway.wait_for(cluster.approve(*entries))

    def said():
        return [line for line in agent.output.splitlines() if line in ("served", "revoked")]

    with Process([sys.executable, "-c", AGENT], env=cluster.runtime) as agent:
        eventually(said)
        cluster.decide("revoke", *entries)
        eventually(lambda: listed_tools(cluster.gateway_url, "g6-tools", token) == 410)
        cluster.gateway.kill()
        agent.wait()

        cluster.registry.kill()
        cluster.nats.freeze()
        agent.start(wait=False)
        cluster.gateway.start()
        assert listed_tools(cluster.gateway_url, "g6-tools", token) == 410
        eventually(lambda: len(said()) > 2 or not agent.running)
        assert said() == ["served", "revoked", "revoked"], agent.output
