"""After a restore: take back what must not be forgotten, and start a new epoch."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec import Struct
from sqlalchemy import delete, insert, select

from pinfold.errors import PinfoldError, VerificationError
from pinfold.formats.api import GatewayRequest
from pinfold.formats.builder import next_root
from pinfold.formats.envelope import Envelope
from pinfold.formats.names import Kind
from pinfold.formats.records import (
    REVOKED,
    CallerRecord,
    CardRecord,
    GatewayRecord,
    Revocation,
    read,
)
from pinfold.formats.snapshot import Head, Root, Snapshot, fingerprint
from pinfold.formats.verifier import verify_roots
from pinfold.formats.views import Record, View, subject_of
from pinfold_registry.access.gateways import TOKEN_PREFIX, set_gateway
from pinfold_registry.access.publishers import find_key, revoke_key
from pinfold_registry.access.tokens import add_token, revoke_hash
from pinfold_registry.entries.decide import record_decision
from pinfold_registry.entries.ledger import open_ledger
from pinfold_registry.entries.lifecycle import Cause, Verdict, family_of, move
from pinfold_registry.snapshots.history import is_foreign, read_views
from pinfold_registry.snapshots.roots import (
    add_roots,
    current_root_key,
    every_tenant,
    existing_roots,
)
from pinfold_registry.storage.audit import Act
from pinfold_registry.storage.commit import Commit
from pinfold_registry.storage.store import Store
from pinfold_registry.storage.tables import audit, entries, spent_versions, tokens

T = TypeVar("T", bound=Struct)

REASON = "decided before the database was restored"


@dataclass
class Evidence:
    """What gateways and NATS still hold of one tenant."""

    snapshots: list[Snapshot] = field(default_factory=list)  # verified whole
    # An event's head is signed, but its records prove nothing alone: they may only take away.
    events: list[tuple[Head, list[Record]]] = field(default_factory=list)


class Recovered(Struct):
    tenant: str
    taken_back: list[str] = []
    lost: list[str] = []


def longest_chain(chains: Sequence[tuple[Envelope, ...]]) -> tuple[Envelope, ...]:
    """The longest valid chain of roots that goes on from the first one given."""
    best = chains[0]
    for chain in chains:
        if len(chain) > len(best) and chain[: len(best)] == best:
            with suppress(VerificationError):
                verify_roots(chain, fingerprint(best[0]))
                best = chain
    return best


def recover_database(
    store: Store, root_key_file: Path, roots: tuple[Envelope, ...], found: Mapping[str, Evidence]
) -> tuple[Root, list[Recovered]]:
    with every_tenant(store, "recover") as (connection, commits):
        known = existing_roots(connection)
        last = roots[-1].claims(Root)
        root_key = current_root_key(roots, root_key_file)
        online_key = None if store.keyring.has(last) else store.keyring.add()
        new = next_root(roots, root_key, new_online_key=online_key, new_epoch=True)
        reports = [_recover(commit, found.get(commit.tenant, Evidence())) for commit in commits]
        add_roots(connection, [*roots[len(known) :], new])
    store.keyring.save_roots((*roots, new))
    return new.claims(Root), reports


def _recover(commit: Commit, evidence: Evidence) -> Recovered:
    assert commit.head is not None
    report = Recovered(commit.tenant)
    ours = read_views(commit.connection, commit.head, None)
    ahead = [s for s in evidence.snapshots if is_foreign(commit.connection, s.head)]
    events = [(head, put) for head, put in evidence.events if is_foreign(commit.connection, head)]
    records = [record for _, put in events for record in put]
    records += [record for s in ahead for view in s.views.values() for record in view]

    revocations = {
        record.key: record
        for record in records
        if record.key.startswith(REVOKED) and not ours["gateway"].get(record.key)
    }
    report.taken_back += _revoke_again(commit, list(_readable(revocations.values(), Revocation)))
    _spend_versions(commit, records)
    if newest := max(ahead, key=lambda s: (s.head.position, s.head.issued_at), default=None):
        report.taken_back += _withdraw_again(commit, newest)
        report.taken_back += _readmit(commit, newest.views["gateway"], ours["gateway"], revocations)
    missing = {name for r in records if _lacks(ours, r) and (name := _describe(r))}
    report.lost += sorted(missing - set(report.taken_back))

    # Revisions go on from the highest seen, so that nothing that compares them is misled.
    heads = [commit.head, *(head for head, _ in events), *(snapshot.head for snapshot in ahead)]
    highest = max(head.revision for head in heads)
    commit.head, commit.forked = msgspec.structs.replace(commit.head, revision=highest), False
    commit.follow_new_root()
    commit.record(
        Act.RECOVER, "history", taken_back=len(report.taken_back), lost=report.lost[:1000]
    )
    return report


def _revoke_again(commit: Commit, revocations: list[Revocation]) -> Iterator[str]:
    verdict = Verdict(commit.actor.name, commit.now)
    with open_ledger(commit) as ledger:
        for revocation in (r for r in revocations if r.kind != "key" and r.kind != "token"):
            # Agents hear of it even if the entry was lost, since they may have pinned it.
            commit.revoke(revocation, tell_agents=True)
            for entry in ledger.load_where(entries.c.digest == revocation.digest):
                record_decision(ledger, [move(entry, "revoked", verdict)], REASON)
            yield f"the revocation of {revocation.kind}/{revocation.name}@{revocation.version}"
    for revocation in revocations:
        if revocation.kind == "token":
            revoke_hash(commit, revocation.name)
        elif revocation.kind == "key" and find_key(commit, revocation.name):
            revoke_key(commit, revocation.name, REASON)
        elif revocation.kind == "key":
            commit.revoke(revocation, tell_agents=True)
        else:
            continue
        yield f"the revocation of the {revocation.kind} {revocation.name}"


def _spend_versions(commit: Commit, records: list[Record]) -> None:
    """So that `bookings@3` never comes to mean two things."""
    seen: list[tuple[Kind, str, str]] = []
    for record in records:
        kind, _, name = subject_of(record.key).removeprefix(REVOKED).partition("/")
        if kind in ("route", "agent", "peer"):
            seen += [(n.kind, name, n.version) for n in _readable([record], _Numbered)]
    query = select(spent_versions.c.family, spent_versions.c.version).filter_by(
        tenant=commit.tenant
    )
    spent = dict(commit.connection.execute(query).all())
    for kind, name, version in seen:
        if kind != "agent" and version.isdecimal() and len(version) < 16:
            family = family_of(kind, name)
            spent[family] = max(spent.get(family, 0), int(version))
    commit.connection.execute(delete(spent_versions).filter_by(tenant=commit.tenant))
    if rows := [{"tenant": commit.tenant, "family": f, "version": v} for f, v in spent.items()]:
        commit.connection.execute(insert(spent_versions), rows)


class _Numbered(Struct):
    version: str
    kind: Kind = "route"


def _withdraw_again(commit: Commit, newest: Snapshot) -> Iterator[str]:
    """What was no longer served must not come back either."""
    runtime = newest.views["runtime"]
    approved_since = select(audit.c.digest).where(
        audit.c.tenant == commit.tenant,
        audit.c.action == Act.APPROVE.value,
        audit.c.at > newest.head.issued_at,
    )
    with open_ledger(commit) as ledger:
        served = entries.c.state == "approved"
        for entry in ledger.load_where(served, entries.c.digest.not_in(approved_since)):
            group = runtime.group(f"{'route' if entry.kind == 'route' else 'agent'}/{entry.name}")
            if not any(record.key.endswith(f"@{entry.version}") for record in group):
                # A version that another replaced drains, as it did then.
                cause: Cause = "superseded" if group else "by hand"
                verdict = Verdict(commit.actor.name, commit.now)
                record_decision(ledger, [move(entry, "withdrawn", verdict, cause)], REASON)
                yield f"the withdrawal of {entry.ref}"


def _readmit(
    commit: Commit, theirs: View, ours: View, revoked: Mapping[str, Record]
) -> Iterator[str]:
    """Tokens of agents and gateways: a signed view has their hashes, so they need no new ones."""
    for record in theirs:
        kind, _, digest = subject_of(record.key).partition("/")
        if kind not in ("caller", "gateway-token") or ours.get(record.key):
            continue
        if f"{REVOKED}token/{digest}@" in revoked or commit.connection.scalar(
            select(tokens.c.name).filter_by(hash=digest)
        ):
            continue
        with suppress(PinfoldError):  # its name is taken, so it is listed as lost
            if kind == "caller":
                caller = read(record, CallerRecord)
                add_token(
                    commit,
                    digest,
                    caller.name,
                    "runtime",
                    scopes=caller.scopes,
                    names=caller.names,
                    expires_at=caller.expires_at,
                )
            else:
                gateway = read(record, GatewayRecord)
                add_token(commit, digest, TOKEN_PREFIX + gateway.name, "gateway")
                set_gateway(commit, GatewayRequest(gateway.name, gateway.url, gateway.selector))
            yield str(_describe(record))


def _lacks(ours: Mapping[str, View], record: Record) -> bool:
    held = [mine for view in ours.values() if (mine := view.get(record.key))]
    if record.key.startswith("route/"):  # which may only have begun to drain
        return not held
    return all(mine.hash != record.hash for mine in held)


def _describe(record: Record) -> str | None:
    kind, _, name = subject_of(record.key).partition("/")
    with suppress(VerificationError):
        match kind:
            case "agent":
                card = read(record, CardRecord)
                return f"{card.kind}/{card.name}@{card.version}"
            case "route":
                return record.key
            case "key":
                return f"the publisher key {name}"
            case "caller":
                return f"the token {read(record, CallerRecord).name}"
            case "gateway-token":
                return f"the gateway {read(record, GatewayRecord).name}"
            case "policy":
                return "a change of policy"
    return None


def _readable(records: Iterable[Record], shape: type[T]) -> Iterator[T]:
    for record in records:
        with suppress(VerificationError):
            yield read(record, shape)
