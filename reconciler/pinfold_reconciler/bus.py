"""How events travel from the outbox to the gateways.

A bus may lose, repeat or reorder events. Each is signed, and a follower that meets a gap polls.
"""

import asyncio
import os
from collections import defaultdict, deque
from collections.abc import AsyncGenerator
from typing import Protocol, Self

CATCH_UP = 500  # recent events that a subscriber is given, in case it missed them


def nats_url_from_env() -> str | None:
    return os.environ.get("PINFOLD_NATS_URL", "").strip() or None


class Bus(Protocol):
    @property
    def connected(self) -> bool: ...

    async def publish(self, tenant: str, event_id: str, data: bytes) -> None:
        """Returns once the event is stored. Raises LimitError if it is too large ever to be."""

    def subscribe(self, tenant: str) -> AsyncGenerator[bytes, None]:
        """The recent events, then each new one, for ever."""

    async def history(self, tenant: str) -> list[bytes]:
        """Every event that is still kept, oldest first."""


class MemoryBus:
    """For a reconciler and a gateway in one process."""

    connected = True

    def __init__(self, keep: int = 64) -> None:
        self._kept: dict[str, deque[bytes]] = defaultdict(lambda: deque(maxlen=keep))
        self._queues: dict[str, set[asyncio.Queue[bytes]]] = defaultdict(set)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        pass

    async def publish(self, tenant: str, event_id: str, data: bytes) -> None:
        self._kept[tenant].append(data)
        for queue in self._queues[tenant]:
            if queue.full():
                queue.get_nowait()
            queue.put_nowait(data)

    async def subscribe(self, tenant: str) -> AsyncGenerator[bytes, None]:
        queue: asyncio.Queue[bytes] = asyncio.Queue(CATCH_UP)
        self._queues[tenant].add(queue)
        try:
            for data in await self.history(tenant):
                yield data
            while True:
                yield await queue.get()
        finally:
            self._queues[tenant].discard(queue)

    async def history(self, tenant: str) -> list[bytes]:
        return list(self._kept[tenant])
