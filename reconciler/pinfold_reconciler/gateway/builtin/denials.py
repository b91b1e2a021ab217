"""The local deny file, which stops a route or a caller when nothing else is up."""

import asyncio
from collections.abc import Callable
from pathlib import Path

import structlog
from msgspec import Struct

from pinfold.errors import InvalidInputError
from pinfold.formats.canonical import structure
from pinfold.formats.entries import Document
from pinfold.formats.files import parse_documents
from pinfold.formats.limits import MIB
from pinfold.formats.names import Text

INTERVAL = 0.25

log = structlog.get_logger(__name__)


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
    for document in parse_documents(data, limit=MIB, what=what):
        written = structure(document or {}, _Written, what)
        routes = frozenset(name.removeprefix("route/") for name in _listed(written.routes))
        denials |= Denials(routes, frozenset(_listed(written.callers)))
    return denials


def _listed(names: list[str] | str | None) -> list[str]:
    """`routes: a, b` is one string to YAML, but whoever typed it meant two routes."""
    return [name.strip() for name in names.split(",")] if isinstance(names, str) else names or []


class DenyFile:
    """A missing file denies nothing. A broken one leaves the last good denials in force."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._data = b""
        self._parsed = Denials()
        self.error: str | None = None

    async def read(self) -> Denials:
        return await asyncio.to_thread(self._read)

    async def watch(self, held: Denials, apply: Callable[[Denials], None]) -> None:
        previous = held
        while True:
            await asyncio.sleep(INTERVAL)
            try:
                latest = await self.read()
            except InvalidInputError as error:
                if str(error) != self.error:
                    log.error("deny file ignored", error=str(error))
                self.error = str(error)
                continue
            self.error = None
            # An editor empties a file before writing it, so lifting a denial takes two readings.
            in_force = latest if latest is previous else latest | previous
            if in_force != held:
                apply(held := in_force)
            previous = latest

    def _read(self) -> Denials:
        what = f"the deny file {self._path}"
        try:
            with self._path.open("rb") as file:
                data = file.read(MIB + 1)
        except FileNotFoundError:
            data = b""
        except OSError as error:
            raise InvalidInputError(f"{what} cannot be read: {error.strerror}") from None
        if data != self._data:
            self._parsed, self._data = parse_denials(data, what) if data else Denials(), data
        return self._parsed
