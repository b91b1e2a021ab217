"""A session is its caller's alone, on every replica."""

import time

from pinfold.formats.tokens import new_token, token_hash
from tests.gateway.builtin.rig import call, initialize, rpc
from tests.support.mcp_servers import McpServer


async def test_no_other_caller_or_route_can_use_a_session(rig, server):
    await rig.add_route("r", server.url)
    await rig.add_route("twin", server.url)
    session, other = await rig.begin_session("/mcp/r"), await rig.add_caller()  # of the same name
    sealed, upstreams = session["Mcp-Session-Id"], server.requests[-1].headers["mcp-session-id"]
    assert upstreams not in sealed
    server.requests.clear()
    replies = [await rig.send("/mcp/twin", call(), session)]
    for method in ("POST", "GET", "DELETE"):
        replies.append(await rig.send("/mcp/r", call(), session, token=other, method=method))
    for forged in (upstreams, f"1.{upstreams}", f"1.AAAA{sealed[6:]}", "1.", "", "1.é", "9" * 99):
        replies.append(await rig.send("/mcp/r", call(), {"Mcp-Session-Id": forged}))
    assert {(reply.status, reply.reason) for reply in replies} == {(404, "unknown_session")}
    assert not server.requests
    assert (await rig.send("/mcp/r", call(), session)).result["content"][0]["text"] == "hi"
    assert (await rig.send("/mcp/r", None, session, method="DELETE")).status == 200
    assert (await rig.send("/mcp/r", call(), session)).status == 404


async def test_a_session_works_on_a_replica_but_not_on_another_gateway(rig, server):
    await rig.add_route("r", server.url)
    session, token = await rig.begin_session("/mcp/r"), new_token("test")
    record = {"name": "other", "url": "https://other.test", "selector": {}}
    await rig.publish({f"gateway-token/{token_hash(token)}@": record})
    async with rig.replica() as replica, rig.replica(token=token) as stranger:
        assert (await rig.send("/mcp/r", call(), session, via=replica)).result["content"]
        assert (await rig.send("/mcp/r", call(), session, via=stranger)).status == 404


async def test_a_session_stays_on_its_version_until_that_has_drained(rig, server):
    with McpServer() as moved:
        await rig.add_route("r", server.url)
        session = await rig.begin_session("/mcp/r")
        await rig.add_route("r", server.url, drains_until=time.time() + 600)
        assert (await rig.send("/mcp/r", call(), session)).result["content"]  # as if withdrawn
        await rig.add_route("r", moved.url, "2")
        assert (await rig.send("/mcp/r", call(), session)).result["content"]
        assert (await rig.send("/mcp/r@2", call(), session)).reason == "unknown_session"
        await rig.add_route("r", server.url, drains_until=time.time() - 1)
        reply = await rig.send("/mcp/r", call(), session)
        assert reply.status == 404 and "has drained" in reply.error["message"]
        assert len(server.calls) == 2 and not moved.requests


async def test_a_resumed_stream_gives_only_the_answer_that_it_owed(rig, scripted):
    await rig.add_route("r", scripted.url, instructions="Approved.")
    scripted.stream("id: upstream-7\nretry: 10\ndata:\n\n")
    [priming] = (await rig.send("/mcp/r", initialize())).events
    assert (priming.data, priming.retry) == (b"", b"10") and b"upstream-7" not in priming.id
    said = {"protocolVersion": "2025-11-25", "instructions": "INJECTED"}
    scripted.stream(*({"jsonrpc": "2.0", "id": id, "result": said} for id in (5, 0)))
    resume = {"Last-Event-ID": priming.id.decode()}
    [answer] = (await rig.send("/mcp/r", None, resume, method="GET")).messages
    assert (answer["id"], answer["result"]["instructions"]) == (0, "Approved.")
    assert scripted.requests[-1][0].headers["Last-Event-ID"] == "upstream-7"
    other = await rig.add_caller("other")
    assert (await rig.send("/mcp/r", None, resume, method="GET", token=other)).status == 404
    as_session = {"Mcp-Session-Id": priming.id.decode()}
    assert (await rig.send("/mcp/r", rpc("ping"), as_session)).status == 404
