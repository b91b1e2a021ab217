"""Approving, rejecting, withdrawing, revoking and rolling back."""

from typing import NamedTuple

from pinfold.errors import ConflictError
from pinfold.formats.api import Action, Decisions, Entry
from pinfold.formats.canonical import Json
from pinfold_registry.access.roles import check_name
from pinfold_registry.entries.ledger import Ledger, open_ledger
from pinfold_registry.entries.lifecycle import Verdict, Version
from pinfold_registry.entries.queries import References, as_entries
from pinfold_registry.storage.audit import Act
from pinfold_registry.storage.commit import Commit

_ACTS = {
    "approved": Act.APPROVE,
    "rejected": Act.REJECT,
    "withdrawn": Act.WITHDRAW,
    "revoked": Act.REVOKE,
}


class Outcome(NamedTuple):
    decided: list[Entry]
    replaced: list[Entry]


def decide(commit: Commit, request: Decisions) -> Outcome:
    """All of the decisions, or none. A rollback also returns the version that it brought back."""
    decided: dict[str, Version] = {}
    moved: dict[str, Version] = {}
    with open_ledger(commit) as ledger:
        references = References(commit.connection, commit.tenant, (t.ref for t in request.targets))
        ledger.load(references.families)
        families = {key: ledger.family(key) for key in references.families}
        # Chosen before any is decided, so that a name given twice is not rolled back twice.
        chosen = [
            (entry, target.step)
            for target in request.targets
            for entry in _meant(request.action, *references.find(target.ref, families))
        ]
        for entry, step in chosen:
            check_name(commit.actor, entry.name)
            verdict = Verdict(commit.actor.name, commit.now, step)
            changed = families[entry.family].decide(request.action, entry, verdict, commit.policy)
            record_decision(ledger, changed, request.reason)
            shown = changed if request.action == "rollback" and changed else [entry]
            decided |= {version.digest: version for version in shown}
            moved |= {version.digest: version for version in changed}
    replaced = (entry for digest, entry in moved.items() if digest not in decided)
    return Outcome(as_entries(decided.values()), as_entries(replaced))


def record_decision(ledger: Ledger, changed: list[Version], reason: str | None) -> None:
    ledger.touch(changed)
    for entry in changed:
        action = Act.ENDORSE if entry.approvals else _ACTS[entry.state]
        if action is Act.WITHDRAW and entry.cause == "rolled back":
            action = Act.ROLLBACK
        cause: Json = {"cause": entry.cause} if entry.cause and not entry.approvals else {}
        ledger.commit.record(action, entry.ref, digest=entry.digest, reason=reason, **cause)


def _meant(action: Action, versions: list[Version], exact: bool) -> list[Version]:
    """Which versions a decision on a whole name is about."""
    if exact or action == "revoke":
        return versions
    name = f"{versions[0].kind}/{versions[0].name}"
    state = "pending" if action in ("approve", "reject") else "approved"
    meant = [entry for entry in versions if entry.state == state]
    if state == "pending" and len(meant) > 1:
        listed = ", ".join(entry.version for entry in meant[:10])
        raise ConflictError(f"{name} has several pending versions ({listed}): name one")
    if meant:
        return meant
    outcome = {"approve": "approved", "reject": "rejected", "withdraw": "withdrawn"}.get(action)
    if versions[0].state == outcome:
        return versions[:1]
    withdrawn = next((entry for entry in versions if entry.state == "withdrawn"), None)
    hint = f": to serve the withdrawn one again, approve {withdrawn.ref}" if withdrawn else ""
    raise ConflictError(f"{name} has no {state} version{hint}")
