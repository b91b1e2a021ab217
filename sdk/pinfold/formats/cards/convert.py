"""Any card from A2A 0.1 on, or a mixture of them, as a 1.0 card."""

import json
from typing import Any

from pinfold.errors import InvalidInputError
from pinfold.formats.canonical import Json, canonical, check_depth
from pinfold.formats.cards.checks import check_content, check_values
from pinfold.formats.cards.interfaces import take_interfaces
from pinfold.formats.cards.model import AgentCard
from pinfold.formats.cards.report import Report, at
from pinfold.formats.cards.security import convert_security
from pinfold.formats.cards.shape import fit


def convert_card(document: Any) -> tuple[Json, list[str]]:
    """The 1.0 card without signatures, and a note on each field that was dropped or changed.

    Converting the result again changes nothing. One error lists every problem by its path.
    """
    body = without_signatures(document)
    check_depth(body, "the card")
    report = Report()
    try:
        canonical(body)
    except InvalidInputError:
        check_values(body, "", report)  # the slow way, which finds the place
        report.raise_problems()

    card = report.members(body, "")
    interfaces = take_interfaces(card, report)
    card["supportedInterfaces"] = []
    _convert_capabilities(card, report)
    _convert_provider(card, report)
    skills = _convert_skills(card, report)
    convert_security(card, skills, report)
    for name in ("defaultInputModes", "defaultOutputModes"):
        if name not in card:
            card[name] = ["text/plain"]
            report.note(name, "was missing, and is now text/plain")
    if not card.get("version"):
        report.problem("version", "is missing: add it, or sign with --set-version")

    content = fit(card, AgentCard, "", report) | {"supportedInterfaces": interfaces}
    check_content(content, report)
    report.raise_problems()
    return content, list(dict.fromkeys(report.notes))


def without_signatures(document: Any) -> Json:
    if not isinstance(document, dict):
        raise InvalidInputError("a card must be an object with fields such as name and version")
    body = dict(document)
    body.pop("signatures", None)
    return body


def _convert_capabilities(card: Json, report: Report) -> None:
    if isinstance(card.get("capabilities"), list):
        card["capabilities"] = {}
        report.note("capabilities", "dropped, as A2A 1.0 has no list of capabilities")
    for name in ("supportsAuthenticatedExtendedCard", "supportsExtendedAgentCard"):
        if name in card and isinstance(card.setdefault("capabilities", {}), dict):
            capabilities = report.members(card["capabilities"], "capabilities")
            card["capabilities"] = {"extendedAgentCard": card.pop(name), **capabilities}
            report.note(name, "replaced by capabilities.extendedAgentCard")
    match card.get("capabilities"):
        case {"extensions": list(extensions), **rest} if str in map(type, extensions):
            described = [{"uri": one} if isinstance(one, str) else one for one in extensions]
            card["capabilities"] = {**rest, "extensions": described}
            report.note("capabilities.extensions", "each bare text is now an extension's uri")


def _convert_provider(card: Json, report: Report) -> None:
    match card.get("provider"):
        case str(organization):
            card["provider"] = {"organization": organization}
            report.note("provider", "moved to provider.organization")
        case {"name": str(organization), **rest} if "organization" not in rest:
            card["provider"] = {"organization": organization, **rest}
            report.note("provider.name", "renamed to organization")


def _convert_skills(card: Json, report: Report) -> list[Json]:
    if not isinstance(card.get("skills"), list):
        return []
    skills = [_convert_skill(s, at("skills", i), report) for i, s in enumerate(card["skills"])]
    card["skills"] = skills
    return skills


def _convert_skill(written: Any, path: str, report: Report) -> Json:
    if isinstance(written, str):
        report.note(path, "the bare text is now a skill's id and name")
        written = {"id": written, "name": written}
    if not isinstance(written, dict):
        report.problem(path, "must be an object")
        return {"id": "?", "name": "?"}
    skill = report.members(written, path)
    for missing, other in (("id", "name"), ("name", "id")):
        if skill.get(missing, "") == "" and other in skill:
            skill[missing] = skill[other]
            report.note(at(path, missing), f"was missing, and is now the skill's {other}")
    examples = skill.get("examples")
    if isinstance(examples, list) and not all(isinstance(example, str) for example in examples):
        skill["examples"] = [
            example
            if isinstance(example, str)
            else json.dumps(example, ensure_ascii=False, sort_keys=True)
            for example in examples
        ]
        report.note(at(path, "examples"), "structured examples are now JSON text")
    return skill
