"""Tells the registry what this instance serves."""

from collections.abc import Callable
from contextlib import suppress

import aiohttp
import msgspec
import structlog
from msgspec.structs import replace

from pinfold.errors import PinfoldError, UnavailableError
from pinfold.formats.api import Report
from pinfold.formats.visible import visible
from pinfold.runtime.bodies import read_problem
from pinfold.runtime.waiting import Signal

# In seconds. The first two together stay under the 10 that the registry expects.
HEARTBEAT = 4.0
TIMEOUT = 5.0
RETRY_AFTER = 0.5
FAREWELL = 2.0

MOST_REFUSED = 1_000  # the latest, which are those that somebody is waiting for
TEXT_LENGTH = 500

log = structlog.get_logger()


class Reporter:
    """`describe` gives the present state, and `changed` is notified when that may be new."""

    def __init__(
        self,
        session: aiohttp.ClientSession,
        url: str,
        token: str,
        describe: Callable[[], Report],
        changed: Signal,
    ) -> None:
        self.accepted: Report | None = None
        self._session = session
        self._url = url
        self._headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
        self._describe = describe
        self._changed = changed

    async def run(self) -> None:
        failing = False
        while True:
            report = self._describe()
            try:
                await self._send(report, TIMEOUT)
            except PinfoldError as error:
                if not failing:
                    log.warning("cannot report to the registry", why=str(error))
                failing = True
            else:
                self.accepted, failing = report, False
                self._changed.notify()
            await self._wait_for_news(report, RETRY_AFTER if failing else HEARTBEAT)

    async def leave(self) -> None:
        """Otherwise `--wait` would wait for this instance until it aged out."""
        with suppress(PinfoldError):
            await self._send(replace(self._describe(), leaving=True), FAREWELL)

    async def _wait_for_news(self, sent: Report, timeout: float) -> None:
        await self._changed.until(lambda: self._describe() != sent, timeout)

    async def _send(self, report: Report, timeout: float) -> None:
        try:
            async with self._session.post(
                f"{self._url}/v1/reports",
                data=msgspec.json.encode(_abridged(report)),
                headers=self._headers,
                timeout=aiohttp.ClientTimeout(total=timeout),
                allow_redirects=False,
            ) as response:
                if response.status not in (200, 204):
                    raise await read_problem(response)
        except (aiohttp.ClientError, TimeoutError):
            raise UnavailableError(f"{self._url} does not answer") from None


def _abridged(report: Report) -> Report:
    latest = list(report.refused.items())[-MOST_REFUSED:]
    return replace(
        report,
        error=report.error and visible(report.error[:TEXT_LENGTH])[:TEXT_LENGTH],
        refused={ref: visible(why[:TEXT_LENGTH])[:TEXT_LENGTH] for ref, why in latest},
    )
