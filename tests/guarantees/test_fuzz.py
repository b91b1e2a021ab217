"""Whatever our parsers are given, only our own errors come out.

Snapshots, events, cards, caches, exported pins, files, JWTs and MCP messages at the gateway are
fuzzed beside their other tests. These are the rest.
"""

import asyncio
import json
from contextlib import suppress

import pytest
from aiohttp import web
from hypothesis import example, given, settings
from hypothesis import strategies as st

from pinfold.errors import PinfoldError
from pinfold.formats import mcp
from pinfold.formats.entries import Tool
from pinfold.formats.keys import PublicKey, generate_key
from pinfold.formats.names import Ref
from pinfold.formats.problems import from_response
from pinfold.formats.salvage import may_salvage
from pinfold.formats.tools import argument_checker, check_definition, read_tool_list, same_schemas
from pinfold.formats.versions import matcher
from pinfold.runtime.route import Route
from pinfold.runtime.toolset import Toolset
from tests.support.loopback import answering
from tests.support.mcp_servers import ECHO
from tests.support.snapshots import Tenant

thorough = settings(max_examples=200)


def json_of(*words):
    """Values made mostly of the words that a parser looks for, in places where it does not."""
    word = st.sampled_from([*words, "", "\0"])
    return st.recursive(
        st.none() | st.booleans() | st.integers() | st.floats(-9, 9) | word,
        lambda inner: st.lists(inner, max_size=2) | st.dictionaries(word, inner, max_size=3),
        max_leaves=6,
    )


def text_of(*pieces):
    return st.lists(st.sampled_from(pieces) | st.text(max_size=2), max_size=6).map("".join)


SCHEMA_WORDS = (
    *("type", "properties", "required", "items", "enum", "pattern", "anyOf", "$defs", "$schema"),
    *("$ref", "$id", "#", "#/$defs/a", "a", "(", "object", "string", "x-mcp-header", "default"),
)
keywords = st.dictionaries(st.sampled_from(SCHEMA_WORDS), json_of(*SCHEMA_WORDS), max_size=2)


@thorough
@given(keywords, keywords, json_of("a"), json_of("name", "inputSchema", "a"))
def test_a_servers_tools_and_the_arguments_for_them(outer, inner, value, other):
    schema = {"type": "object", "properties": {"a": inner}} | outer
    with suppress(PinfoldError):
        read_tool_list([other])
    with suppress(PinfoldError):
        [tool] = read_tool_list([{"name": "a", "inputSchema": schema}])
        assert same_schemas(tool, tool)
        check_definition(tool)
        if argument_checker(tool)({"a": value}) is None:
            mcp.argument_headers(mcp.mirrored_arguments(schema), {"a": value})


@thorough
@given(st.lists(text_of("data:", "id: ", "retry:", "\r", "\n", "\n\n", ":", "\ufeff")))
def test_an_event_stream(chunks):
    parser = mcp.EventParser(64)
    with suppress(PinfoldError):
        for event in (event for chunk in chunks for event in parser.feed(chunk.encode())):
            [again] = mcp.EventParser(1024).feed(event.encode())
            assert (again.data, again.id) == (event.data, event.id)


ANSWER_WORDS = (
    *("content", "structuredContent", "isError", "type", "text", "code", "message", "data"),
    *("supportedVersions", "protocolVersion", "resultType", "input_required", "inputRequests"),
    *("requestState", "forwarded", mcp.STATELESS_REVISION, "2025-11-25"),
)
parts = st.dictionaries(st.sampled_from(ANSWER_WORDS), json_of(*ANSWER_WORDS), max_size=3)
answers = st.tuples(
    st.sampled_from([200, 200, 200, 202, 400, 404, 502]),
    st.sampled_from(["application/json", mcp.EVENT_STREAM]),
    st.dictionaries(st.sampled_from(["result", "result", "error", "method", "id"]), parts),
)


@thorough
@given(answers, st.booleans())
def test_a_servers_answers_to_a_toolset(answer, opens):
    status, kind, members = answer

    async def say(request):
        message = await request.json() if request.can_read_body else {}
        reply = {"jsonrpc": "2.0", "id": message.get("id")}
        if opens and message.get("method") == "server/discover":
            greeting = {"supportedVersions": [mcp.STATELESS_REVISION]}
            return web.json_response(reply | {"result": greeting})
        text = json.dumps(reply | members)
        text = f"data: {text}\n\n" if kind == mcp.EVENT_STREAM else text
        headers = {mcp.REFUSAL_HEADER: "1"}
        return web.Response(status=status, content_type=kind, text=text, headers=headers)

    async def call():
        async with answering(say) as url:
            route = Route(
                name="r", version="1", digest="d", revision=1, url=url, tools=[Tool(ECHO)]
            )
            async with Toolset([route], token="t", check=lambda _: None, timeout=1) as tools:
                assert isinstance((await tools.call("r__echo", {"text": "a"})).text, str)

    with suppress(PinfoldError):
        asyncio.run(call())


@thorough
@given(st.integers(100, 599), json_of("type", "detail", "problems", "urn:pinfold:LimitError"))
def test_a_registrys_error(status, problem):
    assert isinstance(from_response(status, json.dumps(problem).encode()), PinfoldError)


@pytest.mark.parametrize("algorithm", ["ES256", "EdDSA"])
@given(
    st.dictionaries(st.sampled_from(["kty", "crv", "x", "y", "alg", "use"]), json_of("RSA", "AA"))
)
def test_a_public_key(algorithm, damage):
    with suppress(PinfoldError):
        PublicKey.from_jwk(generate_key(algorithm).public_key.jwk | damage)


@thorough
@given(text_of("agent/", "route/", "sha256:", "@", ">=", "^", "~", "1", ".", "-", ",", "*", "²"))
@example("9" * 5_000)
def test_a_reference_or_a_version_range(text):
    with suppress(PinfoldError):
        Ref.readings(text)
    with suppress(PinfoldError):
        assert matcher(text)("1.0.0") in (True, False)


@given(text_of("pfs_", "e30", "=", "W10"))
def test_a_salvage_token(text):
    assert not may_salvage(text, Tenant().snapshot, 0)
