"""The console and the catalogue of a running `pinfold dev`."""

import re

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from tests.support import eventually
from tests.support.mcp_servers import McpServer


def test_dev_prints_a_link_that_signs_in_its_admin(dev, visit):
    [link] = re.findall(r"http://\S+/sign-in/link\S+", dev.output)
    assert "admin in dev" in visit(dev).get(link).text


async def test_a_listed_server_works_as_described_with_the_official_client(dev):
    with McpServer() as server:
        dev.approve(dev.add_route("listed", server.url))
        token = dev.runtime["PINFOLD_TOKEN"]
        listing = dev.api.get("/v0.1/servers/pinfold.dev/listed/versions/latest", dict)
        [remote] = listing["server"]["remotes"]
        headers = {h["name"]: h["value"].format(token=token) for h in remote["headers"]}
        eventually(lambda: not dev.status().gateways[0].instances[0].lag)
        async with (
            httpx2.AsyncClient(headers=headers) as http,
            Client(streamable_http_client(remote["url"], http_client=http)) as client,
        ):
            assert (await client.call_tool("echo", {"text": "hi"})).content[0].text == "hi"
