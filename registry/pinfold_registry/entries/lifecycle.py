"""The life of an entry, as pure rules over the versions of one name.

pending -> approved <-> withdrawn        any of these -> revoked
   `-----> rejected
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from msgspec import Struct

from pinfold.errors import ConflictError, NotPermittedError, RevokedError
from pinfold.formats.api import Action
from pinfold.formats.canonical import sha256
from pinfold.formats.cards.card import last_expiry
from pinfold.formats.entries import State
from pinfold.formats.names import Kind, Ref, fold
from pinfold.formats.policy import Policy
from pinfold.formats.versions import VersionKey, version_key

Cause = Literal["superseded", "by hand", "rolled back", "unsigned"]

DRAIN_SECONDS: dict[Cause, int] = {"superseded": 7 * 86_400, "by hand": 3_600}
PROBE = "pinfold:probe"  # who submits the versions that drift opens


class Version(Struct, kw_only=True):
    """An entry without its content: one row of `entries`."""

    number: int  # the order of submission in the tenant
    family: str
    kind: Kind
    name: str
    version: str
    digest: str
    content_hash: str  # unlike the digest, the same for the same content under another version
    description: str = ""
    labels: dict[str, str] = {}
    signers: list[str] = []
    expiries: dict[str, float] = {}  # of the signers whose signatures have one
    expires_at: float | None = None  # the last of those, if every signer has one
    uncovered: list[str] = []  # places in the submitted card that no signature covers
    submitted_by: str
    submitted_at: float

    state: State = "pending"
    step: int = 0
    approvals: list[str] = []
    turn: int = 0  # the order of approval in the family; 0 if it was never served
    decided_by: str | None = None
    cause: Cause | None = None
    drains_until: float | None = None

    suspended: list[str] = []
    reworded: list[str] = []
    drift: str | None = None  # the content hash of what the upstream has instead
    probe_error: str | None = None

    @property
    def ref(self) -> str:
        return str(Ref(self.kind, self.name, self.version))

    def rest_on(self, signers: Iterable[str], expiries: Mapping[str, float]) -> None:
        self.signers, self.expiries = sorted(signers), dict(expiries)
        self.expires_at = last_expiry(self.signers, expiries)


def family_of(kind: Kind, name: str) -> str:
    """Agents and peers share their names, and names that only look different are one."""
    space = "route" if kind == "route" else "agent"
    return sha256(f"{space}/{fold(name)}".encode())


@dataclass(frozen=True)
class Verdict:
    """Who decides, when, and which `step` of the entry they saw, if they said."""

    by: str
    now: float
    step: int | None = None


class Family:
    """Every version of one name. Each rule returns the versions it changed: none if already so.

    CI can give an agent thousands of versions, so nothing that is done for each walks them all.
    """

    def __init__(self, versions: Iterable[Version] = ()) -> None:
        self.versions: list[Version] = []
        self.by_version: dict[str, Version] = {}
        self.by_digest: dict[str, Version] = {}
        self._last_turn = 0
        self._highest: Version | None = None
        for entry in versions:
            self.add(entry)

    def add(self, entry: Version) -> None:
        self.versions.append(entry)
        self.by_version[entry.version] = self.by_digest[entry.digest] = entry
        self._last_turn = max(self._last_turn, entry.turn)

    def having(self, state: State) -> list[Version]:
        return [version for version in self.versions if version.state == state]

    def highest_approved(self) -> Version | None:
        if self._last_turn and not (self._highest and self._highest.state == "approved"):
            self._highest = max(self.having("approved"), key=rank, default=None)
        return self._highest

    def decide(
        self, action: Action, entry: Version, verdict: Verdict, policy: Policy
    ) -> list[Version]:
        if entry.state == "revoked" and action in ("approve", "rollback"):
            raise RevokedError(f"{entry.ref} is revoked, which is final")
        if _already_so(action, entry):
            return []
        # A revocation is final, so there is nothing newer that it could wrongly undo.
        if action != "revoke" and verdict.step not in (None, entry.step):
            raise ConflictError(f"{entry.ref} became {entry.state} after you looked at it")
        match action:
            case "approve":
                return self._approve(entry, verdict, policy)
            case "reject":
                _expect(entry, "pending", "rejected")
                return [move(entry, "rejected", verdict)]
            case "withdraw":
                if entry.state != "withdrawn":
                    _expect(entry, "approved", "withdrawn")
                return [move(entry, "withdrawn", verdict, "by hand")]
            case "revoke":
                return [move(entry, "revoked", verdict)]
            case "rollback":
                return self._roll_back(entry, verdict)

    def serve(self, entry: Version, verdict: Verdict) -> list[Version]:
        """Approve without asking who decides."""
        replaced = list(self._replace(entry, verdict)) if entry.kind != "agent" else []
        entry.turn = self._last_turn = self._last_turn + 1
        self._highest = self._highest and max(self._highest, entry, key=rank)
        return [*replaced, move(entry, "approved", verdict)]

    def _approve(self, entry: Version, verdict: Verdict, policy: Policy) -> list[Version]:
        if entry.state == "withdrawn":
            # Without a step this may be the first approval again, retried or delayed.
            own_withdrawal = (entry.cause, entry.decided_by) == ("by hand", verdict.by)
            if verdict.step is None and not own_withdrawal:
                raise ConflictError(
                    f"{entry.ref} was withdrawn ({entry.cause}) after it was approved; "
                    f'to approve it again, send {{"step": {entry.step}}}'
                )
        else:
            _expect(entry, "pending", "approved")
        if entry.kind == "agent" and not entry.signers:
            raise ConflictError(f"no trusted key signs {entry.ref}: sign and publish it again")
        if entry.expires_at is not None and entry.expires_at <= verdict.now:
            raise ConflictError(f"the signature of {entry.ref} expired: sign and publish it again")
        if verdict.by == entry.submitted_by and not policy.self_approval:
            raise NotPermittedError(f"you submitted {entry.ref}, so someone else must approve it")
        if len({*entry.approvals, verdict.by}) >= policy.approvals:
            return self.serve(entry, verdict)
        if verdict.by in entry.approvals:
            return []
        entry.approvals = [*entry.approvals, verdict.by]
        return [entry]

    def _replace(self, entry: Version, verdict: Verdict) -> Iterator[Version]:
        for other in self.versions:
            if other.state == "approved":
                yield move(other, "withdrawn", verdict, "superseded")
            elif other.state == "pending" and other is not entry and _outdates(entry, other):
                yield move(other, "rejected", verdict, "superseded")

    def _roll_back(self, entry: Version, verdict: Verdict) -> list[Version]:
        if entry.kind == "agent":
            raise ConflictError(f"withdraw {entry.ref} instead: the next highest version then wins")
        _expect(entry, "approved", "rolled back")
        earlier = [v for v in self.having("withdrawn") if v.cause == "superseded"]
        if not earlier:
            raise ConflictError(f"{entry.ref} has no earlier version to go back to")
        move(entry, "withdrawn", verdict, "rolled back")
        return [entry, *self.serve(max(earlier, key=lambda version: version.turn), verdict)]


def rank(entry: Version) -> VersionKey:
    return version_key(entry.version)


def move(entry: Version, state: State, verdict: Verdict, cause: Cause | None = None) -> Version:
    deadline = None
    if state == "withdrawn" and entry.kind == "route" and cause in DRAIN_SECONDS:
        deadline = verdict.now + DRAIN_SECONDS[cause]
        if entry.state == "withdrawn":  # a second withdrawal can only shorten the drain
            deadline = entry.drains_until and min(deadline, entry.drains_until)
    entry.state, entry.cause, entry.drains_until = state, cause, deadline
    entry.step, entry.decided_by, entry.approvals = entry.step + 1, verdict.by, []
    entry.drift = None  # so that the next probe proposes it anew, if the entry is served again
    return entry


def _outdates(approved: Version, pending: Version) -> bool:
    """Whether approving the pending one later would undo what a person meant by this one."""
    # A probe's version is a copy of the one that was served, so it holds nobody's newer intent.
    if pending.submitted_by == PROBE:
        return True
    return pending.number < approved.number and approved.submitted_by != PROBE


def _already_so(action: Action, entry: Version) -> bool:
    match action:
        case "approve":
            return entry.state == "approved"
        case "reject":
            return entry.state == "rejected"
        case "withdraw":
            return entry.state == "withdrawn" and entry.cause != "superseded"
        case "revoke":
            return entry.state == "revoked"
        case "rollback":
            return entry.cause == "rolled back"


def _expect(entry: Version, state: State, outcome: str) -> None:
    if entry.state != state:
        why = f" ({entry.cause})" if entry.cause else ""
        raise ConflictError(
            f"{entry.ref} is {entry.state}{why}, and only what is {state} can be {outcome}"
        )
