"""How entries, times and commands are put into words."""

import shlex
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from pinfold.formats.api import Entry, Instance, Planned
from pinfold.formats.visible import visible

_UNITS = [(86_400, "d"), (3_600, "h"), (60, "min"), (1, "s")]


def ref(entry: Entry | Planned) -> str:
    return f"{entry.kind}/{entry.name}@{entry.version}"


def typed_ref(entry: Entry | Planned) -> str:
    """The reference as it can be pasted into a shell."""
    text = ref(entry)
    return shlex.quote(text) if visible(text) == text else str(entry.digest)


def advice(submitted: Sequence[Entry | Planned], *, dry_run: bool = False) -> Iterator[str]:
    """What the submitter of these must know, and what comes next."""
    for entry in submitted:
        if entry.uncovered:
            lost = f"{', '.join(entry.uncovered)}: the signature does not cover that."
            mend = " A version signed with `pinfold sign` keeps it." * (entry.kind == "agent")
            yield f"Callers of {ref(entry)} will not get {lost}{mend}"
        if entry.state == "withdrawn":
            yield f"{ref(entry)} stays withdrawn until `pinfold approve {typed_ref(entry)}`."
        elif entry.version and entry.state in ("rejected", "revoked"):
            yield f"{ref(entry)} is {entry.state}, which is final: give the card a new version."
    match [entry for entry in submitted if entry.state == "pending" and not dry_run]:
        case [entry]:
            typed = typed_ref(entry)
            yield f"Review it with `pinfold diff {typed}`, then `pinfold approve {typed}`."
        case [_, *_]:
            yield "`pinfold list --state pending` shows what waits for review."


def remarks(entry: Entry) -> list[str]:
    """What an operator should know of an entry besides its state."""
    found = []
    if entry.approvals and entry.state != "approved":
        found.append(f"approved so far by {', '.join(entry.approvals)}")
    if entry.drains_until and entry.drains_until > datetime.now(UTC):
        found.append(f"drains until {moment(entry.drains_until)}")
    if entry.expires_at and entry.state not in ("rejected", "revoked"):
        expired = entry.expires_at <= datetime.now(UTC)
        found.append(f"{'EXPIRED' if expired else 'expires'} {moment(entry.expires_at)}")
    if entry.uncovered:
        found.append(f"not signed, so not served: {', '.join(entry.uncovered)}")
    if entry.suspended:
        found.append(f"suspended: {', '.join(entry.suspended)}")
    if entry.probe_error:
        found.append(f"probe failed: {entry.probe_error}")
    return found


def problems(instance: Instance) -> str:
    refused = (f"refused route/{route}: {why}" for route, why in instance.refused.items())
    return "; ".join(filter(None, [instance.error, *refused]))


def moment(at: datetime | None) -> str | None:
    return f"{at.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}" if at else None


def span(seconds: float) -> str:
    size, unit = next((u for u in _UNITS if seconds >= 2 * u[0]), _UNITS[-1])
    return f"{max(seconds, 0) // size:.0f} {unit}"


def ago(at: datetime, now: datetime | None = None) -> str:
    return f"{span(((now or datetime.now(UTC)) - at).total_seconds())} ago"


def brief(text: str | None, width: int = 60) -> str:
    flat = " ".join((text or "").split())
    return flat if len(flat) <= width else f"{flat[: width - 3]}..."


def short_id(key_id: str) -> str:
    return key_id[: len("sha256:") + 12]
