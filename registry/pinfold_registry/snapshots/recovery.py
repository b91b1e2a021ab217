"""After a restore: take back what must not be forgotten, and start a new epoch."""

from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

import msgspec
from msgspec import Struct
from sqlalchemy import delete, insert, select

from pinfold.formats.builder import next_root
from pinfold.formats.envelope import Envelope
from pinfold.formats.records import (
    CARRIERS,
    ROUTES,
    STOPPED,
    BackendRecord,
    CarrierRecord,
    Revocation,
    StopRecord,
    card_key,
    carrier_key,
    readable,
    route_key,
    stop_key,
)
from pinfold.formats.snapshot import Root
from pinfold_registry.access.publishers import find_key, revoke_key
from pinfold_registry.access.tokens import revoke_hash
from pinfold_registry.entries.decide import record_decision
from pinfold_registry.entries.ledger import open_ledger
from pinfold_registry.entries.lifecycle import Cause, Verdict, family_of, move
from pinfold_registry.snapshots.evidence import (
    Counted,
    Evidence,
    LostHistory,
    Views,
    missing_from,
)
from pinfold_registry.snapshots.history import is_foreign, read_views
from pinfold_registry.snapshots.recovered_access import (
    move_gateways_again,
    narrow_keys,
    narrow_policy,
    readmit,
    remove_gateways_again,
)
from pinfold_registry.snapshots.roots import (
    add_roots,
    current_root_key,
    every_tenant,
    existing_roots,
)
from pinfold_registry.storage.audit import Act
from pinfold_registry.storage.commit import Commit
from pinfold_registry.storage.store import Store
from pinfold_registry.storage.tables import audit, entries, spent_versions

REASON = "decided before the database was restored"


class Recovered(Struct):
    tenant: str
    taken_back: list[str] = []
    lost: list[str] = []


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
    ours, report = read_views(commit.connection, commit.head, None), Recovered(commit.tenant)
    revocations = [r for r in evidence.revocations() if not ours["gateway"].get(r.key)]
    numbers = evidence.numbers()

    report.taken_back += _revoke_again(commit, revocations)
    _spend_numbers(commit, numbers)
    report.lost += _reject_reused_numbers(commit, numbers)
    if lost := evidence.replay(ours, partial(is_foreign, commit.connection)):
        report.taken_back += _withdraw_again(commit, ours, lost)
        report.taken_back += narrow_policy(commit, lost.views, report.lost)
        report.taken_back += narrow_keys(commit, lost.views, report.lost)
        report.taken_back += move_gateways_again(commit, ours, lost)
        report.taken_back += readmit(commit, lost.proven, {r.key for r in revocations})
        report.taken_back += remove_gateways_again(commit, ours, lost.views)
        _keep_carriers(commit, lost.views)
        _keep_stops(commit, lost.views)
        report.lost += sorted(missing_from(ours, lost.views) - set(report.taken_back))
        # Revisions go on from the highest seen, so that nothing that compares them is misled.
        highest = max(commit.head.revision, lost.head.revision)
        commit.head = msgspec.structs.replace(commit.head, revision=highest)

    commit.forked = False
    commit.follow_new_root()
    commit.record(
        Act.RECOVER, "history", taken_back=len(report.taken_back), lost=report.lost[:1000]
    )
    return report


def _revoke_again(commit: Commit, revocations: list[Revocation]) -> Iterator[str]:
    verdict = Verdict(commit.actor.name, commit.now)
    with open_ledger(commit) as ledger:
        for revocation in (r for r in revocations if r.kind not in ("key", "token")):
            # Agents hear of it even if the entry was lost, since they may have pinned it.
            commit.revoke(revocation, tell_agents=True)
            for entry in ledger.load_where(entries.c.digest == revocation.digest):
                record_decision(ledger, [move(entry, "revoked", verdict)], REASON)
            yield f"the revocation of {revocation.kind}/{revocation.name}@{revocation.version}"
        for agent in {r.name for r in revocations if r.kind in ("agent", "peer")}:
            if not ledger.family(family_of("agent", agent)).having("approved"):
                commit.put("gateway", stop_key(agent), StopRecord(agent))  # its entry may be lost
    for revocation in (r for r in revocations if r.kind in ("key", "token")):
        if revocation.kind == "token":
            revoke_hash(commit, revocation.name)
        elif find_key(commit, revocation.name):
            revoke_key(commit, revocation.name, REASON)
        else:
            commit.revoke(revocation, tell_agents=True)
        yield f"the revocation of the {revocation.kind} {revocation.name}"


def _spend_numbers(commit: Commit, numbers: list[Counted]) -> None:
    """So that `bookings@3` never comes to mean two things."""
    query = select(spent_versions.c.family, spent_versions.c.version)
    spent = dict(commit.connection.execute(query.filter_by(tenant=commit.tenant)).all())
    for each in numbers:
        family = family_of(each.kind, each.name)
        spent[family] = max(spent.get(family, 0), int(each.version))
    commit.connection.execute(delete(spent_versions).filter_by(tenant=commit.tenant))
    if rows := [{"tenant": commit.tenant, "family": f, "version": v} for f, v in spent.items()]:
        commit.connection.execute(insert(spent_versions), rows)


def _reject_reused_numbers(commit: Commit, numbers: list[Counted]) -> Iterator[str]:
    """Between the restore and now, a submission or a probe may have taken a spent number."""
    digests = {(each.kind, each.name, each.version): each.digest for each in numbers}
    verdict = Verdict(commit.actor.name, commit.now)
    with open_ledger(commit) as ledger:
        for entry in ledger.load_where(entries.c.state == "pending", entries.c.kind != "agent"):
            if digests.get((entry.kind, entry.name, entry.version)) not in (None, entry.digest):
                reason = "its number meant other content before the database was restored"
                record_decision(ledger, [move(entry, "rejected", verdict)], reason)
                yield f"the pending {entry.ref}, whose number was already spent"


def _withdraw_again(commit: Commit, ours: Views, lost: LostHistory) -> Iterator[str]:
    """What was no longer served must not come back either, nor drain for longer than it did."""
    approved_since = select(audit.c.digest).where(
        audit.c.tenant == commit.tenant,
        audit.c.action == Act.APPROVE.value,
        audit.c.at > lost.head.issued_at,
    )
    live = (entries.c.state == "approved") | entries.c.drains_until.is_not(None)
    runtime, verdict = lost.views["runtime"], Verdict(commit.actor.name, commit.now)
    with open_ledger(commit) as ledger:
        for entry in ledger.load_where(live, entries.c.digest.not_in(approved_since)):
            key = (route_key if entry.kind == "route" else card_key)(entry.name, entry.version)
            if runtime.get(key):
                continue
            theirs, mine = _backend(lost.views, key), _backend(ours, key)
            if entry.state == "approved":
                # Only what was replaced, and not stopped, may come back by a rollback.
                was_replaced = theirs and runtime.group(ROUTES + entry.name)
                cause: Cause = "superseded" if was_replaced else "by hand"
                record_decision(ledger, [move(entry, "withdrawn", verdict, cause)], REASON)
                yield f"the withdrawal of {entry.ref}"
            # If a lost version had narrowed its grants, to drain now would give them back.
            drains = theirs.drains_until if theirs and mine and theirs.spec == mine.spec else None
            entry.drains_until = drains and entry.drains_until and min(drains, entry.drains_until)
            ledger.touch([entry])


def _backend(views: Views, key: str) -> BackendRecord | None:
    return next(readable(filter(None, [views["gateway"].get(key)]), BackendRecord), None)


def _keep_carriers(commit: Commit, theirs: Views) -> None:
    """An agent whose route was lost must not be called around the gateway."""
    records = (record for record in theirs["runtime"] if record.key.startswith(CARRIERS))
    for carrier in readable(records, CarrierRecord):
        commit.put("runtime", carrier_key(carrier.agent, carrier.route), carrier)


def _keep_stops(commit: Commit, theirs: Views) -> None:
    """The routes of a revoked agent stay stopped, even if it was its key that was revoked."""
    records = (record for record in theirs["gateway"] if record.key.startswith(STOPPED))
    for stop in readable(records, StopRecord):
        commit.put("gateway", stop_key(stop.agent), stop)
