import json
from contextlib import AsyncExitStack

import aiohttp
import pytest
from aiohttp import web

from pinfold.formats.snapshot import ALL_VIEWS
from pinfold.runtime.cache import DiskCache
from pinfold.runtime.following.follower import Follower
from pinfold.testing.publisher import Publisher
from pinfold_registry.outbound.client import Outbound
from pinfold_registry.outbound.secrets import LocalSecrets
from tests.gateway.builtin.rig import Rig
from tests.support.loopback import answering
from tests.support.mcp_servers import McpServer


@pytest.fixture
async def rig(tmp_path, monkeypatch):
    """A registered gateway and one caller. Snapshots reach it when the rig pushes them."""
    monkeypatch.setenv("PINFOLD_SECRET_TEST__KEY", "upstream-secret")
    publisher = Publisher()
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        follower = Follower(
            urls=[await enter(publisher.serve())],
            token=publisher.token,
            trust_root=publisher.trust_root,
            views=ALL_VIEWS,
            cache=DiskCache(tmp_path / "cache"),
            pushed=True,
        )
        outbound = await enter(Outbound(LocalSecrets.from_env()))
        http = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))
        rig = Rig(publisher, await enter(follower), outbound, http, tmp_path)
        rig.proxy = await enter(rig.replica())
        await enter(rig.http)
        await rig.register()
        rig.token = await rig.add_caller()
        yield rig


@pytest.fixture(scope="module")
def _shared_server():
    with McpServer() as server:
        yield server


@pytest.fixture
def server(_shared_server):
    """An official MCP server, which tests may not change."""
    _shared_server.calls.clear()
    _shared_server.requests.clear()
    _shared_server.release.clear()
    _shared_server.cancelled = 0
    yield _shared_server
    _shared_server.release.set()


class Scripted:
    """An upstream that says what a test tells it to, as no honest server would."""

    def __init__(self):
        self.requests = []  # each with its body
        self.answer({"jsonrpc": "2.0", "id": 1, "result": {"content": []}})

    def answer(self, message, status=200, headers=None):
        body = message if isinstance(message, bytes) else json.dumps(message).encode()
        headers = {"Content-Type": "application/json"} | (headers or {})

        async def reply(request):
            return web.Response(body=body, status=status, headers=headers)

        self.reply = reply

    def stream(self, *events):
        parts = [e if isinstance(e, str) else f"data: {json.dumps(e)}\n\n" for e in events]
        self.answer("".join(parts).encode(), headers={"Content-Type": "text/event-stream"})

    async def handle(self, request):
        self.requests.append((request, await request.content.read()))
        return await self.reply(request)


@pytest.fixture
async def scripted():
    upstream = Scripted()
    async with answering(upstream.handle) as origin:
        upstream.address, upstream.url = origin.removeprefix("http://"), f"{origin}/inner"
        yield upstream
