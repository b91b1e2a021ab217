"""The entry point: finds the command, loads it alone, and turns its outcome into an exit status.

Importing cyclopts takes most of a command's start, so the overview and `--version` do without it.
"""

import io
import os
import sys
from collections.abc import Iterable, Sequence

from pinfold.cli import output
from pinfold.cli.output import UsageError
from pinfold.cli.table import COMMANDS, SECTIONS
from pinfold.errors import PinfoldError

DONE, FAILED, WRONG_USAGE, INTERRUPTED = 0, 1, 2, 130

_ABOUT = """\
Usage: pinfold COMMAND [ARGUMENTS] [--json]

Pinfold decides which agents and tools your agents may call."""
_HINTS = """\
`pinfold COMMAND --help` has each command's options and an example.
Commands find the registry through PINFOLD_URL and PINFOLD_TOKEN."""


def main(argv: Sequence[str] | None = None) -> int:
    _prepare_streams()
    try:
        try:
            return _dispatch(list(sys.argv[1:] if argv is None else argv))
        finally:
            sys.stdout.flush()
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        _discard_output()
    except UsageError as error:
        output.error(str(error))
        return WRONG_USAGE
    except PinfoldError as error:
        output.error(str(error))
    except OSError as error:
        output.error(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except Exception as error:
        if os.environ.get("PINFOLD_DEBUG"):
            raise
        output.error(f"unexpected {type(error).__name__}: {error}\n  PINFOLD_DEBUG=1 shows where.")
    return FAILED


def _prepare_streams() -> None:
    for name in ("stdin", "stdout", "stderr"):
        stream = getattr(sys, name)
        if stream is None:  # whoever started us closed it
            setattr(sys, name, open(os.devnull, "r+"))  # noqa: PTH123, SIM115
        elif name != "stdin" and isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # not every terminal has every script


def _dispatch(words: list[str]) -> int:
    if words[:1] == ["help"]:
        words = [*words[1:], "--help"]
    for length in (2, 1):
        if (name := " ".join(words[:length])) in COMMANDS:
            from pinfold.cli.parser import run

            return run(name, words[length:]) or DONE

    family = [name for name in COMMANDS if [name.split()[0]] == words[:1]]
    match words[1:] if family else words:
        case ["--help" | "-h", *_]:
            print(_listing(family) if family else _overview())
        case ["--version"]:
            from importlib.metadata import version

            print(f"pinfold {version('pinfold')}")
        case []:
            print(_listing(family) if family else _overview(), file=sys.stderr)
            return WRONG_USAGE
        case _:
            raise UsageError(_unknown(words, family))
    return DONE


def _overview() -> str:
    sections = (f"{output.bold(title)}\n{_listing(names)}" for title, names in SECTIONS.items())
    return "\n\n".join([_ABOUT, *sections, _HINTS])


def _listing(names: Iterable[str]) -> str:
    return "\n".join(f"  {name:<16}{COMMANDS[name].summary}" for name in names)


def _unknown(words: list[str], family: list[str]) -> str:
    from difflib import get_close_matches

    if words[0].startswith("-"):
        return f"{words[0]} is no command. Options go after the command: see `pinfold --help`."
    if family:
        typed = " ".join(words[:2])
        return f"{typed!r} is no command. See `pinfold --help`, or try:\n{_listing(family)}"
    close = get_close_matches(" ".join(words[:2]), COMMANDS, 1) or get_close_matches(
        words[0], COMMANDS, 1
    )
    hint = f"Did you mean `pinfold {close[0]}`?" if close else "See `pinfold --help`."
    return f"{words[0]!r} is no command. {hint}"


def _discard_output() -> None:
    """The reader has gone, and Python would complain as it flushes on the way out."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
