"""Whatever an MCP upstream says, the caller hears a well-formed message or nothing."""

import json
from contextlib import suppress

import msgspec
from hypothesis import given, settings
from hypothesis import strategies as st

from pinfold.formats.mcp import SERVER_META, Event, EventParser
from pinfold.formats.records import CallerRecord
from pinfold.formats.views import Record
from pinfold_reconciler.gateway.builtin.core.callers import Caller
from pinfold_reconciler.gateway.builtin.core.mcp_replies import McpReplies
from pinfold_reconciler.gateway.builtin.core.refusals import Refusal
from pinfold_reconciler.gateway.builtin.core.routes import Route
from pinfold_reconciler.gateway.builtin.core.seals import Seals
from tests.gateway.builtin.rig import backend

ROUTE = Route(Record("route/r@1", msgspec.json.encode(backend("r", "https://upstream.test/mcp"))))
CALLER = Caller.of_token(CallerRecord(hash="hash", name="agent"))

words = st.sampled_from(
    [
        *("capabilities", "instructions", "logging", "supportedVersions", "supported", "_meta"),
        *("inputRequests", "method", "ping", "INJECTED", "\ud800", SERVER_META),
    ]
)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | words,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(words, inner, max_size=3),
    max_leaves=5,
)
members = st.dictionaries(words, values, max_size=3)
messages = st.fixed_dictionaries(
    {"jsonrpc": st.just("2.0"), "id": st.sampled_from([1, 1, 1, 2, "1", None])},
    optional={
        "result": members.map(lambda more: {"protocolVersion": "2025-11-25"} | more),
        "error": st.fixed_dictionaries({"code": st.just(-32022), "message": words, "data": values}),
    },
)


@settings(max_examples=200)
@given(
    st.sampled_from(["initialize", "server/discover", "tools/call"]),
    messages.map(lambda message: json.dumps(message, indent=1).encode()) | st.binary(),
    st.none() | st.binary(),
)
def test_an_answer_is_to_our_request_and_a_handshake_has_no_upstream_text(method, data, event_id):
    replies = McpReplies(Seals("token"), CALLER, ROUTE)
    replies.expect(1, method)
    passed = None
    with suppress(Refusal):
        passed = replies.event(Event(data, id=event_id))
    if passed is not None and passed.data:
        [heard] = EventParser(10_000).feed(passed.encode())
        assert json.loads(heard.data)["id"] == 1
        assert method == "tools/call" or b"INJECTED" not in heard.data
