"""The official TypeScript clients, reference server and conformance suite."""

import asyncio
import json
import os
from contextlib import ExitStack

import psutil
import pytest
from mcp import Client, MCPError

from pinfold.formats.entries import Tool
from pinfold.runtime.route import Route
from pinfold.runtime.toolset import Toolset
from tests.support import eventually_async, free_port, programs
from tests.support.agents import Agent
from tests.support.mcp_servers import REVISIONS, STATELESS, McpServer
from tests.support.processes import Process

SCRIPTS = programs.NODE_PROJECT / "gateway"
WITH_TOKEN = ("--import", SCRIPTS / "bearer.mjs")


async def node(*arguments, token):
    process = await asyncio.create_subprocess_exec(
        programs.find("node"),
        *arguments,
        env=os.environ | {"TOKEN": token},
        stdout=asyncio.subprocess.PIPE,
    )
    try:
        return (await process.communicate())[0]
    finally:
        if process.returncode is None:
            process.kill()


def node_server(script, *arguments):
    port = free_port()
    command = [programs.find("node"), "--import", SCRIPTS / "loopback.mjs", script, *arguments]
    server = Process(command, port=port, env={"PORT": port})
    server.url = f"http://127.0.0.1:{port}/mcp"
    return server


async def all_tools(url):
    async with Client(url) as client:
        listed = (await client.list_tools()).tools
    return tuple(Tool(t.model_dump(mode="json", by_alias=True, exclude_unset=True)) for t in listed)


async def test_the_typescript_client_works_on_each_revision(rig):
    programs.node_package("@modelcontextprotocol/client")
    with ExitStack() as stack:
        servers = {r: stack.enter_context(McpServer(revision=r)) for r in REVISIONS}
        for revision, server in servers.items():
            await rig.add_route(revision, server.url)
        urls = [f"{rig.proxy.url}/mcp/{revision}" for revision in REVISIONS]
        visits = json.loads(await node(SCRIPTS / "client.mjs", *urls, token=rig.token))
        await eventually_async(lambda: all(server.cancelled for server in servers.values()))
    for revision, seen in zip(REVISIONS, visits, strict=True):
        assert "after progress" in seen.pop("cancelled")
        assert "'cancel_booking' is not approved" in seen.pop("refused")
        assert seen == {
            "revision": revision,
            "session": revision != STATELESS,
            "tools": ["echo", "get_booking", "wait"],
            "echoed": "hi",
        }


async def test_the_typescript_a2a_client_sends_and_streams(rig):
    programs.node_package("@a2a-js/sdk")
    with Agent() as agent:
        await rig.add_agent(agent.card, agent.url)
        url = f"{rig.proxy.url}/a2a/trips/"
        heard = json.loads(
            await node(*WITH_TOKEN, SCRIPTS / "a2a_client.mjs", url, token=rig.token)
        )
    assert "Two days in Lisbon" in str(heard[0])
    assert "Two days in Porto" in str(heard[1])
    assert await rig.count("a2a", "passed") == 2


async def test_a_toolset_goes_on_when_the_reference_server_restarts(rig):
    package = programs.node_package("@modelcontextprotocol/server-everything")
    with node_server(package / "dist" / "index.js", "streamableHttp") as server:
        backend = await rig.add_route("all", server.url, tools=await all_tools(server.url))
        url = f"{rig.proxy.url}/mcp/all@1"
        route = Route(
            name="all",
            version="1",
            digest=backend.digest,
            revision=1,
            url=url,
            tools=backend.spec.tools,
        )
        async with Toolset([route], token=rig.token, check=lambda _: None) as tools:
            assert "one" in (await tools.call("all__echo", {"message": "one"})).text
            await asyncio.to_thread(server.restart)
            assert "two" in (await tools.call("all__echo", {"message": "two"})).text


async def test_the_reference_server_works_through_a_route(rig):
    package = programs.node_package("@modelcontextprotocol/server-everything")
    with node_server(package / "dist" / "index.js", "streamableHttp") as server:
        sockets = psutil.Process(server.pid).net_connections()
        assert {s.laddr.ip for s in sockets if s.status == "LISTEN"} == {"127.0.0.1"}
        tools = tuple(tool for tool in await all_tools(server.url) if tool.name != "get-env")
        await rig.add_route("all", server.url, tools=tools, resources=True, prompts=True)
        await rig.add_route("tools", server.url, tools=tools)
        steps = []

        async def on_progress(progress, *_):
            steps.append(progress)

        async with rig.client("/mcp/all") as client, Client(server.url) as direct:
            for name, arguments in [
                ("get-sum", {"a": 1, "b": 2}),
                ("get-tiny-image", {}),
                ("get-structured-content", {"location": "Chicago"}),
                ("get-resource-links", {"count": 2}),
            ]:
                result = await client.call_tool(name, arguments)
                assert not result.is_error
                assert result == await direct.call_tool(name, arguments)
            slow = {"duration": 0.03, "steps": 3}
            await client.call_tool(
                "trigger-long-running-operation", slow, progress_callback=on_progress
            )
            await eventually_async(lambda: steps == [1, 2, 3])
            assert await client.list_prompts() == await direct.list_prompts()
            uri = (await client.list_resources()).resources[0].uri
            assert await client.read_resource(uri) == await direct.read_resource(uri)
            assert direct.instructions and client.instructions is None
            with pytest.raises(MCPError, match="not approved"):
                await client.call_tool("get-env")
        async with rig.client("/mcp/tools") as client:
            assert client.server_capabilities.resources is None
            with pytest.raises(MCPError, match="tools@1 does not allow resources"):
                await client.read_resource(uri)


async def test_the_conformance_suite_passes_but_for_sampling(rig, tmp_path):
    suite = programs.node_package("@modelcontextprotocol/conformance") / "dist" / "index.js"

    async def checks(url, folder):
        options = ("server", "--suite", "all", "--url", url, "--output-dir", folder)
        await node(*WITH_TOKEN, suite, *options, token=rig.token)
        found = [c for path in folder.rglob("checks.json") for c in json.loads(path.read_text())]
        return {check["id"]: check["status"] for check in found if check["status"] != "INFO"}

    with node_server(SCRIPTS / "conformance_server.mjs") as server:
        tools = await all_tools(server.url)
        await rig.add_route("suite", server.url, tools=tools, resources=True, prompts=True)
        direct = await checks(server.url, tmp_path / "direct")
        through = await checks(f"{rig.proxy.url}/mcp/suite", tmp_path / "through")
    assert len(direct) > 40 and "FAILURE" not in direct.values(), direct
    del direct["server-sse-streams-functional"]  # does not apply: our tools/list is plain JSON
    assert through == direct | {"tools-call-sampling": "FAILURE"}
