"""The short forms of what `make chaos` runs, and the checker's own tests."""

import asyncio

import pytest
from msgspec.structs import replace

from tests.chaos import load
from tests.chaos.checker import violations
from tests.chaos.faults import FAULTS, schedule
from tests.chaos.history import Change, Ending, History, Sighting
from tests.chaos.run import fault_run

ROUTE = "route/tools@1"


def test_the_guarantees_hold_through_a_short_fault_run():
    rounds = [each._replace(seconds=0.3) for each in schedule(seed=1, count=12)]
    history = asyncio.run(fault_run(1, rounds))
    assert violations(history) == {}
    served = {seen.way for seen in history.sightings if seen.outcome == "served"}
    assert served == {"lookup", "call", "gateway"}


async def test_a_crowd_of_clients_holds_no_database_connections(cluster):
    assert list((await load.crowd(cluster, 50)).problems()) == []


async def test_nothing_grows_with_the_number_of_changes(cluster, tmp_path):
    sizes = await load.soak(cluster, tmp_path, laps=2, changes=80)
    assert list(load.growth(cluster, sizes)) == []


def test_a_seed_fixes_the_faults_and_every_kind_comes():
    rounds = schedule(7, len(FAULTS))
    assert rounds == schedule(7, len(FAULTS)) != schedule(8, len(FAULTS))
    assert sorted(fault for each in rounds for fault in each.faults) == sorted(FAULTS)


def seen(way, outcome, at, revision, **more):
    who = {"observer": "gateway-0"} if way == "gateway" else {"observer": "agent", "run": 0}
    facts = {"entry": ROUTE, "revision": revision, "began": at, "ended": at, "pinned": 2}
    return Sighting(way=way, outcome=outcome, **facts | who | more)


def honest_history():
    """A route is approved at time 10, in revision 2, and revoked at time 20, in revision 3."""
    actions = [("submit", 0, None), ("approve", 10, 2), ("revoke", 20, 3)]
    return History(
        changes=[
            Change("w", action, ROUTE, at, True, revision) for action, at, revision in actions
        ],
        sightings=[
            seen("gateway", "absent", 11, 1),
            seen("lookup", "served", 12, 2),
            seen("call", "retry", 13, 2),  # the gateway has yet to hear of the route
            seen("gateway", "served", 14, 2),
            seen("call", "served", 15, 2),
            seen("lookup", "served", 21, 2),  # and the agent, of the revocation
            seen("lookup", "revoked", 22, 3),
        ],
        ending=Ending(
            revision=3,
            held={"agent": 3},
            states={ROUTE: "revoked"},
            audited=[(action, ROUTE) for action, _, _ in actions],
            pushed=True,
        ),
    )


@pytest.mark.parametrize(
    ("rule", "sighting"),
    [
        ("no_acknowledged_change_is_lost", seen("gateway", "absent", 16, 2)),
        ("no_acknowledged_change_is_lost", seen("lookup", "absent", 16, 2, run=1)),
        ("nothing_unapproved_is_served", seen("gateway", "served", 9, 1)),
        ("no_revision_goes_back", seen("gateway", "absent", 16, 1)),
        ("no_revocation_is_forgotten", seen("gateway", "served", 23, 3)),
        ("no_pinned_run_fails", seen("call", "retry", 16, 2)),
        ("no_pinned_run_fails", seen("call", "it broke", 13.5, 2)),
        ("no_pinned_run_fails", seen("lookup", "absent", 21.5, 2)),
        ("no_pinned_run_fails", seen("call", "revoked", 16, 2)),
    ],
)
def test_the_checker_notices_one_wrong_answer(rule, sighting):
    history = honest_history()
    assert violations(history) == {}
    history.sightings = sorted([*history.sightings, sighting], key=lambda each: each.began)
    assert list(violations(history)) == [rule]


@pytest.mark.parametrize(
    ("rule", "wrong"),
    [
        ("no_acknowledged_change_is_lost", {"states": {ROUTE: "approved"}}),
        ("no_acknowledged_change_is_lost", {"audited": []}),
        ("nothing_unapproved_is_served", {"tools_run": ["cancel_booking"]}),
        ("everything_converges", {"held": {"agent": 2}}),
        ("everything_converges", {"outbox": 1}),
        ("everything_converges", {"pushed": False}),
    ],
)
def test_the_checker_notices_a_wrong_ending(rule, wrong):
    history = honest_history()
    history.ending = replace(history.ending, **wrong)
    assert list(violations(history)) == [rule]
