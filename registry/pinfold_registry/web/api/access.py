"""Publisher keys, tokens, gateways and policy."""

from pinfold.errors import InvalidInputError
from pinfold.formats.api import (
    Gateway,
    GatewayRequest,
    KeyRevocation,
    KeyRevoked,
    KeySubmission,
    NewGateway,
    NewToken,
    Page,
    PublisherKey,
    Token,
    TokenRequest,
)
from pinfold.formats.names import Digest, Slug, Text
from pinfold.formats.policy import Policy
from pinfold_registry.access import gateways, publishers, tenants, tokens
from pinfold_registry.entries.ledger import open_ledger
from pinfold_registry.storage.commit import Commit
from pinfold_registry.web.operations import operation
from pinfold_registry.web.queries import PageQuery
from pinfold_registry.web.services import Call


@operation("GET", "/v1/keys", "read", urgent=True)
async def list_keys(call: Call, query: PageQuery) -> Page[PublisherKey]:
    """List publisher keys."""
    return await call.read(publishers.list_keys, query.paging)


@operation("POST", "/v1/keys", "administer")
async def add_key(call: Call, body: KeySubmission) -> PublisherKey:
    """Trust a publisher key for some names, or change the names of one that is trusted."""

    def add(commit: Commit) -> PublisherKey:
        with open_ledger(commit) as ledger:
            return publishers.add_key(ledger, body)

    return await call.write(add)


@operation("POST", "/v1/keys/{id}/retire", "administer")
async def retire_key(call: Call, id: Digest) -> PublisherKey:
    """Take no new cards from a key. What it has signed stays."""
    return await call.write(lambda commit: publishers.retire_key(commit, id))


@operation("POST", "/v1/keys/{id}/revoke", "administer", urgent=True)
async def revoke_key(call: Call, id: Digest, body: KeyRevocation) -> KeyRevoked:
    """Revoke a key, and stop the cards that have no other trusted signature."""
    return await call.write(
        lambda commit: publishers.revoke_key(commit, id, body.reason), dry_run=body.dry_run
    )


@operation("GET", "/v1/tokens", "administer")
async def list_tokens(call: Call, query: PageQuery) -> Page[Token]:
    """List the tokens that are not revoked."""
    return await call.read(tokens.list_tokens, query.paging)


@operation("POST", "/v1/tokens", "administer")
async def create_token(call: Call, body: TokenRequest) -> NewToken:
    """Make a token. This answer is the only place where it ever appears."""
    return await call.write(lambda commit: tokens.create_token(commit, body))


@operation("POST", "/v1/tokens/{name}/revoke", "administer", urgent=True)
async def revoke_token(call: Call, name: Text) -> Token:
    """End a token. A gateway's is named `gateway:NAME`."""
    return await call.write(lambda commit: tokens.revoke_token(commit, name))


@operation("GET", "/v1/gateways", "read")
async def list_gateways(call: Call, query: PageQuery) -> Page[Gateway]:
    """List gateways with their live instances, on one page."""
    return Page(await call.read(gateways.list_gateways))


@operation("POST", "/v1/gateways", "administer")
async def add_gateway(call: Call, body: GatewayRequest) -> NewGateway:
    """Add a gateway and make its token; or make a new token for one whose token was revoked."""
    return await call.write(lambda commit: gateways.add_gateway(commit, body))


@operation("PUT", "/v1/gateways/{name}", "administer")
async def update_gateway(call: Call, name: Slug, body: GatewayRequest) -> Gateway:
    """Change a gateway's URL or selector. It keeps its token."""
    if body.name != name:
        raise InvalidInputError("a gateway cannot be renamed")
    return await call.write(lambda commit: gateways.update_gateway(commit, body))


@operation("DELETE", "/v1/gateways/{name}", "administer", urgent=True)
async def remove_gateway(call: Call, name: Slug) -> None:
    """Remove a gateway and revoke its token."""
    await call.write(lambda commit: gateways.remove_gateway(commit, name))


@operation("GET", "/v1/policy", "read")
async def get_policy(call: Call) -> Policy:
    """The tenant's policy."""
    return await call.read(tenants.read_policy)


@operation("PUT", "/v1/policy", "administer")
async def set_policy(call: Call, body: Policy) -> Policy:
    """Replace the policy. With `If-Match`, only if it still has that ETag."""
    tag = call.request.headers.get("if-match", "*").removeprefix("W/").strip('"')
    replaces = None if tag == "*" else tag
    return await call.write(lambda commit: tenants.set_policy(commit, body, replaces=replaces))
