"""Runs an ASGI application on a socket, and drains it at the end."""

import asyncio
import socket
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any

import uvicorn

from pinfold.errors import UnavailableError

DRAIN_SECONDS = 20
BACKLOG = 4_096  # after a restart, every client comes back


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # signals belong to the process, which may run more than this server


@asynccontextmanager
async def listening(
    app: Any, *, host: str, port: int, release: Callable[[], None] = lambda: None
) -> AsyncIterator[str]:
    """Yields the URL; port 0 takes a free one. `release` ends requests that would wait on."""
    config = uvicorn.Config(
        app,
        lifespan="off",
        ws="none",
        log_config=None,
        log_level="warning",
        access_log=False,
        server_header=False,
        backlog=BACKLOG,
        timeout_keep_alive=75,
        timeout_graceful_shutdown=DRAIN_SECONDS,
    )
    with _listen(host, port) as listener:
        server = _Server(config)
        running = asyncio.create_task(server.serve([listener]))
        try:
            yield f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            # Close the doors first, or a client that is released would come straight back.
            for accepting in getattr(server, "servers", ()):
                accepting.close()
            for connection in list(server.server_state.connections):
                connection.shutdown()
            release()
            await running


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=BACKLOG)
    except (OSError, OverflowError) as error:
        raise UnavailableError(f"cannot listen on {host}:{port}: {error}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
