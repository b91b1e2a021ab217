"""Wait for a condition, never for a time."""

import asyncio
import inspect
import time

PATIENCE = 60  # reached only by a failing test, so it is long enough for a very busy machine


def eventually(check, *, timeout=PATIENCE, ignoring=(AssertionError,)):
    """Calls `check` until it returns something true, and returns that."""
    cause = None
    for pause in _pauses(timeout):
        try:
            if result := check():
                return result
        except ignoring as error:
            cause = error
        time.sleep(pause)
    raise _never(check, timeout) from cause


async def eventually_async(check, *, timeout=PATIENCE, ignoring=(AssertionError,)):
    """As `eventually`, without blocking the loop. `check` may return an awaitable."""
    cause = None
    for pause in _pauses(timeout):
        try:
            result = check()
            if result := await result if inspect.isawaitable(result) else result:
                return result
        except ignoring as error:
            cause = error
        await asyncio.sleep(pause)
    raise _never(check, timeout) from cause


def _pauses(timeout):
    deadline, pause = time.monotonic() + timeout, 0.002
    while time.monotonic() < deadline:
        yield pause
        pause = min(pause * 1.5, 0.1)


def _never(check, timeout):
    return AssertionError(f"{getattr(check, '__qualname__', check)} was not true in {timeout} s")
