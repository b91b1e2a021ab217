"""Routes and peers, checked and ready to become a name's next version. Pure."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import msgspec

from pinfold.errors import FingerprintMismatchError, InvalidInputError, LimitError
from pinfold.formats.api import PeerSubmission, RouteSubmission, ToolChoice
from pinfold.formats.canonical import Json, canonical, encode_json, sha256
from pinfold.formats.cards import Card, claimed_keys, embedded_key, read_card, verify_card
from pinfold.formats.entries import PeerSpec, RouteOptions, RouteSpec, Tool
from pinfold.formats.keys import PublicKey
from pinfold.formats.limits import CARD_BYTES, ROUTE_BYTES, ROUTE_TOOLS, check_size
from pinfold.formats.names import Kind, fold
from pinfold.formats.tools import check_definition, read_tool_list


@dataclass(frozen=True)
class Draft:
    kind: Kind
    name: str
    spec: RouteSpec | PeerSpec
    content_hash: str
    digested: Any  # what the entry's digest covers
    description: str
    words: str
    endpoints: tuple[str, ...] = ()
    uncovered: tuple[str, ...] = ()
    labels: dict[str, str] = field(default_factory=dict)


def options_of(route: RouteOptions) -> dict[str, Any]:
    return {name: getattr(route, name) for name in RouteOptions.__struct_fields__}


def check_submission(route: RouteSubmission) -> None:
    """What can be said before the upstream is asked."""
    if len(route.tools) > ROUTE_TOOLS:
        raise _too_many_tools()
    if route.protocol == "mcp" and route.agent:
        raise InvalidInputError("only an a2a route carries an agent")
    if route.protocol == "a2a":
        if not route.agent:
            raise InvalidInputError("an a2a route needs `agent`, the name of the agent it carries")
        mcp = ("tools", "all_tools", "definitions", "instructions", "resources", "prompts")
        if given := [name for name in mcp if getattr(route, name)]:
            raise InvalidInputError(f"an a2a route has no {', '.join(given)}")


def choose_tools(route: RouteSubmission, definitions: list[Json]) -> tuple[Tool, ...]:
    offered = {definition["name"]: definition for definition in read_tool_list(definitions)}
    choices = [ToolChoice(tool) if isinstance(tool, str) else tool for tool in route.tools]
    listed = ", ".join(list(offered)[:50]) or "none"
    if twice := [name for name, n in Counter(c.name for c in set(choices)).items() if n > 1]:
        raise InvalidInputError(f"the tool {twice[0]!r} is given twice, with different settings")
    chosen = {choice.name: choice for choice in choices}
    if missing := [repr(name) for name in chosen if name not in offered]:
        raise InvalidInputError(f"the server has no tool {', '.join(missing)}; it has: {listed}")
    if route.all_tools:
        chosen = {name: chosen.get(name, ToolChoice(name)) for name in offered}
    elif not (chosen or route.resources or route.prompts or route.protocol == "a2a"):
        raise InvalidInputError(
            "no tool is allowed by default: name them with --tool (`tools`), or take all with "
            f"--all-tools (`all_tools`). The server has: {listed}"
        )
    return tuple(tool_of(offered[name], chosen[name]) for name in sorted(chosen))


def tool_of(definition: Json, choice: ToolChoice) -> Tool:
    if choice.description is None:
        return Tool(definition, choice.scopes)
    return Tool(definition | {"description": choice.description}, choice.scopes, True)


def choice_of(tool: Tool) -> ToolChoice:
    description = tool.definition["description"] if tool.own_description else None
    return ToolChoice(tool.name, description, tool.scopes)


def draft_route(name: str, spec: RouteSpec) -> Draft:
    if len(spec.tools) > ROUTE_TOOLS:
        raise _too_many_tools()
    check_size(len(msgspec.json.encode(spec)), ROUTE_BYTES, f"the route {name!r}")
    for tool in spec.tools:
        check_definition(tool.definition)
    plain = msgspec.json.decode(msgspec.json.encode(spec))
    prose = (f"{t.name} {t.definition.get('description') or ''}" for t in spec.tools)
    description = spec.description or ""
    return Draft(
        "route",
        name,
        spec,
        content_hash=sha256(canonical(plain)),
        digested=plain,
        description=description,
        words=search_words(name, description, spec.agent or "", *prose),
        labels=spec.labels,
    )


def draft_peer(peer: PeerSubmission, url: str, document: Json, now: float) -> Draft:
    check_size(len(encode_json(document, "the card")), CARD_BYTES, "the card")
    key = PublicKey.from_jwk(peer.key) if peer.key else embedded_key(document)
    # The approved copy is served for longer than a peer's signature may last, and is exported.
    card = (
        verify_card(document, [key], now=None if peer.card else now) if key else read_card(document)
    )
    if peer.fingerprint not in (None, card.fingerprint, key and key.id):
        signed = f" and its key's is {key.id}" if key else ", and it carries no key"
        raise FingerprintMismatchError(
            f"expected {peer.fingerprint}, but the card's fingerprint is {card.fingerprint}{signed}"
        )
    spec = PeerSpec(
        url=url,
        card=card.document,
        fingerprint=card.fingerprint,
        key=key.jwk if key else None,
        key_fingerprint=key.id if key else None,
        claimed_keys=() if key else claimed_keys(document),
    )
    # Not the signatures themselves, which differ each time that a peer signs the same card.
    identity = [url, spec.fingerprint, spec.key_fingerprint, list(spec.claimed_keys)]
    return Draft(
        "peer",
        card.name,
        spec,
        content_hash=sha256(canonical(identity)),
        digested=card.fingerprint,
        description=card.description,
        words=card_words(card),
        endpoints=(url, *card.endpoints),
        uncovered=card.uncovered,
    )


def card_words(card: Card) -> str:
    skills: Iterable[Json] = card.content.get("skills", ())
    prose = (f"{skill.get('name', '')} {skill.get('description', '')}" for skill in skills)
    return search_words(card.name, card.description, *card.skills, *card.tags, *prose)


def search_words(*texts: str) -> str:
    return " ".join(dict.fromkeys(fold(" ".join(texts)).replace("\0", " ").split()))


def _too_many_tools() -> LimitError:
    return LimitError(f"a route has more than the limit of {ROUTE_TOOLS:,} tools")
