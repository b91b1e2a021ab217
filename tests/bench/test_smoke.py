"""The benchmark still runs, at a size that says nothing about speed."""

import importlib

import pytest

from pinfold.cli.table import COMMANDS
from tests.bench import commands, samples
from tests.bench.__main__ import GROUPS, measure
from tests.bench.rows import Row, ahead, within
from tests.bench.stage import SQLITE, Scale, Stage

# The other groups spend their time starting processes.
QUICK = ("gateway", "changes", "sdk", "growth")


@pytest.fixture(scope="module")
def stage():
    with Stage(Scale(4, 4, 4, 4, rounds=1, databases=(SQLITE,), with_peer=False)) as tiny:
        yield tiny


@pytest.mark.parametrize("group", QUICK)
async def test_a_group_measures_its_rows(stage, group):
    rows = [row async for row in measure(group, stage)]
    assert rows
    assert all(row.ours > 0 and str(row).count("|") == 8 for row in rows)


@pytest.mark.parametrize("group", sorted(set(GROUPS).difference(QUICK)))
def test_a_slow_group_still_loads(group):
    assert callable(importlib.import_module(f"tests.bench.{group}").measure)


def test_every_command_is_timed_or_said_to_be_left_out():
    assert {*map(commands.name_of, commands.SCRIPT), *commands.LEFT_OUT} == set(COMMANDS)


def test_cards_differ_and_have_real_sizes(stage):
    sizes = [len(card) for card in stage.cards.first(200)]
    assert 1_000 < min(sizes) < 2_000 and 8_000 < max(sizes) < 20_000
    assert samples.card(7) == samples.card(7)


@pytest.mark.parametrize(
    ("ours", "baseline", "goal", "verdict"),
    [
        (1, 5, ahead(5), True),
        (1, 4, ahead(5), False),
        (3, 1, within(3), True),
        (4, 1, within(3), False),
        (1, None, ahead(5), None),
    ],
)
def test_a_row_is_judged_by_its_goal(ours, baseline, goal, verdict):
    assert Row("a path", ours, "a baseline", baseline, goal).is_met is verdict
