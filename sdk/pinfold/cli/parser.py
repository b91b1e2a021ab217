"""Reads one command's arguments from its signature and docstring, with cyclopts."""

import inspect
import re
from collections.abc import Callable
from functools import wraps
from itertools import takewhile
from textwrap import dedent, indent
from typing import Any

from cyclopts import App, CycloptsError, Parameter, UnusedCliTokensError

from pinfold.cli.output import UsageError
from pinfold.cli.table import COMMANDS

HELP_FLAGS = ("--help", "-h")

_EXAMPLE = re.compile(r"^Examples?:\n((?: .*\n?)+)", re.MULTILINE)
_LINE_BREAK = re.compile(r"(?<=\S)\n(?: {8})?(?=\S)")  # in a paragraph, or in one of the `Args:`


def new_app(name: str, function: Callable[..., Any] | None = None) -> App:
    app = App(
        name=name,
        default_command=function,
        # What was typed is text, even if it looks like JSON; and no `--no-json` or `--empty-tool`.
        default_parameter=Parameter(
            negative=(), json_list=False, json_dict=False, show_default=_shown_default
        ),
        help_flags=HELP_FLAGS,
        help_format="plaintext",
        version_flags=(),  # `resolve` has a --version of its own
        result_action="return_value",
        print_error=False,
        exit_on_error=False,
        suppress_keyboard_interrupt=False,
    )
    app["--help"].show = False
    return app


def run(name: str, arguments: list[str]) -> int | None:
    command = COMMANDS[name]
    function = command.load()
    if any(word in HELP_FLAGS for word in takewhile("--".__ne__, arguments)):
        _print_help(name, function)
        return None
    try:
        with command.naming_extra():
            status: int | None = new_app(f"pinfold {name}", function)(arguments)
    except CycloptsError as error:
        raise UsageError(f"{_explained(error)}\n  See `pinfold {name} --help`.") from None
    return status


def _explained(error: CycloptsError) -> str:
    if isinstance(error, UnusedCliTokensError) and error.unused_tokens:
        advice = (
            "Quote a value that has spaces or a *, and repeat an option for each of its values."
        )
        return f"{error.unused_tokens[0]!r} is one argument too many. {advice}"
    return str(error)


def _print_help(name: str, function: Callable[..., Any]) -> None:
    """The prose flows to the terminal's width. The examples stay as they are, to be pasted."""
    docstring = inspect.getdoc(function) or ""
    example = _EXAMPLE.search(docstring)
    described = wraps(function)(lambda: None)
    described.__doc__ = _LINE_BREAK.sub(" ", _EXAMPLE.sub("", docstring))
    new_app(f"pinfold {name}", described).help_print([])
    if example:
        print(f"\nExample:\n{indent(dedent(example[1]), '  ').rstrip()}")


def _shown_default(value: Any) -> str | None:
    if value is None or value is False or value == ():
        return None
    return " ".join(value) if isinstance(value, tuple) else str(value)
