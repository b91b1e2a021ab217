"""The registry as a server: its services, put together and taken apart."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from pinfold_registry.access.authentication import Authenticator
from pinfold_registry.access.oidc import OidcSettings
from pinfold_registry.outbound.client import Outbound
from pinfold_registry.outbound.jwts import JwtVerifier
from pinfold_registry.snapshots.feed import Feeds
from pinfold_registry.storage.store import Store
from pinfold_registry.web.app import create_app
from pinfold_registry.web.asgi import listening
from pinfold_registry.web.services import Services


@asynccontextmanager
async def serving(
    store: Store,
    outbound: Outbound,
    *,
    host: str,
    port: int,
    ready: Callable[[], bool] = lambda: True,
) -> AsyncIterator[str]:
    """Yields the server's URL. `/readyz` also waits for `ready`."""
    oidc = await asyncio.to_thread(OidcSettings.load, store.settings.oidc_file)
    jwts, feeds = JwtVerifier(outbound), Feeds(store)
    app = create_app(
        Services(store, outbound, jwts, Authenticator(store, jwts, oidc), feeds, ready)
    )
    try:
        async with (
            feeds.following(),
            listening(app, host=host, port=port, release=feeds.release) as url,
        ):
            yield url
    finally:
        await jwts.close()
