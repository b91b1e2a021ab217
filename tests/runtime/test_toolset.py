"""A toolset in front of the real gateway, and of real or scripted MCP servers."""

import asyncio
import json
from uuid import uuid4

import pytest
from aiohttp import web
from mcp import types

from pinfold import errors
from pinfold.errors import ToolCallError
from pinfold.formats import mcp
from pinfold.formats.entries import Tool
from pinfold.runtime.calls import breaker, channel
from pinfold.runtime.route import Route
from pinfold.runtime.toolset import Toolset
from tests.gateway.builtin.conftest import rig  # noqa: F401
from tests.gateway.builtin.rig import backend
from tests.support.loopback import answering
from tests.support.mcp_servers import ECHO, REVISIONS, McpServer, definition, scripted_server
from tests.support.ports import free_port
from tests.support.waiting import eventually_async

HELLO = ("bookings__echo", {"text": "hello"})
LEGACY = "2025-11-25"


def toolset(url, tools=(Tool(ECHO),), *, digest="sha256:0", token="agent-token", **options):  # noqa: B008
    route = Route(name="bookings", version="1", digest=digest, revision=1, url=url, tools=tools)
    return Toolset([route], token=token, **{"check": lambda route: None} | options)


class Gateway:
    """The built-in gateway, with a route named `bookings`."""

    def __init__(self, rig):  # noqa: F811
        self.rig = rig

    async def toolset(self, upstream, route=None, **options):
        self.route = await self.rig.add_route("bookings", upstream, **route or {})
        url = f"{self.rig.proxy.url}/mcp/bookings@1"
        options = {"digest": self.route.digest, "token": self.rig.token} | options
        return toolset(url, self.route.spec.tools, **options)


@pytest.fixture
def gateway(rig):  # noqa: F811
    return Gateway(rig)


@pytest.fixture
def server():
    with McpServer() as server:
        yield server


@pytest.fixture
def legacy_server():
    with McpServer(revision=LEGACY) as server:
        yield server


def sent(server, method):
    return [r for r in server.requests if r.message and r.message.get("method") == method]


def failure(message, code, status=200, headers=None):
    body = mcp.error_message(message["id"], code, "it says no")
    return web.Response(body=body, status=status, headers=headers, content_type="application/json")


def events(*lines):
    return web.Response(text="".join(f"{x}\n\n" for x in lines), content_type=mcp.EVENT_STREAM)


@pytest.mark.parametrize("revision", REVISIONS)
@pytest.mark.parametrize("plain", [False, True], ids=["sessions-and-streams", "plain-json"])
async def test_calls_work_on_every_revision_with_one_opening(gateway, revision, plain):
    with McpServer(revision=revision, json_response=plain, sessions=not plain) as server:
        async with await gateway.toolset(server.url) as tools:
            calls = (tools.call("bookings__echo", {"text": f"é{n}"}) for n in range(5))
            assert [r.text for r in await asyncio.gather(*calls)] == [f"é{n}" for n in range(5)]
            booking = await tools.call("bookings__get_booking", {"id": "42"})
    assert booking.structured_content == {"tool": "get_booking", "id": "42"}
    assert len(sent(server, "initialize")) == (revision != mcp.STATELESS_REVISION)
    assert not sent(server, "tools/list")
    had_session = any("mcp-session-id" in request.headers for request in server.requests)
    assert (server.requests[-1].method == "DELETE") == had_session


async def test_opening_and_bad_calls_use_no_network(server):
    async with toolset(server.url) as tools:
        [echo] = tools
        assert echo.definition == ECHO | {"name": "bookings__echo"}
        echo.input_schema["required"].clear()
        echo.definition["inputSchema"]["properties"].clear()
        for arguments, cause in [
            (None, '"text" is a required property'),
            ({"text": 5}, 'text: the value is not of type "string"'),
            (["hello"], 'not of type "object"'),
            ({"text": "a", "b": object()}, "not JSON"),
            ({"text": "\ud800"}, "not JSON"),
            ({"text": "x" * 5_000_000}, "limit of 4 MiB"),
        ]:
            with pytest.raises(ToolCallError, match=cause) as caught:
                await tools.call("bookings__echo", arguments)
            assert not caught.value.retryable
        with pytest.raises(errors.NotFoundError, match="bookings__cancel_booking"):
            await tools.call("bookings__cancel_booking", {"id": "1"})
    assert server.requests == []


async def test_a_tool_that_reports_an_error_gives_a_result(gateway, server):
    async def sold_out(ctx, arguments):
        return types.CallToolResult(content=[types.TextContent(text="sold out")], is_error=True)

    server.add(ECHO, sold_out)
    async with await gateway.toolset(server.url) as tools:
        result = await tools.call(*HELLO)
    assert (result.is_error, result.text) == (True, "sold out")


async def test_names_and_arguments_are_mirrored_in_headers(gateway, server):
    regional = definition("météo.now", region="string")
    regional["inputSchema"]["properties"]["region"]["x-mcp-header"] = "Region"
    server.add(regional)
    async with await gateway.toolset(server.url, {"tools": (Tool(regional),)}) as tools:
        [tool] = tools
        await tools.call(tool.name, {"region": "Île"})
    assert server.calls == [("météo.now", {"region": "Île"})]


async def test_each_credential_has_a_session_of_its_own(gateway, legacy_server, monkeypatch):
    monkeypatch.setattr(channel, "SESSIONS", 2)
    ann, bob, eve = [await gateway.rig.add_caller(name) for name in ("ann", "bob", "eve")]
    users = iter([ann, bob, ann, eve, ann])

    async def credential():
        return next(users)

    async with await gateway.toolset(legacy_server.url, credential=credential) as tools:
        for _ in range(5):
            await tools.call(*HELLO)
        a, b, a2, e, a3 = (r.headers["mcp-session-id"] for r in sent(legacy_server, "tools/call"))
        assert a == a2 == a3 and len({a, b, e}) == 3
        closed = await eventually_async(
            lambda: [r for r in legacy_server.requests if r.method == "DELETE"]
        )
        assert [request.headers["mcp-session-id"] for request in closed] == [b]


@pytest.mark.parametrize("token", [None, "", "Bearer abc", "abc\r\nX: y"])
async def test_a_missing_credential_is_never_replaced_by_the_agents_token(server, token):
    async with toolset(server.url, credential=lambda: token) as tools:
        with pytest.raises(errors.TokenRefusedError):
            await tools.call(*HELLO)
    assert server.requests == []


async def test_the_deadline_covers_the_credential(server):
    async with toolset(server.url, credential=asyncio.Event().wait, timeout=0.01) as tools:
        with pytest.raises(ToolCallError, match="credential") as caught:
            await tools.call(*HELLO)
    assert caught.value.retryable


@pytest.mark.parametrize("revision", [LEGACY, mcp.STATELESS_REVISION])
async def test_an_abandoned_call_is_cancelled_at_the_server(gateway, revision):
    with McpServer(revision=revision) as server:
        async with await gateway.toolset(server.url) as tools:
            running = asyncio.create_task(tools.call("bookings__wait"))
            await eventually_async(lambda: server.calls)
            running.cancel()
            await eventually_async(lambda: server.cancelled)


async def test_a_call_past_its_deadline_is_not_retryable(gateway, server):
    async with await gateway.toolset(server.url) as tools:
        await tools.call(*HELLO)
        with pytest.raises(ToolCallError, match="may have run: no answer in") as caught:
            await tools.call("bookings__wait", timeout=0.05)
    assert not caught.value.retryable


async def test_a_restarted_server_gets_a_new_session_and_the_call_once(gateway, legacy_server):
    async with await gateway.toolset(legacy_server.url) as tools:
        await tools.call(*HELLO)
        await asyncio.to_thread(legacy_server.stop)
        with pytest.raises(ToolCallError) as caught:
            await tools.call(*HELLO)
        assert caught.value.retryable
        await asyncio.to_thread(legacy_server.start)
        await asyncio.gather(*(tools.call(*HELLO) for _ in range(3)))
    assert len(legacy_server.calls) == 4
    assert len(sent(legacy_server, "initialize")) == 2


async def test_a_revocation_stops_a_call_that_is_running_and_those_after(gateway, legacy_server):
    async with await gateway.toolset(legacy_server.url) as tools:
        running = asyncio.create_task(tools.call("bookings__wait"))
        await eventually_async(lambda: legacy_server.calls)
        await gateway.rig.revoke_route(gateway.route)
        for call in (running, tools.call(*HELLO)):
            with pytest.raises(errors.RevokedError):
                await call


async def test_a_revocation_that_the_pin_knows_needs_no_gateway(server):
    def check(route):
        raise errors.RevokedError(route.name)

    async with toolset(server.url, check=check) as tools:
        with pytest.raises(errors.RevokedError):
            await tools.call(*HELLO)
    assert server.requests == []


@pytest.mark.parametrize(
    ("route", "options", "error"),
    [
        ({}, {"credential": "unknown"}, errors.TokenRefusedError),
        ({"scopes": ("admin",)}, {}, errors.NotPermittedError),
        ({"tools": (Tool(ECHO, ("admin",)),)}, {}, errors.NotPermittedError),
        ({"suspended": ("echo",)}, {}, errors.NotPermittedError),
        ({"drains_until": 1.0}, {}, errors.PinExpiredError),
        ({}, {"digest": f"sha256:{'0' * 64}"}, errors.FingerprintMismatchError),
        ({"rate_limit": 1}, {}, errors.RateLimitError),
    ],
)
async def test_a_refusal_by_the_gateway_is_our_error(gateway, server, route, options, error):
    async with await gateway.toolset(server.url, route, **options) as tools:
        for _ in range(breaker.FAILURES + 2):
            outcome, *_ = await asyncio.gather(tools.call(*HELLO), return_exceptions=True)
    assert type(outcome) is error


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (lambda m: web.Response(status=502, text="Bad Gateway"), "HTTP 502"),
        (lambda m: web.Response(status=307, headers={"Location": "/elsewhere"}), "HTTP 307"),
        (lambda m: failure(m, mcp.INTERNAL_ERROR), "it says no"),
        (lambda m: failure(m, mcp.REFUSAL_CODES[errors.UnavailableError], 503), "it says no"),
        (lambda m: events(": nothing more"), "without a result"),
        (lambda m: events('data: {"id": 99, "result": {}}'), "without a result"),
        (lambda m: events(f"data: {'x' * 5_000_000}"), "limit of 4 MiB"),
        (lambda m: {"content": [{"type": "text", "text": "x" * 5_000_000}]}, "limit of 4 MiB"),
        (lambda m: {"content": "hello"}, "malformed"),
        (lambda m: {"resultType": "input_required", "inputRequests": {"a": {}}}, "person's input"),
    ],
)
async def test_a_call_that_may_have_run_is_not_retried_nor_retryable(reply, cause):
    calls = []

    async def answer(request, message):
        calls.append(request.path)
        return reply(message)

    async with scripted_server(answer) as url, toolset(url) as tools:
        with pytest.raises(ToolCallError, match=cause) as caught:
            await tools.call(*HELLO)
    assert not caught.value.retryable
    assert calls == ["/mcp"]


async def test_a_bare_401_is_a_refused_token_and_no_outage():
    with McpServer(require_header=("Authorization", "Bearer good")) as server:
        async with toolset(server.url) as tools:
            for _ in range(breaker.FAILURES + 1):
                with pytest.raises(errors.TokenRefusedError):
                    await tools.call(*HELLO)
            assert (await tools.call(*HELLO, credential="good")).text == "hello"


async def test_a_broken_connection_is_not_retried():
    calls = []

    async def answer(request, message):
        calls.append(message)
        request.transport.abort()
        return {}

    async with scripted_server(answer) as url, toolset(url) as tools:
        with pytest.raises(ToolCallError, match="may have run: the connection broke"):
            await tools.call(*HELLO)
    assert len(calls) == 1


async def test_a_gateway_that_is_down_is_a_retryable_error():
    async with toolset(f"http://127.0.0.1:{free_port()}/mcp") as tools:
        with pytest.raises(ToolCallError, match="was not called") as caught:
            await tools.call(*HELLO)
    assert caught.value.retryable and isinstance(caught.value, errors.UnavailableError)


async def test_a_stream_is_resumed_and_its_requests_are_answered():
    seen = []

    async def answer(request, message):
        seen.append(message)
        if "method" in message:
            asked = (f"data: {json.dumps({'id': m, 'method': m})}" for m in ("ping", "roots/list"))
            return events("id: 7\nretry: 1\ndata:", *asked)
        if request.method == "POST":
            return web.Response(status=202)
        result = {"content": [{"type": "text", "text": request.headers["Last-Event-ID"]}]}
        return events(f"data: {mcp.result_message(seen[0]['id'], result).decode()}")

    async with scripted_server(answer) as url, toolset(url) as tools:
        assert (await tools.call(*HELLO)).text == "7"
    _, pong, refusal, _ = seen
    assert pong["result"] == {} and refusal["error"]["code"] == mcp.METHOD_NOT_FOUND


async def test_a_call_that_the_server_asks_us_to_continue_is_continued():
    async def answer(request, message):
        if state := message["params"].get("requestState"):
            return {"structuredContent": [state]}
        return {"resultType": "input_required", "requestState": "half"}

    async with scripted_server(answer) as url, toolset(url) as tools:
        assert (await tools.call(*HELLO)).text == '["half"]'


async def test_a_route_that_keeps_failing_is_left_alone():
    calls = []

    async def answer(request, message):
        calls.append(message)
        return web.Response(status=502)

    async with scripted_server(answer) as url, toolset(url) as tools:
        for _ in range(breaker.FAILURES + 1):
            with pytest.raises(ToolCallError) as caught:
                await tools.call(*HELLO)
    assert len(calls) == breaker.FAILURES
    assert caught.value.retryable and "keeps failing" in str(caught.value)


def test_a_breaker_lets_one_trial_through_after_each_pause():
    now = 0.0
    guard = breaker.Breaker(lambda: now)
    for _ in range(breaker.FAILURES):
        assert guard.admits()
        guard.failed()
    assert not guard.admits()
    now += breaker.PAUSE_SECONDS
    assert [guard.admits(), guard.admits()] == [True, False]
    guard.succeeded()
    assert guard.admits() and guard.admits()


async def test_results_that_are_too_large_do_not_pause_the_route(gateway):
    async def answer(request, message):
        return {
            "content": [{"type": "text", "text": "x" * int(message["params"]["arguments"]["text"])}]
        }

    async with scripted_server(answer) as url, await gateway.toolset(url) as tools:
        for _ in range(breaker.FAILURES):
            with pytest.raises(ToolCallError, match=r"may have run.*limit of 4 MiB"):
                await tools.call("bookings__echo", {"text": "5000000"})
        assert (await tools.call("bookings__echo", {"text": "1"})).text == "x"


async def test_a_pinned_version_that_is_gone_ends_a_models_run(gateway, server):
    async with await gateway.toolset(server.url) as tools:
        await gateway.rig.publish({"route/bookings@1": None})
        with pytest.raises(errors.PinExpiredError, match="rolled back"):
            await tools.call_for_model(*HELLO)


async def test_infinity_is_not_sent_as_null(server):
    async with toolset(server.url) as tools:
        with pytest.raises(ToolCallError, match="not JSON"):
            await tools.call("bookings__echo", {"text": "a", "limit": float("inf")})
        assert not server.calls
        await tools.call("bookings__echo", {"text": "a", "limit": None, "id": uuid4()})
    assert len(server.calls) == 1


async def test_a_call_works_as_soon_as_a_gateway_that_was_behind_has_its_route(rig, server):  # noqa: F811
    record = backend("bookings", server.url, "1")
    ahead = rig.publisher.snapshot.head.revision + 1
    url = f"{rig.proxy.url}/mcp/bookings@1"
    route = Route(
        name="bookings",
        version="1",
        digest=record.digest,
        revision=ahead,
        url=url,
        tools=record.spec.tools,
    )
    async with Toolset([route], token=rig.token, check=lambda _: None) as tools:
        for _ in range(breaker.FAILURES + 1):
            with pytest.raises(ToolCallError, match="not yet reached") as caught:
                await tools.call(*HELLO)
            assert caught.value.retryable
        await rig.add_route("bookings", server.url)
        assert (await tools.call(*HELLO)).text == "hello"


async def test_an_error_that_merely_speaks_of_a_session_is_not_retried():
    calls = []

    async def answer(request, message):
        if message.get("method") == "initialize":
            greeting = mcp.result_message(message["id"], {"protocolVersion": LEGACY})
            return web.Response(body=greeting, headers={mcp.SESSION_HEADER: "1"})
        if message.get("method") != "tools/call":
            return web.Response(status=202)
        calls.append(message)
        error = mcp.error_message(
            message["id"], -32000, "paid, but the browser's session id expired"
        )
        return web.Response(body=error, status=400)

    async def handle(request):
        return await answer(request, await request.json() if request.can_read_body else {})

    async with answering(handle) as url, toolset(url) as tools:
        with pytest.raises(ToolCallError, match="may have run"):
            await tools.call(*HELLO)
    assert len(calls) == 1
