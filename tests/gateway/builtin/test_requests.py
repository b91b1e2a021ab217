"""Nothing reaches an MCP upstream but one message that was read and allowed."""

import gzip
import json
from contextlib import nullcontext

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from multidict import CIMultiDict

from pinfold.formats import records
from pinfold.formats.entries import BearerAuth
from pinfold.formats.limits import TOOL_CALL_BYTES
from pinfold.formats.mcp import CAPABILITIES_META, REVISION_META, STATELESS_REVISION
from pinfold.formats.policy import Policy
from pinfold.testing.publisher import Publisher
from pinfold_reconciler.gateway.builtin.core.decision import decide, parse_target
from pinfold_reconciler.gateway.builtin.core.denials import Denials
from pinfold_reconciler.gateway.builtin.core.messages import parse_message
from pinfold_reconciler.gateway.builtin.core.refusals import Refusal
from pinfold_reconciler.gateway.builtin.core.rules import Rules
from pinfold_reconciler.gateway.builtin.core.seals import Seals
from pinfold_reconciler.gateway.builtin.core.verdicts import Forward, Request
from tests.gateway.builtin.rig import HEADERS, backend, call, initialize, rpc, stateless

ECHO = json.dumps(call())
FORBIDDEN = call("cancel_booking", {"id": "1"})
TRACE = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"


def edited(old, new):
    assert old in ECHO
    return ECHO.replace(old, new).encode()


async def test_no_other_spelling_of_a_call_gets_past(rig, scripted):
    await rig.add_route("r", scripted.url)
    utf7 = {"Content-Type": "text/plain; charset=utf-7"}
    for reason, body, *headers in [
        ("bad_message", [call(), FORBIDDEN]),
        ("bad_message", [call()]),
        ("not_json", (ECHO + json.dumps(FORBIDDEN)).encode()),
        ("not_json", edited('"name": "echo"', '"name": "cancel_booking", "name": "echo"')),
        ("not_json", edited('"name": "echo"', '"name": "echo", "n\\u0061me": "cancel_booking"')),
        ("not_json", edited('"text": "hi"', '"text": 7, "text": "hi"')),
        ("not_json", edited('"hi"', '"\\ud800"')),
        ("not_json", edited('"text": "hi"', '"text": 7, "text": "\\u003A"')),
        ("not_json", edited('"id": 1', '"id": 1, "id": 2')),
        ("not_json", edited('"hi"', "NaN")),
        ("not_json", ECHO.encode("utf-16")),
        ("not_json", b""),
        ("too_large", edited('"hi"', "[" * 70 + "]" * 70)),
        ("too_large", edited('"hi"', "[" * 100_000 + "]" * 100_000)),
        ("bad_message", rpc("ping") | {"Method": "tools/call", "Params": FORBIDDEN["params"]}),
        ("bad_message", FORBIDDEN | {"result": {}}),
        ("bad_message", FORBIDDEN | {"method": None, "result": {}}),
        ("bad_message", call() | {"id": None}),
        ("bad_message", call() | {"params": ["cancel_booking"]}),
        ("arguments", edited('"name": "echo"', '"name": "echo", "Name": "cancel_booking"')),
        ("arguments", call("echo", {"text": "hi", "TEXT": 7})),
        ("arguments", call("echo", {})),
        ("arguments", call(["echo"])),
        ("unknown_tool", call("Echo")),
        ("unknown_tool", call("echo\0")),
        ("method", call(id=None)),
        ("method", call() | {"method": "Tools/Call"}),
        ("method", rpc("tasks/list")),
        ("method", rpc("resources/list")),
        ("method", rpc("prompts/get", {"name": "x"})),
        ("method", rpc("completion/complete", {"ref": {"type": "ref/prompt", "name": "x"}})),
        ("header_mismatch", FORBIDDEN, {"Mcp-Name": "echo"}),
        ("header_mismatch", call(), {"Mcp-Name": "cancel_booking"}),
        ("header_mismatch", rpc("ping"), {"Mcp-Method": "tools/call"}),
        ("header_mismatch", stateless(call())[0], {"MCP-Protocol-Version": STATELESS_REVISION}),
        ("unknown_revision", call(), {"MCP-Protocol-Version": "2099-01-01"}),
        ("media_type", gzip.compress(ECHO.encode()), {"Content-Encoding": "gzip"}),
        ("media_type", call(), utf7),
    ]:
        reply = await rig.send("/mcp/r", body, *headers)
        assert reply.reason == reason, (body, reply.body)
    assert not scripted.requests


async def test_no_path_but_the_routes_own_leads_to_its_upstream(rig, scripted):
    await rig.add_route("r", scripted.url)
    for name in ("r/../x", "r/x", "r%2F..", "/r", "r@1@2", "r@01", "R", "r;x"):
        assert (await rig.send(f"/mcp/{name}", call())).status == 404, name
    assert (await rig.send("/mcp/r", call(), method="PUT")).status == 405
    assert not scripted.requests
    await rig.send("/mcp/r?method=x", call())
    await rig.send("/mcp/r", FORBIDDEN, method="DELETE")
    sent = [(request.path_qs, body) for request, body in scripted.requests]
    assert sent == [("/inner", ECHO.encode()), ("/inner", b"")]


async def test_the_upstream_gets_its_own_secret_and_the_trace_but_nothing_of_ours(rig, scripted):
    secrets = {"key": (f"http://{scripted.address}",)}
    await rig.register(Policy(networks=("127.0.0.0/8",), secrets=secrets))
    route = await rig.add_route("r", scripted.url, auth=BearerAuth("key"))
    await rig.add_route("open", scripted.url)
    ours = {"Pinfold-Digest": route.digest, "Pinfold-Revision": "1", "Cookie": "a=b"}
    ours |= {"X-Forwarded-For": "x", "Mcp-Param-Region": "eu", "Mcp-Name": "echo"}
    await rig.send("/mcp/r", call(), ours | {"traceparent": TRACE, "tracestate": "a=b"})
    await rig.send("/mcp/open", call(), {"traceparent": "junk", "tracestate": "a=b"})
    signed, plain = (dict(request.headers) for request, _ in scripted.requests)
    added = {"Authorization": "Bearer upstream-secret", "traceparent": TRACE, "tracestate": "a=b"}
    assert signed == plain | added
    assert set(plain) == {*HEADERS, "Host", "Content-Length", "Accept-Encoding", "User-Agent"}


async def test_a_server_is_not_offered_what_would_not_pass(rig, scripted):
    await rig.add_route("r", scripted.url, prompts=True)
    wanted = {"toolsListChanged": True, "promptsListChanged": True, "resourceSubscriptions": ["x"]}
    listen = rpc("subscriptions/listen", {"notifications": wanted})
    await rig.send("/mcp/r", initialize(sampling={}, tasks={}, roots={}))
    await rig.send("/mcp/r", *stateless(listen, sampling={}, elicitation={}))
    handshake, listening = (json.loads(body)["params"] for _, body in scripted.requests)
    assert handshake["capabilities"] == {"roots": {}}
    assert listening["_meta"][CAPABILITIES_META] == {"elicitation": {}}
    assert listening["notifications"] == {"promptsListChanged": True}


async def test_a_call_passes_up_to_the_size_limit_and_no_further(rig, scripted):
    await rig.add_route("r", scripted.url)
    largest = edited("hi", "x" * (TOOL_CALL_BYTES - len(ECHO) + 2))

    async def chunked():
        yield largest
        yield b" "

    for body in (largest + b" ", chunked()):
        reply = await rig.send("/mcp/r", body)
        assert reply.status == 413 and "4 MiB" in reply.error["message"]
    assert (await rig.send("/mcp/r", largest)).status == 200
    assert [body for _, body in scripted.requests] == [largest]


@pytest.fixture(scope="module")
def decide_on():
    publisher = Publisher()
    gateway = {
        records.own_gateway_key("own"): records.GatewayRecord("main", "https://gateway.test", {}),
        records.caller_key("hash"): records.CallerRecord(hash="hash", name="agent"),
        "route/r@1": backend("r", "https://upstream.test/mcp"),
    }
    publisher.publish(gateway=gateway)
    rules, seals = Rules(publisher.snapshot, "own", Denials()), Seals("token")

    def decide_on(body, headers):
        request = Request("POST", parse_target("/mcp/r"), "", CIMultiDict(HEADERS | headers), body)
        return decide(rules, seals, rules.token_holder("hash"), request, 0)

    return decide_on


words = st.sampled_from(
    [
        *("tools/call", "tools/list", "initialize", "completion/complete", "subscriptions/listen"),
        *("name", "arguments", "text", "echo", "cancel_booking", "_meta", "ref", "type", "id"),
        *("capabilities", "notifications", "sampling", REVISION_META, CAPABILITIES_META),
        STATELESS_REVISION,
    ]
)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | words | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(words, inner, max_size=4),
    max_leaves=6,
)
shaped = st.builds(
    lambda method, params: json.dumps(rpc(method, call()["params"] | params)).encode(),
    st.just("tools/call") | words,
    st.dictionaries(words, values, max_size=2),
)
mutated = st.builds(
    lambda start, length, new: ECHO.encode()[:start] + new + ECHO.encode()[start + length :],
    st.integers(0, len(ECHO)),
    st.integers(0, 8),
    st.binary(max_size=4) | st.sampled_from([b" ", b"\\u0000", b"\\udc00", b"1e999", b"9" * 5000]),
)
names = ["MCP-Protocol-Version", "Mcp-Method", "Mcp-Name", "Mcp-Session-Id", "traceparent"]
odd_headers = st.dictionaries(st.sampled_from(names), words | st.text() | st.just("\udcff"))


@settings(max_examples=400)
@given(shaped | mutated | st.binary(), st.just({}) | odd_headers)
def test_whatever_is_sent_is_refused_in_json_or_is_allowed(decide_on, body, headers):
    verdict = decide_on(body, headers)
    if isinstance(verdict, Refusal):
        assert json.loads(verdict.encode())["error"]["message"]
    elif (
        isinstance(verdict, Forward)
        and (sent := json.loads(verdict.body))["method"] == "tools/call"
    ):
        assert sent["params"]["name"] == "echo"
        assert isinstance(sent["params"]["arguments"]["text"], str)


keys = st.sampled_from(['"a"', '"\\u0061"', '":"', '"\\u003a"', '"b"'])
objects = st.recursive(
    keys,
    lambda inner: st.lists(st.tuples(keys, inner).map(" : ".join), max_size=3).map(
        lambda members: "{" + ",".join(members) + "}"
    ),
    max_leaves=5,
)


@settings(max_examples=200)
@given(objects)
def test_a_message_is_refused_exactly_when_a_key_appears_twice(value):
    repeats = []
    json.loads(value, object_pairs_hook=lambda pairs: repeats.append(len(dict(pairs)) < len(pairs)))
    with pytest.raises(Refusal, match="appears twice") if any(repeats) else nullcontext():
        parse_message(CIMultiDict(HEADERS), edited('"hi"', value))
