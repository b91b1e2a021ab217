"""A pin's tools in LangChain, and LangGraph runs that keep their pin across checkpoints."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import msgspec

from pinfold.errors import InvalidInputError
from pinfold.formats.canonical import Json
from pinfold.integrations import needing
from pinfold.runtime.pin import Pin
from pinfold.runtime.registry import Registry
from pinfold.runtime.toolset import Credential, ToolResult, Toolset

with needing("langchain"):
    from langchain_core.messages import ToolCall, ToolMessage
    from langchain_core.runnables import RunnableConfig
    from langchain_core.tools import BaseTool, ToolException

if TYPE_CHECKING:
    from langgraph.pregel import Pregel

# LangGraph copies each string in `configurable` to the checkpoint's metadata. That saves the pin,
# and is why the credential travels inside an object.
_SAVED_PIN = "pinfold_pin"
_RUN = "__pinfold_run"


class _Tool(BaseTool):
    toolset: Toolset

    # With no named parameter, LangChain injects nothing over an argument called `config`.
    async def _arun(self, /, **arguments: Any) -> tuple[str | list[Json], Any]:
        result = await self.toolset.call_for_model(self.name, arguments)
        if result.is_error:
            raise ToolException(result.text)
        return _content(result), result.structured_content

    def _run(self, /, **arguments: Any) -> None:
        raise InvalidInputError(f"{self.name} is asynchronous: use `ainvoke` or `astream`")


def as_tools(toolset: Toolset) -> list[BaseTool]:
    """LangChain tools. A message's `artifact` is the result's structured content."""
    return [
        _Tool(
            name=tool.name,
            description=tool.description,
            args_schema={"properties": {}} | tool.input_schema,
            response_format="content_and_artifact",
            handle_tool_error=True,
            toolset=toolset,
        )
        for tool in toolset
    ]


@dataclass(frozen=True)
class Run:
    """What the host gave one invocation of a graph."""

    pin: Pin
    toolset: Toolset
    tools: list[BaseTool]


@asynccontextmanager
async def pinned(
    registry: Registry,
    graph: "Pregel[Any, Any, Any, Any]",
    config: RunnableConfig | None = None,
    *,
    routes: Iterable[str] = (),
    optional: Iterable[str] = (),
    credential: Credential | None = None,
    timeout: float = 60.0,
    resume: bool = True,
) -> AsyncIterator[RunnableConfig]:
    """The config with which to invoke `graph` for this registry's tenant and this credential.

    A thread that stopped halfway gets the pin that it had, unless `resume` is false. Any other
    gets a new one.
    """
    config = config or {}
    saved = await _unfinished_pin(graph, config) if resume and graph.checkpointer else None
    pin = await registry.restore(saved) if saved else registry.pin()
    names = [routes] if isinstance(routes, str) else routes
    toolset = pin.toolset(*names, optional=optional, credential=credential, timeout=timeout)
    ours: dict[str, Any] = {_RUN: Run(pin, toolset, as_tools(toolset))}
    if graph.checkpointer:
        ours[_SAVED_PIN] = pin.export()
    async with toolset:
        yield {**config, "configurable": config.get("configurable", {}) | ours}


def current_run(config: RunnableConfig) -> Run:
    """For a node: the pin and the tools of the invocation that it is part of."""
    run = config.get("configurable", {}).get(_RUN)
    if not isinstance(run, Run):
        raise InvalidInputError("the graph was not invoked with the config that `pinned` gives")
    return run


async def call_tools(state: Any, config: RunnableConfig) -> dict[str, list[ToolMessage]]:
    """A node that makes the calls of the last message in `messages` with the run's tools."""
    tools = {tool.name: tool for tool in current_run(config).tools}

    async def answer(call: ToolCall) -> Any:
        if call["name"] in tools:
            return await tools[call["name"]].ainvoke(call, config)
        text = f"there is no approved tool named {call['name']!r}"
        return ToolMessage(text, tool_call_id=call["id"], name=call["name"], status="error")

    messages = state["messages"] if isinstance(state, Mapping) else state.messages
    return {"messages": list(await asyncio.gather(*map(answer, messages[-1].tool_calls)))}


async def _unfinished_pin(
    graph: "Pregel[Any, Any, Any, Any]", config: RunnableConfig
) -> str | None:
    state = await graph.aget_state(config)
    if not state.tasks:
        return None
    # A checkpoint that the host wrote with `update_state` does not name the pin.
    while _SAVED_PIN not in (metadata := dict(state.metadata or {})):
        if metadata.get("source") == "input" or state.parent_config is None:
            return None
        state = await graph.aget_state(state.parent_config)
    return str(metadata[_SAVED_PIN])


def _content(result: ToolResult) -> str | list[Json]:
    if all(part.get("type") == "text" for part in result.content):
        return result.text
    return [_block(part) for part in result.content]


def _block(part: Json) -> Json:
    match part:
        case {"type": "image", "data": data, "mimeType": media_type}:
            return {"type": "image", "base64": data, "mime_type": media_type}
        case {"type": "text", "text": text} | {"type": "resource", "resource": {"text": text}}:
            return {"type": "text", "text": text}
        case {"data": data, "mimeType": media_type} | {
            "resource": {"blob": data, "mimeType": media_type}
        }:
            return {"type": "file", "base64": data, "mime_type": media_type}
        case _:
            return {"type": "text", "text": msgspec.json.encode(part).decode()}
