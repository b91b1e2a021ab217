import asyncio
import itertools
import json

import pytest
from aiohttp import web

from pinfold.errors import NotPermittedError, UpstreamError
from pinfold.formats.entries import BearerAuth, RouteOptions
from pinfold.formats.policy import Policy
from pinfold_registry.outbound import discovery
from pinfold_registry.outbound.client import Outbound
from pinfold_registry.outbound.discovery import discover_tools, fetch_card
from tests.support.mcp_servers import ECHO, REVISIONS, McpServer, definition, scripted_server
from tests.support.ports import free_port

LOOPBACK = Policy(networks=("127.0.0.0/8",))


class Secrets:
    async def get(self, tenant, name):
        return "open-sesame"


@pytest.fixture
async def outbound():
    async with Outbound(Secrets()) as outbound:
        yield outbound


@pytest.fixture
def discover(outbound):
    def discover(url, policy=LOOPBACK, **options):
        return discover_tools(outbound, "acme", policy, RouteOptions(upstream=url, **options))

    return discover


@pytest.mark.parametrize("revision", REVISIONS)
@pytest.mark.parametrize("plain", [False, True], ids=["sessions-and-streams", "plain-json"])
async def test_every_page_and_the_instructions_are_read(discover, revision, plain):
    with McpServer(
        revision=revision, page_size=3, json_response=plain, sessions=not plain
    ) as server:
        found = await discover(server.url)
    assert found.definitions == list(server.tools.values())
    assert found.instructions == "Ask before you cancel."
    assert server.requests[-1].headers["mcp-protocol-version"] == revision
    opened = any("mcp-session-id" in request.headers for request in server.requests)
    assert (server.requests[-1].method == "DELETE") == opened


async def test_real_lists_and_unknown_fields_are_kept_as_they_came(discover, test_data):
    tools = json.loads((test_data / "tool-lists/everything.json").read_text())["tools"]
    tools[0]["x-vendor"] = {"empty": [], "nothing": None}

    async def answer(request, message):
        return {"tools": tools}

    async with scripted_server(answer) as url:
        assert (await discover(url)).definitions == tools


async def test_the_upstream_credential_is_sent(discover):
    with McpServer(require_header=("Authorization", "Bearer open-sesame")) as server:
        with pytest.raises(UpstreamError, match="HTTP 401; it wants a credential"):
            await discover(server.url)
        policy = Policy(networks=LOOPBACK.networks, secrets={"key": (server.url[:-4],)})
        assert (await discover(server.url, policy, auth=BearerAuth("key"))).definitions
        with pytest.raises(NotPermittedError):
            await discover(server.url, Policy())


@pytest.mark.parametrize(
    ("page", "cause"),
    [
        (lambda n: {"tools": [ECHO, ECHO]}, "more than one tool is named 'echo'"),
        (lambda n: {"tools": [ECHO], "nextCursor": None if n else "1"}, "more than one tool"),
        (lambda n: {"tools": [], "nextCursor": str(n % 2)}, "in a circle"),
        (lambda n: {"tools": [], "nextCursor": str(n)}, "limit of 20 pages"),
        (lambda n: {"tools": [definition("a", "x" * 9000)], "nextCursor": str(n)}, "64 KiB"),
        (lambda n: {"tools": [definition("a", "x" * 70_000)]}, "64 KiB"),
        (lambda n: {"tools": {"echo": ECHO}}, "not a page of tools"),
        (lambda n: {"tools": [{"description": "No name."}]}, "missing required field `name`"),
        (lambda n: web.Response(text="<html>secret</html>"), "often ends in /mcp$"),
        (lambda n: web.Response(status=307, headers={"Location": "/mcp/"}), "final URL"),
        (lambda n: web.Response(content_type="text/event-stream"), "without a result"),
    ],
)
async def test_an_unusable_list_is_refused_with_its_cause(discover, monkeypatch, page, cause):
    monkeypatch.setattr(discovery, "LIST_PAGES", 20)
    monkeypatch.setattr(discovery, "LIST_BYTES", 64 * 1024)
    numbers = itertools.count()

    async def answer(request, message):
        return page(next(numbers))

    async with scripted_server(answer) as url:
        with pytest.raises(UpstreamError, match=cause):
            await discover(url)


async def test_a_server_that_only_keeps_the_stream_alive_is_given_up_on(discover, monkeypatch):
    monkeypatch.setattr(discovery, "DISCOVERY_SECONDS", 0.1)

    async def answer(request, message):
        stream = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await stream.prepare(request)
        while True:
            await stream.write(b": wait\n\n")
            await asyncio.sleep(0.01)

    async with scripted_server(answer) as url:
        with pytest.raises(UpstreamError, match="took more than"):
            await discover(url)


async def test_errors_quote_neither_the_server_nor_the_query(discover):
    async def answer(request, message):
        error = {"code": -32603, "message": "the key open-sesame is wrong"}
        return web.json_response({"jsonrpc": "2.0", "id": message["id"], "error": error})

    async with scripted_server(answer) as url:
        for place in (url, f"http://127.0.0.1:{free_port()}/mcp"):
            with pytest.raises(UpstreamError, match=r"-32603|does not accept") as caught:
                await discover(f"{place}?key=open-sesame")
            assert "open-sesame" not in str(caught.value)


@pytest.mark.parametrize(
    ("given", "served"),
    [
        ("", "/.well-known/agent-card.json"),
        ("/", "/.well-known/agent.json"),
        ("/team/a", "/team/a/.well-known/agent-card.json"),
        ("/cards/a.json", "/cards/a.json"),
        ("/v1/card", "/v1/card"),
    ],
)
async def test_a_card_is_found_at_its_own_url_or_a_well_known_path(outbound, given, served):
    async def answer(request, message):
        found = request.path == served
        return web.json_response({"name": "a"}) if found else web.Response(status=404)

    async with scripted_server(answer) as url:
        origin = url.removesuffix("/mcp")
        card = await fetch_card(outbound, LOOPBACK, origin + given)
        assert card == (origin + served, {"name": "a"})
        with pytest.raises(UpstreamError, match=r"no agent card was found.*HTTP 404"):
            await fetch_card(outbound, LOOPBACK, f"{origin}/elsewhere")
