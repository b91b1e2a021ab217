"""What ends an open stream, and what does not."""

import asyncio
import time

import pytest
from aiohttp import web

from pinfold.errors import InvalidInputError
from tests.gateway.builtin.rig import backend, call, finish, stateless
from tests.support import eventually_async


def waiting():
    message, headers = stateless(call("wait", id="mine"))
    message["params"]["_meta"]["progressToken"] = 1
    return message, headers


async def stop(rig, how, route):
    match how:
        case "revoked_route":
            await rig.revoke_route(route)
        case "revoked_token":
            await rig.revoke_token(rig.token)
        case _:
            rig.deny_file.write_text(how)


@pytest.mark.parametrize("how", ["revoked_route", "revoked_token", "routes: [r]", "callers: [ag*]"])
async def test_an_emergency_stop_ends_open_calls_and_streams_and_no_others(rig, server, how):
    route = await rig.add_route("r", server.url)
    await rig.add_route("other", server.url)
    session = await rig.begin_session("/mcp/r")
    listening = await rig.open("/mcp/r", None, session, method="GET")
    calling = await rig.open("/mcp/r@1", *waiting())
    bystander = await rig.open("/mcp/other", *waiting(), token=await rig.add_caller("other"))
    await stop(rig, how, route)
    reply = await finish(calling)
    reason = how if how.startswith("revoked") else "denied"
    assert (reply.messages[-1]["id"], reply.reason) == ("mine", reason)
    assert (await finish(listening)).status == 200
    assert (await rig.send("/mcp/r", call())).reason == reason
    await eventually_async(lambda: server.cancelled == 1)
    server.release.set()
    assert (await finish(bystander)).result["content"][0]["text"] == "released"


async def test_a_revocation_ends_a_call_that_has_no_answer_yet(rig, scripted):
    route = await rig.add_route("r", scripted.url)
    scripted.reply = lambda request: asyncio.Event().wait()
    calling = asyncio.create_task(rig.send("/mcp/r", call()))
    await eventually_async(lambda: scripted.requests)
    await rig.revoke_route(route)
    assert (await calling).status == 410


async def test_a_revocation_ends_a_stream_that_its_caller_does_not_read(rig, scripted):
    route = await rig.add_route("r", scripted.url)
    event = b'data: {"jsonrpc":"2.0","method":"notifications/message","params":{"data":"%s"}}\n\n'
    clogged = asyncio.Event()

    async def flood(request):
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        try:
            while True:
                await asyncio.wait_for(response.write(event % (b"x" * 2**20)), 0.2)
        except TimeoutError:
            clogged.set()
            await asyncio.Event().wait()

    async def is_closed():
        return await rig.metric("pinfold_gateway_open_exchanges") == 0

    scripted.reply = flood
    async with rig.open("/mcp/r", call()):
        await clogged.wait()  # so the gateway does not buffer without end either
        await rig.revoke_route(route)
        await eventually_async(is_closed)


async def test_a_token_revoked_while_its_body_arrives_calls_nothing(rig, scripted):
    await rig.add_route("r", scripted.url)

    async def slowly():
        yield b'{"jsonrpc": "2.0", "id": 1,'
        await rig.count("mcp", "passed")  # a round trip, in which the gateway reads the headers
        await rig.revoke_token(rig.token)
        yield b'"method": "ping"}'

    assert (await rig.send("/mcp/r", slowly())).reason == "revoked_token"
    assert not scripted.requests


@pytest.mark.parametrize("change", ["rolled back", "drained", "expired"])
async def test_a_gentle_stop_ends_listening_but_lets_a_call_finish(rig, server, change):
    await rig.add_route("r", server.url)
    session = await rig.begin_session("/mcp/r")
    listening = await rig.open("/mcp/r", None, session, method="GET")
    calling = await rig.open("/mcp/r", *waiting())
    soon = time.time() + 0.2  # the clock ends these, with no further snapshot
    if change == "drained":
        await rig.add_route("r", server.url, drains_until=soon)
    elif change == "expired":
        await rig.add_caller(token=rig.token, expires_at=soon)
    else:
        await rig.publish({"route/r@1": None})
    assert (await finish(listening)).status == 200
    server.release.set()
    assert (await finish(calling)).result["content"][0]["text"] == "released"


async def test_changing_routes_drops_no_request(rig, scripted):
    await rig.add_route("r", scripted.url)

    async def churn():
        for version in range(2, 30):
            old = backend("r", scripted.url, str(version - 1), drains_until=time.time() + 600)
            new = backend("r", scripted.url, str(version))
            await rig.publish({f"route/r@{version - 1}": old, f"route/r@{version}": new})
            await rig.send("/mcp/r", call())

    async def caller():
        while not changing.done():
            assert (await rig.send("/mcp/r", call())).result == {"content": []}

    changing = asyncio.create_task(churn())
    await asyncio.gather(changing, *(caller() for _ in range(4)))
    assert len(scripted.requests) > 56


@pytest.mark.parametrize("grace", [60, 0])
async def test_shutting_down_ends_listening_and_gives_calls_their_grace(rig, server, grace):
    await rig.add_route("r", server.url)
    session = await rig.begin_session("/mcp/r")
    proxy = await rig.replica(grace=grace).__aenter__()
    listening = await rig.open("/mcp/r", None, session, method="GET", via=proxy)
    calling = await rig.open("/mcp/r", *waiting(), via=proxy)
    stopping = asyncio.create_task(proxy.__aexit__())
    assert (await finish(listening)).status == 200
    if grace:
        server.release.set()
    assert (await finish(calling)).reason == (None if grace else "interrupted")
    await stopping


async def test_the_deny_file_is_followed_and_a_broken_one_lifts_nothing(rig, scripted):
    route = await rig.add_route("r", scripted.url)

    async def is_denied():
        return (await rig.send("/mcp/r", call())).reason == "denied"

    async def is_allowed():
        return not await is_denied()

    saved = f"\ufeff# stop\r\nroutes:\r\n  - {route.digest}\r\ncallers:\r\n"
    rig.deny_file.write_bytes(saved.encode())
    await eventually_async(is_denied)
    rig.deny_file.write_text("rotes: [r]")
    assert "rotes" in await eventually_async(lambda: rig.proxy.error)
    assert await is_denied()
    with pytest.raises(InvalidInputError, match="rotes"):
        await rig.replica().__aenter__()
    rig.deny_file.unlink()
    await eventually_async(is_allowed)
    assert rig.proxy.error is None


async def test_an_entry_that_can_match_no_route_is_reported_and_the_others_hold(rig, scripted):
    await rig.add_route("r", scripted.url)
    rig.deny_file.write_text("routes:\n  - /mcp/other\n  - r\u00a0\n", encoding="utf-8")
    assert "'/mcp/other'" in await eventually_async(lambda: rig.proxy.error)
    assert (await rig.send("/mcp/r", call())).reason == "denied"


@pytest.mark.parametrize(
    ("text", "stopped"),
    [
        ("routes: [r@1]", True),
        ("routes: [route/r]", True),
        ("routes: r", True),
        ('{"callers": ["*"]}', True),
        ("routes: [r@2, rr]\ncallers: [r]", False),
        ("# nothing yet\n", False),
        ("", False),
    ],
)
async def test_a_gateway_starts_with_its_deny_file_in_force(rig, scripted, text, stopped):
    await rig.add_route("r", scripted.url)
    rig.deny_file.write_text(text)
    async with rig.replica() as proxy:
        assert (await rig.send("/mcp/r", call(), via=proxy)).status == (403 if stopped else 200)
