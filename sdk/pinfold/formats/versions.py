"""Version order and ranges: semantic versioning, widened to what cards really say."""

import operator
import re
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from pinfold.errors import InvalidInputError

_Words = tuple[tuple[int, int, str], ...]

VERSION_LENGTH = 128
VERSION = re.compile(rf"[^@/\x00-\x1f\x7f-\x9f]{{1,{VERSION_LENGTH}}}")

_NUMBERED = re.compile(
    r"""v?(?P<release>\d{4}-\d\d-\d\d|\d+(?:\.\d+)*)
        (?:-(?P<label>[^+]+)
          |(?<=\d)[._\ ]?(?P<stage>(?:alpha|beta|preview|pre|dev|rc)\.?\d*|[ab]\d{1,2}))?
        (?:\+.*)?""",
    re.VERBOSE | re.IGNORECASE | re.ASCII,
)
_CLAUSE = re.compile(r"(>=|<=|==|!=|[<>=^~])?\s*([^\s,<>=!^~]+)[\s,]*")
_COMPARISONS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}


class VersionKey(NamedTuple):
    release: tuple[int, ...]  # padded to three numbers; empty for a version such as `nightly`
    final: bool
    label: _Words
    text: str  # parts `1.0` from `1.0.0`, so that the order is total


@lru_cache(maxsize=4096)
def version_key(version: str) -> VersionKey:
    """`3.83` is 3.83.0 and `v2` is 2.0.0. Versions without a number come before all others."""
    found = _NUMBERED.fullmatch(version) if len(version) <= VERSION_LENGTH else None
    if not found:
        return VersionKey((), True, _words(re.findall(r"[0-9]{1,99}|[^0-9]+", version)), version)
    release = [*_numbers(found), 0, 0]
    while len(release) > 3 and not release[-1]:
        release.pop()
    label = found["label"].split(".") if found["label"] else []
    label += re.findall(r"\d+|[a-z]+", (found["stage"] or "").lower())
    return VersionKey(tuple(release), not label, _words(label), version)


def is_prerelease(version: str) -> bool:
    return not version_key(version).final


@lru_cache(maxsize=1024)
def matcher(spec: str | None) -> Callable[[str], bool]:
    """A test for `2`, `2.1`, `2.1.0`, `==2.1`, `>=2.1,<3`, `^2.1`, `~2.1` or an exact text.

    A pre-release matches only when the range names a pre-release of the same version.
    """
    if spec is None:
        return lambda version: version_key(version).final
    if not isinstance(spec, str) or len(spec) > 2 * VERSION_LENGTH:
        raise _bad_range(spec)
    text = spec.strip()
    if text in ("", "*"):
        return matcher(None)
    clauses = _CLAUSE.findall(text)
    if not any(sign for sign, _ in clauses) and not re.search("[<>=]", text):
        clauses = [("", text)]
    elif _CLAUSE.sub("", text):
        raise _bad_range(spec)
    tests = [_clause(sign, bound, spec) for sign, bound in clauses]
    named = {version_key(bound).release for _, bound in clauses if is_prerelease(bound)}

    def matches(version: str) -> bool:
        key = version_key(version)
        return version == spec or (
            (key.final or key.release in named) and all(test(key) for test in tests)
        )

    return matches


def _clause(sign: str, bound: str, spec: str) -> Callable[[VersionKey], bool]:
    found = _NUMBERED.fullmatch(bound if sign else re.sub(r"(\.[xX*])+$", "", bound))
    if sign in ("", "=", "==", "!=") and (not found or "+" in bound):
        return lambda key: (key.text == bound) != (sign == "!=")
    if not found:
        raise _bad_range(spec)
    limit, numbers = version_key(found[0])[:3], _numbers(found)
    if compare := _COMPARISONS.get(sign):
        return lambda key: bool(key.release) and compare(key[:3], limit)
    if sign == "^":
        fixed = next((place + 1 for place, number in enumerate(numbers) if number), len(numbers))
    elif sign == "~" or (not sign and len(numbers) < 3 and limit[1]):
        fixed = min(len(numbers), 2)
    else:
        return lambda key: (key[:3] == limit) != (sign == "!=")
    return lambda key: key.release[:fixed] == numbers[:fixed] and key[:3] >= limit


def _numbers(found: re.Match[str]) -> tuple[int, ...]:
    return tuple(map(int, re.split("[.-]", found["release"])))


def _words(parts: list[str]) -> _Words:
    return tuple((0, int(p), "") if p.isascii() and p.isdigit() else (1, 0, p) for p in parts)


def _bad_range(spec: str) -> InvalidInputError:
    return InvalidInputError(
        f"{spec!r:.80} is not a version range: write, for example, '2', '2.1.0' or '>=2.1,<3'"
    )
