"""What a conversion changed and what stopped it, each by its path in the card."""

import re
from typing import Any

from pinfold.errors import InvalidInputError
from pinfold.formats.canonical import Json

_SHOWN_PROBLEMS = 100


class Report:
    def __init__(self) -> None:
        self.notes: list[str] = []
        self.problems: dict[str, str] = {}

    def note(self, path: str, text: str) -> None:
        self.notes.append(f"{path}: {text}")

    def problem(self, path: str, text: str) -> None:
        """The first problem at a path is the cause, and later ones only follow from it."""
        self.problems.setdefault(path, text)

    def raise_problems(self) -> None:
        if self.problems:
            lines = [f"{path}: {text}" for path, text in self.problems.items()]
            if len(lines) > _SHOWN_PROBLEMS:
                lines[_SHOWN_PROBLEMS:] = [f"and {len(lines) - _SHOWN_PROBLEMS} more"]
            raise InvalidInputError("the card is not usable:", lines)

    def members(self, value: Json, path: str) -> Json:
        """A copy without nulls, and with `snake_case` names, which protobuf allows, respelled."""
        members = {}
        for key, member in value.items():
            name = camel(key)
            if name != key and (name in value or name in members):
                self.problem(at(path, name), f"is spelled twice, also as {key!r:.80}")
            elif member is None:
                self.note(at(path, key), "dropped, as it is null")
            else:
                members[name] = member
                if name != key:
                    self.note(at(path, key), f"read as {name:.80}")
        return members


def camel(name: str) -> str:
    if "_" not in name:
        return name
    return re.sub(r"(?<=[a-z0-9])_([a-z])", lambda found: found[1].upper(), name)


def at(path: str, key: str | int) -> str:
    if isinstance(key, int):
        return f"{path}[{key}]"
    if not key.isprintable() or not 0 < len(key) <= 80:
        return f"{path}[{key[:80]!r}]"
    return f"{path}.{key}" if path else key


def simplified(word: Any) -> str:
    """`JSON-RPC`, `json_rpc` and `JSONRPC` are one word."""
    return re.sub(r"[^a-z0-9]", "", word.lower()) if isinstance(word, str) else ""
