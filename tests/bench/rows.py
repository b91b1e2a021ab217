"""A row of the table: our cost, a baseline's cost, and the goal for their ratio."""

from collections.abc import Callable
from typing import NamedTuple

HEADER = (
    "| Path | Pinfold | Baseline | Its figure | Ratio | Goal | Met |\n|---|--:|---|--:|--:|--:|---|"
)


class Goal(NamedTuple):
    factor: float | None  # None where the ratio is only shown
    ahead: bool  # the baseline must cost `factor` times ours; otherwise we may cost that times its

    def __str__(self):
        return f"{'≥' if self.ahead else '≤'} {self.factor:g}" if self.factor else ""

    def ratio(self, ours, baseline):
        return baseline / ours if self.ahead else ours / baseline

    def is_met(self, ratio):
        return ratio >= self.factor if self.ahead else ratio <= self.factor


def ahead(factor):
    return Goal(factor, ahead=True)


def within(factor):
    return Goal(factor, ahead=False)


# How a cost may answer to ten times the entries or more, with room for noise.
FLAT, CONSTANT, LINEAR = within(1.5), within(2), within(15)


def duration(seconds):
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{_rounded(seconds * scale)} {unit}"


def rate(seconds):
    return f"{_rounded(1 / seconds)}/s"


def size(count):
    return f"{_rounded(count / 2**20)} MiB" if count >= 2**20 else f"{count:,.0f} B"


class Row(NamedTuple):
    """Both figures are costs: seconds for one operation, or bytes."""

    path: str
    ours: float
    against: str
    baseline: float | None  # None where the peer is not installed
    goal: Goal
    unit: Callable[[float], str] = duration

    @property
    def is_met(self):
        """None where there is nothing to judge."""
        if self.baseline is None or self.goal.factor is None:
            return None
        return self.goal.is_met(self.goal.ratio(self.ours, self.baseline))

    def __str__(self):
        cells = [self.path, self.unit(self.ours), self.against]
        if self.baseline is None:
            cells += ["absent: `make bench-peer`", ""]
        else:
            ratio = _rounded(self.goal.ratio(self.ours, self.baseline))
            cells += [
                self.unit(self.baseline),
                f"{ratio}x {'ahead' if self.goal.ahead else 'its cost'}",
            ]
        cells += [str(self.goal), {True: "yes", False: "**no**", None: ""}[self.is_met]]
        return f"| {' | '.join(cells)} |"


def _rounded(number):
    return f"{number:,.0f}" if number >= 100 else f"{number:.{1 if number >= 10 else 2}f}"
