"""The connection to one registry or mirror."""

import errno
from collections.abc import Callable

import aiohttp
import msgspec

from pinfold.errors import LimitError, PinfoldError, UnavailableError, VerificationError
from pinfold.formats.limits import UPDATE_BYTES, check_size
from pinfold.formats.snapshot import Poll
from pinfold.runtime.bodies import read_at_most, read_problem

CONNECT_TIMEOUT = 5
SILENCE = 10  # seconds without a byte, beyond the wait that the poll asks for
TRANSFER_TIMEOUT = 120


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
                    raise await read_problem(response)
                self.heard = True
                what = f"the answer of {self.url}"
                check_size(response.content_length or 0, UPDATE_BYTES, what)
                return await read_at_most(response.content, UPDATE_BYTES, what)
        except LimitError as error:
            raise VerificationError(str(error)) from None
        except TimeoutError:
            raise UnavailableError(f"{self.url} does not answer in time") from None
        except (aiohttp.ClientError, OSError, UnicodeError) as error:
            raise UnavailableError(f"cannot reach {self.url}: {_reason(error)}") from None


def _reason(error: Exception) -> str:
    if isinstance(error, aiohttp.ClientConnectorError) and error.errno == errno.ECONNREFUSED:
        return "connection refused"  # asyncio's own text omits the cause
    return str(error) or type(error).__name__
