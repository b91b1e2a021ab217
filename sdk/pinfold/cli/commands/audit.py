"""Who did what, when and why."""

from datetime import UTC, datetime, timedelta
from itertools import islice
from typing import Annotated

from cyclopts import Parameter

from pinfold.cli import output, words
from pinfold.cli.client import PAGE, WRITE_TIMEOUT, Client
from pinfold.cli.options import AsJson, Count, seconds
from pinfold.cli.output import UsageError
from pinfold.errors import VerificationError
from pinfold.formats.api import AuditCheck, AuditRecord

SCREENFUL = 50

When = Annotated[str | None, Parameter(metavar="TIME")]


def audit(
    *,
    actor: str | None = None,
    action: str | None = None,
    subject: str | None = None,
    digest: str | None = None,
    since: When = None,
    until: When = None,
    limit: Count = None,
    jsonl: bool = False,
    json: AsJson = False,
) -> None:
    """Show who did what, when and why, oldest first. `pinfold audit verify` checks the chain.

    Example:
        pinfold audit --subject route/bookings@2
        pinfold audit --actor ci --since 7d
        pinfold audit --jsonl > audit.jsonl

    Args:
        actor: Only what this token or person did.
        action: Only this action, such as approve or token.create.
        subject: Only what was done to this, such as route/bookings or token/ci.
        digest: Only what was done to the entry with this digest.
        since: From a time ago (12h, 7d) or a date and time (2026-03-01T09:00, in UTC by default).
        until: Up to such a time.
        limit: Only the last so many. By default 50 in the table, and all in JSON.
        jsonl: Print JSON Lines, a record a line.
    """
    if jsonl and json:
        raise UsageError("give either --jsonl or --json")
    filters = {"actor": actor, "action": action, "subject": subject, "digest": digest}
    filters |= {"since": _instant(since, "--since"), "until": _instant(until, "--until")}
    client = Client.from_env()
    last = limit or (None if json or jsonl else SCREENFUL)
    records = client.items("/v1/audit", AuditRecord, **filters)
    if last:
        size = min(last, PAGE)
        newest = client.items("/v1/audit", AuditRecord, order="newest", limit=size, **filters)
        records = reversed(list(islice(newest, last)))
    if jsonl:
        for record in records:
            output.print_json(record, indent=-1)
    elif json:
        output.print_json(list(records))
    elif rows := list(map(_row, records)):
        output.table(["no.", "time", "actor", "token from", "action", "subject", "reason"], rows)
        if not limit and len(rows) == SCREENFUL:
            output.note(f"These are the last {SCREENFUL}. --limit shows more, and --jsonl all.")
    else:
        output.note("No record matches.")


def verify(*, includes: str | None = None, json: AsJson = False) -> None:
    """Check that no audit record was edited or removed.

    Whoever can write to the database can also rebuild the chain. Keep the hash that this prints
    somewhere else, and give it to a later check with --includes.

    Example:
        pinfold audit verify
        pinfold audit verify --includes "$LAST_HASH"

    Args:
        includes: The hash from an earlier check, which must still be in the chain.
    """
    client = Client.from_env()
    with output.working("Checking the audit"):
        answer = client.send("GET", "/v1/audit/check", timeout=WRITE_TIMEOUT)
        check = client.decode(answer, AuditCheck)
        hashes = (record.hash for record in client.items("/v1/audit", AuditRecord))
        if includes is not None and not check.problem and includes not in hashes:
            check = AuditCheck(check.records, check.hash, f"no record has the hash {includes!r}")
    if json:
        output.print_json(check)
    if check.problem:
        raise VerificationError(f"the audit is not intact: {check.problem}")
    if not json:
        output.line(f"The audit is intact: {output.count(check.records, 'record')}, {check.hash}")


def _row(record: AuditRecord) -> tuple[object, ...]:
    subject = record.subject
    if subject.startswith("key/"):
        subject = f"key/{words.short_id(subject.removeprefix('key/'))}"
    at = words.moment(record.at)
    return record.number, at, record.actor, record.issued_by, record.action, subject, record.reason


def _instant(text: str | None, option: str) -> str | None:
    if text is None:
        return None
    try:
        if text.endswith(tuple("smhdw")):
            at = datetime.now(UTC) - timedelta(seconds=seconds(text, option))
        else:
            at = datetime.fromisoformat(text)
        return at.replace(tzinfo=at.tzinfo or UTC).astimezone(UTC).isoformat()
    except (UsageError, ValueError, OverflowError):
        raise UsageError(
            f"{option} takes a time ago, such as 7d, or a date, such as 2026-03-01: {text!r}"
        ) from None
