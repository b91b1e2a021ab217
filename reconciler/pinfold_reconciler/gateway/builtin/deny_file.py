"""Follows the local deny file, which stops a route or a caller when nothing else is up."""

import asyncio
from collections.abc import Callable
from pathlib import Path

import structlog

from pinfold.errors import InvalidInputError
from pinfold_reconciler.gateway.builtin.core.denials import (
    DENY_BYTES,
    Denials,
    misspelt,
    parse_denials,
)

INTERVAL = 0.25

log = structlog.get_logger(__name__)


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
                self._report("deny file ignored", str(error))
                continue
            slip = misspelt(latest.routes)
            problem = slip and f"the deny file {self._path}: no route can be named {slip!a}"
            self._report("an entry of the deny file stops nothing", problem)
            # An editor empties a file before writing it, so lifting a denial takes two readings.
            in_force = latest if latest is previous else latest | previous
            if in_force != held:
                apply(held := in_force)
            previous = latest

    def _report(self, event: str, error: str | None) -> None:
        if error and error != self.error:
            log.error(event, error=error)
        self.error = error

    def _read(self) -> Denials:
        what = f"the deny file {self._path}"
        try:
            with self._path.open("rb") as file:
                data = file.read(DENY_BYTES + 1)
        except FileNotFoundError:
            data = b""
        except OSError as error:
            raise InvalidInputError(f"{what} cannot be read: {error.strerror}") from None
        if data != self._data:
            self._parsed, self._data = parse_denials(data, what) if data else Denials(), data
        return self._parsed
