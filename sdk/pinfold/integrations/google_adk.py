"""A pin's tools and agents in Google's Agent Development Kit."""

import asyncio
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

import httpx
import msgspec
from a2a.client import Client, ClientConfig, ClientFactory

from pinfold.formats.canonical import Json
from pinfold.integrations import needing
from pinfold.runtime.calls.a2a_client import TIMEOUT
from pinfold.runtime.pin import Pin
from pinfold.runtime.toolset import PinnedTool, Toolset

with needing("google-adk"):
    from google.adk.agents.readonly_context import ReadonlyContext
    from google.adk.agents.remote_a2a_agent import RemoteA2aAgent
    from google.adk.tools.base_tool import BaseTool
    from google.adk.tools.base_toolset import BaseToolset, ToolPredicate
    from google.adk.tools.tool_context import ToolContext
    from google.genai.types import FunctionDeclaration

ContextCredential = Callable[[ToolContext], str | Awaitable[str]]


class PinfoldToolset(BaseToolset):
    """For an agent's `tools`. The runner closes it.

    `credential` gives the token for each call, from the context's `user_id` for instance.
    """

    def __init__(
        self,
        toolset: Toolset,
        *,
        credential: ContextCredential | None = None,
        tool_filter: ToolPredicate | list[str] | None = None,
    ) -> None:
        super().__init__(tool_filter=tool_filter)
        self._toolset = toolset
        self._tools = [_Tool(toolset, tool, credential) for tool in toolset]

    async def get_tools(self, readonly_context: ReadonlyContext | None = None) -> list[BaseTool]:
        return [tool for tool in self._tools if self._is_tool_selected(tool, readonly_context)]

    async def close(self) -> None:
        await self._toolset.close()


@asynccontextmanager
async def remote_agent(
    pin: Pin, agent: str, version: str | None = None, /, **options: Any
) -> AsyncIterator[RemoteA2aAgent]:
    """The pinned agent, called through its route if it has one, until it is revoked.

    `options` go to `RemoteA2aAgent`. Its `name` is by default the agent's, as an identifier.
    """
    card = await pin.resolve(agent, version)
    defaults: Json = {"name": re.sub(r"\W|^(?=\d)", "_", agent), "description": card.description}
    # Loading the trusted certificates blocks.
    http = await asyncio.to_thread(httpx.AsyncClient, timeout=options.get("timeout", TIMEOUT))
    async with http:
        config = ClientConfig(httpx_client=http)
        factory = _OneClient(config, await pin.a2a_client(agent, version, config=config))
        yield RemoteA2aAgent(agent_card=card, a2a_client_factory=factory, **defaults | options)


class _Tool(BaseTool):
    def __init__(
        self, toolset: Toolset, tool: PinnedTool, credential: ContextCredential | None
    ) -> None:
        super().__init__(name=tool.name, description=tool.description)
        self._toolset, self._tool, self._credential = toolset, tool, credential

    def _get_declaration(self) -> FunctionDeclaration:
        return FunctionDeclaration(
            name=self.name,
            description=self.description,
            parameters_json_schema=self._tool.input_schema,
        )

    async def run_async(self, *, args: Json, tool_context: ToolContext) -> Json:
        credential = partial(self._credential, tool_context) if self._credential else None
        result = await self._toolset.call_for_model(self.name, args, credential=credential)
        if result.is_error:
            return {"error": result.text}
        response: Json = msgspec.to_builtins(result)  # the shape that ADK's own MCP tools give
        return response


class _OneClient(ClientFactory):
    """ADK would make a client from the card, and so go around the gateway."""

    def __init__(self, config: ClientConfig, client: Client) -> None:
        super().__init__(config)
        self._client = client

    def create(self, *args: Any, **options: Any) -> Client:
        return self._client
