"""The audit trail. Each record's hash covers the hash before it."""

from collections.abc import Mapping
from datetime import UTC, datetime
from enum import StrEnum
from typing import Any

import msgspec
from msgspec import Struct
from sqlalchemy import Connection, func, select

from pinfold.formats.api import AuditCheck, AuditRecord, Page
from pinfold.formats.canonical import sha256
from pinfold_registry.storage.paging import Paging
from pinfold_registry.storage.tables import audit, tenants

_HASHED = [column.name for column in audit.columns if column.name != "hash"]


class Act(StrEnum):
    SUBMIT = "submit"
    SIGN = "sign"
    ENDORSE = "endorse"  # an approval that is not yet the last one needed
    APPROVE = "approve"
    REJECT = "reject"
    WITHDRAW = "withdraw"
    REVOKE = "revoke"
    ROLLBACK = "rollback"
    DRIFT = "drift"
    KEY_ADD = "key.add"
    KEY_UPDATE = "key.update"
    KEY_RETIRE = "key.retire"
    KEY_REVOKE = "key.revoke"
    TOKEN_CREATE = "token.create"
    TOKEN_REVOKE = "token.revoke"
    GATEWAY_ADD = "gateway.add"
    GATEWAY_UPDATE = "gateway.update"
    GATEWAY_REMOVE = "gateway.remove"
    POLICY_SET = "policy.set"
    ROOT_ROTATE = "root.rotate"
    FORK = "fork"
    RECOVER = "recover"


class AuditFilter(Struct, frozen=True, kw_only=True):
    actor: str | None = None
    action: str | None = None
    subject: str | None = None  # `route/bookings` takes in every version
    digest: str | None = None
    since: datetime | None = None
    until: datetime | None = None


def chained(previous: str, record: Mapping[Any, Any]) -> str:
    return sha256(msgspec.json.encode([previous, *(record[c] for c in _HASHED)], order="sorted"))


def list_audit(
    connection: Connection, tenant: str, where: AuditFilter, paging: Paging
) -> Page[AuditRecord]:
    query = select(audit).where(audit.c.tenant == tenant)
    for name in ("actor", "action", "digest"):
        if value := getattr(where, name):
            query = query.where(audit.c[name] == value)
    if subject := where.subject:
        # Not LIKE, which in SQLite ignores case.
        versions = func.substr(audit.c.subject, 1, len(subject) + 1) == f"{subject}@"
        longer_name = func.substr(audit.c.subject, len(subject) + 2).contains("@")
        query = query.where((audit.c.subject == subject) | (versions & ~longer_name))
    if where.since:
        query = query.where(audit.c.at >= _seconds(where.since))
    if where.until:
        query = query.where(audit.c.at < _seconds(where.until))
    return paging.page(connection, query, audit.c.number, AuditRecord)


def check_audit(connection: Connection, tenant: str) -> AuditCheck:
    counters = select(tenants.c.audit_records, tenants.c.audit_hash)
    total, last_hash = connection.execute(counters.where(tenants.c.name == tenant)).one()
    query = select(audit).where(audit.c.tenant == tenant, audit.c.number <= total)
    query = query.order_by(audit.c.number).limit(5_000)
    count, previous = 0, ""
    while rows := connection.execute(query.where(audit.c.number > count)).mappings().all():
        for row in rows:
            if row["number"] != count + 1:
                return AuditCheck(count, previous, f"record {count + 1} was removed")
            if row["hash"] != chained(previous, row):
                return AuditCheck(count, previous, f"record {count + 1} was altered")
            count, previous = count + 1, row["hash"]
    if count < total:
        return AuditCheck(count, previous, f"record {count + 1} was removed")
    return AuditCheck(
        count, previous, None if previous == last_hash else f"record {count} was altered"
    )


def _seconds(moment: datetime) -> float:
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
