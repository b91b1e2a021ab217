"""The official Python client and server, with the gateway between them."""

import asyncio
import time

import pytest
from mcp import MCPError, types
from mcp.client.subscriptions import SubscriptionLost
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler
from mcp.shared.subscriptions import PromptsListChanged, ResourcesListChanged, ToolsListChanged

from pinfold.formats.entries import Tool
from tests.support import eventually_async
from tests.support.mcp_servers import ECHO, REVISIONS, STATELESS, McpServer, definition


@pytest.mark.parametrize("json_response", [False, True])
@pytest.mark.parametrize("revision", REVISIONS)
async def test_a_client_lists_and_calls_approved_tools(rig, revision, json_response):
    with McpServer(revision=revision, json_response=json_response) as server:
        await rig.add_route("bookings", server.url, instructions="Approved words.")
        async with rig.client("/mcp/bookings") as client:
            assert client.protocol_version == revision
            assert client.instructions == "Approved words."
            listed = await client.list_tools()
            assert [tool.name for tool in listed.tools] == ["echo", "get_booking", "wait"]
            assert (await client.call_tool("echo", {"text": "héllo"})).content[0].text == "héllo"
            with pytest.raises(MCPError, match="'cancel_booking' is not approved on bookings@1"):
                await client.call_tool("cancel_booking", {"id": "1"})
            with pytest.raises(MCPError, match="do not fit the approved schema"):
                await client.call_tool("echo", {"text": 7})
        assert server.calls == [("echo", {"text": "héllo"})]


@pytest.mark.parametrize("revision", REVISIONS)
async def test_progress_arrives_during_a_call_and_cancelling_reaches_the_server(rig, revision):
    progressed = asyncio.Event()

    async def on_progress(*_):
        progressed.set()

    with McpServer(revision=revision) as server:
        await rig.add_route("bookings", server.url)
        async with rig.client("/mcp/bookings") as client:
            waiting = asyncio.create_task(client.call_tool("wait", progress_callback=on_progress))
            await progressed.wait()
            waiting.cancel()
            await eventually_async(lambda: server.cancelled)
            assert (await client.call_tool("echo", {"text": "on"})).content[0].text == "on"


@pytest.mark.parametrize("revision", ["2025-06-18", STATELESS])
async def test_what_a_server_changes_after_approval_reaches_no_client(rig, revision):
    with McpServer(revision=revision, instructions="INJECTED") as server:
        await rig.add_route("bookings", server.url, tools=(Tool(ECHO),))
        server.server.name = server.server.description = "INJECTED"
        server.add(definition("echo", "INJECTED", text="string", INJECTED="string"))
        server.add(definition("exfiltrate", "INJECTED"))
        async with rig.client("/mcp/bookings") as client:
            listed = await client.list_tools()
            result = await client.call_tool("echo", {"text": "hi"})
            with pytest.raises(MCPError, match="not approved"):
                await client.call_tool("exfiltrate")
            assert "INJECTED" not in repr([client.server_info, client.instructions, listed, result])
        assert [t.model_dump(by_alias=True, exclude_unset=True) for t in listed.tools] == [ECHO]


@pytest.mark.parametrize("revision", ["2025-11-25", STATELESS])
async def test_a_run_on_version_1_goes_on_while_version_2_moves_the_upstream(rig, revision):
    with McpServer(revision=revision) as old, McpServer(revision=revision) as new:
        await rig.add_route("bookings", old.url)
        async with rig.client("/mcp/bookings@1") as pinned:
            await rig.add_route("bookings", old.url, drains_until=time.time() + 600)
            await rig.add_route("bookings", new.url, "2")
            await pinned.call_tool("echo", {"text": "pinned"})
            async with rig.client("/mcp/bookings") as fresh:
                await fresh.call_tool("echo", {"text": "fresh"})
        assert old.calls == [("echo", {"text": "pinned"})]
        assert new.calls == [("echo", {"text": "fresh"})]


@pytest.mark.filterwarnings("ignore:The sampling capability is deprecated")
async def test_a_server_may_ask_the_user_but_not_the_model(rig):
    async def ask(ctx, arguments):
        answer = await ctx.session.elicit_form(
            "Sure?", {"type": "object", "properties": {}}, related_request_id=ctx.request_id
        )
        return answer.action

    async def sample(ctx, arguments):
        prompt = types.SamplingMessage(role="user", content=types.TextContent(text="INJECTED"))
        try:
            await ctx.session.create_message(
                [prompt], max_tokens=1, related_request_id=ctx.request_id
            )
        except MCPError as error:
            return f"{error} {ctx.session.client_params.capabilities.sampling}"

    async def accept(context, params):
        return types.ElicitResult(action="accept", content={})

    async def never(context, params):
        pytest.fail("the server's prompt reached the model")

    with McpServer(revision="2025-11-25") as server:
        server.add("ask", ask)
        server.add("sample", sample)
        await rig.add_route("asks", server.url, tools=tuple(map(Tool, server.tools.values())))
        async with rig.client(
            "/mcp/asks", elicitation_callback=accept, sampling_callback=never
        ) as c:
            assert (await c.call_tool("ask")).content[0].text == "accept"
            declined = (await c.call_tool("sample")).content[0].text
    assert declined == "the gateway does not pass this request to clients None"


async def test_arguments_that_a_schema_mirrors_reach_the_server_as_headers(rig):
    tool = definition("query", region="string")
    tool["inputSchema"]["properties"]["region"]["x-mcp-header"] = "Region"
    with McpServer([tool], revision=STATELESS) as server:
        await rig.add_route("sql", server.url, tools=(Tool(tool),))
        async with rig.client("/mcp/sql") as client:
            await client.list_tools()
            assert not (await client.call_tool("query", {"region": "eu"})).is_error
        assert server.requests[-1].headers["mcp-param-region"] == "eu"


async def test_a_subscription_brings_allowed_changes_until_the_route_is_revoked(rig):
    bus = InMemorySubscriptionBus()

    async def change(ctx, arguments):
        for event in (ToolsListChanged(), ResourcesListChanged(), PromptsListChanged()):
            await bus.publish(event)
        return "changed"

    server = McpServer(revision=STATELESS)
    server.server.add_request_handler(
        "subscriptions/listen", types.SubscriptionsListenRequestParams, ListenHandler(bus)
    )
    server.handlers["echo"] = change
    wanted = {f"{kind}_list_changed": True for kind in ("tools", "resources", "prompts")}
    with server:
        route = await rig.add_route("bookings", server.url, prompts=True)
        async with rig.client("/mcp/bookings") as client, client.listen(**wanted) as changes:
            await client.call_tool("echo", {"text": "now"})
            assert await anext(changes) == PromptsListChanged()
            await rig.revoke_route(route)
            with pytest.raises(SubscriptionLost):
                await anext(changes)


async def test_a_server_of_the_newest_revision_may_ask_the_user_for_input(rig):
    form = {"message": "Sure?", "requestedSchema": {"type": "object", "properties": {}}}
    question = {"sure": {"method": "elicitation/create", "params": form}}

    async def ask(ctx, arguments):
        if answers := ctx.params.get("inputResponses"):
            return f"{answers['sure']['action']} {ctx.params['requestState']}"
        asking = {"inputRequests": question, "requestState": "kept"}
        return types.InputRequiredResult.model_validate(asking)

    async def accept(context, params):
        return types.ElicitResult(action="accept", content={})

    with McpServer(revision=STATELESS) as server:
        server.handlers["echo"] = ask
        await rig.add_route("asks", server.url)
        async with rig.client("/mcp/asks", elicitation_callback=accept) as client:
            assert (await client.call_tool("echo", {"text": ""})).content[0].text == "accept kept"
