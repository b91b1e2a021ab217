"""An MCP server that offers a pin's tools, and a search of its agents, to any host."""

import asyncio
from importlib.metadata import version
from typing import Any

import msgspec

from pinfold.errors import PinfoldError, RevokedError, ToolCallError
from pinfold.formats.canonical import Json
from pinfold.formats.mcp import HANDSHAKE_REVISIONS
from pinfold.formats.names import fold
from pinfold.formats.tools import argument_checker
from pinfold.integrations import needing
from pinfold.runtime.pin import Match, Pin
from pinfold.runtime.toolset import ToolResult, Toolset

with needing("mcp"):
    from mcp import types
    from mcp.server.context import ServerRequestContext
    from mcp.server.lowlevel import Server
    from mcp.server.stdio import stdio_server

# A route's tools all have two underscores in their names, so none can take this one.
SEARCH: Json = {
    "name": "search_agents",
    "description": (
        "Search the A2A agents that this company has approved. Gives each one's name, version, "
        "description and skills. With no terms, it lists them."
    ),
    "inputSchema": {
        "type": "object",
        "properties": {
            "query": {
                "type": "string",
                "maxLength": 256,
                "description": "Words that must all be in the name, description or skills.",
            },
            "skill": {"type": "string", "description": "The id of a skill."},
            "tag": {"type": "string", "description": "A tag of a skill."},
            "limit": {"type": "integer", "minimum": 1, "maximum": 100, "default": 10},
        },
        "additionalProperties": False,
    },
    "annotations": {"readOnlyHint": True, "openWorldHint": False},
}


def mcp_server(pin: Pin, toolset: Toolset) -> Server[Any]:
    async def list_tools(context: ServerRequestContext, params: object) -> types.ListToolsResult:
        standing = {name for name in toolset.routes if not _is_revoked(pin, name)}
        definitions = [tool.definition for tool in toolset if tool.route.name in standing]
        # The older revisions have only objects as results, and would refuse the whole list.
        for definition in definitions if context.protocol_version in HANDSHAKE_REVISIONS else ():
            if (definition.get("outputSchema") or {}).get("type") != "object":
                definition.pop("outputSchema", None)
        return types.ListToolsResult.model_validate({"tools": [*definitions, SEARCH]})

    async def call_tool(
        context: ServerRequestContext, call: types.CallToolRequestParams
    ) -> types.CallToolResult:
        try:
            if call.name == SEARCH["name"]:
                result = await asyncio.to_thread(_search, pin, call.arguments or {})
            else:
                result = await toolset.call(call.name, call.arguments)
        except PinfoldError as error:
            result = ToolResult.of_error(error)
        if context.protocol_version in HANDSHAKE_REVISIONS:
            result = _with_object_or_text(result)
        return types.CallToolResult.model_validate(msgspec.to_builtins(result))

    return Server(
        "pinfold",
        version=version("pinfold"),
        instructions=toolset.instructions or None,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )


async def serve_stdio(pin: Pin, toolset: Toolset) -> None:
    """Serve until the host closes standard input."""
    server = mcp_server(pin, toolset)
    async with stdio_server() as (reader, writer):
        await server.run(reader, writer, server.create_initialization_options())


def _is_revoked(pin: Pin, route: str) -> bool:
    try:
        pin.route(route)
    except RevokedError:
        return True
    return False


def _with_object_or_text(result: ToolResult) -> ToolResult:
    if isinstance(result.structured_content, dict | None):
        return result
    content = result.content or [{"type": "text", "text": result.text}]
    return ToolResult(content, is_error=result.is_error)


def _search(pin: Pin, arguments: Json) -> ToolResult:
    if problem := argument_checker(SEARCH)(arguments):
        raise ToolCallError(f"the arguments of {SEARCH['name']} are not valid: {problem}")
    words, limit = fold(arguments.get("query", "")).split(), int(arguments.get("limit", 10))
    matches = pin.find_all(
        skill=arguments.get("skill"), tag=arguments.get("tag"), limit=None if words else limit + 1
    )
    found = [match for match in matches if _mentions(match, words)]
    answer = {"agents": [_summary(match) for match in found[:limit]], "more": len(found) > limit}
    return ToolResult([{"type": "text", "text": msgspec.json.encode(answer).decode()}], answer)


def _mentions(match: Match, words: list[str]) -> bool:
    skills = (text for s in match.card.skills for text in (s.id, s.name, s.description, *s.tags))
    text = fold(" ".join([match.name, match.card.description, *skills]))
    return all(word in text for word in words)


def _summary(match: Match) -> Json:
    return {
        "name": match.name,
        "version": match.version,
        "description": match.card.description,
        "skills": [
            {"id": skill.id, "description": skill.description, "tags": list(skill.tags)}
            for skill in match.card.skills
        ],
    }
