"""Options that several commands take, and the reading of their values."""

import re
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, Token

from pinfold.cli.output import UsageError
from pinfold.errors import PinfoldError
from pinfold.formats.limits import check_size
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

_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3_600, "d": 86_400, "w": 604_800}


def read_input(path: Path, limit: int) -> bytes:
    """A file's bytes, or standard input's for `-`. An endless one is refused at the limit."""
    if str(path) == "-":
        data = sys.stdin.buffer.read(limit + 1)
    else:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    check_size(len(data), limit, str(path))
    return data


def confirm(question: str) -> None:
    print(visible(question), "[y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise PinfoldError("that was not a yes, so nothing was changed")


def seconds(text: str, option: str) -> int:
    match = re.fullmatch(r"([0-9]{1,9})([smhdw]?)", text.strip())
    if not match:
        raise UsageError(f"{option} takes a length of time, such as 90s, 15m, 12h or 30d: {text!r}")
    return int(match[1]) * _SECONDS[match[2]]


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
