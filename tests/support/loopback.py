"""HTTP servers on loopback that say what a test tells them to."""

import threading
from contextlib import asynccontextmanager, contextmanager

import uvicorn
from aiohttp import web

from tests.support.waiting import eventually


def serving(*routes, port=0, ssl_context=None):
    """Yields the URL of aiohttp routes. Leaving cuts every connection."""
    app = web.Application()
    app.add_routes(routes)
    runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.001, access_log=None)
    return _listening(runner, port, ssl_context)


@asynccontextmanager
async def answering(handler):
    """As `serving`, with one handler for every request, however odd."""
    server = web.Server(handler, handler_cancellation=True, access_log=None)
    async with _listening(web.ServerRunner(server, shutdown_timeout=0.001)) as url:
        yield url


@contextmanager
def in_a_thread(app, port, **options):
    """An ASGI application on a loop of its own, so that the test may block."""
    config = uvicorn.Config(app, port=port, loop="asyncio", log_config=None, **options)
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, daemon=True)
    thread.start()
    try:
        eventually(lambda: server.started)
        yield
    finally:
        server.should_exit = True
        thread.join()


@asynccontextmanager
async def _listening(runner, port=0, ssl_context=None):
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", port, ssl_context=ssl_context).start()
        yield f"{'https' if ssl_context else 'http'}://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()
