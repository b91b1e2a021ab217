"""Approving entries, and stopping them. Each command is one transaction."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from pinfold.cli import output, words
from pinfold.cli.client import Client
from pinfold.cli.files import read_input
from pinfold.cli.options import AsJson, Reason, Yes, confirm, seconds
from pinfold.cli.refs import look_up, meaning
from pinfold.cli.rollout import wait_for_gateways
from pinfold.errors import ConflictError
from pinfold.formats.api import Action, Decided, Decisions, Entry, Target
from pinfold.formats.files import text_of
from pinfold.formats.limits import APPLY_BYTES

Refs = Annotated[
    list[str],
    Parameter(help="Each is kind/name@version or a digest. With -, they are read a line each."),
]
Wait = Annotated[bool, Parameter(help="Return only when every gateway instance has applied it.")]
Timeout = Annotated[str, Parameter(help="How long --wait may take.", metavar="TIME")]

TIMEOUT = "45s"  # outlasts the 30 s for which an instance that was killed still counts as live


def approve(
    refs: Refs,
    /,
    *,
    reason: Reason = None,
    wait: Wait = False,
    timeout: Timeout = TIMEOUT,
    json: AsJson = False,
) -> None:
    """Start serving entries. A name without a version means its one pending version.

    Approving a version of a route or a peer withdraws the one before.

    Example:
        pinfold approve agent/trip-planner@1.0.0
        pinfold approve route/bookings@2 --reason 'CHG-1042' --wait
        pinfold list --state pending --label team=travel --digests | pinfold approve -
    """
    _decide("approve", refs, reason, wait, timeout, json)


def reject(refs: Refs, /, *, reason: Reason = None, json: AsJson = False) -> None:
    """Turn down pending entries. A name without a version means its one pending version.

    Example:
        pinfold reject route/bookings@3 --reason 'cancel_all is too broad'
    """
    _decide("reject", refs, reason, False, TIMEOUT, json)


def withdraw(
    refs: Refs,
    /,
    *,
    reason: Reason = None,
    wait: Wait = False,
    timeout: Timeout = TIMEOUT,
    json: AsJson = False,
) -> None:
    """Stop entries gently: new runs do not see them, and runs that pinned them go on.

    A route drains for an hour. A name without a version means all its approved versions.
    `pinfold approve` undoes this.

    Example:
        pinfold withdraw agent/trip-planner@1.0.0 --reason 'replaced by 2.0'
    """
    _decide("withdraw", refs, reason, wait, timeout, json)


def revoke(
    refs: Refs,
    /,
    *,
    reason: Reason = None,
    wait: Wait = False,
    timeout: Timeout = TIMEOUT,
    yes: Yes = False,
    json: AsJson = False,
) -> None:
    """Stop entries for good: pinned runs are refused, and open streams end.

    A name without a version means all its versions. This cannot be undone.

    Example:
        pinfold revoke route/bookings --reason 'INC-77: upstream compromised' --wait
    """
    if output.is_interactive() and not yes and "-" not in refs:
        entries = look_up(Client.from_env(), refs)
        if len(entries) > len(refs):
            confirm(f"Revoke {words.brief(', '.join(map(words.ref, entries)), 300)} for good?")
    _decide("revoke", refs, reason, wait, timeout, json)


def rollback(
    ref: str,
    /,
    *,
    reason: Reason = None,
    wait: Wait = False,
    timeout: Timeout = TIMEOUT,
    json: AsJson = False,
) -> None:
    """Serve a route's or a peer's earlier version again. The current one stops without draining.

    For an agent, withdraw the bad version: the next highest then wins.

    Example:
        pinfold rollback route/bookings --wait

    Args:
        ref: What to roll back, as kind/name.
    """
    _decide("rollback", [ref], reason, wait, timeout, json)


def _decide(
    action: Action, refs: list[str], reason: str | None, wait: bool, timeout: str, json: bool
) -> None:
    patience = seconds(timeout, "--timeout")
    refs = _from_standard_input() if refs == ["-"] else refs
    client = Client.from_env()
    decided = Decided([], 0)
    if refs:
        with output.working(f"Deciding on {output.count(len(refs), 'reference')}"):
            targets = _as_seen(client, refs) if action == "approve" else list(map(Target, refs))
            decided = client.post("/v1/decisions", Decisions(action, targets, reason), Decided)
    _show(decided, json)
    for entry in decided.replaced:
        drain = (
            f", and drains until {words.moment(entry.drains_until)}" if entry.drains_until else ""
        )
        output.note(f"{words.ref(entry)} is now {entry.state}{drain}.")
    if action == "approve" and (short := [e for e in decided.items if _needs_approvers(e)]):
        message = f"{words.brief(', '.join(map(words.ref, short)), 300)}: needs another approver"
        if wait:
            raise ConflictError(f"your approval is recorded, but nothing is served yet\n{message}")
        output.note(f"Your approval is recorded. {message}.")
    if wait and decided.items:
        wait_for_gateways(client, decided, patience)


def _needs_approvers(entry: Entry) -> bool:
    return entry.state != "approved" and bool(entry.approvals)


def _as_seen(client: Client, refs: list[str]) -> list[Target]:
    """Bind each approval to the state that we saw, so that it cannot undo a later decision."""
    exact = meaning(look_up(client, refs))
    return [Target(e.digest, e.step) if (e := exact(ref)) else Target(ref) for ref in refs]


def _show(decided: Decided, json: bool) -> None:
    if json:
        output.print_json(decided.items)
    elif decided.items:
        rows = [(words.ref(e), e.state, *words.remarks(e)[:1]) for e in decided.items]
        output.table((), rows)
    else:
        output.note("There was nothing to decide.")


def _from_standard_input() -> list[str]:
    text = text_of(read_input(Path("-"), APPLY_BYTES), "standard input")
    return [line for raw in text.split("\n") if (line := raw.strip())]
