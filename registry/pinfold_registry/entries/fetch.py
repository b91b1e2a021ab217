"""The part of a submission that asks another server. It runs before the tenant's lock is taken."""

import asyncio
import time

from pinfold.formats.api import PeerSubmission, RouteSubmission
from pinfold.formats.canonical import Json
from pinfold.formats.entries import RouteSpec
from pinfold.formats.policy import Policy
from pinfold_registry.entries.drafts import (
    Draft,
    check_submission,
    choose_tools,
    draft_peer,
    draft_route,
    options_of,
)
from pinfold_registry.outbound.addresses import check_route
from pinfold_registry.outbound.client import Outbound
from pinfold_registry.outbound.discovery import discover_tools, fetch_card

CONCURRENT_FETCHES = 32


async def prepare_route(
    outbound: Outbound, tenant: str, policy: Policy, route: RouteSubmission
) -> Draft:
    check_submission(route)
    check_route(route, policy)
    definitions, instructions = route.definitions, route.instructions
    if definitions is None and route.protocol == "mcp":
        definitions, offered = await discover_tools(outbound, tenant, policy, route)
        instructions = offered if instructions is None else instructions
    return await asyncio.to_thread(_draft_route, route, definitions or [], instructions)


async def prepare_peer(outbound: Outbound, policy: Policy, peer: PeerSubmission) -> Draft:
    url, card = (peer.url, peer.card) if peer.card else await fetch_card(outbound, policy, peer.url)
    return await asyncio.to_thread(draft_peer, peer, url, card, time.time())


def _draft_route(route: RouteSubmission, offered: list[Json], instructions: str | None) -> Draft:
    tools = choose_tools(route, offered)
    own = route.own_instructions or (route.definitions is None and route.instructions is not None)
    spec = RouteSpec(
        **options_of(route), instructions=instructions, own_instructions=own, tools=tools
    )
    return draft_route(route.name, spec)
