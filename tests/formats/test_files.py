import json
from contextlib import suppress

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from pinfold.errors import InvalidInputError, LimitError
from pinfold.formats.files import parse_document, parse_documents
from pinfold.formats.limits import APPLY_BYTES
from pinfold.formats.strict_yaml import write_yaml


def parse(data):
    data = data.encode() if isinstance(data, str) else data
    return parse_document(data, limit=APPLY_BYTES, what="a.yaml")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("text", ['\r\n{"name":\t"Zoë"}\r\n', "---\r\n# a card\r\nname: Zoë\r\n"])
def test_a_file_reads_the_same_however_it_was_saved(text, encoding):
    mark = "\ufeff" if "16" in encoding else ""
    assert parse((mark + text).encode(encoding)) == {"name": "Zoë"}


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("text", ['{"name": "Zoe"}', "name: Zoë"])
def test_utf16_without_a_byte_order_mark_is_refused_rather_than_guessed(text, encoding):
    with pytest.raises(InvalidInputError):
        parse(text.encode(encoding))


@pytest.mark.parametrize("text", ["no", "On", "010", "0x1F", "1_000", "1:30", "2024-01-01", ".inf"])
def test_yaml_that_json_has_no_spelling_for_stays_the_text_that_was_typed(text):
    assert parse(f"{text}: {text}") == {text: text}


def test_json_spellings_keep_their_meaning_unless_quoted():
    parsed = parse("a: [1, -1.5, 1e3, true, null, '1', !!str 2]")
    assert json.dumps(parsed["a"]) == '[1, -1.5, 1000.0, true, null, "1", "2"]'


def test_anchors_and_merges_work():
    assert parse("a: &x {p: 1, q: 2}\nb: {q: 3, <<: *x}")["b"] == {"p": 1, "q": 3}


@pytest.mark.parametrize("text", ["a: 1\n---\n---\na: 2\n", '{"a": 1}\n{"a": 2}\n'])
def test_a_file_can_hold_several_documents(text):
    assert parse_documents(text.encode(), limit=99, what="it") == [{"a": 1}, {"a": 2}]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ("", "is empty"),
        ("a: 1\n---\na: 2", "2 documents"),
        ("a: 1\nb: 2\na: 3", r"line 3, column 1\): the key 'a' appears twice"),
        ('{"a": 1, "a": 2}', "'a' appears twice"),
        ('{\n"a": 1,}', "line 2"),
        ("a:\n\t- b", "line 2"),
        ("a: !!python/name:os.getcwd", "tags"),
        ("a: &x [*x]", "no anchor"),
        ("a: {{ name }}", "a key must be text"),
        ("a: 1e999", "line 1"),
        ("a: \x00\x01", "control characters|UTF-8"),
        ("a: 1\nb: Zoë".encode("cp1252"), r"not UTF-8 text \(line 2\)"),
    ],
)
def test_a_bad_file_gets_an_error_with_the_cause_and_the_place(data, cause):
    with pytest.raises(InvalidInputError, match=f"a.yaml.*({cause})"):
        parse(data)


@pytest.mark.parametrize(
    "text",
    [
        "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12)),
        "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(70)),
        "a: " + "[" * 500,
        "[" * 1_000_000,
    ],
    ids=["wide aliases", "deep aliases", "deep YAML", "deep JSON"],
)
def test_a_bomb_is_refused(text):
    with pytest.raises(LimitError):
        parse(text)


@pytest.mark.parametrize(
    ("text", "slip"),
    [
        ("```json\n{}\n```", "Line 1 .* code fence"),
        ('// mine\n{\n"a": 1}', "Line 1 .* comment"),
        ('{\n"a": 1,\n}', "Line 2 .* comma"),
        ("a:\n\tb: 1", "Line 2 .* tab"),
        ("a:\n\xa0\xa0b: 1", "Line 2 .* no-break space"),
    ],
)
def test_a_common_slip_is_named(text, slip):
    with pytest.raises(InvalidInputError, match=slip):
        parse(text)


texts = st.text() | st.text("01.e-+:<~ \xa0\n#")
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e300, 1e300) | texts,
    lambda inner: st.lists(inner) | st.dictionaries(texts, inner),
    max_leaves=8,
)


@settings(max_examples=150)
@given(values, st.booleans())
@example(["1e3", "1.10", "no", "null", "", "-0.0", "a\x85b\u2028c\r\n", {"<<": {"a": 1}}], False)
def test_written_yaml_reads_back_as_it_was(value, ascii_only):
    read = parse(write_yaml([{"a": value}], ascii_only=ascii_only))
    assert json.dumps(read) == json.dumps({"a": value})


@settings(max_examples=200)
@given(st.binary(max_size=8) | st.text("ab1:-?&*!|>%'\"\\u[]{},<# \n\t\ufeff").map(str.encode))
@example(b'a: "\\ud800"')
@example(b"a: !%ff b")
@example(b"%YAML 9.9\n---")
def test_any_bytes_parse_or_get_one_of_our_errors(data):
    with suppress(InvalidInputError):
        assert isinstance(parse_documents(data, limit=999, what="it"), list)
