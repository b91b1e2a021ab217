"""What `--wait` makes of the gateways' reports."""

from datetime import UTC, datetime

import pytest

from pinfold.cli.rollout import assess
from pinfold.formats.api import Decided, Entry, Gateway, Instance

NOW = datetime.now(UTC)


def decided(kind="route", state="approved", labels=None):
    blank = dict.fromkeys(Entry.__struct_fields__)
    given = {"kind": kind, "name": "crm", "version": "2", "state": state, "labels": labels or {}}
    return Decided([Entry(**blank | given)], revision=7)


def gateway(name, *instances, selector=None):
    return Gateway(name, "https://gateway.example", selector or {}, list(instances))


def instance(name, revision, error=None, refused=None):
    return Instance(name, "builtin", revision, 0, error, refused or {}, NOW)


def test_only_the_instances_that_are_behind_are_named():
    instances = instance("a", 7), instance("b", 6, "the disk is full"), instance("c", 9)
    rollout = assess(decided(), [gateway("main", *instances)])
    assert (rollout.applied, rollout.failed) == (2, [])
    assert rollout.waiting == ["main/b is at revision 6: the disk is full"]


def test_a_refusal_of_this_route_fails_and_one_of_another_does_not():
    instances = [instance(v, 7, refused={f"crm@{v}": "no such secret"}) for v in "12"]
    rollout = assess(decided(), [gateway("main", *instances)])
    assert rollout.failed == ["main/2 refused route/crm@2: no such secret"]


@pytest.mark.parametrize(("state", "advice"), [("approved", "gateway run"), ("revoked", "deny")])
def test_silence_confirms_nothing_about_a_route(state, advice):
    elsewhere = gateway("us", instance("a", 7), selector={"region": "us"})
    rollout = assess(decided(state=state, labels={"region": "eu"}), [gateway("main"), elsewhere])
    [waiting] = rollout.waiting
    assert "no instance of main is reporting" in waiting
    assert advice in waiting


def test_a_dead_gateway_beside_a_live_one_is_only_mentioned():
    assert assess(decided(), [gateway("old"), gateway("new", instance("a", 7))]) == (
        1,
        [],
        [],
        ["old"],
    )


@pytest.mark.parametrize("gateways", [[], [gateway("eu", instance("a", 7), selector={"r": "eu"})]])
def test_a_route_that_no_gateway_selects_is_not_served_and_needs_no_stopping(gateways):
    assert "route/crm@2" in assess(decided(), gateways).failed[0]
    assert assess(decided(state="revoked"), gateways).failed == []


def test_an_agent_needs_no_gateway():
    assert assess(decided("agent"), [gateway("main")]) == (0, [], [], ["main"])
