"""Waits that can be given up: for a condition, for blocking work, and for background tasks."""

import asyncio
import logging
import threading
from collections.abc import AsyncIterator, Callable, Collection, Coroutine
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress
from functools import partial
from importlib import import_module
from typing import Any, TypeVar

T = TypeVar("T")

log = logging.getLogger("pinfold")

_imported: set[str] = set()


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


async def imported(module: str) -> None:
    """Load a module that takes long, without holding up the event loop."""
    if module not in _imported:  # not `sys.modules`, which also has those that are half loaded
        await in_thread(partial(import_module, module))
        _imported.add(module)


@asynccontextmanager
async def running(*work: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    """Background work that lasts as long as the block."""
    tasks = [in_background(each) for each in work]
    try:
        yield
    finally:
        await cancel_all(tasks)


def in_background(work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
    """A task whose crash is logged at once, since nobody awaits its result."""
    task = asyncio.create_task(work)
    task.add_done_callback(_log_crash)
    return task


async def cancel_all(tasks: Collection[asyncio.Task[Any]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


def _log_crash(task: asyncio.Task[None]) -> None:
    if not task.cancelled() and (error := task.exception()):
        log.error("a background task crashed", exc_info=error)
