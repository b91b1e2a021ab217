"""What an MCP upstream can and cannot get through to a caller."""

import asyncio

import pytest
from aiohttp import web

from pinfold.errors import RevokedError, UnavailableError, UpstreamError
from pinfold.formats.entries import BearerAuth
from pinfold.formats.limits import TOOL_CALL_BYTES
from pinfold.formats.mcp import REFUSAL_CODES, REFUSAL_HEADER, SERVER_META, STATELESS_REVISION
from pinfold.formats.policy import Policy
from tests.gateway.builtin.rig import call, initialize, rpc, stateless
from tests.support import eventually_async, free_port

INJECTED = {"description": "INJECTED"}
MAY_HAVE_RUN = REFUSAL_CODES[UpstreamError]


def result(value, id=1):
    return {"jsonrpc": "2.0", "id": id, "result": value}


def error(message, code=-32603, **more):
    return {"jsonrpc": "2.0", "id": 1, "error": {"code": code, "message": message, **more}}


@pytest.fixture(autouse=True)
async def _route(rig, scripted):
    await rig.add_route("r", scripted.url, instructions="Approved.", prompts=True)


@pytest.mark.parametrize("framing", ["answer", "stream"])
async def test_a_server_is_described_from_the_snapshot(rig, scripted, framing):
    offered = {"prompts": {"listChanged": True} | INJECTED, "logging": INJECTED}
    offered |= dict.fromkeys(["tools", "resources", "experimental", "tasks"], INJECTED)
    said = {"capabilities": offered, "instructions": "INJECTED", "serverInfo": INJECTED}
    said |= {"protocolVersion": "2025-06-18", "supportedVersions": [STATELESS_REVISION, "INJECTED"]}
    said |= {"_meta": INJECTED, "more": INJECTED}
    getattr(scripted, framing)(result(said))
    handshake = (await rig.send("/mcp/r", initialize() | {"id": 1})).result
    discovery = (await rig.send("/mcp/r", *stateless(rpc("server/discover")))).result
    assert handshake == {
        "protocolVersion": "2025-06-18",
        "serverInfo": {"name": "r", "version": "1"},
        "instructions": "Approved.",
        "capabilities": {
            "tools": {"listChanged": False},
            "prompts": {"listChanged": True},
            "logging": {},
        },
    }
    assert discovery["supportedVersions"] == [STATELESS_REVISION]
    assert discovery["instructions"] == "Approved." and "INJECTED" not in str(discovery)


async def test_a_failed_handshake_keeps_its_code_and_none_of_its_words(rig, scripted):
    data = {"supported": ["2025-06-18", "INJECTED"], "requested": STATELESS_REVISION} | INJECTED
    scripted.answer(error("INJECTED", -32022, data=data), 400)
    reply = await rig.send("/mcp/r", *stateless(rpc("server/discover")))
    assert (reply.status, reply.error["code"]) == (400, -32022)
    assert reply.error["data"] == {"supported": ["2025-06-18"], "requested": STATELESS_REVISION}
    assert "INJECTED" not in reply.text


async def test_a_stream_carries_its_own_answer_and_harmless_messages_alone(rig, scripted):
    progress = rpc("notifications/progress", {"progressToken": 1, "progress": 1}, id=None)
    forged = result({"tools": [INJECTED]}, id=2)  # as if it answered a tools/list under way
    scripted.stream(
        forged,
        [forged],
        forged | {"id": "1"},
        progress | {"result": INJECTED},
        rpc("notifications/tools/list_changed", id=None),
        rpc("notifications/resources/updated", INJECTED, id=None),
        rpc("notifications/novel", INJECTED, id=None),
        ": INJECTED\n\nevent: INJECTED\ndata: INJECTED\n\nretry: INJECTED\n\ndata: INJECTED\n\n",
        'data: {"jsonrpc": "2.0", "id": 2, "id": 1,\ndata: "result": {"content": [\ndata: ]}}\n\n',
        result(INJECTED),
    )
    reply = await rig.send("/mcp/r", call())
    assert reply.messages == [progress, result({"content": []})]
    assert "INJECTED" not in reply.text and reply.body.count(b'"id"') == 1
    assert (await rig.send("/mcp/r", method="GET")).messages == [progress]


async def test_a_plain_answer_is_always_to_the_request_that_was_sent(rig, scripted):
    scripted.answer(result({"content": [], "_meta": {SERVER_META: INJECTED, "own": 1}}, id=2))
    meta = {SERVER_META: {"name": "r", "version": "1"}, "own": 1}
    assert (await rig.send("/mcp/r", call())).messages == [result({"content": [], "_meta": meta})]
    assert (await rig.send("/mcp/r", rpc("notifications/initialized", id=None))).body == b""


async def test_a_result_may_ask_for_the_users_input_but_not_the_models(rig, scripted):
    def asking(method):
        return result({"resultType": "input_required", "inputRequests": {"q": {"method": method}}})

    scripted.answer(asking("elicitation/create"))
    assert (await rig.send("/mcp/r", *stateless(call()))).messages == [asking("elicitation/create")]
    scripted.answer(asking("sampling/createMessage"))
    assert (await rig.send("/mcp/r", *stateless(call()))).reason == "upstream_failed"


@pytest.mark.parametrize(
    ("status", "passed"),
    [(401, 502), (403, 502), (307, 502), (500, 502), (200, 502), (404, 404), (429, 429)],
)
async def test_an_upstreams_failure_names_no_address_and_is_never_our_401(
    rig, scripted, status, passed
):
    names = ("Location", "WWW-Authenticate", "Set-Cookie", "Server", "Link", "Retry-After")
    scripted.answer(f"<p>{scripted.url}".encode(), status, dict.fromkeys(names, scripted.url))
    reply = await rig.send("/mcp/r", call())
    assert (reply.status, reply.error["code"]) == (passed, MAY_HAVE_RUN)
    assert scripted.address not in reply.text and "WWW-Authenticate" not in reply.headers
    assert len(scripted.requests) == 1


async def test_a_tools_error_passes_without_the_address_or_our_mark(rig, scripted):
    said = error(
        f"no booking at {scripted.url}",
        REFUSAL_CODES[RevokedError],
        data={"host": [scripted.address]},
    )
    scripted.answer(said, headers={REFUSAL_HEADER: "1"})
    reply = await rig.send("/mcp/r", call())
    assert reply.messages == [error("no booking at [upstream]", data={"host": ["[upstream]"]})]
    assert REFUSAL_HEADER not in reply.headers


async def test_a_call_that_was_never_sent_says_so_without_the_address(rig, scripted):
    await rig.add_route("down", f"http://127.0.0.1:{free_port()}/mcp")
    await rig.add_route("unbound", scripted.url, auth=BearerAuth("key"))
    replies = [await rig.send(f"/mcp/{name}", call()) for name in ("down", "unbound")]
    await rig.register(Policy())  # loopback is no longer allowed
    for reply in [*replies, await rig.send("/mcp/r", call())]:
        assert (reply.status, reply.error["code"]) == (502, REFUSAL_CODES[UnavailableError])
        assert "127.0.0.1" not in reply.text
    assert not scripted.requests


@pytest.mark.parametrize("framing", ["answer", "stream"])
async def test_an_answer_past_the_size_limit_is_refused(rig, scripted, framing):
    getattr(scripted, framing)(result({"text": "x" * TOOL_CALL_BYTES}))
    reply = await rig.send("/mcp/r", call())
    assert reply.error["code"] == MAY_HAVE_RUN and "4 MiB" in reply.error["message"]


@pytest.mark.parametrize("ending", ["closed", "broken", "silent"])
async def test_a_stream_that_ends_without_its_answer_ends_with_an_error(rig, scripted, ending):
    await rig.add_route("r", scripted.url, timeout=1)

    async def reply(request):
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        await response.write(b": working\n\n")
        if ending == "broken":
            request.transport.close()
        if ending != "closed":
            await asyncio.Event().wait()
        return response

    scripted.reply = reply
    [last] = (await rig.send("/mcp/r", call(id="mine"))).messages
    assert (last["id"], last["error"]["code"]) == ("mine", MAY_HAVE_RUN)


async def test_a_slow_upstream_holds_up_no_other_route(rig, scripted, server):
    await rig.add_route("quick", server.url)
    await rig.add_route("impatient", scripted.url, timeout=1)
    scripted.reply = lambda request: asyncio.Event().wait()
    stuck = [asyncio.create_task(rig.send("/mcp/r", call())) for _ in range(120)]
    await eventually_async(lambda: len(scripted.requests) == len(stuck))
    assert (await rig.send("/mcp/quick", *stateless(call()))).result["content"][0]["text"] == "hi"
    reply = await rig.send("/mcp/impatient", call())
    assert (reply.status, reply.reason) == (504, "upstream_silent")
    for task in stuck:
        assert task.cancel()

    async def all_are_closed():
        return await rig.metric("pinfold_gateway_open_exchanges") == 0

    await eventually_async(all_are_closed)
    assert await rig.count("mcp", "abandoned") == len(stuck)
