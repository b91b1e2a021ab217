"""A loopback TCP relay that stands for the network between two parts."""

import asyncio
from contextlib import suppress

from tests.support import free_port


class Link:
    """Carries `port` to the loopback port `target`, while it is open with `async with`."""

    def __init__(self, target):
        self.port = free_port()
        self._target = target
        self._flowing = asyncio.Event()
        self._is_cut = False
        self._connections = set()

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._accept, "127.0.0.1", self.port)
        self.mend()
        return self

    async def __aexit__(self, *_):
        self._server.close()
        self.cut()
        await asyncio.gather(*self._connections, return_exceptions=True)

    def cut(self):
        """Drops every connection with what it had in flight, and each new one."""
        self._is_cut = True
        for connection in self._connections:
            connection.cancel()

    def stall(self):
        """Holds every byte back, to arrive late: even after its sender has given up."""
        self._flowing.clear()

    def mend(self):
        self._is_cut = False
        self._flowing.set()

    def _accept(self, reader, writer):
        if self._is_cut:
            writer.transport.abort()
            return
        connection = asyncio.create_task(self._carry(reader, writer))
        self._connections.add(connection)
        connection.add_done_callback(self._connections.discard)
        connection.add_done_callback(lambda _: writer.close())

    async def _carry(self, reader, writer):
        with suppress(OSError):
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self._target)
            await asyncio.gather(self._pump(reader, far_writer), self._pump(far_reader, writer))

    async def _pump(self, reader, writer):
        try:
            with suppress(OSError):
                while data := await reader.read(65_536):
                    await self._flowing.wait()
                    writer.write(data)
                    await writer.drain()
            await self._flowing.wait()
        finally:
            writer.close()
