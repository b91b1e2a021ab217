"""Many callers, one read."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from typing import Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")


class Together(Generic[K, V]):
    """Those who ask while a read is under way share the next one.

    So an answer is never older than its question, as it could be from a cache.
    """

    def __init__(self, read: Callable[[list[K]], Awaitable[Mapping[K, V]]]) -> None:
        self._read = read
        self._asked: dict[K, list[asyncio.Future[V]]] = {}
        self._reader: asyncio.Task[None] | None = None

    def ask(self, key: K) -> asyncio.Future[V]:
        answer: asyncio.Future[V] = asyncio.get_running_loop().create_future()
        self.start(key)
        self._asked[key].append(answer)
        return answer

    def start(self, key: K) -> None:
        """Ask, without waiting for the answer."""
        self._asked.setdefault(key, [])
        if self._reader is None or self._reader.done():
            self._reader = asyncio.create_task(self._read_all())

    async def _read_all(self) -> None:
        while self._asked:
            asked, self._asked = self._asked, {}
            failure = None
            try:
                found = await self._read(list(asked))
            except Exception as error:
                failure = error
            for key, answers in asked.items():
                for answer in (answer for answer in answers if not answer.done()):
                    if failure:
                        answer.set_exception(failure)
                    else:
                        answer.set_result(found[key])
