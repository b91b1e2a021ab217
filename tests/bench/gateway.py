"""Tool calls through `pinfold gateway run`, 16 at a time. No database is on this path."""

import asyncio
from contextlib import AsyncExitStack

from pinfold.formats.entries import Tool
from pinfold.testing.scene import Scene
from tests.bench import floors, peer
from tests.bench.load import AT_ONCE, fetch, loading, request
from tests.bench.rows import FLAT, Row, ahead, rate
from tests.bench.samples import ECHO
from tests.bench.timing import in_turn
from tests.support.deployments import Gateway

REVISION = "2026-07-28"
HEADERS = {"MCP-Protocol-Version": REVISION, "Mcp-Method": "tools/call", "Mcp-Name": "echo"}
META = {
    "io.modelcontextprotocol/protocolVersion": REVISION,
    "io.modelcontextprotocol/clientCapabilities": {},
}
SAID = b'"hello"'


async def measure(stage):
    scale = stage.scale
    calls = 2 * scale.usual
    async with AsyncExitStack() as stack:
        bare = stack.enter_context(floors.start(floors.pass_through, stage.upstream))
        measures = [loading(bare.url, [tool_call("/", "", "echo", _meta=META)], calls, SAID)]
        for routes in (scale.usual, scale.tenfold):
            url, token = await _gateway(stack, stage.upstream, routes)
            requests = [
                tool_call(f"/mcp/r{n}@1", token, "echo", HEADERS, _meta=META) for n in range(routes)
            ]
            await loading(url, requests, routes, SAID)()  # a route's first call compiles its rules
            measures.append(loading(url, requests, calls, SAID))
        floor, usual, tenfold = await in_turn(scale.rounds, *measures)

    path = f"Tool call, {scale.usual:,} routes"
    yield Row(path, usual, "bare aiohttp pass-through", floor, ahead(0.5), rate)
    yield Row(f"Tool call, {scale.tenfold:,} routes", tenfold, "the row above", usual, FLAT, rate)
    for database in scale.databases:
        theirs = await _peer(stage, database) if scale.with_peer else None
        yield Row(path, usual, f"{peer.NAME}, {database}", theirs, ahead(100), rate)


def scene_of(upstream, routes):
    scene = Scene(upstream)
    changes = (scene.route(f"r{number}@1", tools=(Tool(ECHO),)) for number in range(routes))
    scene.put({key: route for change in changes for key, route in change.items()})
    return scene


async def _gateway(stack, upstream, routes):
    scene = scene_of(upstream, routes)
    publisher = scene.publisher
    settings = {
        "PINFOLD_URL": await stack.enter_async_context(publisher.serve()),
        "PINFOLD_TOKEN": publisher.token,
        "PINFOLD_TRUST_ROOT": publisher.trust_root,
    }
    gateway = await asyncio.to_thread(stack.enter_context, Gateway(settings))
    await asyncio.to_thread(gateway.wait_for, publisher.snapshot.head.revision)
    return gateway.url, scene.token


async def _peer(stage, database):
    """With one route, and at whichever number of callers suits it better."""
    with stage.new_peer(database) as server:
        upstream = {"name": "bench", "url": stage.upstream, "transport": "STREAMABLEHTTP"}
        await fetch(server.url, request("/v1/gateways", server.token, upstream))
        calls = [tool_call("/mcp/", server.token, "bench-echo")]
        measures = (loading(server.url, calls, 2 * AT_ONCE, SAID, n) for n in (1, AT_ONCE))
        return min(await in_turn(3, *measures))


def tool_call(path, token, tool, headers=(), **more):
    params = {"name": tool, "arguments": {"text": "hi"}, **more}
    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    return request(path, token, message, headers)
