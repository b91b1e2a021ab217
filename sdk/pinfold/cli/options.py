"""Options that several commands take, and the reading of their values."""

import re
import sys
from collections.abc import Iterable, Sequence
from typing import Annotated

from cyclopts import Parameter, Token

from pinfold.cli.output import UsageError
from pinfold.errors import PinfoldError
from pinfold.formats.durations import parse_duration
from pinfold.formats.visible import visible


def _count(_: object, tokens: Sequence[Token]) -> int:
    """cyclopts would round 1.5."""
    if not re.fullmatch("[1-9][0-9]{0,8}", tokens[0].value):
        raise ValueError("It takes a whole number, from 1 up.")
    return int(tokens[0].value)


Count = Annotated[int | None, Parameter(converter=_count)]
AsJson = Annotated[bool, Parameter(help="Print one JSON value.")]
Reason = Annotated[str | None, Parameter(help="Why, for the audit.")]
Yes = Annotated[bool, Parameter(name=("--yes", "-y"), help="Do not ask, even on a terminal.")]
Patterns = Annotated[tuple[str, ...], Parameter(metavar="PATTERN")]
Labels = Annotated[tuple[str, ...], Parameter(metavar="KEY=VALUE")]
Url = Annotated[str | None, Parameter(metavar="URL")]


def confirm(question: str) -> None:
    print(visible(question), "[y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise PinfoldError("that was not a yes, so nothing was changed")


def seconds(text: str, option: str) -> int:
    length = parse_duration(text)
    if length is None:
        raise UsageError(f"{option} takes a length of time, such as 90s, 15m, 12h or 30d: {text!r}")
    return round(length)


def lifetime(text: str) -> int:
    """For --expires, where whoever types 90 does not mean seconds."""
    length = seconds(text, "--expires")
    if text.strip()[-1].isdigit():
        raise UsageError(f"--expires needs a unit, as in {text}d")
    return length


def pairs(items: Iterable[str], option: str) -> list[tuple[str, str]]:
    """Each `KEY=VALUE`, split at its first `=`."""
    split = [(item, *item.partition("=")) for item in items]
    for item, key, _, value in split:
        if not (key and value):
            raise UsageError(f"{option} takes a name, `=` and a value: {item!r}")
    return [(key, value) for _, key, _, value in split]


def mapping(items: Iterable[str], option: str) -> dict[str, str]:
    values: dict[str, str] = {}
    for key, value in pairs(items, option):
        if values.setdefault(key, value) != value:
            raise UsageError(f"{option} gives {key!r} two values")
    return values
