"""Converts a card's security to 1.0. What cannot be carried over whole is an error."""

import itertools
import math
from typing import Any

from pinfold.formats.canonical import Json
from pinfold.formats.cards.authentication import take_authentication
from pinfold.formats.cards.model import Flows, Scheme, fields
from pinfold.formats.cards.report import Report, at, simplified
from pinfold.formats.cards.shape import fit

_OAUTH = "oauth2SecurityScheme"
_WRAPPERS = {
    "apikey": "apiKeySecurityScheme",
    "http": "httpAuthSecurityScheme",
    "bearer": "httpAuthSecurityScheme",
    "basic": "httpAuthSecurityScheme",
    "oauth2": _OAUTH,
    "openidconnect": "openIdConnectSecurityScheme",
    "mutualtls": "mtlsSecurityScheme",
}
_MOST_ALTERNATIVES = 25


def convert_security(card: Json, skills: list[Json], report: Report) -> None:
    """Rewrite, in place, the schemes and the requirements of the card and of its skills."""
    written = card.get("securitySchemes") or {}
    if not isinstance(written, dict):
        report.problem("securitySchemes", "must be an object of schemes by name")
        written = {}
    schemes: Json = {}
    variants: dict[str, list[str]] = {}
    for name, scheme in written.items():
        path = at("securitySchemes", name)
        split = _split_flows(name, _wrap(scheme, path, report), path, report)
        if any(other in written for other in split if other != name):
            report.problem(path, "has several OAuth flows: give each a scheme of its own")
        schemes |= {new: fit(one, Scheme, path, report) for new, one in split.items()}
        variants[name] = list(split)

    holders = [("", card), *((at("skills", place), skill) for place, skill in enumerate(skills))]
    for path, holder in holders:
        requirements = _take_requirements(holder, path, variants, report)
        requirements = take_authentication(holder, path, schemes, requirements, report)
        if requirements or "securityRequirements" in holder:
            holder["securityRequirements"] = requirements
    if schemes or "securitySchemes" in card:
        card["securitySchemes"] = schemes


def _wrap(written: Any, path: str, report: Report) -> Json:
    """Before 1.0 a scheme had a `type`. Now it sits inside a member named after that type."""
    if not isinstance(written, dict):
        report.problem(path, "must be an object")
        return {}
    scheme = report.members(written, path)
    wrappers = scheme.keys() & fields(Scheme).keys()
    kind = simplified(scheme.get("type"))
    if kind in _WRAPPERS:
        wrappers.add(_WRAPPERS[kind])
    if len(wrappers) != 1:
        kinds = "apiKey, http, oauth2, openIdConnect or mutualTLS"
        report.problem(path, f"cannot be converted: it must be exactly one of {kinds}")
        return {}
    [wrapper] = wrappers
    if wrapper not in scheme:
        del scheme["type"]
        if kind in ("bearer", "basic"):
            scheme.setdefault("scheme", kind)
        scheme = {wrapper: scheme}
        report.note(path, f"rewritten as {wrapper}")
    if isinstance(scheme[wrapper], dict):
        inner = scheme[wrapper] = report.members(scheme[wrapper], at(path, wrapper))
        if "in" in inner and "location" not in inner:
            inner["location"] = inner.pop("in")
            report.note(at(path, "in"), "renamed to location")
    return scheme


def _split_flows(name: str, scheme: Json, path: str, report: Report) -> dict[str, Json]:
    """A 1.0 scheme holds one OAuth flow, so each further flow gets a scheme of its own."""
    oauth = scheme.get(_OAUTH)
    if not isinstance(oauth, dict) or not isinstance(oauth.get("flows"), dict):
        return {name: scheme}
    flows = report.members(oauth["flows"], at(path, "flows"))
    known = [flow for flow in fields(Flows) if flow in flows]
    if not known or len(known) < len(flows):
        report.problem(at(path, "flows"), f"must hold flows among {', '.join(fields(Flows))}")
        return {name: scheme}
    names = [name, *(f"{name}-{flow}" for flow in known[1:])]
    for other, flow in zip(names[1:], known[1:], strict=True):
        report.note(at(at(path, "flows"), flow), f"moved to a scheme of its own, {other!r:.80}")
    return {
        new: {**scheme, _OAUTH: {**oauth, "flows": {flow: flows[flow]}}}
        for new, flow in zip(names, known, strict=True)
    }


def _take_requirements(
    holder: Json, path: str, variants: dict[str, list[str]], report: Report
) -> list[Json]:
    modern_path, legacy_path = at(path, "securityRequirements"), at(path, "security")
    modern = _requirements(holder.get("securityRequirements"), modern_path, variants, report)
    if "security" not in holder:
        return modern
    legacy = _requirements(holder.pop("security"), legacy_path, variants, report)
    if modern and legacy and _meaning(modern) != _meaning(legacy):
        report.problem(legacy_path, "contradicts securityRequirements: keep one of them")
    report.note(legacy_path, "moved to securityRequirements" if legacy else "dropped, being empty")
    return modern or legacy


def _requirements(
    written: Any, path: str, variants: dict[str, list[str]], report: Report
) -> list[Json]:
    if not written:
        return []
    if not isinstance(written, list):
        report.problem(path, "must be a list such as [{scheme: [scope]}]")
        return []
    requirements = []
    for place, requirement in enumerate(written):
        here = at(path, place)
        needs = _needs(requirement)
        if needs is None:
            report.problem(here, "must give a list of scopes for each scheme")
        elif unknown := [name for name in needs if name not in variants]:
            report.problem(here, f"names {unknown[0]!r:.80}, which securitySchemes lacks")
        elif math.prod(len(variants[name]) for name in needs) > _MOST_ALTERNATIVES:
            report.problem(here, "combines too many OAuth flows: give each a scheme of its own")
        else:
            choices = [
                {"schemes": dict(zip(names, needs.values(), strict=True))} if needs else requirement
                for names in itertools.product(*(variants[name] for name in needs))
            ]
            if choices != [requirement] and path.endswith("Requirements"):
                report.note(here, "rewritten in the form of 1.0")
            requirements += choices
    return requirements


def _needs(requirement: Any) -> dict[str, Json] | None:
    """Read `{"schemes": {"a": {"list": ["x"]}}}`, or `{"a": ["x"]}` as it was before 1.0."""
    if not isinstance(requirement, dict):
        return None
    if requirement.keys() == {"schemes"} and isinstance(requirement["schemes"], dict):
        requirement = requirement["schemes"]
    needs = {name: {"list": s} if isinstance(s, list) else s for name, s in requirement.items()}
    for scopes in needs.values():
        if not isinstance(scopes, dict) or scopes.keys() - {"list"}:
            return None
        if not isinstance(scopes.get("list", []), list):
            return None
    return needs


def _meaning(requirements: list[Json]) -> list[Json]:
    return [
        {name: scopes.get("list", []) for name, scopes in requirement.get("schemes", {}).items()}
        for requirement in requirements
    ]
