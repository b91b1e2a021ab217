"""The pages that list things: the review queue, the catalogue, the gateways and the audit trail."""

from contextlib import suppress
from typing import Literal, get_args

from litestar import Response
from msgspec.structs import replace

from pinfold.errors import NotFoundError
from pinfold.formats.entries import State
from pinfold.formats.names import Digest
from pinfold_registry.access.tenants import read_policy
from pinfold_registry.entries.queries import EntryFilter, list_entries, look_up
from pinfold_registry.status import read_status
from pinfold_registry.storage.audit import Act, check_audit, list_audit
from pinfold_registry.web.console.screens import Visit, screen
from pinfold_registry.web.operations import parse_query
from pinfold_registry.web.queries import AuditQuery, EntryQuery, PageQuery

Order = Literal["oldest", "newest"]


# Mail and chat programs add parameters of their own to links, so unknown ones are ignored.
class QueueQuery(PageQuery, frozen=True, kw_only=True, forbid_unknown_fields=False):
    decided: Digest | None = None


class CatalogueQuery(EntryQuery, frozen=True, kw_only=True, forbid_unknown_fields=False):
    order: Order = "newest"
    troubled: bool = False


class TrailQuery(AuditQuery, frozen=True, kw_only=True, forbid_unknown_fields=False):
    order: Order = "newest"
    check: bool = False


@screen("GET", "/", "read")
async def queue(visit: Visit) -> Response[bytes]:
    query, decided = parse_query(visit.request, QueueQuery), None
    if query.decided:
        with suppress(NotFoundError):
            [decided] = await visit.read(look_up, [query.decided])
    return await visit.show(
        "queue",
        page=await visit.read(list_entries, EntryFilter(state="pending"), query.paging),
        status=await visit.read(read_status),
        policy=await visit.read(read_policy),
        decided=decided,
    )


@screen("GET", "/catalogue", "read")
async def catalogue(visit: Visit) -> Response[bytes]:
    query = parse_query(visit.request, CatalogueQuery)
    where = replace(query.filter(query.kind), troubled=query.troubled)
    return await visit.show(
        "catalogue",
        page=await visit.read(list_entries, where, query.paging),
        is_filtered=where != EntryFilter(),
        states=get_args(State),
    )


@screen("GET", "/gateways", "read")
async def gateways(visit: Visit) -> Response[bytes]:
    return await visit.show("gateways", status=await visit.read(read_status))


@screen("GET", "/audit", "audit")
async def trail(visit: Visit) -> Response[bytes]:
    query = parse_query(visit.request, TrailQuery)
    return await visit.show(
        "audit",
        page=await visit.read(list_audit, query.filter, query.paging),
        check=await visit.read(check_audit) if query.check else None,
        actions=[act.value for act in Act],
    )
