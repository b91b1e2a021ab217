"""What a deny file says."""

import re
from functools import lru_cache

from msgspec import Struct

from pinfold.formats.canonical import structure
from pinfold.formats.entries import Document
from pinfold.formats.files import parse_documents
from pinfold.formats.limits import MIB
from pinfold.formats.names import Text

DENY_BYTES = MIB

_ROUTE = re.compile(r"[A-Za-z0-9*][A-Za-z0-9._*-]*(@[0-9*]+)?|sha256:[0-9a-f*]+")


class Denials(Struct, frozen=True):
    """Name patterns. A route is `name`, `name@version` or a digest."""

    routes: frozenset[str] = frozenset()
    callers: frozenset[str] = frozenset()

    def __or__(self, other: "Denials") -> "Denials":
        return Denials(self.routes | other.routes, self.callers | other.callers)


class _Written(Document, frozen=True):
    routes: list[Text] | Text | None = None
    callers: list[Text] | Text | None = None


def parse_denials(data: bytes, what: str) -> Denials:
    denials = Denials()
    for document in parse_documents(data, limit=DENY_BYTES, what=what):
        written = structure(document or {}, _Written, what)
        routes = frozenset(name.removeprefix("route/") for name in _listed(written.routes))
        denials |= Denials(routes, frozenset(_listed(written.callers)))
    return denials


@lru_cache(maxsize=1)
def misspelt(routes: frozenset[str]) -> str | None:
    """A slip of the pen must not pass for a stop, nor keep the other entries from holding."""
    return min((name for name in routes if not _ROUTE.fullmatch(name)), default=None)


def _listed(names: list[str] | str | None) -> list[str]:
    """`routes: a, b` is one string to YAML, but whoever typed it meant two routes."""
    listed = names.split(",") if isinstance(names, str) else names or []
    return list(filter(None, map(str.strip, listed)))
