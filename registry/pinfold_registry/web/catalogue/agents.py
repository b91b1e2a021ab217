"""Agents' cards where A2A clients look for them, and the keys that verify them."""

from msgspec import Struct

from pinfold.formats.canonical import Json
from pinfold.formats.names import Text
from pinfold_registry.access.publishers import trusted_keys
from pinfold_registry.web.api.following import get_card
from pinfold_registry.web.catalogue.endpoints import endpoint
from pinfold_registry.web.queries import CardQuery
from pinfold_registry.web.services import Call


class KeySet(Struct, frozen=True):
    keys: list[Json]


@endpoint("/agents/{name:path}/.well-known/agent-card.json", answer=Json)
async def get_agent_card(call: Call, name: Text, query: CardQuery) -> bytes:
    """An approved agent's signed card, where an A2A client looks for it."""
    card: bytes = await get_card.function(call, name, query)
    return card


@endpoint("/.well-known/jwks.json")
async def get_publisher_keys(call: Call) -> KeySet:
    """The publisher keys that are not revoked, as a JWKS."""
    keys = await call.read(trusted_keys)
    return KeySet([key.jwk | {"kid": key.id, "use": "sig"} for key in keys])
