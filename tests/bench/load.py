"""An HTTP client so light that the server is what gets measured."""

import asyncio
import time
from contextlib import AsyncExitStack
from itertools import cycle, islice
from urllib.parse import urlsplit

import httptools
import msgspec

AT_ONCE = 16
PATIENCE = 120


def request(path, token="", body=None, headers=()):
    """A GET, or with a body a POST, ready to send."""
    data = b"" if body is None else msgspec.json.encode(body)
    fields = {
        "Host": "127.0.0.1",
        "Authorization": f"Bearer {token}",
        "Accept": "application/json, text/event-stream",
        "Content-Type": "application/json",
        "Content-Length": len(data),
        **dict(headers),
    }
    lines = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
    return f"{'POST' if data else 'GET'} {path} HTTP/1.1\r\n{lines}\r\n".encode() + data


class Connection(asyncio.Protocol):
    """Open inside `async with`. It carries one request at a time."""

    def __init__(self, url):
        self._port = urlsplit(url).port
        self._parser = httptools.HttpResponseParser(self)
        self._answer = None

    async def __aenter__(self):
        self._loop = asyncio.get_running_loop()
        self._transport, _ = await self._loop.create_connection(
            lambda: self, "127.0.0.1", self._port
        )
        return self

    async def __aexit__(self, *_):
        self._transport.close()

    def send(self, data):
        """A future of the status and the body."""
        self._answer, self._parts = self._loop.create_future(), []
        self._transport.write(data)
        return self._answer

    async def call(self, data, expected=b""):
        """The body of a successful answer, which must hold `expected`."""
        status, body = await self.send(data)
        assert status in (200, 201) and expected in body, (status, body[:500])
        return body

    def data_received(self, data):
        self._parser.feed_data(data)

    def connection_lost(self, error):
        if self._answer and not self._answer.done():
            self._answer.set_exception(error or ConnectionResetError())

    def on_body(self, part):
        self._parts.append(part)

    def on_message_complete(self):
        self._answer.set_result((self._parser.get_status_code(), b"".join(self._parts)))


async def fetch(url, data):
    async with Connection(url) as connection, asyncio.timeout(PATIENCE):
        return msgspec.json.decode(await connection.call(data))


def loading(url, requests, count, expected, at_once=AT_ONCE):
    """A measure: the seconds for each of the next `count` requests, which go round and round."""
    endless = cycle(requests)

    async def measure():
        waiting = islice(endless, count)

        async def work(connection):
            for data in waiting:
                await connection.call(data, expected)

        async with AsyncExitStack() as stack, asyncio.timeout(PATIENCE):
            connections = [await stack.enter_async_context(Connection(url)) for _ in range(at_once)]
            started = time.perf_counter()
            await asyncio.gather(*map(work, connections))
            return (time.perf_counter() - started) / count

    return measure
