"""Runs a long-lived process until it is asked to stop."""

import asyncio
import gc
import os
import signal
import sys
import threading
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

GC_THRESHOLD = 50_000  # from 700: a burst of requests then ends before it is collected


def run_until_signal(main: Coroutine[Any, Any, None]) -> None:
    """SIGTERM or SIGINT cancels `main`, which then cleans up. A second one ends us at once."""

    async def supervise() -> None:
        loop, task = asyncio.get_running_loop(), asyncio.create_task(main)

        def stop(*_: object) -> None:
            for number in previous:
                signal.signal(number, signal.SIG_DFL)
            loop.call_soon_threadsafe(task.cancel)

        previous = {n: signal.signal(n, stop) for n in (signal.SIGINT, signal.SIGTERM)}
        try:
            with suppress(asyncio.CancelledError):
                await task
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)

    _tune_interpreter()
    if sys.platform == "win32":
        asyncio.run(supervise())
    else:
        import uvloop

        uvloop.run(supervise())


def _tune_interpreter() -> None:
    """Python's defaults suit a script. A server's heap is large, and nearly all of it stays."""
    gc.freeze()  # the modules, which every full collection would walk again
    gc.set_threshold(GC_THRESHOLD)
    sys.setswitchinterval(0.001)  # from 5 ms, which a busy thread adds to each step of the others


def abandon_stuck_threads() -> None:
    """Python waits for its threads at exit, and a query to a frozen database never ends."""
    watchdog = threading.Timer(1, os._exit, [0])
    watchdog.daemon = True
    watchdog.start()
