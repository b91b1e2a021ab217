"""Waits that can be given up: for a condition, and for blocking work."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import TypeVar

T = TypeVar("T")


class Signal:
    """Lets tasks wait for a condition on state whose owner calls `notify` after each change."""

    def __init__(self) -> None:
        self._event = asyncio.Event()

    def notify(self, *_: object) -> None:
        self._event.set()
        self._event.clear()

    async def until(self, condition: Callable[[], object], timeout: float | None = None) -> bool:
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while not condition():
                    await self._event.wait()
        return bool(condition())


async def in_thread(work: Callable[[], T]) -> T:
    """Unlike `asyncio.to_thread`, a disk that hangs takes no pooled thread and blocks no exit."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name="pinfold", daemon=True).start()
    return await asyncio.wrap_future(future)
