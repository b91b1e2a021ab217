"""MCP tool definitions: what we accept, how arguments are checked, and what counts as a change."""

from collections import Counter
from collections.abc import Callable
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from pinfold.errors import InvalidInputError
from pinfold.formats.canonical import SAFE_INTEGER, Json, canonical, check_depth, structure
from pinfold.formats.json_schema import Schema, without_prose

ArgumentChecker = Callable[[Any], str | None]

_SCHEMAS = ("inputSchema", "outputSchema")


class _Named(Struct):
    name: Annotated[str, Meta(min_length=1, max_length=128, pattern=r"^[^\x00-\x1f\x7f]+$(?!\n)")]


class _Hints(Struct, rename="camel"):
    title: str | None = None
    read_only_hint: bool | None = None
    destructive_hint: bool | None = None
    idempotent_hint: bool | None = None
    open_world_hint: bool | None = None


class _Icon(Struct, rename="camel"):
    src: str
    mime_type: str | None = None
    sizes: list[str] | None = None
    theme: Literal["light", "dark"] | None = None


class _Definition(_Named, rename="camel"):
    """The members that clients rely on: a wrong type in one tool makes them refuse a whole list."""

    input_schema: Json
    output_schema: Json | None = None
    title: str | None = None
    description: str | None = None
    annotations: _Hints | None = None
    icons: list[_Icon] | None = None
    execution: Json | None = None
    meta: Json | None = msgspec.field(default=None, name="_meta")


def read_tool_list(definitions: Any) -> list[Json]:
    """A server's tools, each with a name of its own. Only those chosen need `check_definition`.

    They are kept as they came, except for integers such as 2**64 - 1, which servers give as bounds
    and which canonical JSON lacks. These become the nearest double, as they do in JavaScript.
    """
    check_depth(definitions, "the list of tools")
    names = Counter(tool.name for tool in structure(definitions, list[_Named], "the list of tools"))
    if twice := [repr(name) for name, count in names.items() if count > 1]:
        raise InvalidInputError(f"more than one tool is named {', '.join(twice[:5])}")
    try:
        return [_with_doubles(definition) for definition in definitions]
    except OverflowError:
        raise InvalidInputError("the list of tools holds a number that is too large") from None


def check_definition(definition: Any) -> None:
    name = structure(definition, _Named, "a tool's definition").name
    check_depth(definition, f"the tool {name!r}")
    input_schema = structure(definition, _Definition, f"the tool {name!r}").input_schema
    if input_schema.get("type") != "object":
        raise InvalidInputError(f'the inputSchema of the tool {name!r} must have "type": "object"')
    for member in _SCHEMAS:
        if definition.get(member) is not None:
            Schema(definition[member], f"the {member} of the tool {name!r}")


def argument_checker(definition: Json) -> ArgumentChecker:
    """A function that says what is wrong with a call's arguments, without quoting their values."""
    what = f"the inputSchema of the tool {definition['name']!r}"
    return Schema(definition["inputSchema"], what).problem


def same_schemas(a: Json, b: Json) -> bool:
    """Whether two definitions take and return the same values, whatever their prose says."""
    return all(
        a.get(member) is b.get(member) or _meaning(a.get(member)) == _meaning(b.get(member))
        for member in _SCHEMAS
    )


def _meaning(schema: Any) -> bytes:
    plain = without_prose(schema)
    try:
        return canonical(plain)
    except InvalidInputError:  # a probe may bring what could never have been approved
        return msgspec.json.encode(ascii(plain))


def _with_doubles(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_doubles(member) for key, member in value.items()}
    if isinstance(value, list):
        return [_with_doubles(item) for item in value]
    return float(value) if isinstance(value, int) and abs(value) > SAFE_INTEGER else value
