import asyncio
import os
import sys
from pathlib import Path

import pytest

from pinfold import Registry
from pinfold.formats.keys import generate_key
from pinfold.testing import records
from tests.gateway.builtin.conftest import rig  # noqa: F401
from tests.support.mcp_servers import McpServer

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"


class World:
    """A `registry` that follows the built-in gateway's mirror, and an MCP `server` behind it."""

    def __init__(self, gateway, server):
        self.gateway, self.server = gateway, server
        self.signer = generate_key()
        self.env = {
            "PINFOLD_URL": gateway.proxy.url,
            "PINFOLD_TOKEN": gateway.token,
            "PINFOLD_TRUST_ROOT": gateway.publisher.trust_root,
        }
        self.registry = Registry(
            gateway.proxy.url, token=gateway.token, trust_root=gateway.publisher.trust_root
        )
        self._served = {}

    async def add_route(self, name, upstream=None, version="1", **options):
        """The version before it leaves the runtime view, and goes on being served."""
        backend = await self.gateway.add_route(
            name, upstream or self.server.url, version, **options
        )
        await self._serve(name, records.route_records(name, backend.spec, version))

    async def add_agent(self, card):
        await self._serve(card["name"], records.agent_records(card, self.signer))

    async def revoke(self, name):
        await self.gateway.publish(runtime=records.revoking(self._served.pop(name)))
        await self.registry.refresh()

    async def run_example(self, name, *arguments):
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, EXAMPLES / name, *arguments),
            env=os.environ | self.env,
            stdout=asyncio.subprocess.PIPE,
        )
        printed, _ = await process.communicate()
        assert process.returncode == 0
        return printed.decode()

    async def _serve(self, name, served):
        await self.gateway.publish(runtime=dict.fromkeys(self._served.get(name, ())) | served)
        self._served[name] = served
        await self.registry.refresh()


@pytest.fixture
async def world(rig):  # noqa: F811
    """With the route `bookings`, whose tools are `echo`, `get_booking` and `wait`."""
    with McpServer() as server:
        world = World(rig, server)
        gateway = records.gateway_records("main", rig.proxy.url)
        await rig.publish(runtime=gateway | records.key_records(world.signer.public_key))
        async with world.registry:
            await world.add_route("bookings", instructions="Ask before you cancel.")
            yield world
