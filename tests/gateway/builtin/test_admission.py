"""Who may call which route."""

import time

import pytest

from pinfold.formats import records
from pinfold.formats.entries import Tool
from pinfold.formats.mcp import REFUSAL_HEADER
from pinfold.formats.records import Revocation
from pinfold.formats.snapshot import ALL_VIEWS
from pinfold.formats.tokens import new_token, token_hash
from pinfold.runtime.cache import DiskCache
from pinfold.runtime.following.follower import Follower
from pinfold_reconciler.gateway.builtin import Proxy
from tests.gateway.builtin.rig import backend, call, rpc
from tests.support import eventually_async, free_port
from tests.support.mcp_servers import CANCEL_BOOKING, ECHO, GET_BOOKING


async def refusal(rig, path="/mcp/r", **options):
    reply = await rig.send(path, call(), **options)
    assert (REFUSAL_HEADER in reply.headers) == (reply.reason is not None)
    return reply.status, reply.reason


async def test_only_a_live_runtime_token_is_let_in(rig, scripted):
    await rig.add_route("r", scripted.url)
    expired, revoked = await rig.add_caller(expires_at=time.time() - 1), await rig.add_caller()
    await rig.revoke_token(revoked)
    assert await refusal(rig, headers={"Authorization": None}) == (401, "no_token")
    assert await refusal(rig, headers={"Authorization": f"Basic {rig.token}"}) == (401, "no_token")
    for token in (new_token("test"), token_hash(rig.token), rig.publisher.token, "a.b.c"):
        assert await refusal(rig, token=token) == (401, "unknown_token")
    assert await refusal(rig, token=expired) == (401, "expired_token")
    assert await refusal(rig, token=revoked) == (401, "revoked_token")
    assert not scripted.requests
    assert await refusal(rig) == (200, None)


async def test_a_token_reaches_only_the_routes_of_its_names_and_scopes(rig, scripted):
    await rig.add_route("r", scripted.url, scopes=("read", "write"))
    elsewhere = await rig.add_caller(names=("other-*",), scopes=("read", "write"))
    assert await refusal(rig, token=elsewhere) == (403, "route_not_permitted")
    assert await refusal(rig, "/mcp/absent", token=elsewhere) == (403, "route_not_permitted")
    reply = await rig.send("/mcp/r", call(id="x"), token=await rig.add_caller(scopes=("read",)))
    assert (reply.status, reply.messages[0]["id"]) == (403, "x")
    assert 'error="insufficient_scope", scope="read write"' in reply.headers["WWW-Authenticate"]
    assert not scripted.requests


async def test_a_caller_sees_and_calls_only_the_tools_that_it_may_use_now(rig, scripted):
    tools = (Tool(ECHO), Tool(GET_BOOKING), Tool(CANCEL_BOOKING, ("write",)))
    await rig.add_route("r", scripted.url, tools=tools, suspended=("get_booking",))
    writer = await rig.add_caller(scopes=("write",))
    assert (await rig.send("/mcp/r", rpc("tools/list"))).result == {"tools": [ECHO]}
    listed = await rig.send("/mcp/r", rpc("tools/list"), token=writer)
    assert listed.result == {"tools": [ECHO, CANCEL_BOOKING]}
    cancel = call("cancel_booking", {"id": "1"})
    assert (await rig.send("/mcp/r", cancel)).reason == "tool_scope"
    assert (await rig.send("/mcp/r", call("get_booking", {"id": "1"}))).reason == "suspended_tool"
    assert not scripted.requests
    assert (await rig.send("/mcp/r", cancel, token=writer)).reason is None


async def test_a_withdrawn_version_serves_its_own_url_until_its_deadline(rig, scripted):
    await rig.add_route("r", scripted.url, drains_until=time.time() + 600)
    assert await refusal(rig, "/mcp/r@1") == await refusal(rig, "/mcp/r%401/") == (200, None)
    assert await refusal(rig) == await refusal(rig, "/mcp/r@2") == (404, "unknown_route")
    await rig.add_route("r", scripted.url, drains_until=time.time() - 1)
    assert await refusal(rig, "/mcp/r@1") == (410, "drained")


async def test_the_pinned_digest_must_be_the_one_served(rig, scripted):
    route = await rig.add_route("r", scripted.url)
    assert await refusal(rig, headers={"Pinfold-Digest": route.digest}) == (200, None)
    other = {"Pinfold-Digest": "sha256:" + "0" * 64}
    assert await refusal(rig, "/mcp/r@1", headers=other) == (409, "digest_mismatch")


async def test_a_gateway_serves_only_the_routes_that_it_selects(rig, scripted):
    await rig.register(zone="eu")
    await rig.add_route("r", scripted.url, labels={"zone": "eu", "team": "a"})
    await rig.add_route("us", scripted.url, labels={"zone": "us"})
    assert await refusal(rig) == (200, None)
    assert await refusal(rig, "/mcp/us") == await refusal(rig, "/a2a/r") == (404, "unknown_route")


async def test_a_restored_database_brings_back_no_revoked_route_or_token(rig, scripted):
    route, token = await rig.add_route("r", scripted.url), await rig.add_caller()
    backup = rig.publisher.snapshot
    await rig.revoke_route(route)
    await rig.revoke_token(token)
    assert await refusal(rig) == await refusal(rig, "/mcp/r@1") == (410, "revoked_route")
    rig.publisher.rotate(restore=backup)
    await rig.follower.refresh(60)
    await eventually_async(lambda: rig.follower.snapshot.id == rig.publisher.snapshot.id)
    assert rig.follower.snapshot.views["gateway"].get("route/r@1")
    assert await refusal(rig) == await refusal(rig, "/mcp/r@1") == (410, "revoked_route")
    assert await refusal(rig, token=token) == (401, "revoked_token")


@pytest.mark.parametrize("broken", [b'{"name": 7}', b"[]", "tool"])
async def test_a_malformed_record_refuses_its_route_alone(rig, scripted, broken):
    if broken == "tool":
        broken = backend("bad", scripted.url, tools=(Tool({"title": "no name"}),))
    await rig.add_route("r", scripted.url, "2")
    await rig.publish({"route/bad@1": broken, "route/r@1": broken})
    assert await refusal(rig, "/mcp/bad") == (503, "malformed_record")
    assert await refusal(rig) == (200, None)


async def test_without_a_snapshot_every_route_is_unavailable_rather_than_unknown(rig, tmp_path):
    token = rig.publisher.token
    follower = Follower(
        urls=f"http://127.0.0.1:{free_port()}",
        token=token,
        trust_root=rig.publisher.trust_root,
        views=ALL_VIEWS,
        cache=DiskCache(tmp_path / "empty"),
    )
    proxy = Proxy(follower, rig.outbound, token=token, host="127.0.0.1", port=0, cache_dir=None)
    async with follower, proxy:
        assert await refusal(rig, via=proxy) == (503, "not_ready")
        assert (await rig.send("/v1/sync", {}, via=proxy)).status == 503
        assert (await rig.send("/readyz", method="GET", via=proxy)).status == 503
        assert (await rig.send("/healthz", method="GET", via=proxy)).status == 200
    assert (await rig.send("/readyz", method="GET")).status == 200


async def test_a_removed_gateway_serves_nothing(rig, scripted):
    await rig.add_route("r", scripted.url)
    revocation = Revocation(kind="token", name=token_hash(rig.publisher.token))
    await rig.publish({revocation.key: revocation})
    assert await refusal(rig) == (503, "not_ready")


async def test_a_gateway_that_is_behind_a_pin_catches_up_before_it_answers(rig, scripted):
    token = new_token("test")
    caller = records.CallerRecord(hash=token_hash(token), name="new")
    for key, record, as_token in [
        ("route/r@1", backend("r", scripted.url), None),
        (records.caller_key(caller.hash), caller, token),
    ]:
        rig.publisher.publish(gateway={key: record})  # its event is lost
        pin = {"Pinfold-Revision": str(rig.publisher.snapshot.head.revision)}
        assert await refusal(rig, "/mcp/r@1", headers=pin, token=as_token) == (200, None)
    assert await refusal(rig, "/mcp/absent", headers=pin) == (404, "unknown_route")
    assert await refusal(rig, "/mcp/absent", headers={"Pinfold-Revision": "99"}) == (503, "behind")


@pytest.mark.parametrize(
    ("own", "origin", "status"),
    [
        ("https://gateway.test", "https://gateway.test", 200),
        ("https://gateway.test:443/base", "https://GATEWAY.test", 200),
        ("https://gateway.test", "http://gateway.test", 403),
        ("https://gateway.test", "http://localhost:3000", 403),
        ("http://127.0.0.1:8701", "http://localhost:3000", 200),
        ("http://127.0.0.1:8701", "http://rebound.test:8701", 403),
        ("http://127.0.0.1:8701", "null", 403),
        ("http://127.0.0.1:8701", "http://[", 403),
    ],
)
async def test_a_browser_may_call_only_from_the_gateways_origin(rig, scripted, own, origin, status):
    await rig.register(url=own)
    await rig.add_route("r", scripted.url)
    assert (await rig.send("/mcp/r", call(), {"Origin": origin})).status == status


async def test_a_rate_limit_holds_for_each_caller_across_versions(rig, scripted):
    await rig.add_route("r", scripted.url, rate_limit=2, drains_until=time.time() + 600)
    await rig.add_route("r", scripted.url, "2", rate_limit=2)
    assert await refusal(rig, "/mcp/r@1") == await refusal(rig, "/mcp/r@2") == (200, None)
    reply = await rig.send("/mcp/r", call())
    assert (reply.status, reply.reason) == (429, "rate_limit")
    assert 1 <= int(reply.headers["Retry-After"]) <= 30
    assert len(scripted.requests) == 2
    cancel = rpc("notifications/cancelled", {"requestId": 1}, id=None)
    assert (await rig.send("/mcp/r", cancel)).reason is None
    assert await refusal(rig, token=await rig.add_caller("other")) == (200, None)
