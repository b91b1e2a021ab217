"""Results go to standard output, and notes to standard error.

Whatever is printed here passes through `visible`, so nobody's text can act on the terminal.
"""

import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import zip_longest
from typing import Any, TextIO

from pinfold.formats.visible import visible

BOLD, DIM, RED, GREEN, YELLOW = "1", "2", "31", "32", "33"
_COLOURS = {
    **dict.fromkeys(["approved", "active", "ok"], GREEN),
    **dict.fromkeys(["pending", "warning"], YELLOW),
    **dict.fromkeys(["revoked", "rejected", "fault"], RED),
    **dict.fromkeys(["withdrawn", "retired", "expired", "skipped"], DIM),
}
_TOKEN = re.compile(r"(pf_[a-z0-9-]+_)[0-9a-f]{16,}")


class UsageError(Exception):
    """The command line makes no sense, whatever the registry holds. The exit status is 2."""


def line(text: str = "", style: str | None = None) -> None:
    """One line of a result. A line break in it is spelled out, as any control character is."""
    print(_styled(visible(text), style, sys.stdout))


def prose(text: str, indent: int) -> None:
    """Text of several lines. The indent keeps it from passing for our own."""
    for part in text.removesuffix("\n").split("\n") if text else ():
        line(" " * indent + part)


def heading(text: str) -> None:
    print(f"\n{bold(visible(text))}")


def note(text: str) -> None:
    sys.stdout.flush()  # keeps the order where both streams go to one place
    print(visible(text), file=sys.stderr)


def error(text: str) -> None:
    # People do paste a token where a name belongs, and errors end up in CI logs.
    text = _TOKEN.sub(r"\1...", text)
    first, *rest = (visible(part) for part in text.split("\n"))
    label = _styled("error:", RED, sys.stderr)
    print(
        f"{label} {first}", *(f"  {x.removeprefix('  ')}" for x in rest), sep="\n", file=sys.stderr
    )


def print_json(value: Any, *, indent: int = 2) -> None:
    """Anything that msgspec can encode, as ASCII: that is exact, and harmless on a terminal."""
    import json

    import msgspec

    print(msgspec.json.format(json.dumps(msgspec.to_builtins(value)), indent=indent))


def table(headers: Sequence[str], rows: Iterable[Sequence[object]], indent: int = 0) -> None:
    """Aligned columns, a row a line however narrow the terminal, so that `grep` works."""
    from rich.cells import cell_len

    cells = [[_cell(value) for value in row] for row in rows]
    if headers:
        cells.insert(0, [header.upper() for header in headers])
    widths = [max(map(cell_len, column)) for column in zip_longest(*cells, fillvalue="")]
    coloured = _has_colour(sys.stdout)
    for number, row in enumerate(cells):
        text = "  ".join(
            (_styled(cell, _COLOURS.get(cell), sys.stdout) if coloured else cell)
            + " " * (width - cell_len(cell))
            for cell, width in zip(row, widths, strict=False)
        ).rstrip()
        print(" " * indent + (bold(text) if headers and not number else text))


def fields(values: Mapping[str, object], indent: int = 0) -> None:
    """A label and a value on each line. Those without a value are left out."""
    table((), [(label, value) for label, value in values.items() if _cell(value) != "-"], indent)


@contextmanager
def working(text: str) -> Iterator[None]:
    """A spinner and the time taken, on a terminal, once the work has proved slow."""
    if not sys.stderr.isatty():
        yield
        return
    from threading import Event, Thread

    finished = Event()

    def spin() -> None:
        if not finished.wait(0.4):
            from rich.console import Console
            from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

            columns = SpinnerColumn(), TextColumn("{task.description}", markup=False)
            console = Console(stderr=True)
            with Progress(
                *columns,
                TimeElapsedColumn(),
                console=console,
                transient=True,
                redirect_stdout=False,
            ) as progress:
                progress.add_task(visible(text))
                finished.wait()

    spinner = Thread(target=spin, daemon=True)
    spinner.start()
    try:
        yield
    finally:
        finished.set()
        spinner.join()


def is_interactive() -> bool:
    return sys.stdin.isatty() and sys.stderr.isatty()


def count(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def bold(text: str) -> str:
    return _styled(text, BOLD, sys.stdout)


def _cell(value: object) -> str:
    match value:
        case bool():
            value = "yes" if value else "no"
        case list() | tuple():
            value = ", ".join(map(str, value))
        case dict():
            value = ", ".join(f"{key}={item}" for key, item in value.items())
    return "-" if value in (None, "") else visible(str(value))


def _styled(text: str, style: str | None, stream: TextIO) -> str:
    return f"\x1b[{style}m{text}\x1b[0m" if style and _has_colour(stream) else text


def _has_colour(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
