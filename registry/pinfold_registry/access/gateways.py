"""A tenant's gateways, and what their instances report."""

import time
from collections import defaultdict
from types import SimpleNamespace

from sqlalchemy import Connection, delete, insert, select, update

from pinfold.errors import InvalidInputError, NotFoundError
from pinfold.formats.api import Gateway, GatewayRequest, Identity, Instance, NewGateway, Report
from pinfold.formats.records import GatewayRecord, gateway_key, own_gateway_key
from pinfold.formats.tokens import new_token, token_hash
from pinfold_registry.access.tenants import read_head
from pinfold_registry.access.tokens import add_token, live_hash, revoke_hash
from pinfold_registry.outbound.addresses import check_endpoint
from pinfold_registry.storage.audit import Act
from pinfold_registry.storage.commit import Commit
from pinfold_registry.storage.database import shaped
from pinfold_registry.storage.tables import gateways, instances

SILENT_SECONDS = 30  # an instance that has not reported for this long is taken for dead
TOKEN_PREFIX = "gateway:"  # no other token's name has a colon


def add_gateway(commit: Commit, request: GatewayRequest) -> NewGateway:
    """Add a gateway; or, for one whose token was revoked, give it a new one."""
    token = new_token(commit.tenant)
    add_token(commit, token_hash(token), TOKEN_PREFIX + request.name, "gateway")
    record = set_gateway(commit, request)
    return NewGateway(record.name, record.url, record.selector, [], token)


def update_gateway(commit: Commit, request: GatewayRequest) -> Gateway:
    """Change a gateway's URL or selector. It keeps its token."""
    _find(commit, request.name)
    record = set_gateway(commit, request)
    return Gateway(record.name, record.url, record.selector, [])


def set_gateway(commit: Commit, request: GatewayRequest) -> GatewayRecord:
    if any(mark in request.url for mark in "?#"):
        raise InvalidInputError("a gateway's URL has no query or fragment")
    check_endpoint(request.url, commit.policy)
    record = GatewayRecord(request.name, request.url.rstrip("/"), request.selector)
    row = {"url": record.url, "selector": record.selector}
    this = update(gateways).where(
        gateways.c.tenant == commit.tenant, gateways.c.name == record.name
    )
    known = commit.connection.execute(this, row).rowcount
    if not known:
        commit.connection.execute(
            insert(gateways), row | {"tenant": commit.tenant, "name": record.name}
        )
    commit.put("runtime", gateway_key(record.name), record)
    if digest := live_hash(commit, TOKEN_PREFIX + record.name):
        commit.put("gateway", own_gateway_key(digest), record)
    action = Act.GATEWAY_UPDATE if known else Act.GATEWAY_ADD
    commit.record(action, f"gateway/{record.name}", url=record.url, selector=record.selector)
    return record


def remove_gateway(commit: Commit, name: str) -> None:
    _find(commit, name)
    commit.connection.execute(
        delete(gateways).where(gateways.c.tenant == commit.tenant, gateways.c.name == name)
    )
    if digest := live_hash(commit, TOKEN_PREFIX + name):
        revoke_hash(commit, digest)
    commit.put("runtime", gateway_key(name), None)
    commit.record(Act.GATEWAY_REMOVE, f"gateway/{name}")


def store_report(connection: Connection, actor: Identity, report: Report) -> None:
    key = {
        "tenant": actor.tenant,
        "gateway": actor.name.removeprefix(TOKEN_PREFIX),
        "name": report.instance,
    }
    # Holds off the gateway's removal, and a second report from the same instance.
    owner = select(gateways.c.name).filter_by(tenant=key["tenant"], name=key["gateway"])
    if not connection.scalar(owner.with_for_update(key_share=True)):
        raise NotFoundError("this gateway was removed")
    connection.execute(delete(instances).filter_by(**key))
    if not report.leaving:
        said = {name: getattr(report, name) for name in ("kind", "revision", "error", "refused")}
        connection.execute(insert(instances), key | said | {"seen_at": time.time()})


def list_gateways(connection: Connection, tenant: str) -> list[Gateway]:
    revision = read_head(connection, tenant).revision
    alive = select(instances).where(
        instances.c.tenant == tenant, instances.c.seen_at > time.time() - SILENT_SECONDS
    )
    running: dict[str, list[Instance]] = defaultdict(list)
    for row in connection.execute(alive.order_by(instances.c.name)):
        lag = max(0, revision - row.revision)
        running[row.gateway] += shaped([SimpleNamespace(**row._mapping, lag=lag)], Instance)
    query = select(gateways).where(gateways.c.tenant == tenant).order_by(gateways.c.name)
    return [Gateway(g.name, g.url, g.selector, running[g.name]) for g in connection.execute(query)]


def _find(commit: Commit, name: str) -> None:
    query = select(gateways.c.name).filter_by(tenant=commit.tenant, name=name)
    if not commit.connection.scalar(query):
        raise NotFoundError(f"there is no gateway named {name!r}")
