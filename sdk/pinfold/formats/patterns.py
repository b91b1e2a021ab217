"""A schema's regular expressions, which hold the interpreter for as long as they run.

The engine reads a text once, but may follow many places in the pattern for each character. So a
check gets a number of steps, and a pattern spends its breadth times the length of its text.
"""

import re
from contextvars import ContextVar
from functools import lru_cache
from typing import Any

import jsonschema_rs

from pinfold.formats.canonical import Json
from pinfold.formats.limits import KIB, MIB

STEPS = 100_000_000  # a few seconds, for the slowest patterns that we know of
METERED_CALLS = 2_000_000  # each comes back into Python, even once the steps are spent
# Look-around and back-references need an engine that is not linear, so it gets little to read.
BACKTRACKED_TEXT = 16 * KIB

LINEAR = jsonschema_rs.RegexOptions(size_limit=8 * MIB)
_BACKTRACKING = jsonschema_rs.FancyRegexOptions(backtrack_limit=20_000, size_limit=8 * MIB)
_BACKTRACKS = re.compile(r"\(\?<?[=!]|\\[1-9k]")
_FREE_SPACING = re.compile(r"\(\?[a-zA-Z]*x")

_CLASS = r"\\[pPu]\{[^}]*\}|\\.|\[(?:\\.|[^\]\\])*\]|\."
_TOKEN = re.compile(
    rf"""{_CLASS}
    | (?P<open>\((?:\?:)?) | (?P<anchor>[$^]) | (?P<quantifier>[?*+])
    | \{{(?P<times>[\d,\s]+)\}} | (?P<word>[\w /:@-]+) | .""",
    re.DOTALL | re.VERBOSE,
)
# A repeat of one class at the very start is followed in one place only.
_FIRST_REPEAT = re.compile(rf"\A\^(?:{_CLASS})\{{[\d,]+\}}(?![*+?{{])")

spent: ContextVar[int] = ContextVar("spent", default=0)


def backtracks(pattern: str) -> bool:
    return _BACKTRACKS.search(pattern) is not None


@lru_cache(maxsize=1_024)
def breadth(pattern: str) -> int:
    """About how many places in the pattern can be followed at once."""
    groups, last = [0], 0  # the open groups' sums, and the part that a quantifier would repeat
    for token in _TOKEN.finditer(_FIRST_REPEAT.sub("^", pattern)):
        if token["open"]:
            groups.append(0)
        elif token["quantifier"]:
            groups[-1], last = groups[-1] + 1, last + 1
        elif token["times"]:
            times = max([1, *map(int, re.findall(r"\d+", token["times"]))])
            groups[-1], last = groups[-1] + last * (times - 1), last * times
        elif token[0] == ")" and len(groups) > 1:
            last = groups.pop()
            groups[-1] += last
        elif not token["anchor"]:
            # In a word, a second match can begin only where the first letter recurs.
            last = token["word"].count(token[0][0]) if token["word"] else 1
            groups[-1] += last
    is_opaque = backtracks(pattern) or _FREE_SPACING.search(pattern) is not None
    return max(sum(groups), STEPS // BACKTRACKED_TEXT * is_opaque)


class Metered:
    """The `pattern` keyword, which matches nothing once the steps are spent."""

    def __init__(self, parent: Json, pattern: str, path: list[str | int]) -> None:
        self._pattern = pattern
        self._breadth = breadth(pattern)
        self._validator = _validator(pattern)

    def validate(self, instance: Any) -> None:
        if not isinstance(instance, str):
            return
        steps = spent.get() + self._breadth * (len(instance.encode()) + 8)
        spent.set(steps)
        if steps > STEPS or not self._validator.is_valid(instance):
            raise ValueError(f"the value does not match the pattern {self._pattern}")


@lru_cache(maxsize=100)
def _validator(pattern: str) -> jsonschema_rs.Validator:
    options = _BACKTRACKING if backtracks(pattern) else LINEAR
    return jsonschema_rs.validator_for({"pattern": pattern}, pattern_options=options, offline=True)
