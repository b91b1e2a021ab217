"""`toolset.call` beside the official MCP client, and the adapters beside `toolset.call`.

Every caller uses the same URL at the gateway of `pinfold dev`.
"""

import asyncio
from contextlib import AsyncExitStack

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from pinfold.integrations.google_adk import PinfoldToolset
from pinfold.integrations.langchain import as_tools
from tests.bench.gateway import HEADERS, META, SAID, tool_call
from tests.bench.load import AT_ONCE, loading
from tests.bench.rows import Row, ahead, rate, within
from tests.bench.timing import in_turn, timed

NAME, ARGUMENTS = "bench__echo", {"text": "hi"}
OFFICIAL = "official MCP client"


async def measure(stage):
    scale = stage.scale
    site = stage.site(scale.usual)
    site.approve(site.add_route("bench", stage.upstream))
    async with AsyncExitStack() as stack:
        callers = await _callers(stack, site)
        call = tool_call("/mcp/bench", site.runtime["PINFOLD_TOKEN"], "echo", HEADERS, _meta=META)
        for at_once in (1, AT_ONCE):
            ours, official, adk, langchain, floor = await in_turn(
                scale.rounds,
                *(_calling(caller, 2 * scale.few, at_once) for caller in callers),
                loading(site.gateway_url, [call], 2 * scale.few, SAID, at_once),
            )
            path = f"`toolset.call`, {at_once} at a time"
            yield Row(path, ours, OFFICIAL, official, ahead(2), rate)
            yield Row(path, ours, "a bare socket", floor, within(None), rate)
        for name, adapter in (("ADK", adk), ("LangChain", langchain)):
            path = f"{name} tool, {AT_ONCE} at a time"
            yield Row(path, adapter, "`toolset.call`", ours, within(None), rate)


def _calling(call, count, at_once):
    async def share(calls):
        for _ in calls:
            assert await call() == "hello"

    def work():
        calls = iter(range(count))
        return asyncio.gather(*(share(calls) for _ in range(at_once)))

    return timed(work, count)


async def _callers(stack, site):
    """Each makes one call, and gives the text that came back."""
    enter = stack.enter_async_context
    pin = (await enter(site.sdk())).pin()
    toolset = await enter(pin.toolset("bench"))
    headers = {"Authorization": f"Bearer {site.runtime['PINFOLD_TOKEN']}"}
    http = await enter(httpx2.AsyncClient(headers=headers))
    official = await enter(Client(streamable_http_client(pin.route("bench").url, http_client=http)))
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

    return bare, official_client, adk, langchain
