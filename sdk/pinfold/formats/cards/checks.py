"""What must hold of a card beyond its shape."""

import re
from typing import Any

from pinfold.formats.canonical import SAFE_INTEGER, Json
from pinfold.formats.cards.interfaces import NOT_AN_ENDPOINT, endpoint
from pinfold.formats.cards.report import Report, at
from pinfold.formats.versions import VERSION, VERSION_LENGTH

_NAME = re.compile(r"[^\x00-\x1f\x7f-\x9f]{1,256}")
_SURROGATE = re.compile(r"[\ud800-\udfff]")
# Protobuf reads 100 nested messages, and a level of JSON takes three.
_PARAMS_DEPTH = 30


def check_values(value: Any, path: str, report: Report) -> None:
    """Parsers let through, and callers can pass, values that have no bytes to sign."""
    if isinstance(value, str):
        if not value.isascii() and _SURROGATE.search(value):
            report.problem(path, "holds half of a surrogate pair, which is not Unicode")
    elif isinstance(value, dict):
        for key, member in value.items():
            if not isinstance(key, str) or _SURROGATE.search(key):
                report.problem(at(path, str(key)), "is a key that is not Unicode text")
            else:
                check_values(member, at(path, key), report)
    elif isinstance(value, list):
        for place, item in enumerate(value):
            check_values(item, at(path, place), report)
    elif not isinstance(value, int | float | None):
        report.problem(path, f"is a {type(value).__name__}, which JSON cannot hold")


def check_content(card: Json, report: Report) -> None:
    """The card has the model's shape, though a required field may be missing."""
    name, version = card.get("name", ""), card.get("version", "")
    if not _NAME.fullmatch(name) or name.isspace():
        report.problem("name", "must be 1 to 256 characters on one line, not all of them spaces")
    if not VERSION.fullmatch(version) or version.isspace():
        report.problem("version", f"must be at most {VERSION_LENGTH} characters, without @ or /")
    if "\0" in card["description"]:
        report.problem("description", "holds a NUL character")
    if not card["supportedInterfaces"] and not report.problems:
        report.problem("supportedInterfaces", "is empty: callers need an address")
    for place, interface in enumerate(card["supportedInterfaces"]):
        if not endpoint(interface):
            report.problem(f"supportedInterfaces[{place}].url", NOT_AN_ENDPOINT)
    for name, scheme in card.get("securitySchemes", {}).items():
        flows = scheme.get("oauth2SecurityScheme", {}).get("flows", {})
        if len(scheme) != 1 or (len(flows) > 1 and not report.problems):
            report.problem(at("securitySchemes", name), "must be one scheme, with at most one flow")
    for place, extension in enumerate(card["capabilities"].get("extensions", ())):
        if "params" in extension:
            _check_params(extension["params"], f"capabilities.extensions[{place}].params", report)


def _check_params(value: Any, path: str, report: Report, depth: int = 1) -> None:
    """An extension's parameters are the only place in a card where any JSON may stand."""
    if isinstance(value, dict | list):
        if depth > _PARAMS_DEPTH:
            report.problem(path, f"is nested deeper than the {_PARAMS_DEPTH} levels A2A can carry")
            return
        for key, member in value.items() if isinstance(value, dict) else enumerate(value):
            if not isinstance(member, str):
                _check_params(member, at(path, key), report, depth + 1)
    elif not isinstance(value, int | float):
        check_values(value, path, report)
    elif not abs(value) <= SAFE_INTEGER:
        report.problem(path, "is a number too large for JSON to hold exactly: put it in quotes")
