"""YAML as JSON's data, read from libyaml's events.

Only JSON's own spellings make a number or a boolean, so `no`, `010`, `1:30` and `2024-01-01` stay
the text that was typed. A repeated key is an error, and aliases cannot blow a document up.
"""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import yaml

from pinfold.errors import InvalidInputError, LimitError
from pinfold.formats.canonical import Json, finite_float, too_deep
from pinfold.formats.limits import JSON_DEPTH, MIB, size_text

_ALIAS_GROWTH = 50
_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_DUMPER = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
_NUMBER = re.compile(r"(?:0|-0(?=[.eE])|-?[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_WORDS = {
    **dict.fromkeys(["true", "True", "TRUE"], True),
    **dict.fromkeys(["false", "False", "FALSE"], False),
    **dict.fromkeys(["null", "Null", "NULL", "~", ""]),
}


class _Anchored(NamedTuple):
    value: Any
    size: int
    height: int


def parse_yaml(text: str, *, limit: int, what: str) -> tuple[list[Any], dict[int, int]]:
    """The documents that are not empty, and the line of each mapping near their top, by `id()`."""
    room = min(limit, max(MIB, _ALIAS_GROWTH * len(text)))
    try:
        reader = _Reader(yaml.parse(text, _LOADER), room, what)
        return reader.documents(), reader.lines
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        place = f" (line {mark.line + 1}, column {mark.column + 1})" if mark else ""
        raise InvalidInputError(f"{what} is not valid YAML{place}: {error.problem}") from None
    except yaml.YAMLError:
        raise InvalidInputError(f"{what} is not JSON or YAML: it has control characters") from None


class _Reader:
    def __init__(self, events: Iterator[Any], room: int, what: str) -> None:
        self.lines: dict[int, int] = {}
        self._events = events
        self._room = room
        self._what = what
        self._anchors: dict[str, _Anchored] = {}
        self._size = 0  # so far, with aliases expanded
        self._deepest = 0

    def documents(self) -> list[Any]:
        documents = []
        for event in self._events:
            if type(event) is yaml.DocumentStartEvent:
                self._anchors.clear()
                documents.append(self._value(next(self._events), 0))
        return [document for document in documents if document is not None]

    def _value(self, event: Any, depth: int) -> Any:
        if type(event) is yaml.AliasEvent:
            return self._alias(event, depth)
        if event.anchor is None:
            return self._node(event, depth)
        size, deepest, self._deepest = self._size, self._deepest, depth
        value = self._node(event, depth)
        self._anchors[event.anchor] = _Anchored(value, self._size - size, self._deepest - depth)
        self._deepest = max(deepest, self._deepest)
        return value

    def _node(self, event: Any, depth: int) -> Any:
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            raise self._error(event, "tags are not supported; quote text that begins with `!`")
        if type(event) is yaml.ScalarEvent:
            self._size += len(event.value) + 1
            return event.value if event.style or event.tag else self._plain(event)
        self._size += 2
        line = event.start_mark.line + 1
        self._descend(depth + 1)
        if type(event) is yaml.MappingStartEvent:
            mapping = self._mapping(depth + 1)
            if depth <= 2:
                self.lines[id(mapping)] = line
            return mapping
        items = []
        while type(event := next(self._events)) is not yaml.SequenceEndEvent:
            items.append(self._value(event, depth + 1))
        return items

    def _plain(self, event: Any) -> Any:
        text = event.value
        if text in _WORDS:
            return _WORDS[text]
        if not (number := _NUMBER.fullmatch(text)):
            return text
        try:
            return finite_float(text) if number.lastindex else int(text)
        except ValueError as error:
            raise self._error(event, f"{error}; if it is text, put it in quotes") from None

    def _mapping(self, depth: int) -> Json:
        members: Json = {}
        inherited: Json = {}
        while type(key := next(self._events)) is not yaml.MappingEndEvent:
            if type(key) is not yaml.ScalarEvent:
                raise self._error(key, "a key must be text; quote text that begins with `{`")
            if not key.style and key.value != key.value.strip():
                raise self._error(key, "a key begins or ends with a space that is not a plain one")
            self._size += len(key.value) + 1
            value = self._value(next(self._events), depth)
            if key.value == "<<" and not key.style:
                parents = value if isinstance(value, list) else [value]
                if inherited or not all(isinstance(parent, dict) for parent in parents):
                    raise self._error(key, "`<<` appears once, with a mapping or a list of them")
                for parent in reversed(parents):
                    inherited.update(parent)
            elif key.value in members:
                raise self._error(key, f"the key {key.value!r:.80} appears twice")
            else:
                members[key.value] = value
        return inherited | members if inherited else members

    def _alias(self, event: Any, depth: int) -> Any:
        if event.anchor not in self._anchors:
            raise self._error(event, "this alias has no anchor; quote text that begins with `*`")
        value, size, height = self._anchors[event.anchor]
        self._descend(depth + height)
        self._size += size
        if self._size > self._room:
            raise LimitError(
                f"{self._what} (line {event.start_mark.line + 1}): its aliases expand it "
                f"past the limit of {size_text(self._room)}"
            )
        return value

    def _descend(self, depth: int) -> None:
        if depth > JSON_DEPTH:
            raise too_deep(self._what)
        self._deepest = max(self._deepest, depth)

    def _error(self, event: Any, problem: str) -> yaml.MarkedYAMLError:
        return yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)


class _Dumper(_DUMPER):  # type: ignore[misc,valid-type]
    """Quotes whatever this reader, or one of YAML 1.1, would not take for text."""

    def ignore_aliases(self, data: Any) -> bool:
        return True


_Dumper.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(f"{_NUMBER.pattern}$"), None)


_Dumper.add_implicit_resolver("tag:yaml.org,2002:null", re.compile(r"\s|.*\s$", re.DOTALL), None)


def write_yaml(documents: list[Any], *, ascii_only: bool = False) -> str:
    text: str = yaml.dump_all(
        documents, Dumper=_Dumper, sort_keys=False, allow_unicode=not ascii_only, width=100
    )
    return text
