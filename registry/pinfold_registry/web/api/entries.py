"""Submitting and reading agents, routes and peers."""

from pinfold.errors import RevokedError
from pinfold.formats.api import (
    Applied,
    Batch,
    Diff,
    Entry,
    EntryDetail,
    Lookup,
    Page,
    PeerSubmission,
    Resource,
    RouteSubmission,
)
from pinfold.formats.canonical import Json
from pinfold.formats.limits import APPLY_BYTES, CARD_BYTES, ROUTE_BYTES
from pinfold.formats.names import Digest
from pinfold_registry.access.roles import check_name
from pinfold_registry.access.tenants import read_policy
from pinfold_registry.entries import queries
from pinfold_registry.entries.batch import prepare_batch
from pinfold_registry.entries.diff import diff_entry
from pinfold_registry.entries.drafts import Draft
from pinfold_registry.entries.export import export_resources
from pinfold_registry.entries.fetch import prepare_peer, prepare_route
from pinfold_registry.entries.ledger import open_ledger
from pinfold_registry.entries.submit import Publishers, lost_revocations, submit_card, submit_draft
from pinfold_registry.storage.commit import Commit
from pinfold_registry.web.operations import operation
from pinfold_registry.web.queries import DiffQuery, EntryQuery, KindQuery, PageQuery
from pinfold_registry.web.services import Call


@operation("POST", "/v1/agents", "submit", limit=CARD_BYTES)
async def submit_agent(call: Call, body: Json) -> Entry:
    """Submit a signed A2A card. The same card with a new signature gains that signature."""

    def submit(commit: Commit) -> Entry:
        publishers = Publishers.of(commit.connection, commit.tenant)
        card = publishers.verify(body)
        with open_ledger(commit) as ledger:
            entry, _ = submit_card(ledger, card, publishers, lost_revocations(ledger, [card]))
        if entry.state == "revoked":
            raise RevokedError(f"{entry.ref} is revoked, which is final")
        return queries.as_entries([entry])[0]

    return await call.write(submit)


@operation("POST", "/v1/routes", "submit", limit=ROUTE_BYTES)
async def submit_route(call: Call, body: RouteSubmission) -> Entry:
    """Submit a route's next version. Without `definitions`, its upstream is asked for them."""
    check_name(call.actor, body.name)
    policy = await call.read(read_policy)
    draft = await prepare_route(call.services.outbound, call.actor.tenant, policy, body)
    return await _submit(call, draft)


@operation("POST", "/v1/peers", "submit", limit=2 * CARD_BYTES)
async def submit_peer(call: Call, body: PeerSubmission) -> Entry:
    """Submit somebody else's agent. Without `card`, it is fetched."""
    policy = await call.read(read_policy)
    return await _submit(call, await prepare_peer(call.services.outbound, policy, body))


@operation("POST", "/v1/batches", "submit", limit=APPLY_BYTES)
async def apply(call: Call, body: Batch) -> Applied:
    """Submit many resources, all or nothing."""
    batch = await prepare_batch(call.services.store, call.services.outbound, call.actor, body)
    return Applied(await call.write(batch.apply, dry_run=body.dry_run), body.dry_run)


@operation("GET", "/v1/resources", "read")
async def export(call: Call, query: PageQuery) -> Page[Resource]:
    """The keys, and what is approved or waits, in the form that a batch takes."""
    return await call.read(export_resources, query.paging)


@operation("GET", "/v1/entries", "read")
async def list_entries(call: Call, query: EntryQuery) -> Page[Entry]:
    """List entries of every kind, in the order of submission."""
    return await call.read(queries.list_entries, query.filter(query.kind), query.paging)


@operation("GET", "/v1/agents", "read")
async def list_agents(call: Call, query: KindQuery) -> Page[Entry]:
    """List agents."""
    return await call.read(queries.list_entries, query.filter("agent"), query.paging)


@operation("GET", "/v1/routes", "read")
async def list_routes(call: Call, query: KindQuery) -> Page[Entry]:
    """List routes."""
    return await call.read(queries.list_entries, query.filter("route"), query.paging)


@operation("GET", "/v1/peers", "read")
async def list_peers(call: Call, query: KindQuery) -> Page[Entry]:
    """List peers."""
    return await call.read(queries.list_entries, query.filter("peer"), query.paging)


@operation("POST", "/v1/lookups", "read", limit=APPLY_BYTES, urgent=True)
async def look_up(call: Call, body: Lookup) -> Page[Entry]:
    """Find the entries that references stand for."""
    return Page(queries.as_entries(await call.read(queries.look_up, body.refs)))


@operation("GET", "/v1/entries/{digest}", "read")
async def show_entry(call: Call, digest: Digest) -> EntryDetail:
    """An entry with its content."""
    return await call.read(queries.show_entry, digest)


@operation("GET", "/v1/entries/{digest}/diff", "read")
async def diff(call: Call, digest: Digest, query: DiffQuery) -> Diff:
    """What an entry changes: by default, against what callers get now."""
    return await call.read(diff_entry, digest, query.against)


async def _submit(call: Call, draft: Draft) -> Entry:
    def submit(commit: Commit) -> Entry:
        with open_ledger(commit) as ledger:
            entry, _ = submit_draft(ledger, draft)
        return queries.as_entries([entry])[0]

    return await call.write(submit)
