"""Keeps a follower's state in its cache. A cache that fails or hangs stops nothing."""

import asyncio
import logging
import time
from collections.abc import Callable, Collection
from copy import copy
from functools import partial
from typing import TypeVar

from pinfold.formats.snapshot import Snapshot
from pinfold.formats.verifier import Verifier
from pinfold.runtime.following.archive import Archive
from pinfold.runtime.waiting import Signal, in_thread

T = TypeVar("T")

log = logging.getLogger("pinfold")

REVOCATION_DELAY = 0.25  # how long enforcement waits for a revocation to reach the cache
BRIEF_DELAY = 0.002
READ_TIMEOUT = 15
RETRY = 5


class Keeper:
    def __init__(self, archive: Archive) -> None:
        self.error: str | None = None
        self._archive = archive
        self._signal = Signal()
        self._newest: Snapshot | None = None
        self._exported: dict[str, Snapshot] = {}
        self._stored: set[str] = set()  # revocations that the cache has
        self._unstored: set[str] = set()
        self._asked = self._tried = 0

    async def revocations(self) -> frozenset[str]:
        stored = await self._attempt(self._archive.revocations, READ_TIMEOUT) or ()
        self._stored.update(stored)
        return frozenset(stored)

    async def load(self, verifier: Verifier) -> Verifier:
        """A copy of the verifier that has seen the cache. A read we gave up on touches neither."""
        reader = copy(verifier)
        await self._attempt(partial(self._archive.load, reader, time.time()), READ_TIMEOUT)
        return copy(reader)

    async def recall(self, verifier: Verifier, revision: str) -> Snapshot | None:
        work = partial(self._archive.recall, copy(verifier), revision, time.time())
        return await self._attempt(work, READ_TIMEOUT)

    async def remember(self, revocations: Collection[str]) -> None:
        if new := set(revocations) - self._stored:
            # A cache that missed the last ones is not waited for, or the delays would add up.
            delay = BRIEF_DELAY if self._unstored else REVOCATION_DELAY
            self._unstored |= new
            await self._store_revocations(delay)

    def save(self, snapshot: Snapshot, exported: bool = False) -> None:
        if exported:
            self._exported[snapshot.id] = snapshot
        else:
            self._newest = snapshot
        self._asked += 1
        self._signal.notify()

    async def saved(self, timeout: float) -> None:
        asked = self._asked
        await self._signal.until(lambda: self._tried >= asked, timeout)

    async def run(self) -> None:
        while True:
            behind = self._newest or self._unstored
            await self._signal.until(lambda: self._asked > self._tried, RETRY if behind else None)
            asked, newest, exported = self._asked, self._newest, self._exported
            self._exported = {}
            if self._unstored:
                await self._store_revocations(None)
            if newest and await self._write(newest, False) and self._newest is newest:
                self._newest = None
                if not self._unstored:
                    self.error = None
            for snapshot in exported.values():
                await self._write(snapshot, True)
            self._tried = asked
            self._signal.notify()

    async def _store_revocations(self, timeout: float | None) -> None:
        keys = frozenset(self._unstored)

        def remember() -> bool:
            self._archive.remember(keys)
            return True

        if await self._attempt(remember, timeout):
            self._stored |= keys
            self._unstored -= keys

    async def _write(self, snapshot: Snapshot, exported: bool) -> bool:
        def save() -> bool:
            self._archive.save(snapshot, time.time(), exported=exported)
            return True

        return bool(await self._attempt(save, None))

    async def _attempt(self, work: Callable[[], T], timeout: float | None) -> T | None:
        try:
            async with asyncio.timeout(timeout):
                return await in_thread(work)
        except Exception as error:  # a user's cache may raise anything
            reason = str(error) or "it does not answer in time"
            if self.error is None:
                log.warning("going on without the snapshot cache: %s", reason)
            self.error = reason
            return None
