"""What an entry changes, with the risky changes first."""

from collections.abc import Iterable, Iterator
from typing import Any, get_args

import msgspec
from sqlalchemy import Connection

from pinfold.formats.api import Diff, Difference, Risk
from pinfold.formats.canonical import Json
from pinfold.formats.cards import read_card
from pinfold.formats.entries import PeerSpec, RouteSpec
from pinfold.formats.visible import visible
from pinfold_registry.entries.drafts import options_of
from pinfold_registry.entries.lifecycle import Family, Version, rank
from pinfold_registry.entries.queries import as_entries, look_up, read_contents, read_families

Path = tuple[str, ...]

_ABSENT: Any = object()
_RISKS: dict[str, Risk] = {
    **dict.fromkeys(("supportedInterfaces", "upstream", "url", "agent", "protocol"), "endpoint"),
    **dict.fromkeys(("securitySchemes", "securityRequirements", "signers", "keys"), "security"),
    **dict.fromkeys(("auth", "ca", "resources", "prompts", "rate_limit"), "security"),
    "labels": "endpoint",  # they choose the gateway
    "scopes": "scopes",
    "instructions": "tool text",
}
_UNCOVERED = "in the submitted card, but not signed, so callers will not get it"
_ORDER = (*get_args(Risk), None)


def diff_entry(connection: Connection, tenant: str, digest: str, against: str | None) -> Diff:
    [entry] = look_up(connection, tenant, [digest])
    if against:
        base: Version | None = look_up(connection, tenant, [against])[0]
    else:
        base = _baseline(entry, read_families(connection, tenant, [entry.family])[entry.family])
    bodies = read_contents(connection, tenant, {entry.digest, (base or entry).digest})
    before = _comparable(base, bodies[base.digest]) if base else {}
    lost = [Difference(visible(place), "security", _UNCOVERED, None) for place in entry.uncovered]
    changes = differences(before, _comparable(entry, bodies[entry.digest]), lost)
    return Diff(as_entries([entry])[0], as_entries([base])[0] if base else None, changes)


def differences(before: Json, after: Json, known: Iterable[Difference] = ()) -> list[Difference]:
    changes = [
        Difference(visible(".".join(path)), _risk(path, old, new), _shown(old), _shown(new))
        for path, old, new in _walk((), before, after)
    ]
    return sorted([*known, *changes], key=lambda change: _ORDER.index(change.risk))


def _baseline(entry: Version, family: Family) -> Version | None:
    """What callers get instead of this entry; or else, what they got last."""
    others = [v for v in family.versions if v.turn and v.digest != entry.digest]
    approved = [v for v in others if v.state == "approved"]
    if approved:
        return max(approved, key=rank)
    return max(others, key=lambda version: version.turn, default=None)


def _comparable(entry: Version, content: bytes) -> Json:
    """The content, with tools and skills by name, so that moving one is no change."""
    if entry.kind == "route":
        spec = msgspec.json.decode(content, type=RouteSpec)
        tools = {t.name: {"definition": t.definition, "scopes": list(t.scopes)} for t in spec.tools}
        members = options_of(spec) | {"instructions": spec.instructions, "tools": tools}
        plain = msgspec.json.decode(msgspec.json.encode(members))
        return {name: value for name, value in plain.items() if value}
    if entry.kind == "peer":
        peer = msgspec.json.decode(content, type=PeerSpec)
        keys = dict.fromkeys(filter(None, (peer.key_fingerprint, *peer.claimed_keys)))
        document, origin = peer.card, {"url": peer.url, "keys": list(keys)}
    else:
        document, origin = msgspec.json.decode(content), {"signers": entry.signers}
    card: Json = read_card(document).content | origin
    skills: Json = {}
    for skill in card.get("skills", ()):
        name = skill.get("id", "")
        while name in skills:  # a repeated id must not hide a skill
            name += "+"
        skills[name] = skill
    return card | {"skills": skills}


def _walk(path: Path, old: Any, new: Any) -> Iterator[tuple[Path, Any, Any]]:
    if path in (("tools",), ("skills",)):
        old, new = ({} if side is _ABSENT else side for side in (old, new))
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from _walk((*path, key), old.get(key, _ABSENT), new.get(key, _ABSENT))
    elif _encoded(old) != _encoded(new):  # not `!=`, for which true is 1
        yield path, old, new


def _risk(path: Path, old: Any, new: Any) -> Risk | None:
    match path:
        case ("tools", _):
            return "new tool" if old is _ABSENT else None
        case ("tools", _, "scopes"):
            return "scopes"
        case ("tools", *_):
            return "tool text"
        case ("skills", _, "securityRequirements"):
            return "security"
    return _RISKS.get(path[0])


def _encoded(value: Any) -> bytes | None:
    return None if value is _ABSENT else msgspec.json.encode(value, order="sorted")


def _shown(value: Any) -> str | None:
    if value is _ABSENT:
        return None
    if isinstance(value, str):
        return visible(value)
    return visible(msgspec.json.format(msgspec.json.encode(value), indent=0).decode())
