"""Publisher keys, each trusted for the names that match its patterns."""

import msgspec
from sqlalchemy import Connection, Text, bindparam, cast, insert, select, update

from pinfold.errors import ConflictError, NotFoundError, RevokedError
from pinfold.formats.api import KeyRevoked, KeySubmission, Page, PublisherKey
from pinfold.formats.keys import PublicKey
from pinfold.formats.names import permits
from pinfold.formats.records import KeyRecord, Revocation, publisher_key, revocation_subject
from pinfold_registry.entries.decide import record_decision
from pinfold_registry.entries.ledger import Ledger, open_ledger
from pinfold_registry.entries.lifecycle import Verdict, Version, move
from pinfold_registry.entries.queries import as_entries
from pinfold_registry.storage.audit import Act
from pinfold_registry.storage.commit import Commit
from pinfold_registry.storage.database import shaped
from pinfold_registry.storage.paging import Paging
from pinfold_registry.storage.records import live_bodies
from pinfold_registry.storage.tables import entries, publisher_keys

_TRUSTED = (
    select(publisher_keys)
    .where(publisher_keys.c.tenant == bindparam("tenant"), publisher_keys.c.state != "revoked")
    .order_by(publisher_keys.c.id)
)


def list_keys(connection: Connection, tenant: str, paging: Paging) -> Page[PublisherKey]:
    query = select(publisher_keys).where(publisher_keys.c.tenant == tenant)
    return paging.page(connection, query, publisher_keys.c.id, PublisherKey)


def trusted_keys(connection: Connection, tenant: str) -> list[PublisherKey]:
    """Retired keys too: what they signed still verifies."""
    return shaped(connection.execute(_TRUSTED, {"tenant": tenant}), PublisherKey)


def find_key(commit: Commit, key_id: str) -> PublisherKey | None:
    query = select(publisher_keys).filter_by(tenant=commit.tenant, id=key_id)
    return next(iter(shaped(commit.connection.execute(query), PublisherKey)), None)


def add_key(ledger: Ledger, submission: KeySubmission) -> PublisherKey:
    """Trust a key, or change the names that it is trusted for."""
    commit, key = ledger.commit, PublicKey.from_jwk(submission.jwk)
    if live_bodies(
        commit.connection, commit.tenant, "gateway", {revocation_subject("key", key.id)}
    ):
        raise RevokedError(f"the key {key.id} is revoked, which is final")
    names = list(submission.names)
    known = find_key(commit, key.id)
    if known and known.names == names:
        return known
    if known:
        uncovered = [e for e in _signed_by(ledger, key.id) if not permits(names, e.name)]
        if stopped := _drop_signer(ledger, uncovered, key.id):
            raise ConflictError(
                f"only this key signs the approved {stopped[0].ref}: withdraw it first, "
                "or keep a pattern that matches it"
            )
        _update(commit, key.id, names=names)
    else:
        row = {"id": key.id, "jwk": key.jwk, "names": names, "state": "active"}
        added = {"tenant": commit.tenant, "added_by": commit.actor.name, "added_at": commit.now}
        commit.connection.execute(insert(publisher_keys), row | added)
    commit.put("runtime", publisher_key(key.id), KeyRecord(key.id, key.jwk, submission.names))
    commit.record(Act.KEY_UPDATE if known else Act.KEY_ADD, f"key/{key.id}", names=names)
    return _existing(commit, key.id)


def retire_key(commit: Commit, key_id: str) -> PublisherKey:
    if _existing(commit, key_id).state == "active":
        _update(commit, key_id, state="retired")
        commit.record(Act.KEY_RETIRE, f"key/{key_id}")
    return _existing(commit, key_id)


def revoke_key(commit: Commit, key_id: str, reason: str | None) -> KeyRevoked:
    key = _existing(commit, key_id)
    if key.state == "revoked":
        return KeyRevoked(key, [], [])
    _update(commit, key_id, state="revoked")
    commit.put("runtime", publisher_key(key_id), None)
    commit.revoke(Revocation(kind="key", name=key_id), tell_agents=True)
    commit.record(Act.KEY_REVOKE, f"key/{key_id}", reason=reason)
    with open_ledger(commit) as ledger:
        verdict = Verdict(commit.actor.name, commit.now)
        signed = _signed_by(ledger, key_id)
        stopped = _drop_signer(ledger, signed, key_id)
        # Runs that pinned a withdrawn card were still using it.
        pinned = [entry for entry in signed if entry.state == "withdrawn" and not entry.signers]
        unsigned = [move(entry, "withdrawn", verdict, "unsigned") for entry in stopped + pinned]
        record_decision(ledger, unsigned, reason)
    revoked = msgspec.structs.replace(key, state="revoked")
    return KeyRevoked(revoked, as_entries(stopped), as_entries(pinned))


def _signed_by(ledger: Ledger, key_id: str) -> list[Version]:
    return ledger.load_where(cast(entries.c.signers, Text).contains(key_id))


def _drop_signer(ledger: Ledger, versions: list[Version], key_id: str) -> list[Version]:
    """Returns the approved ones that now have no signer."""
    for entry in versions:
        entry.rest_on(set(entry.signers) - {key_id}, entry.expiries)
        entry.approvals = []
    ledger.touch(versions)
    return [entry for entry in versions if entry.state == "approved" and not entry.signers]


def _existing(commit: Commit, key_id: str) -> PublisherKey:
    key = find_key(commit, key_id)
    if key is None:
        raise NotFoundError(f"there is no publisher key {key_id}")
    return key


def _update(commit: Commit, key_id: str, **values: object) -> None:
    commit.connection.execute(
        update(publisher_keys).filter_by(tenant=commit.tenant, id=key_id).values(values)
    )
