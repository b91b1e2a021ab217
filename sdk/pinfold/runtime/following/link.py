"""The connection to one registry or mirror."""

import errno
from collections.abc import Callable

import aiohttp
import msgspec

from pinfold.errors import PinfoldError, UnavailableError, VerificationError
from pinfold.formats.limits import KIB, UPDATE_BYTES, size_text
from pinfold.formats.problems import from_response
from pinfold.formats.snapshot import Poll

CONNECT_TIMEOUT = 5
SILENCE = 10  # seconds without a byte, beyond the wait that the poll asks for
TRANSFER_TIMEOUT = 120
PROBLEM_BYTES = 64 * KIB


class Link:
    def __init__(self, url: str, token: Callable[[], str]) -> None:
        self.url = url
        self._token = token
        self._session: aiohttp.ClientSession | None = None
        self.error: PinfoldError | None = None  # why the last attempt failed
        self.failures = 0  # in a row
        self.heard = False  # whether it has ever answered
        self.served = -1  # the last demand for news that it was polled for

    @property
    def healthy(self) -> bool:
        return self.served >= 0 and self.error is None

    async def close(self) -> None:
        if self._session:
            await self._session.close()

    async def post(self, poll: Poll) -> bytes:
        self._session = self._session or aiohttp.ClientSession(cookie_jar=aiohttp.DummyCookieJar())
        headers = {"Authorization": f"Bearer {self._token()}", "Content-Type": "application/json"}
        timeout = aiohttp.ClientTimeout(
            total=poll.wait + TRANSFER_TIMEOUT,
            connect=CONNECT_TIMEOUT,
            sock_read=poll.wait + SILENCE,
        )
        try:
            async with self._session.post(
                f"{self.url}/v1/sync",
                data=msgspec.json.encode(poll),
                headers=headers,
                timeout=timeout,
                allow_redirects=False,
            ) as response:
                if response.status != 200:
                    problem = await _read(response, PROBLEM_BYTES)
                    raise from_response(response.status, problem or b"")
                self.heard = True
                data = await _read(response, UPDATE_BYTES)
        except TimeoutError:
            raise UnavailableError(f"{self.url} does not answer in time") from None
        except (aiohttp.ClientError, OSError, UnicodeError) as error:
            raise UnavailableError(f"cannot reach {self.url}: {_reason(error)}") from None
        if data is None:
            limit = size_text(UPDATE_BYTES)
            raise VerificationError(f"the answer of {self.url} is larger than the limit of {limit}")
        return data


async def _read(response: aiohttp.ClientResponse, limit: int) -> bytes | None:
    if (response.content_length or 0) > limit:
        return None
    chunks, size = [], 0
    async for chunk in response.content.iter_any():
        chunks.append(chunk)
        size += len(chunk)
        if size > limit:
            return None
    return b"".join(chunks)


def _reason(error: Exception) -> str:
    if isinstance(error, aiohttp.ClientConnectorError) and error.errno == errno.ECONNREFUSED:
        return "connection refused"  # asyncio's own text omits the cause
    return str(error) or type(error).__name__
