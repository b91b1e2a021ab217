"""Reads one command's arguments from its signature and docstring, with cyclopts."""

import inspect
from collections.abc import Callable
from textwrap import indent
from typing import Any

from cyclopts import App, CycloptsError, Parameter

from pinfold.cli.output import UsageError
from pinfold.cli.table import COMMANDS

HELP_FLAGS = ("--help", "-h")


def new_app(name: str, function: Callable[..., Any] | None = None) -> App:
    return App(
        name=name,
        default_command=function,
        # What was typed is text, even if it looks like JSON; and no `--no-json` or `--empty-tool`.
        default_parameter=Parameter(negative=(), json_list=False, json_dict=False),
        help_flags=HELP_FLAGS,
        help_format="plaintext",
        version_flags=(),  # `resolve` has a --version of its own
        result_action="return_value",
        print_error=False,
        exit_on_error=False,
        suppress_keyboard_interrupt=False,
    )


def run(name: str, arguments: list[str]) -> int | None:
    command = COMMANDS[name]
    function = command.load()
    app = new_app(f"pinfold {name}", function)
    if any(flag in arguments for flag in HELP_FLAGS):
        app.help_epilogue = _examples(function)
    try:
        with command.naming_extra():
            status: int | None = app(arguments)
    except CycloptsError as error:
        raise UsageError(f"{error}\n  See `pinfold {name} --help`.") from None
    return status


def _examples(function: Callable[..., Any]) -> str | None:
    """cyclopts leaves a docstring's `Example:` section out of the help."""
    from docstring_parser import parse

    examples = parse(inspect.getdoc(function) or "").examples
    text = "\n".join(filter(None, (x.snippet or x.description for x in examples)))
    return f"Example:\n{indent(text, '  ')}" if text else None
