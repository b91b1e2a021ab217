"""What gateways in other processes share: a file that they watch, and an API that reads back."""

import asyncio
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TypeVar

import aiohttp
import msgspec

from pinfold.errors import UnavailableError
from pinfold.runtime.disk import write_atomically
from pinfold_registry.outbound.addresses import http_url

T = TypeVar("T")

READ_BACK_SECONDS = 10


class WatchedFile:
    def __init__(self, path: Path, mode: int) -> None:
        self.path = path.absolute()
        self.ignored = False  # the gateway serves something else, so it may have missed a write
        self._mode = mode
        self._data = b""

    async def write(self, data: bytes) -> None:
        """Writing what is there already would cost a reload, so that is skipped."""
        self._data = data
        if self.ignored or await self.drift():
            await asyncio.to_thread(write_atomically, self.path, data, mode=self._mode)

    async def drift(self) -> list[str]:
        try:
            intact = await asyncio.to_thread(self.path.read_bytes) == self._data
        except FileNotFoundError:
            intact = False
        return [] if intact else [f"{self.path} was changed by somebody else"]


class AdminApi:
    """The operator names it, so the tenant's network policy does not apply."""

    def __init__(self, url: str, path: str) -> None:
        self._url = http_url(url, "the admin URL") / path

    async def read(self, shape: type[T]) -> T:
        timeout, name = aiohttp.ClientTimeout(total=READ_BACK_SECONDS), self._url.with_user(None)
        try:
            async with aiohttp.request("GET", self._url, timeout=timeout) as response:
                if response.status != 200:
                    raise UnavailableError(f"{name} answered HTTP {response.status}")
                body = await response.read()
            return await asyncio.to_thread(msgspec.json.decode, body, type=shape)
        except (aiohttp.ClientError, TimeoutError):
            raise UnavailableError(f"cannot read back the routes: {name} does not answer") from None
        except ValueError as error:
            raise UnavailableError(f"cannot understand {name}: {error}") from None


def differences(wanted: Mapping[str, object], served: Mapping[str, object]) -> Iterator[str]:
    for name, value in wanted.items():
        if name not in served:
            yield f"{name} is not served"
        elif served[name] != value:
            yield f"{name} is served, but not as it was written"
    for name in served.keys() - wanted.keys():
        yield f"{name} is still served"
