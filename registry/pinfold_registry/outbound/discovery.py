"""Asks other people's servers what they offer: an MCP server its tools, an agent its card."""

import asyncio
from contextlib import AbstractAsyncContextManager
from typing import Any, NamedTuple

import aiohttp
import msgspec

from pinfold.errors import InvalidInputError, UpstreamError
from pinfold.formats.canonical import Json, parse_json
from pinfold.formats.entries import RouteOptions
from pinfold.formats.limits import CARD_BYTES, MIB, check_size
from pinfold.formats.policy import Policy
from pinfold.formats.tools import read_tool_list
from pinfold.runtime.calls.mcp_client import AnswerError, McpClient
from pinfold_registry.outbound.addresses import parse_url
from pinfold_registry.outbound.client import Outbound, StatusError

DISCOVERY_SECONDS = 20
# More than a route may hold, because a route may take a few tools from a large server.
LIST_BYTES = 16 * MIB
LIST_PAGES = 1_000

CARD_PATHS = (".well-known/agent-card.json", ".well-known/agent.json")


class Discovered(NamedTuple):
    definitions: list[Json]
    instructions: str | None


async def discover_tools(
    outbound: Outbound, tenant: str, policy: Policy, options: RouteOptions
) -> Discovered:
    """Every page of the upstream's tools, as they came, and its instructions."""

    def send(
        method: str, headers: dict[str, str], body: bytes | None
    ) -> AbstractAsyncContextManager[aiohttp.ClientResponse]:
        return outbound.request(
            method,
            options.upstream,
            policy=policy,
            tenant=tenant,
            auth=options.auth,
            ca=options.ca,
            headers=headers,
            data=body,
        )

    where = parse_url(options.upstream).with_query(None)
    client = McpClient(send, limit=LIST_BYTES)
    try:
        async with asyncio.timeout(DISCOVERY_SECONDS):
            await client.open()
            listed = await _every_page(client)
        return Discovered(await asyncio.to_thread(read_tool_list, listed), client.instructions)
    except TimeoutError:
        cause = f"it took more than {DISCOVERY_SECONDS} seconds"
    except AnswerError as error:
        cause = f"{error}{_advice(error)}"
    except (UpstreamError, InvalidInputError) as error:
        cause = str(error)
    finally:
        await client.close()
    raise UpstreamError(f"the tools of {where} cannot be listed: {cause}")


async def fetch_card(outbound: Outbound, policy: Policy, url: str) -> tuple[str, Json]:
    """An agent's card, and where it was found. `url` is the card's own, or the agent's."""
    given = parse_url(url)
    places = [url]
    if not given.path.endswith(".json"):
        places = [*(str(given / path) for path in CARD_PATHS), url]
    failures = []
    for place in places:
        try:
            body = await outbound.get(place, policy=policy, limit=CARD_BYTES)
            card = parse_json(body, limit=CARD_BYTES, what="the answer")
        except StatusError as error:
            if error.status >= 500 or error.status == 429:
                raise  # trying on would mistake an outage for a card that has moved
            failures.append(str(error))
        except InvalidInputError as error:
            failures.append(f"{parse_url(place).with_query(None)}: {error}")
        else:
            if isinstance(card, dict):
                return place, card
            failures.append(f"{parse_url(place).with_query(None)}: the answer is not an object")
    raise UpstreamError(f"no agent card was found: {'; '.join(failures)}")


async def _every_page(client: McpClient) -> list[Any]:
    tools: list[Any] = []
    cursors: set[str] = set()
    params: Json = {}
    size = 0
    for _ in range(LIST_PAGES):
        page = await client.request("tools/list", params)
        size += len(msgspec.json.encode(page))
        check_size(size, LIST_BYTES, "the list")
        listed, cursor = page.get("tools"), page.get("nextCursor")
        if not isinstance(listed, list) or not isinstance(cursor, str | None):
            raise UpstreamError("its answer is not a page of tools")
        tools += listed
        if not cursor:
            return tools
        if cursor in cursors:
            raise UpstreamError("its pages go round in a circle")
        cursors.add(cursor)
        params = {"cursor": cursor}
    raise UpstreamError(f"it has more than the limit of {LIST_PAGES} pages")


def _advice(error: AnswerError) -> str:
    if error.status in (401, 403):
        return "; it wants a credential, or another one"
    if 300 <= error.status < 400:
        return "; redirects are not followed, so give the final URL (mind a trailing slash)"
    if error.failure is None and error.status < 500:
        return "; give the URL of a streamable HTTP endpoint, which often ends in /mcp"
    return ""
