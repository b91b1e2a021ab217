from hypothesis import given
from hypothesis import strategies as st

from pinfold.formats.views import View

keys = st.builds("{}@{}".format, st.text("ab@/旅", max_size=3), st.sampled_from(["", "1", "2"]))
changes = st.dictionaries(keys, st.none() | st.sampled_from([b"1", b"2", b"{}"]), max_size=8)


def contents(view):
    return {record.key: record.body for record in view}


@given(st.lists(changes, max_size=6))
def test_a_views_hash_depends_on_its_records_and_not_on_their_history(steps):
    view, model = View(), {}
    for step in steps:
        view, model = view.apply(step), model | step
    model = {key: body for key, body in model.items() if body is not None}
    assert contents(view) == model
    assert view.hash == View().apply(dict(reversed(model.items()))).hash


@given(changes, changes)
def test_the_changes_since_a_view_lead_from_it_to_this_one(first, second):
    old, new = View().apply(first), View().apply(second)
    assert old.apply(new.changes_since(old)).hash == new.hash
    assert (old.hash == new.hash) == (contents(old) == contents(new))


def test_a_change_leaves_the_old_view_alone_and_shares_all_other_shards():
    old = View().apply({f"agent/{n}@1": b"1" for n in range(1000)})
    new = old.apply({"agent/7@1": b"2", "agent/7@2": b"3"})
    assert old.get("agent/7@1").body == b"1"
    assert sum(a is not b for a, b in zip(old.shards, new.shards, strict=True)) == 1


def test_a_group_has_one_subject_even_when_names_hold_an_at_sign():
    view = View().apply({"agent/a@1": b"1", "agent/a@2": b"1", "agent/a@1@3": b"1"})
    assert {record.key for record in view.group("agent/a")} == {"agent/a@1", "agent/a@2"}
    assert [record.key for record in view.group("agent/a@1")] == ["agent/a@1@3"]
    assert view.group("agent/\ud800") == []


def test_what_is_derived_is_computed_once():
    view, calls = View(), []
    assert view.derive(calls.append) is view.derive(calls.append) is None
    assert calls == [view]
