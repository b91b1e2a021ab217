"""A cache of values that expire and are costly to fetch."""

import asyncio
import time
from collections.abc import Callable, Coroutine, Hashable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from pinfold.runtime.waiting import cancel_all

T = TypeVar("T")
Fetch = Callable[[], Coroutine[Any, Any, tuple[T, float]]]  # gives a value and its seconds to live

RETRY_AFTER = 1.0
SWEEP_EVERY = 60.0


@dataclass
class _Slot(Generic[T]):
    task: asyncio.Task[tuple[T, float]]
    started: float

    def expired(self, now: float) -> bool:
        if not self.task.done():
            return False
        failed = self.task.cancelled() or self.task.exception()
        return now >= self.started + (RETRY_AFTER if failed else self.task.result()[1])


class Expiring(Generic[T]):
    """Callers share one fetch at a time for each key. A failure is remembered for a moment too."""

    def __init__(self) -> None:
        self._slots: dict[Hashable, _Slot[T]] = {}
        self._swept = time.monotonic()

    async def get(self, key: Hashable, fetch: Fetch[T]) -> T:
        now = time.monotonic()
        slot = self._slots.get(key)
        if slot is None or slot.expired(now):
            self._sweep(now)
            slot = self._slots[key] = _Slot(asyncio.create_task(fetch()), now)
        # Shielded, so that a caller who gives up does not fail the others.
        return (await asyncio.shield(slot.task))[0]

    def doubt(self, key: Hashable) -> None:
        """Fetch the value again when it is next wanted, unless it is new."""
        slot = self._slots.get(key)
        if slot and slot.task.done() and time.monotonic() >= slot.started + RETRY_AFTER:
            del self._slots[key]

    async def close(self) -> None:
        await cancel_all([slot.task for slot in self._slots.values()])

    def _sweep(self, now: float) -> None:
        if now >= self._swept + SWEEP_EVERY:
            self._slots = {key: s for key, s in self._slots.items() if not s.expired(now)}
            self._swept = now
