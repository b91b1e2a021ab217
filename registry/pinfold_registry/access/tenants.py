"""Tenants and their policy."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import msgspec
from sqlalchemy import Connection, insert, select

from pinfold.errors import ConflictError, InvalidInputError
from pinfold.formats.canonical import sha256
from pinfold.formats.policy import Policy
from pinfold.formats.records import POLICY
from pinfold.formats.snapshot import Head
from pinfold.formats.tokens import TENANT_NAME
from pinfold_registry.outbound.addresses import check_policy
from pinfold_registry.storage.audit import Act
from pinfold_registry.storage.commit import Commit, lock_roots, system
from pinfold_registry.storage.records import create_views
from pinfold_registry.storage.store import Store
from pinfold_registry.storage.tables import tenants


def check_tenant(name: str, policy: Policy) -> None:
    if not re.fullmatch(TENANT_NAME, name):
        raise InvalidInputError(
            f"{name!r} is not a tenant name: use up to 63 lower-case letters, digits and hyphens"
        )
    check_policy(policy)


@contextmanager
def new_tenant(store: Store, name: str, policy: Policy) -> Iterator[Commit]:
    """The transaction that makes a tenant, open for its first tokens."""
    check_tenant(name, policy)
    with store.database.writing() as connection:
        lock_roots(connection)
        if name in tenant_names(connection):
            raise ConflictError(f"the tenant {name!r} exists")
        counters = dict.fromkeys(("entries", "served", "audit_records"), 0)
        row = {"name": name, "policy": b"{}", "forked": False, "audit_hash": ""}
        connection.execute(insert(tenants), row | counters)
        create_views(connection, name)
        commit = Commit(connection, system(name, "init"), store.keyring)
        set_policy(commit, policy)
        yield commit
        commit.finish()


def tenant_names(connection: Connection) -> list[str]:
    return list(connection.scalars(select(tenants.c.name).order_by(tenants.c.name)))


def read_head(connection: Connection, tenant: str) -> Head:
    data = connection.scalars(select(tenants.c.head).where(tenants.c.name == tenant)).one()
    return msgspec.json.decode(data, type=Head)


def read_policy(connection: Connection, tenant: str) -> Policy:
    data = connection.scalars(select(tenants.c.policy).where(tenants.c.name == tenant)).one()
    return msgspec.json.decode(data, type=Policy)


def policy_tag(policy: Policy) -> str:
    return sha256(msgspec.json.encode(policy))


def set_policy(commit: Commit, policy: Policy, *, replaces: str | None = None) -> Policy:
    check_policy(policy)
    if commit.head and policy == commit.policy:
        return policy
    if replaces not in (None, policy_tag(commit.policy)):
        raise ConflictError("the policy changed after you read it: read it again")
    changed = {
        name: getattr(policy, name)
        for name in Policy.__struct_fields__
        if getattr(policy, name) != getattr(commit.policy, name)
    }
    commit.policy = policy
    commit.put("gateway", POLICY, policy)
    commit.record(Act.POLICY_SET, "policy", **changed)
    return policy
