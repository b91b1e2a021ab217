"""The adapter for synchronous programs."""

import asyncio
import inspect
import threading
from collections.abc import AsyncIterator, Awaitable, Iterator
from contextlib import AbstractAsyncContextManager
from functools import wraps
from typing import Any, Self, TypeVar

from pinfold.errors import InvalidInputError
from pinfold.runtime.pin import Pin

T = TypeVar("T")


class _Loop:
    """An event loop on a thread of its own."""

    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._stop = asyncio.Event()
        self._thread = threading.Thread(target=self._run, name="pinfold", daemon=True)
        self._thread.start()

    def wait_for(self, awaitable: Awaitable[T]) -> T:
        future = asyncio.run_coroutine_threadsafe(_awaited(awaitable), self._loop)
        try:
            return future.result()
        finally:
            future.cancel()  # after Ctrl-C, say

    def check(self) -> None:
        if not self._thread.is_alive():
            raise InvalidInputError("this was closed, or opened before the process forked")

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join()

    def _run(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._stop.wait())


class _Adapter:
    """The target's own methods, less `await`. Pins, toolsets and clients are adapted in turn."""

    def __init__(self, target: Any, loop: _Loop | None) -> None:
        self._target = target
        self._loop = loop

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._target, name)
        if not inspect.ismethod(member):
            return member

        @wraps(member)
        def call(*args: Any, **options: Any) -> Any:
            loop = self._running()
            result = member(*args, **options)
            if inspect.isawaitable(result):
                result = loop.wait_for(result)
            if isinstance(result, AsyncIterator):
                return _iterate(result, loop)
            adapt = isinstance(result, Pin | AbstractAsyncContextManager)
            return _Adapter(result, loop) if adapt else result

        return call

    def __iter__(self) -> Iterator[Any]:
        yield from self._target

    def __len__(self) -> int:
        return len(self._target)

    def __bool__(self) -> bool:
        return bool(self._target)

    def __contains__(self, item: object) -> bool:
        return item in self._target

    def __getitem__(self, key: str) -> Any:
        return self._target[key]

    def __enter__(self) -> Self:
        self._running().wait_for(self._target.__aenter__())
        return self

    def __exit__(self, *details: object) -> None:
        self._running().wait_for(self._target.__aexit__(*details))

    def _running(self) -> _Loop:
        if self._loop is None:
            raise InvalidInputError("the Registry is not open: use it inside `with`")
        self._loop.check()
        return self._loop


class Blocking(_Adapter):
    """`with Blocking(Registry.from_env()) as registry:` gives it without `async` and `await`.

    It follows changes on a background thread, and any number of threads may call it.
    """

    def __init__(self, registry: AbstractAsyncContextManager[Any]) -> None:
        super().__init__(registry, None)

    def __enter__(self) -> Self:
        if self._loop is not None:
            raise InvalidInputError("this is open already, or was: make a new one")
        self._loop = _Loop()
        try:
            return super().__enter__()
        except BaseException:
            self._loop.close()
            raise

    def __exit__(self, *details: object) -> None:
        loop = self._running()
        try:
            super().__exit__(*details)
        finally:
            loop.close()


async def _awaited(awaitable: Awaitable[T]) -> T:
    return await awaitable


def _iterate(items: AsyncIterator[T], loop: _Loop) -> Iterator[T]:
    while True:
        loop.check()
        try:
            yield loop.wait_for(anext(items))
        except StopAsyncIteration:
            return
