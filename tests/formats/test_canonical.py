import pytest
import rfc8785
from hypothesis import example, given, settings
from hypothesis import strategies as st

from pinfold.errors import InvalidInputError, LimitError
from pinfold.formats.canonical import SAFE_INTEGER, canonical, parse_json

plain = st.none() | st.booleans() | st.integers(-SAFE_INTEGER, SAFE_INTEGER) | st.text()
keys = st.text(st.characters(codec="ascii")) | st.text()
values = st.recursive(
    plain | st.floats(allow_nan=False, allow_infinity=False),
    lambda inner: st.lists(inner) | st.dictionaries(keys, inner),
    max_leaves=10,
)


@settings(max_examples=200)
@given(values)
@example({chr(code): chr(code) for code in reversed(range(128))})
@example("".join(map(chr, [*range(0xD800), *range(0xE000, 0x10100)])))
@example({"\U0001f600": 1, "\ufb33": 2})
def test_the_fast_encoding_is_rfc_8785(value):
    assert canonical(value) == rfc8785.dumps(value)


@pytest.mark.parametrize("value", [2**53, float("nan"), "\ud800", {"\ud800": 1}, {1: 2}, b"x", {1}])
def test_what_has_no_canonical_form_is_refused(value):
    with pytest.raises(InvalidInputError):
        canonical([value])


@pytest.mark.parametrize("data", [b'{"a": 1, "a": 2}', b"NaN", b"1e999", b"\xff", b"9" * 5_000])
def test_json_that_parsers_read_differently_is_refused(data):
    with pytest.raises(InvalidInputError, match="not valid JSON"):
        parse_json(data, limit=10_000, what="it")


@pytest.mark.parametrize("depth", [65, 100_000])
def test_nesting_past_the_limit_is_refused(depth):
    with pytest.raises(LimitError):
        parse_json(b"[" * depth + b"]" * depth, limit=10**6, what="it")
