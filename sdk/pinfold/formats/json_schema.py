"""Somebody else's JSON Schema, applied to somebody else's value, in bounded time and offline."""

import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import jsonschema_rs
import msgspec

from pinfold.errors import InvalidInputError, LimitError
from pinfold.formats import patterns
from pinfold.formats.canonical import Json
from pinfold.formats.limits import KIB, MIB, check_size, size_text

SCHEMA_BYTES = 256 * KIB
SCHEMA_REFERENCES = 1_000
SCHEMA_PATTERNS = 100
# At worst, each part of a schema meets each part of a value, and each pattern reads all its text.
CHECK_STEPS = 100_000_000

# A verdict is memoised across references, but an explanation visits every path to every value.
_EXPLAINED_NODES = 10_000
_EXPLAINED_WORK = 16 * MIB  # the schema's nodes times the value's bytes
_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
_MULTIPLYING = (*_REFERENCES, "anyOf", "oneOf", "not", "if")  # what an explanation may leave out

_PROSE = frozenset({"title", "description", "examples", "$comment"})
_SCHEMA_MAPS = frozenset(
    {"properties", "patternProperties", "dependentSchemas", "dependencies", "$defs", "definitions"}
)
_SCHEMA_HOLDERS = frozenset(
    {"allOf", "anyOf", "oneOf", "not", "if", "then", "else", "contains", "contentSchema"}
    | {"items", "prefixItems", "additionalItems", "unevaluatedItems"}
    | {"additionalProperties", "unevaluatedProperties", "propertyNames"}
)


class Schema:
    """Draft 2020-12, or the draft that `$schema` names. `format` is only an annotation."""

    def __init__(self, document: Json, what: str) -> None:
        self._document = document
        self._validators: dict[tuple[bool, tuple[str, ...]], jsonschema_rs.Validator] = {}
        try:
            check_size(len(msgspec.json.encode(document)), SCHEMA_BYTES, what)
            of_values, of_names = _patterns(document, what)
            self._parts = _count(document)
            self._patterns = len(of_values) + len(of_names)
            self._backtracks = any(map(patterns.backtracks, of_values))
            self._breadth = sum(map(patterns.breadth, of_values))
            self._breadth_of_names = sum(map(patterns.breadth, of_names))
            self._validator(self._backtracks)
        except (ValueError, TypeError) as error:
            raise InvalidInputError(f"{what} is not usable: {_cause(error)}") from None

    def problem(self, value: Any) -> str | None:
        """What is wrong with the value, or None."""
        try:
            size = len(msgspec.json.encode(value))
            metered = self._backtracks or self._breadth * size > patterns.STEPS
            if self._is_too_much(value, size, metered):
                return "the value is too large to check against so large a schema"
            patterns.spent.set(0)
            valid = self._validator(metered).is_valid(value)
            if patterns.spent.get() > patterns.STEPS:
                limit = size_text(patterns.BACKTRACKED_TEXT)
                around = f": those with look-around have a limit of {limit}" * self._backtracks
                return f"the value has too much text to check against the schema's patterns{around}"
            return None if valid else self._explain(value, size, metered)
        except (ValueError, TypeError, RecursionError) as error:
            return f"the value is not JSON: {error}"

    def _is_too_much(self, value: Any, size: int, metered: bool) -> bool:
        # A value has fewer parts than bytes, so most need no counting.
        most = patterns.METERED_CALLS
        if metered and self._patterns * size > most and self._patterns * _count(value) > most:
            return True
        # `patternProperties` cannot be metered as it runs.
        if self._breadth_of_names * size > patterns.STEPS:
            names = sum(len(name) for node in _objects(value) for name in node)
            if self._breadth_of_names * names > patterns.STEPS:
                return True
        steps = CHECK_STEPS - self._patterns * size
        return self._parts * size > steps and self._parts * _count(value) > steps

    def _explain(self, value: Any, size: int, metered: bool) -> str:
        patterns.spent.set(0)
        nodes = self._expanded_nodes
        cheap = nodes is not None and nodes * size <= _EXPLAINED_WORK
        try:
            self._validator(metered, ignoring=() if cheap else _MULTIPLYING).validate(value)
        except jsonschema_rs.ValidationError as error:
            return _cause(error)
        return "the value does not match the schema"

    def _validator(self, metered: bool, ignoring: tuple[str, ...] = ()) -> jsonschema_rs.Validator:
        if (metered, ignoring) not in self._validators:
            keywords: dict[str, Any] = dict.fromkeys(ignoring, _Ignored)
            if metered:
                keywords["pattern"] = patterns.Metered
            self._validators[metered, ignoring] = jsonschema_rs.validator_for(
                self._document,
                offline=True,
                validate_formats=False,
                mask="the value",
                pattern_options=patterns.LINEAR,
                keywords=keywords or None,
            )
        return self._validators[metered, ignoring]

    @cached_property
    def _expanded_nodes(self) -> int | None:
        """The schema's size with references written out; None if that is large or unknown."""
        stack, count = [self._document], 0
        while stack:
            for node in _objects(stack.pop()):
                count += 1
                if count > _EXPLAINED_NODES or ("$id" in node and node is not self._document):
                    return None
                for reference in _texts(node, *_REFERENCES):
                    local = re.fullmatch(r"#/(\$defs|definitions)/([\w.-]+)", reference)
                    if not local or local[2] not in self._document.get(local[1], ()):
                        return None
                    stack.append(self._document[local[1]][local[2]])
        return count


def without_prose(schema: Any) -> Any:
    """A schema without what only a reader sees. A property that is named `title` stays."""
    if isinstance(schema, list):
        return [without_prose(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    plain: Json = {}
    for keyword, value in schema.items():
        if keyword in _SCHEMA_MAPS and isinstance(value, dict):
            plain[keyword] = {name: without_prose(member) for name, member in value.items()}
        elif keyword in ("required", "enum", "type") and isinstance(value, list):
            plain[keyword] = sorted(value, key=repr)  # sets, which some servers list in any order
        elif keyword not in _PROSE:
            plain[keyword] = without_prose(value) if keyword in _SCHEMA_HOLDERS else value
    return plain


class _Ignored:
    def __init__(self, parent: Json, value: Any, path: list[str | int]) -> None:
        pass

    def validate(self, instance: Any) -> None:
        pass


def _patterns(document: Json, what: str) -> tuple[list[str], list[str]]:
    """Those for values, and those for names. A schema that would be slow to compile is refused."""
    references, of_values, of_names = 0, list[str](), list[str]()
    for node in _objects(document):
        references += len(_texts(node, *_REFERENCES))
        of_values.extend(_texts(node, "pattern"))
        if isinstance(keyed := node.get("patternProperties"), dict):
            of_names.extend(keyed)
    if references > SCHEMA_REFERENCES:
        raise LimitError(f"{what} has more than the limit of {SCHEMA_REFERENCES} references")
    if len({*of_values, *of_names}) > SCHEMA_PATTERNS:
        raise LimitError(f"{what} has more than the limit of {SCHEMA_PATTERNS} patterns")
    return of_values, of_names


def _objects(value: Any) -> Iterator[Json]:
    """Every object, not only those where a schema belongs: a reference can point at any."""
    stack = [value]
    while stack:
        item = stack.pop()
        if isinstance(item, dict):
            yield item
            stack.extend(item.values())
        elif isinstance(item, list):
            stack.extend(item)


def _count(value: Any) -> int:
    """How many values, itself included, a JSON value holds."""
    count, level = 0, [value]
    while level:
        count += len(level)
        containers = (item for item in level if isinstance(item, dict | list | tuple))
        level = [x for item in containers for x in (item.values() if type(item) is dict else item)]
    return count


def _texts(node: Json, *keywords: str) -> list[str]:
    return [node[keyword] for keyword in keywords if isinstance(node.get(keyword), str)]


def _cause(error: Exception) -> str:
    if not isinstance(error, jsonschema_rs.ValidationError):
        return str(error)[:500]
    place = "/".join(map(str, error.instance_path))
    return f"{place}: {error.message}"[:500] if place else error.message[:500]
