"""What agents and gateways use: only what is served."""

from pinfold.errors import NotFoundError, NotPermittedError, TokenRefusedError
from pinfold.formats.api import Identity, Report
from pinfold.formats.canonical import Json
from pinfold.formats.limits import MIB
from pinfold.formats.names import Text, permits
from pinfold.formats.records import revocation_key
from pinfold.formats.served import cards_of, fitting
from pinfold.formats.snapshot import Poll, Update
from pinfold.formats.tokens import token_hash
from pinfold.formats.versions import version_key
from pinfold_registry.access.gateways import store_report
from pinfold_registry.web.operations import operation
from pinfold_registry.web.queries import CardQuery
from pinfold_registry.web.services import Call, bearer_token


@operation("GET", "/v1/identity", "follow")
async def identity(call: Call) -> Identity:
    """Whose credential this is."""
    return call.actor


@operation("GET", "/v1/agents/{name:path}", "follow", answer=Json)
async def get_card(call: Call, name: Text, query: CardQuery) -> bytes:
    """The signed card of the highest approved version, or of the highest that `version` fits."""
    snapshot = (await call.feed.as_of(call.revision_id)).snapshot
    cards = cards_of(snapshot, name) if permits(call.actor.names, name) else []
    fitting_cards = filter(fitting(query.version), cards)
    card = max(fitting_cards, key=lambda card: version_key(card.card_version), default=None)
    if card is None:
        wanted = f" in a version that fits {query.version!r}" if query.version else ""
        raise NotFoundError(f"no agent {name!r} is approved{wanted}")
    return bytes(card.card)


@operation("POST", "/v1/sync", "follow", answer=Update, urgent=True)
async def sync(call: Call, body: Poll) -> bytes:
    """Follow the tenant's signed snapshots. With `wait`, the answer comes at the next change."""
    if "gateway" in body.views and call.actor.role != "gateway":
        raise NotPermittedError("only a gateway's token may follow the gateway view")
    update, present = await call.feed.answer(body, call.revision_id)
    if present.is_revoked(revocation_key("token", token_hash(bearer_token(call.request)))):
        raise TokenRefusedError("the token was revoked")  # while it waited
    return update


@operation("POST", "/v1/reports", "report", limit=16 * MIB, urgent=True)
async def report(call: Call, body: Report) -> None:
    """Say which revision a gateway instance serves."""
    await call.services.store.tidy(store_report, call.actor, body)
