"""Calls to agents and tools, as users' programs make them."""

import json
import urllib.error
import urllib.request

from a2a.helpers import get_stream_response_text, new_text_message
from a2a.types import Role, SendMessageRequest


async def ask(run, agent, text):
    """An agent's answer, through a pin and the official A2A client."""
    request = SendMessageRequest(message=new_text_message(text, role=Role.ROLE_USER))
    async with await run.a2a_client(agent) as client:
        return "".join([get_stream_response_text(r) async for r in client.send_message(request)])


async def echo(run, route, text):
    """What the route's `echo` tool says, through a pin's toolset."""
    async with run.toolset(route) as tools:
        return (await tools.call(f"{route}__echo", {"text": text})).text


def listed_tools(gateway_url, route, token):
    """The names of the tools that a gateway offers, or the HTTP status of its refusal."""
    headers = {
        "Authorization": f"Bearer {token}",
        "Accept": "application/json, text/event-stream",
        "Content-Type": "application/json",
    }
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/list"}).encode()
    request = urllib.request.Request(f"{gateway_url}/mcp/{route}", body, headers)
    try:
        with urllib.request.urlopen(request, timeout=30) as response:
            return [tool["name"] for tool in json.load(response)["result"]["tools"]]
    except urllib.error.HTTPError as refusal:
        with refusal:
            return refusal.code
