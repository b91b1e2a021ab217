"""Tokens. Only their hashes are stored."""

from typing import Any, NamedTuple

import msgspec
from sqlalchemy import Connection, Text, bindparam, cast, insert, select, update

from pinfold.errors import ConflictError, InvalidInputError, NotFoundError, TokenRefusedError
from pinfold.formats.api import Identity, NewToken, Page, Role, Token, TokenRequest
from pinfold.formats.records import CallerRecord, Revocation, caller_key, own_gateway_key
from pinfold.formats.snapshot import Head
from pinfold.formats.tokens import new_token, token_hash
from pinfold_registry.entries.ledger import open_ledger
from pinfold_registry.storage.audit import Act
from pinfold_registry.storage.commit import Commit
from pinfold_registry.storage.database import chunks, shaped
from pinfold_registry.storage.paging import Paging
from pinfold_registry.storage.tables import entries, tenants, tokens

_LIVE = tokens.c.revoked_at.is_(None)
_HOLDERS = (
    select(tokens, tenants.c.head)
    .join_from(tokens, tenants)
    .where(tokens.c.hash.in_(bindparam("hashes", expanding=True)), _LIVE)
    .where(tokens.c.expires_at.is_(None) | (tokens.c.expires_at > bindparam("now")))
)


class Holder(NamedTuple):
    """Who holds a credential, and where their tenant stood when it was checked."""

    actor: Identity
    revision_id: str
    token_hash: str | None = None  # a JWT has none


def holders(connection: Connection, hashes: list[str], now: float) -> dict[str, Holder]:
    """By token hash, leaving out the unknown, the expired and the revoked."""
    return {
        row.hash: Holder(
            Identity(row.tenant, row.name, row.role, tuple(row.names), row.created_by),
            msgspec.json.decode(row.head, type=Head).id,
            row.hash,
        )
        for chunk in chunks(hashes)
        for row in connection.execute(_HOLDERS, {"hashes": chunk, "now": now})
    }


def check_still_held(commit: Commit, holder: Holder) -> None:
    """A slow body, an upstream or the tenant's lock can hold a request until after a revocation."""
    # Revoking a token makes a revision, so without one there is nothing to ask.
    if not holder.token_hash or (commit.head and commit.head.id == holder.revision_id):
        return
    if not holders(commit.connection, [holder.token_hash], commit.now):
        raise TokenRefusedError("the token was revoked, or expired, while the request waited")


def create_token(commit: Commit, request: TokenRequest) -> NewToken:
    if request.role == "admin" and request.names != ("*",):
        raise InvalidInputError("an admin can make any token, so it cannot be limited to names")
    if request.scopes and request.role != "runtime":
        raise InvalidInputError(
            "scopes are checked at the gateways, so only runtime tokens have them"
        )
    token = new_token(commit.tenant)
    row = add_token(
        commit,
        token_hash(token),
        request.name,
        request.role,
        scopes=request.scopes,
        names=request.names,
        expires_at=commit.now + request.expires_in if request.expires_in else None,
    )
    return shaped([row | {"token": token}], NewToken)[0]


def add_token(
    commit: Commit,
    digest: str,
    name: str,
    role: Role,
    *,
    scopes: tuple[str, ...] = (),
    names: tuple[str, ...] = ("*",),
    expires_at: float | None = None,
) -> dict[str, Any]:
    if live_hash(commit, name):
        raise ConflictError(f"a token named {name!r} exists: revoke it first, or use another name")
    grants: dict[str, Any] = {"scopes": scopes, "names": names, "expires_at": expires_at}
    row = grants | {
        "hash": digest,
        "tenant": commit.tenant,
        "name": name,
        "role": role,
        "created_by": commit.actor.name,
        "created_at": commit.now,
        "revoked_at": None,
    }
    commit.connection.execute(insert(tokens), row)
    if role == "runtime":
        commit.put("gateway", caller_key(digest), CallerRecord(hash=digest, name=name, **grants))
    commit.record(Act.TOKEN_CREATE, f"token/{name}", role=role, **grants)
    return row


def revoke_token(commit: Commit, name: str) -> Token:
    if digest := live_hash(commit, name):
        revoke_hash(commit, digest)
    query = select(tokens).where(tokens.c.tenant == commit.tenant, tokens.c.name == name)
    rows = commit.connection.execute(query.order_by(tokens.c.revoked_at.desc()).limit(1)).all()
    if not rows:
        raise NotFoundError(f"there is no token named {name!r}")
    return shaped(rows, Token)[0]


def revoke_hash(commit: Commit, digest: str) -> None:
    this = update(tokens).where(tokens.c.tenant == commit.tenant, tokens.c.hash == digest, _LIVE)
    if name := commit.connection.scalar(
        this.values(revoked_at=commit.now).returning(tokens.c.name)
    ):
        commit.record(Act.TOKEN_REVOKE, f"token/{name}")
        _drop_endorsements(commit, name)
    commit.put("gateway", caller_key(digest), None)
    commit.put("gateway", own_gateway_key(digest), None)
    commit.revoke(Revocation(kind="token", name=digest), tell_agents=False)


def _drop_endorsements(commit: Commit, name: str) -> None:
    """Or a thief's approval would still count as one of those that an entry needs."""
    waiting = entries.c.state.in_(("pending", "withdrawn"))
    with open_ledger(commit) as ledger:
        endorsed = ledger.load_where(waiting, cast(entries.c.approvals, Text) != "[]")
        for entry in (entry for entry in endorsed if name in entry.approvals):
            entry.approvals = [other for other in entry.approvals if other != name]
            ledger.touch([entry])


def live_hash(commit: Commit, name: str) -> str | None:
    query = select(tokens.c.hash).where(tokens.c.tenant == commit.tenant, tokens.c.name == name)
    digest: str | None = commit.connection.scalar(query.where(_LIVE))
    return digest


def list_tokens(connection: Connection, tenant: str, paging: Paging) -> Page[Token]:
    """The tokens that are not revoked; the audit trail has the others."""
    query = select(tokens).where(tokens.c.tenant == tenant, _LIVE)
    return paging.page(connection, query, tokens.c.name, Token)
