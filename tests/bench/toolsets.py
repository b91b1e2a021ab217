"""`toolset.call` beside the official MCP client, and each adapter beside `toolset.call`.

    python -m tests.bench.toolsets

Every caller uses the same URL at the gateway of `pinfold dev`. The upstream, in a process of its
own, answers at once, so that it does not hide the callers' cost.
"""

import asyncio
import os
import statistics
import sys
import time
from contextlib import AsyncExitStack
from pathlib import Path

from aiohttp import web

from tests.support.ports import free_port
from tests.support.processes import Process

ECHO = {
    "name": "echo",
    "inputSchema": {"type": "object", "properties": {"text": {"type": "string"}}},
}
NAME, ARGUMENTS = "bench__echo", {"text": "hello"}
ROUNDS, ROUND_SECONDS = 21, 0.05


def serve_upstream(port):
    async def answer(request):
        message = await request.json()
        result = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
        result |= {
            "server/discover": {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}},
            "tools/list": {"tools": [ECHO]},
            "tools/call": {"content": [{"type": "text", "text": "hello"}]},
        }[message["method"]]
        return web.json_response({"jsonrpc": "2.0", "id": message["id"], "result": result})

    app = web.Application()
    app.router.add_post("/mcp", answer)
    web.run_app(app, host="127.0.0.1", port=port, print=None, access_log=None)


async def callers(stack, dev):
    """Each makes one call, and gives the text that came back."""
    import httpx2
    from mcp import Client, StdioServerParameters
    from mcp.client.streamable_http import streamable_http_client

    from pinfold.integrations.google_adk import PinfoldToolset
    from pinfold.integrations.langchain import as_tools

    enter = stack.enter_async_context
    pin = (await enter(dev.sdk())).pin()
    toolset = await enter(pin.toolset("bench"))
    headers = {"Authorization": f"Bearer {dev.runtime['PINFOLD_TOKEN']}"}
    http = await enter(httpx2.AsyncClient(headers=headers))
    official = await enter(Client(streamable_http_client(pin.route("bench").url, http_client=http)))
    command = {"command": sys.executable, "args": ["-m", "pinfold", "mcp", "bench"]}
    host = await enter(Client(StdioServerParameters(**command, env=os.environ | dev.runtime)))
    [adk_tool], [langchain_tool] = await PinfoldToolset(toolset).get_tools(), as_tools(toolset)

    async def bare():
        return (await toolset.call(NAME, ARGUMENTS)).text

    async def official_client():
        return (await official.call_tool("echo", ARGUMENTS)).content[0].text

    async def adk():
        return (await adk_tool.run_async(args=ARGUMENTS, tool_context=None))["content"][0]["text"]

    async def langchain():
        call = {"type": "tool_call", "id": "1", "name": NAME, "args": ARGUMENTS}
        return (await langchain_tool.ainvoke(call)).text

    async def stdio():
        return (await host.call_tool(NAME, ARGUMENTS)).content[0].text

    return {
        "toolset.call": bare,
        "official MCP client": official_client,
        "ADK tool": adk,
        "LangChain tool": langchain,
        "pinfold mcp": stdio,
    }


async def one_round(call, at_once):
    """Seconds a call, by the clock and of this process's CPU."""
    count, started, cpu = 0, time.perf_counter(), time.process_time()

    async def keep_calling():
        nonlocal count
        while time.perf_counter() < started + ROUND_SECONDS:
            assert await call() == "hello"
            count += 1

    await asyncio.gather(*(keep_calling() for _ in range(at_once)))
    return (time.perf_counter() - started) / count, (time.process_time() - cpu) / count


async def measure(dev):
    async with AsyncExitStack() as stack:
        calls = await callers(stack, dev)
        for at_once in (1, 16):
            # In turn, so that a busy moment falls on every caller alike.
            rounds = [[await one_round(c, at_once) for c in calls.values()] for _ in range(ROUNDS)]
            medians = [
                [statistics.median(times) for times in zip(*row, strict=True)]
                for row in zip(*rounds, strict=True)
            ]
            print(f"\n{f'{at_once} at a time':<22}calls/s  time ratio  caller's CPU")
            for name, (wall, cpu) in zip(calls, medians, strict=True):
                print(f"{name:<22}{1 / wall:7.0f}{wall / medians[0][0]:11.2f}x{cpu * 1e6:11.0f} µs")


def main():
    from tests.support.deployments import Dev

    port = free_port()
    with (
        Process([sys.executable, __file__, port], port=port, env={"PYTHONPATH": str(Path.cwd())}),
        Dev() as dev,
    ):
        dev.approve(dev.add_route("bench", f"http://127.0.0.1:{port}/mcp"))
        asyncio.run(measure(dev))


if __name__ == "__main__":
    serve_upstream(int(sys.argv[1])) if sys.argv[1:] else main()
