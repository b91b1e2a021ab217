"""Reading HTTP bodies from aiohttp, as a client or as a server."""

import asyncio
from contextlib import suppress

from aiohttp import ClientError, ClientResponse, StreamReader

from pinfold.errors import LimitError, PinfoldError
from pinfold.formats.limits import KIB, check_size
from pinfold.formats.problems import from_response

PROBLEM_BYTES = 64 * KIB


async def read_at_most(content: StreamReader, limit: int, what: str) -> bytes:
    """The whole body, or LimitError as soon as it proves larger."""
    chunks, size = [], 0
    while chunk := await content.readany():
        size += len(chunk)
        check_size(size, limit, what)
        chunks.append(chunk)
    return b"".join(chunks)


async def read_problem(response: ClientResponse) -> PinfoldError:
    """The error that a registry's or a mirror's refusal stands for."""
    body = b""
    with suppress(LimitError):  # then it is not one of ours
        body = await read_at_most(response.content, PROBLEM_BYTES, "the problem")
    return from_response(response.status, body)


async def await_end(content: StreamReader, seconds: float) -> None:
    """A stream's end comes just after its result, and lets us use the connection again."""
    if not content.is_eof():
        with suppress(TimeoutError, ClientError):
            async with asyncio.timeout(seconds):
                await content.wait_eof()
