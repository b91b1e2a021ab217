"""Real MCP servers on loopback, built on the official SDK, whose tools a test can change.

with McpServer() as server:             # runs in a thread; `.url` ends in /mcp
    server.tools["echo"]["description"] = "Changed."
    server.add("refund", handler=refund)    # async (ctx, arguments) -> text, dict or result
    server.calls, server.requests           # what reached it
"""

import asyncio
import copy
import json
import threading
from contextlib import ExitStack, asynccontextmanager
from typing import NamedTuple

from aiohttp import web
from mcp import types
from mcp.server.lowlevel import Server

from tests.support.loopback import in_a_thread, serving
from tests.support.ports import free_port

STATELESS = "2026-07-28"
REVISIONS = ("2025-03-26", "2025-06-18", "2025-11-25", STATELESS)


def definition(name, description="A tool.", **properties):
    """A tool whose arguments are all required: `definition("add", a="integer", b="integer")`."""
    schema = {
        "type": "object",
        "properties": {key: {"type": kind} for key, kind in properties.items()},
        "required": list(properties),
    }
    return {"name": name, "description": description, "inputSchema": schema}


ECHO = definition("echo", "Says the text back.", text="string")
GET_BOOKING = definition("get_booking", "Looks up a booking.", id="string")
CANCEL_BOOKING = definition("cancel_booking", "Cancels a booking.", id="string")
WAIT = definition("wait", "Reports progress, then waits until the test releases it.")


class Request(NamedTuple):
    method: str
    headers: dict  # with names in lower case
    message: dict | None


class McpServer:
    """With `revision`, it speaks that one alone; without, every revision that the SDK does."""

    def __init__(
        self,
        tools=(ECHO, GET_BOOKING, CANCEL_BOOKING, WAIT),
        *,
        instructions="Ask before you cancel.",
        revision=None,
        page_size=None,
        json_response=False,
        sessions=True,
        require_header=None,
        **transport,
    ):
        self.tools = {tool["name"]: copy.deepcopy(tool) for tool in tools}
        self.handlers = {"echo": _echo, "wait": self._wait}
        self.revision = revision
        self.page_size = page_size
        self.require_header = require_header  # (name, value), without which it answers 401
        self.calls = []  # (name, arguments) of each tool that began to run
        self.requests = []
        self.cancelled = 0  # calls of `wait`
        self.release = threading.Event()
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}/mcp"
        self.server = Server(
            "bookings",
            instructions=instructions,
            on_list_tools=self._list,
            on_call_tool=self._call,
            get_tool_input_schema=lambda name: self.tools.get(name, {}).get("inputSchema"),
        )
        self._transport = {"json_response": json_response, "stateless_http": not sessions}
        self._transport |= transport
        self._running = ExitStack()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()

    def add(self, tool, handler=None):
        """Adds or replaces a tool, given its name or its definition."""
        tool = definition(tool) if isinstance(tool, str) else tool
        self.tools[tool["name"]] = tool
        if handler:
            self.handlers[tool["name"]] = handler

    def start(self):
        """After `stop`, it comes back on the same port, knowing no session."""
        self._app = self.server.streamable_http_app(**self._transport)
        options = {"interface": "asgi3", "log_level": "critical", "timeout_graceful_shutdown": 0.1}
        self._running.enter_context(in_a_thread(self._serve, self.port, **options))
        return self

    def stop(self):
        self._running.close()

    async def _serve(self, scope, receive, send):
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        body, more = b"", True
        while more:
            event = await receive()
            body, more = body + event.get("body", b""), event.get("more_body")
        headers = {name.decode(): value.decode("latin-1") for name, value in scope["headers"]}
        try:
            message = json.loads(body)
        except ValueError:
            message = None
        self.requests.append(Request(scope["method"], headers, message))
        if status := self._refusal(headers, message):
            await send({"type": "http.response.start", "status": status, "headers": []})
            return await send({"type": "http.response.body"})
        if self.revision and _is_handshake(message):
            # The SDK agrees to any revision that it knows, so it is shown an offer of ours.
            params = message["params"] | {"protocolVersion": self.revision}
            body = json.dumps(message | {"params": params}).encode()
        unread = [{"type": "http.request", "body": body}]

        async def replay():
            return unread.pop() if unread else await receive()

        return await self._app(scope, replay, send)

    def _refusal(self, headers, message):
        if self.require_header:
            name, value = self.require_header
            if headers.get(name.lower()) != value:
                return 401
        spoken = headers.get("mcp-protocol-version")
        if self.revision == STATELESS:
            return 400 if spoken != STATELESS else None
        if self.revision and not _is_handshake(message):
            return 400 if spoken not in (None, self.revision) else None
        return None

    async def _list(self, ctx, params):
        tools = list(self.tools.values())
        start = int(params.cursor) if params and params.cursor else 0
        end = start + (self.page_size or len(tools))
        page = {"tools": tools[start:end], "nextCursor": str(end) if end < len(tools) else None}
        return types.ListToolsResult.model_validate(page)

    async def _call(self, ctx, params):
        arguments = params.arguments or {}
        self.calls.append((params.name, arguments))
        handler = self.handlers.get(params.name)
        value = await handler(ctx, arguments) if handler else {"tool": params.name, **arguments}
        if isinstance(value, str):
            return types.CallToolResult(content=[types.TextContent(text=value)])
        if isinstance(value, dict):
            text = types.TextContent(text=json.dumps(value))
            return types.CallToolResult(content=[text], structured_content=value)
        return value

    async def _wait(self, ctx, arguments):
        await ctx.session.report_progress(0, 1)
        try:
            while not self.release.is_set():  # noqa: ASYNC110 (the event is another thread's)
                await asyncio.sleep(0.005)
        except asyncio.CancelledError:
            self.cancelled += 1
            raise
        return "released"


async def _echo(ctx, arguments):
    return arguments["text"]


def _is_handshake(message):
    return isinstance(message, dict) and message.get("method") == "initialize"


@asynccontextmanager
async def scripted_server(answer):
    """For what no real server would say. Yields a URL at which `answer` handles every request.

    `await answer(request, message)` gives an aiohttp response, or the result of the message.
    Only the opening `server/discover` is answered without it.
    """

    async def handle(request):
        message = await request.json() if request.can_read_body else {}
        if message.get("method") == "server/discover":
            reply = {"supportedVersions": [STATELESS], "capabilities": {}}
        else:
            reply = await answer(request, message)
        if isinstance(reply, web.StreamResponse):
            return reply
        return web.json_response({"jsonrpc": "2.0", "id": message["id"], "result": reply})

    async with serving(web.route("*", "/{path:.*}", handle), port=free_port()) as origin:
        yield f"{origin}/mcp"
