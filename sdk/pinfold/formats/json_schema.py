"""Somebody else's JSON Schema, applied to somebody else's value, in bounded time and offline."""

import re
from collections.abc import Iterator
from contextvars import ContextVar
from functools import cached_property, lru_cache
from typing import Any

import jsonschema_rs
import msgspec

from pinfold.errors import InvalidInputError, LimitError
from pinfold.formats.canonical import Json
from pinfold.formats.limits import KIB, MIB, check_size, size_text

SCHEMA_BYTES = 256 * KIB
SCHEMA_REFERENCES = 1_000
SCHEMA_PATTERNS = 100
# Look-around and back-references need an engine that is not linear, so it gets little to read.
BACKTRACKED_TEXT = 16 * KIB
# At worst, each part of a schema meets each part of a value, and each pattern reads all its text.
CHECK_STEPS = 100_000_000

_LINEAR = jsonschema_rs.RegexOptions(size_limit=8 * MIB)
_BACKTRACKING = jsonschema_rs.FancyRegexOptions(backtrack_limit=20_000, size_limit=8 * MIB)
_BACKTRACKS = re.compile(r"\(\?<?[=!]|\\[1-9k]")
_backtracked: ContextVar[int] = ContextVar("backtracked", default=0)

# A verdict is memoised across references, but an explanation visits every path to every value.
_EXPLAINED_NODES = 10_000
_EXPLAINED_WORK = 16 * MIB  # the schema's nodes times the value's bytes
_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")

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
        try:
            check_size(len(msgspec.json.encode(document)), SCHEMA_BYTES, what)
            self._patterns = _check_counts(document, what)
            self._parts = _count(document)
            self._backtracks = any(_BACKTRACKS.search(pattern) for pattern in self._patterns)
            self._validator = self._compile()
        except (ValueError, TypeError) as error:
            raise InvalidInputError(f"{what} is not usable: {_cause(error)}") from None

    def problem(self, value: Any) -> str | None:
        """What is wrong with the value, or None."""
        try:
            size = len(msgspec.json.encode(value))
            if self._is_too_much(value, size):
                return "the value is too large to check against so large a schema"
            if not self._backtracks:
                return None if self._validator.is_valid(value) else self._explain(value, size)
            _backtracked.set(0)
            valid = self._validator.is_valid(value)
            if _backtracked.get() > BACKTRACKED_TEXT:
                limit = size_text(BACKTRACKED_TEXT)
                return f"the text under patterns with look-around is past the limit of {limit}"
            _backtracked.set(0)
            return None if valid else self._explain(value, size)
        except (ValueError, TypeError, RecursionError) as error:
            return f"the value is not JSON: {error}"

    def _is_too_much(self, value: Any, size: int) -> bool:
        steps = CHECK_STEPS - len(self._patterns) * size
        # A value has fewer parts than bytes, so most need no counting.
        return self._parts * size > steps and self._parts * _count(value) > steps

    def _explain(self, value: Any, size: int) -> str:
        nodes = self._expanded_nodes
        cheap = nodes is not None and nodes * size <= _EXPLAINED_WORK
        try:
            (self._validator if cheap else self._outline).validate(value)
        except jsonschema_rs.ValidationError as error:
            return _cause(error)
        return "the value does not match the schema"

    def _compile(self, ignoring: tuple[str, ...] = ()) -> jsonschema_rs.Validator:
        keywords: dict[str, Any] = dict.fromkeys(ignoring, _Ignored)
        if self._backtracks:
            keywords["pattern"] = _MeteredPattern
        return jsonschema_rs.validator_for(
            self._document,
            offline=True,
            validate_formats=False,
            mask="the value",
            pattern_options=_LINEAR,
            keywords=keywords or None,
        )

    @cached_property
    def _outline(self) -> jsonschema_rs.Validator:
        """The schema without the keywords through which an explanation can multiply."""
        return self._compile(ignoring=(*_REFERENCES, "anyOf", "oneOf", "not", "if"))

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


class _MeteredPattern:
    """The `pattern` keyword, counting the text that it gives to the backtracking engine."""

    def __init__(self, parent: Json, pattern: str, path: list[str | int]) -> None:
        self._pattern = pattern
        self._metered = _BACKTRACKS.search(pattern) is not None
        self._validator = _pattern_validator(pattern, self._metered)

    def validate(self, instance: Any) -> None:
        if not isinstance(instance, str):
            return
        if self._metered:
            _backtracked.set(_backtracked.get() + len(instance) + 8)
        if _backtracked.get() > BACKTRACKED_TEXT or not self._validator.is_valid(instance):
            raise ValueError(f"the value does not match the pattern {self._pattern}")


@lru_cache(maxsize=SCHEMA_PATTERNS)
def _pattern_validator(pattern: str, backtracking: bool) -> jsonschema_rs.Validator:
    options = _BACKTRACKING if backtracking else _LINEAR
    return jsonschema_rs.validator_for({"pattern": pattern}, pattern_options=options, offline=True)


def _check_counts(document: Json, what: str) -> list[str]:
    """Refuse a schema that would be slow to compile, and return its patterns."""
    references, patterns = 0, list[str]()
    for node in _objects(document):
        references += len(_texts(node, *_REFERENCES))
        patterns.extend(_texts(node, "pattern"))
        if isinstance(keyed := node.get("patternProperties"), dict):
            patterns.extend(keyed)
    if references > SCHEMA_REFERENCES:
        raise LimitError(f"{what} has more than the limit of {SCHEMA_REFERENCES} references")
    if len(set(patterns)) > SCHEMA_PATTERNS:
        raise LimitError(f"{what} has more than the limit of {SCHEMA_PATTERNS} patterns")
    return patterns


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
