"""Decides whom to poll, and when: the first URL always, and the mirrors while it fails."""

import asyncio
import logging
import random
import time
from collections.abc import Awaitable, Callable, Sequence
from copy import copy
from functools import partial

from pinfold.errors import (
    NotPermittedError,
    PinExpiredError,
    PinfoldError,
    UnavailableError,
    VerificationError,
)
from pinfold.formats.snapshot import Poll, Snapshot, Update
from pinfold.formats.verifier import GapError, RollbackError, Verifier
from pinfold.formats.views import SHARDS
from pinfold.formats.visible import visible
from pinfold.runtime.following.link import Link
from pinfold.runtime.waiting import Signal, in_thread

log = logging.getLogger("pinfold")

# In seconds.
LONG_POLL = 25.0  # under the idle time-out of common load balancers
HEDGE = 0.4  # each URL's head start over the next
SAFETY_NET = 20.0  # between polls while changes are pushed
BACKOFF_FIRST, BACKOFF_MOST = 0.2, 5.0
MIN_INTERVAL = 0.05  # between polls that bring nothing, however often they are demanded

MAX_PAGES = 2 * SHARDS


class Poller:
    """Asks for what the verifier lacks, and hands each answer to `accept`."""

    def __init__(
        self,
        links: Sequence[Link],
        verifier: Verifier,
        accept: Callable[[bytes], Awaitable[None]],
        signal: Signal,
        *,
        wait: float,
        pushed: bool,
    ) -> None:
        self.links = links
        self.first = links[0]
        self.pushed = pushed
        self.refusal: NotPermittedError | None = None
        self._verifier, self._accept, self._signal, self._wait = verifier, accept, signal, wait
        self._demands = 0  # how often a poll was asked for ahead of its time
        self._first_refused = False  # a mirror's word cannot undo that

    def demand(self) -> int:
        """Ask for a prompt poll. Demands that come together share one."""
        self._demands += 1
        self._signal.notify()
        return self._demands

    def answered(self, demand: int) -> bool:
        return any(link.healthy and link.served >= demand for link in self.links)

    def settled(self, demand: int) -> bool:
        """Whether the demand was answered, or everybody who could has failed it."""
        asked = [self.first] if self._first_refused else self.links
        return self.answered(demand) or all(link.served >= demand for link in asked)

    async def follow(self, link: Link) -> None:
        await self._signal.until(lambda: self.first.error, HEDGE * self.links.index(link))
        while True:
            await self._signal.until(lambda: link is self.first or self._needs_mirrors())
            demand, before, started = self._demands, self._revision(), time.monotonic()
            prompt = self.pushed or not link.healthy or link.served < demand
            try:
                done = await self._sync(link, 0 if prompt else self._wait, demand)
            except Exception as error:  # nothing may end the loop that brings revocations
                self._failed(link, error)
            else:
                if not done:
                    continue
                self._succeeded(link)
            link.served = demand
            self._signal.notify()
            await self._pause(link, demand, started, prompt, self._revision() != before)

    async def fetch_past(self, revision: str) -> Snapshot:
        errors: dict[Link, PinfoldError] = {}
        for link in sorted(self.links, key=lambda link: not link.healthy):
            try:
                return await self._fetch_past(link, revision)
            except PinfoldError as error:
                errors[link] = error
        raise errors[self.first]  # a mirror has only the last few revisions

    async def _fetch_past(self, link: Link, revision: str) -> Snapshot:
        verifier = copy(self._verifier)

        def recall(data: bytes) -> Snapshot:
            return verifier.recall(Update.parse(data), revision)

        for _ in range(MAX_PAGES):
            poll = verifier.poll(at=revision)
            data = await link.post(poll)
            try:
                return await in_thread(partial(recall, data))
            except GapError:
                if verifier.poll(at=revision) == poll:
                    break
        raise PinExpiredError(f"{link.url} does not send the revision that the pin names")

    async def _sync(self, link: Link, wait: float, demand: int) -> bool:
        """Poll until we hold what the link has. False if a demand cut a long poll short."""
        poll = self._verifier.poll(wait=wait)
        for _ in range(MAX_PAGES):
            before = self._verifier.snapshot
            data = await self._post(link, poll, demand)
            if data is None:
                return False
            try:
                await self._accept(data)
            except RollbackError:  # no fault if a mirror lags, or if news overtook the answer
                if link is self.first and self._verifier.snapshot is before:
                    raise
            except GapError:
                following = self._verifier.poll(shards=self._verifier.snapshot is before)
                if following == poll:
                    raise
                if poll.have is None:  # every client may have the same gap at the same moment
                    await asyncio.sleep(random.uniform(0, MIN_INTERVAL))
                poll = following
                continue
            return True
        raise VerificationError(f"{link.url} never completes its snapshot")

    async def _post(self, link: Link, poll: Poll, demand: int) -> bytes | None:
        if not poll.wait:
            return await link.post(poll)
        request = asyncio.create_task(link.post(poll))
        request.add_done_callback(self._signal.notify)
        try:
            await self._signal.until(lambda: request.done() or self._demands > demand)
            return request.result() if request.done() else None
        finally:
            if request.cancel():
                await asyncio.gather(request, return_exceptions=True)

    async def _pause(
        self, link: Link, demand: int, started: float, prompt: bool, advanced: bool
    ) -> None:
        if link.failures:
            pause = min(BACKOFF_FIRST * 2 ** min(link.failures - 1, 10), BACKOFF_MOST)
        elif self.pushed:
            pause = SAFETY_NET
        elif advanced or prompt:
            pause = 0
        else:  # a server that will not hold a long poll must not make us spin
            pause = started + min(self._wait, 1) - time.monotonic()
        if pause > 0:
            await self._signal.until(lambda: self._demands > demand, pause * random.uniform(0.5, 1))
        if prompt and not advanced:
            await asyncio.sleep(started + MIN_INTERVAL - time.monotonic())

    def _succeeded(self, link: Link) -> None:
        link.error, link.failures = None, 0
        if link is self.first or not self._first_refused:
            self.refusal, self._first_refused = None, False

    def _failed(self, link: Link, cause: Exception) -> None:
        error = cause if isinstance(cause, PinfoldError) else UnavailableError(repr(cause))
        if type(error) is not type(link.error):
            log.warning("a poll of %s failed: %s", link.url, visible(str(error)))
        link.error = error
        link.failures += 1
        if isinstance(error, NotPermittedError):
            self._first_refused |= link is self.first
            if self._first_refused or not any(other.healthy for other in self.links):
                self.refusal = error

    def _needs_mirrors(self) -> bool:
        return not self._first_refused and (self.first.error is not None or not self.first.heard)

    def _revision(self) -> str | None:
        return self._verifier.snapshot.id if self._verifier.snapshot else None
