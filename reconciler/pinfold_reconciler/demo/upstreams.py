"""An A2A agent and an MCP server, each made with its protocol's official SDK."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import NamedTuple

from a2a.helpers import new_text_message
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.events import EventQueue
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore
from a2a.types import AgentCard, UnsupportedOperationError
from google.protobuf.json_format import ParseDict
from mcp.server.mcpserver import MCPServer
from starlette.applications import Starlette

from pinfold.formats.canonical import Json
from pinfold_reconciler.demo.cards import trip_planner
from pinfold_registry.web.asgi import listening


class Examples(NamedTuple):
    agent_url: str
    mcp_url: str
    card: Json


class TripPlanner(AgentExecutor):
    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        plan = f"Two days in {context.get_user_input()}: the old town, then the museums."
        await event_queue.enqueue_event(new_text_message(plan))

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        raise UnsupportedOperationError("a plan is made at once, so there is none to cancel")


def agent_app(document: Json, executor: AgentExecutor) -> Starlette:
    """Serves JSON-RPC at `/`, and the card at its well-known path."""
    card = ParseDict(document, AgentCard())
    handler = DefaultRequestHandler(executor, InMemoryTaskStore(), card)
    return Starlette(routes=[*create_agent_card_routes(card), *create_jsonrpc_routes(handler, "/")])


def bookings_app() -> Starlette:
    """Serves MCP at `/mcp`."""
    server = MCPServer("bookings", instructions="Look up travel bookings.", log_level="WARNING")

    @server.tool()
    async def get_booking(id: str) -> str:
        """Look up one booking by its id."""
        return f"Booking {id}: two nights in Lisbon."

    @server.tool()
    async def cancel_booking(id: str) -> str:
        """Cancel a booking."""
        return f"Booking {id} is cancelled."

    return server.streamable_http_app()


@asynccontextmanager
async def serving_examples(port: int) -> AsyncIterator[Examples]:
    """Both on one loopback port."""
    url = f"http://127.0.0.1:{port}/"
    examples = Examples(url, f"{url}mcp", trip_planner(url))
    app = bookings_app()
    app.routes.extend(agent_app(examples.card, TripPlanner()).routes)
    async with listening(app, host="127.0.0.1", port=port), app.router.lifespan_context(app):
        yield examples
