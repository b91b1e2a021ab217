"""Programs that do the least that a job allows. Each runs as a process: `start(function)`."""

import asyncio
import sys

import msgspec
from aiohttp import ClientSession, web

from pinfold_registry.signals import run_until_signal
from tests.bench.samples import ECHO
from tests.support.ports import free_port
from tests.support.processes import Process
from tests.support.programs import ROOT


def start(function, *arguments):
    """A Process to enter, with a `url`."""
    port = free_port()
    command = [sys.executable, "-m", __name__, function.__name__, port, *arguments]
    process = Process(command, port=port, cwd=ROOT)
    process.url = f"http://127.0.0.1:{port}"
    return process


async def mcp_server(port):
    """Its tool answers at once, so that it hides nobody's cost."""
    tools = {"capabilities": {"tools": {}}}
    common = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
    results = {
        "initialize": tools
        | {"protocolVersion": "2025-11-25", "serverInfo": {"name": "echo", "version": "1"}},
        "server/discover": tools | {"supportedVersions": ["2026-07-28"]},
        "tools/list": {"tools": [ECHO]},
        "tools/call": {"content": [{"type": "text", "text": "hello"}]},
    }

    async def answer(request):
        if request.method != "POST":
            return web.Response(status=405)
        message = msgspec.json.decode(await request.read())
        if "id" not in message:
            return web.Response(status=202)
        result = common | results.get(message["method"], {})
        return _json(msgspec.json.encode({"jsonrpc": "2.0", "id": message["id"], "result": result}))

    await _serve(answer, port)


async def pass_through(port, upstream):
    async def relay(request):
        headers = {"Content-Type": "application/json"}
        async with session.post(upstream, data=await request.read(), headers=headers) as answer:
            return _json(await answer.read())

    async with ClientSession() as session:
        await _serve(relay, port)


async def card_server(port):
    """It serves at each path what was posted there."""
    cards = {}

    async def answer(request):
        if request.method == "POST":
            cards[request.path] = await request.read()
        return _json(cards[request.path])

    await _serve(answer, port)


async def broadcaster(port):
    """Whoever waits at /poll gets the next body that is posted to /tell."""
    from litestar import Litestar, Request, Response, post

    from pinfold_registry.web.asgi import listening

    news, told = asyncio.Event(), [b""]

    @post("/poll")
    async def poll(request: Request) -> Response[bytes]:
        await request.body()
        await news.wait()
        return Response(told[0], status_code=200, media_type="application/json")

    @post("/tell")
    async def tell(request: Request) -> None:
        told[0] = await request.body()
        news.set()
        news.clear()

    async with listening(Litestar([poll, tell], logging_config=None), host="127.0.0.1", port=port):
        await asyncio.Future()


async def relay(port, database_url, nats_url):
    """It moves each row of `events` that it is told of to the JetStream subject `hop`."""
    import nats
    import psycopg

    jetstream = (await nats.connect(nats_url)).jetstream()
    await jetstream.add_stream(name="hop", subjects=["hop"])
    listener, reader = [
        await psycopg.AsyncConnection.connect(database_url, autocommit=True) for _ in range(2)
    ]
    await reader.execute("CREATE TABLE events (id integer PRIMARY KEY, payload bytea)")
    await listener.execute("LISTEN events")
    async with await asyncio.start_server(lambda _, writer: writer.close(), "127.0.0.1", port):
        async for notice in listener.notifies():
            rows = await reader.execute(
                "SELECT payload FROM events WHERE id = %s", [notice.payload]
            )
            await jetstream.publish("hop", (await rows.fetchone())[0])


async def _serve(handler, port):
    runner = web.ServerRunner(web.Server(handler, access_log=None))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port).start()
    await asyncio.Future()


def _json(body):
    return web.Response(body=body, content_type="application/json")


if __name__ == "__main__":
    _, function, port, *arguments = sys.argv
    run_until_signal(globals()[function](int(port), *arguments))  # tuned as our servers are
