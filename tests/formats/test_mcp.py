import pytest
from hypothesis import given
from hypothesis import strategies as st
from mcp.shared import inbound

from pinfold import errors
from pinfold.formats import mcp
from pinfold.formats.mcp import Event, EventParser

STREAM = (
    b"\xef\xbb\xbfid: 1\r\nretry:20\r\ndata\r\n\r\n"
    b": still here\n\n\n"
    b'event: message\rdata: {"a":\rdata:  1}\runknown: x\r\r'
    b"data: unfinished\n"
)
EVENTS = [Event(b"", id=b"1", retry=b"20"), Event(), Event(b'{"a":\n 1}', name=b"message")]


@given(st.lists(st.integers(0, len(STREAM))))
def test_events_are_the_same_wherever_the_chunks_end(cuts):
    parser, ends = EventParser(1024), [*sorted(cuts), len(STREAM)]
    chunks = [STREAM[start:end] for start, end in zip([0, *ends], ends, strict=False)]
    assert [event for chunk in chunks for event in parser.feed(chunk)] == EVENTS


def test_an_encoded_event_reads_back():
    assert list(EventParser(1024).feed(b"".join(e.encode() for e in EVENTS))) == EVENTS
    assert [event.is_message for event in EVENTS] == [False, False, True]


def test_the_limit_holds_for_each_event_and_not_for_the_stream():
    parser = EventParser(1024)
    assert len(list(parser.feed(b"data: 1\n\n" * 1000))) == 1000
    with pytest.raises(errors.LimitError):
        list(parser.feed(b"data: 1\n" * 1000))


@given(st.text() | st.sampled_from(["=?base64?YQ==?=", " a", "a\n", "a\r\nHost: b"]))
def test_the_official_sdk_and_we_read_each_others_header_values(text):
    encoded = mcp.encode_header(text)
    assert encoded.isascii() and encoded.isprintable()
    assert inbound.decode_header_value(encoded) == text
    assert mcp.decode_header(inbound.encode_header_value(text)) == text


def test_a_malformed_header_value_matches_nothing():
    assert mcp.decode_header("=?base64?not base64?=") is None


def test_arguments_are_mirrored_as_the_official_sdk_does():
    def marked(kind, header):
        return {"type": kind, "x-mcp-header": header}

    inner = {"on": marked("boolean", "On"), "n": marked("integer", "N")}
    outer = {"city": marked("string", "City"), "gone": marked("string", "Gone")}
    schema = {"properties": outer | {"inner": {"properties": inner}}}
    arguments = {"city": "Zürich", "inner": {"on": True, "n": 7}}
    expected = inbound.mcp_param_headers(inbound.x_mcp_header_map(schema), arguments)
    assert len(expected) == 3
    assert mcp.argument_headers(mcp.mirrored_arguments(schema), arguments) == expected
    assert mcp.mirrored_arguments({"properties": {"a": marked("string", "A\r\nB")}}) == {}


@pytest.mark.parametrize("kind", mcp.REFUSAL_CODES)
def test_a_refusal_comes_back_as_the_error_that_it_was(kind):
    assert type(mcp.from_refusal(mcp.REFUSAL_CODES[kind], "no")) is kind
