"""Runs the application on a socket, and drains it at the end."""

import asyncio
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager

import structlog
import uvicorn

from pinfold.errors import UnavailableError
from pinfold_registry.access.authentication import Authenticator
from pinfold_registry.access.oidc import OidcSettings
from pinfold_registry.outbound.client import Outbound
from pinfold_registry.outbound.jwts import JwtVerifier
from pinfold_registry.snapshots.feed import Feeds
from pinfold_registry.storage.store import Store
from pinfold_registry.web.app import create_app
from pinfold_registry.web.services import Services

DRAIN_SECONDS = 20
BACKLOG = 4_096  # after a restart, every client comes back

log = structlog.get_logger()


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # signals belong to the process, which may run more than this server


@asynccontextmanager
async def serving(store: Store, outbound: Outbound, *, host: str, port: int) -> AsyncIterator[str]:
    """Yields the server's URL. Port 0 takes a free one."""
    oidc = await asyncio.to_thread(OidcSettings.load, store.settings.oidc_file)
    jwts = JwtVerifier(outbound)
    services = Services(store, outbound, jwts, Authenticator(store, jwts, oidc), Feeds(store))
    config = uvicorn.Config(
        create_app(services),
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
    async with AsyncExitStack() as stack:
        listener = stack.enter_context(_listen(host, port))
        stack.push_async_callback(jwts.close)
        await stack.enter_async_context(services.feeds.following())
        server = _Server(config)
        running = asyncio.create_task(server.serve([listener]))
        try:
            address = f"[{host}]" if ":" in host else host
            yield f"http://{address}:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            for accepting in getattr(server, "servers", ()):
                accepting.close()
            for connection in list(server.server_state.connections):
                connection.shutdown()  # or a released poll would come straight back on it
            services.feeds.release()
            await running


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=BACKLOG)
    except (OSError, OverflowError) as error:
        raise UnavailableError(f"cannot listen on {host}:{port}: {error}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
