import html
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pinfold.formats.visible import visible
from pinfold_registry.entries.diff import differences
from pinfold_registry.web.console.markup import compared, prose

TEXT = st.text(
    st.sampled_from('ab <>&"\\{}[],\n\u202e\u200b\U000e0041') | st.characters(codec="utf-8")
)
VALUES = st.recursive(
    TEXT | st.integers(0, 9), lambda v: st.lists(v) | st.dictionaries(TEXT, v), max_leaves=8
)


def read(markup):
    plain = re.sub(r'</?(ins|del|mark)( title="[^"]*")?>', "", markup)
    assert "<" not in plain
    return html.unescape(plain)


@given(TEXT)
def test_prose_is_the_text_with_nothing_hidden(text):
    assert read(prose(text)).split("\n") == [visible(line) for line in text.split("\n")]


@given(VALUES, VALUES)
def test_a_diff_shows_all_of_both_sides_and_changes_only_their_spacing(old, new):
    found = differences({"value": old}, {"value": new})
    for difference, change in zip(found, compared(found), strict=True):
        for text, shown in [(difference.before, change.before), (difference.after, change.after)]:
            assert "".join(read(shown or "").split()) == "".join((text or "").split())


def test_only_the_words_that_differ_are_marked():
    [change] = compared(differences({"a": "Reads one file now"}, {"a": "Sends one\u200b file out"}))
    assert re.findall("<del>(.*?)</del>", change.before) == ["Reads", "now"]
    assert list(map(read, re.findall("<ins>(.*?)</ins>", change.after))) == [
        "Sends",
        r"\u200b",
        "out",
    ]


def test_a_long_change_is_marked_as_one_stretch():
    old, new = (f"start {words * 20_000} end" for words in ("a b ", "b c "))
    [change] = compared(differences({"a": old}, {"a": new}))
    assert (change.after.count("<ins>"), read(change.after)) == (1, new)


@pytest.mark.parametrize(
    "text",
    ["[" * 200 + "1," * 9_000 + "1" + "]" * 200, "x\u200b" * 9_000],
    ids=["nested", "invisible"],
)
def test_a_page_does_not_grow_far_beyond_the_text_that_it_shows(text):
    [change] = compared(differences({}, {"a": text}))
    assert len(change.after) < 5 * len(text)
