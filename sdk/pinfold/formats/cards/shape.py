"""Fits loosely written JSON to the card's model, reporting each difference."""

from typing import Any

from pinfold.formats.canonical import Json
from pinfold.formats.cards import model
from pinfold.formats.cards.model import Field, Message, fields
from pinfold.formats.cards.report import Report, at, simplified

# The specification requires these, yet a caller can do without them.
_DISPENSABLE = {
    model.AgentCard: {"description", "capabilities", "skills", "supportedInterfaces"},
    model.Provider: {"organization", "url"},
    model.Skill: {"description", "tags"},
    model.AuthorizationCodeFlow: {"scopes"},
    model.ClientCredentialsFlow: {"scopes"},
    model.DeviceCodeFlow: {"scopes"},
}
_KINDS = {str: "text", bool: "true or false", list: "a list", dict: "an object"}


def fit(value: Any, message: type[Message], path: str, report: Report) -> Json:
    if not isinstance(value, dict):
        report.problem(path, "must be an object")
        return {}
    known, fitted = fields(message), {}
    for name, member in report.members(value, path).items():
        if field := known.get(name):
            is_right = field.container is None and type(member) is field.item
            fitted[name] = member if is_right else _fit_field(member, field, at(path, name), report)
        elif member and _is_about_security(name, message):
            report.problem(at(path, name), "is misspelt or misplaced, and is about security")
        else:
            report.note(at(path, name), "dropped, as A2A 1.0 has no such field")
    for name, field in known.items():
        if not field.required:
            continue
        if name not in _DISPENSABLE.get(message, ()):
            if fitted.get(name, "") == "":
                report.problem(at(path, name), "is missing")
        elif name not in fitted:
            fitted[name] = (field.container or (dict if field.is_message else str))()
            report.note(at(path, name), "was missing, and is now empty")
    return fitted


def _is_about_security(name: str, message: type[Message]) -> bool:
    word = simplified(name)
    return word.startswith(("securitysch", "securityreq")) or (
        word in ("security", "authentication") and "securityRequirements" in fields(message)
    )


def _fit_field(value: Any, field: Field, path: str, report: Report) -> Any:
    if field.container is None:
        return _fit_item(value, field, path, report)
    if not isinstance(value, field.container):
        report.problem(path, f"must be {_KINDS[field.container]}")
        return field.container()
    if isinstance(value, dict):
        return {key: _fit_item(item, field, at(path, key), report) for key, item in value.items()}
    assert isinstance(value, list)
    return [
        item if type(item) is field.item else _fit_item(item, field, at(path, place), report)
        for place, item in enumerate(value)
    ]


def _fit_item(value: Any, field: Field, path: str, report: Report) -> Any:
    if field.is_message:
        return fit(value, field.item, path, report)
    if field.item is Any or type(value) is field.item:
        return value
    if type(value) is int and field.name in ("id", "version", "tags"):
        report.note(path, "the number is now text")
        return str(value)
    if field.item is str and isinstance(value, int | float):
        # The parser has already lost the difference between 1.1 and 1.10.
        report.problem(path, "must be text: put it in quotes")
    else:
        report.problem(path, f"must be {_KINDS[field.item]}")
    return field.item()
