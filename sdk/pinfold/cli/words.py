"""How entries, times and commands are put into words."""

import shlex
from collections.abc import Sequence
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


def next_step(entries: Sequence[Entry | Planned]) -> str | None:
    """What to do about those that wait for review."""
    match [entry for entry in entries if entry.state == "pending"]:
        case []:
            return None
        case [entry]:
            typed = typed_ref(entry)
            return f"Review it with `pinfold diff {typed}`, then `pinfold approve {typed}`."
        case _:
            return "`pinfold list --state pending` shows what waits for review."


def remarks(entry: Entry) -> list[str]:
    """What an operator should know of an entry besides its state."""
    found = []
    if entry.approvals and entry.state != "approved":
        found.append(f"approved so far by {', '.join(entry.approvals)}")
    if entry.drains_until and entry.drains_until > datetime.now(UTC):
        found.append(f"drains until {moment(entry.drains_until)}")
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
