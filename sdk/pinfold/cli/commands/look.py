"""Reading entries."""

from contextlib import suppress
from itertools import islice

import msgspec

from pinfold.cli import output, words
from pinfold.cli.client import PAGE, Client
from pinfold.cli.options import AsJson, Count, Labels, pairs
from pinfold.cli.output import UsageError
from pinfold.cli.refs import look_up
from pinfold.formats.api import Diff, Entry, EntryDetail
from pinfold.formats.canonical import Json
from pinfold.formats.entries import BearerAuth, HeaderAuth, OAuthAuth, RouteSpec, State
from pinfold.formats.names import Kind

LONGEST_LINE = 96


def list_entries(
    search: str | None = None,
    /,
    *,
    state: State | None = None,
    kind: Kind | None = None,
    name: str | None = None,
    label: Labels = (),
    limit: Count = None,
    digests: bool = False,
    json: AsJson = False,
) -> None:
    """List agents, routes and peers.

    Example:
        pinfold list --state pending
        pinfold list 'cancel booking' --kind route --label team=travel

    Args:
        search: Words to find in names, descriptions, skills and tools.
        state: Only entries in this state.
        kind: Only entries of this kind.
        name: Only the versions of this name.
        label: Only entries with this label. It can be repeated.
        limit: At most this many.
        digests: Print only digests, a line each, as `pinfold approve -` reads them.
    """
    if digests and json:
        raise UsageError("give either --digests or --json")
    pairs(label, "--label")
    filters = {"q": search, "state": state, "kind": kind, "name": name, "label": label}
    found = Client.from_env().items("/v1/entries", Entry, limit=min(limit or PAGE, PAGE), **filters)
    with output.working("Listing"):
        entries = list(islice(found, limit))
    if json:
        output.print_json(entries)
    elif digests:
        for entry in entries:
            output.line(entry.digest)
    elif entries:
        output.table(["entry", "state", "submitted", "by", "about"], map(_row, entries))
    elif any(filters.values()):
        output.note("No entry matches.")
    else:
        output.note("There are no entries yet: see `pinfold publish` and `pinfold route add`.")


def show(ref: str, /, *, json: AsJson = False) -> None:
    """Show an entry: its state, who submitted it, and what it holds.

    Example:
        pinfold show route/bookings@1
        pinfold show agent/trip-planner --json

    Args:
        ref: kind/name@version, or a digest. Without a version, the newest.
    """
    client = Client.from_env()
    chosen, *others = look_up(client, [ref])
    entry = client.get(f"/v1/entries/{chosen.digest}", EntryDetail)
    if json:
        output.print_json(entry)
        return
    output.fields(
        {
            "Entry": words.ref(entry),
            "State": entry.state,
            "Note": "; ".join(words.remarks(entry)),
            "Digest": entry.digest,
            "Submitted": f"{words.moment(entry.submitted_at)} by {entry.submitted_by}",
            "Signed by": entry.signers,
            "Description": entry.description,
            "Labels": entry.labels,
            "Other versions": words.brief(", ".join(f"{e.version} {e.state}" for e in others), 200),
        }
    )
    {"agent": _show_card, "route": _show_route, "peer": _show_peer}[entry.kind](entry.content)


def diff(ref: str, /, *, against: str | None = None, json: AsJson = False) -> None:
    """Show what an entry changes, with the risky changes first and nothing invisible.

    Example:
        pinfold diff route/bookings@2
        pinfold diff agent/trip-planner@2.0.0 --against agent/trip-planner@1.0.0

    Args:
        ref: kind/name@version, or a digest. Without a version, the newest that is pending, if any.
        against: The entry to compare with. By default, the version that is served.
    """
    client = Client.from_env()
    digest = min(look_up(client, [ref]), key=lambda entry: entry.state != "pending").digest
    base = look_up(client, [against])[0].digest if against else None
    found = client.get(f"/v1/entries/{digest}/diff", Diff, against=base)
    if json:
        output.print_json(found)
        return
    title = f"{words.ref(found.entry)} ({found.entry.state})"
    if found.against:
        title += f" against {words.ref(found.against)} ({found.against.state})"
    else:
        title += " is new"
    risky = sum(change.risk is not None for change in found.changes)
    output.line(f"{title}: {output.count(len(found.changes), 'change')}, {risky} risky")
    for change in found.changes:
        output.heading(f"! {change.risk}: {change.path}" if change.risk else change.path)
        for part in _lines(change.before):
            output.line(f"  - {part}", output.RED)
        for part in _lines(change.after):
            output.line(f"  + {part}", output.GREEN)


def _lines(value: str | None) -> list[str]:
    """A whole tool on one line would go unread."""
    if value and len(value) > LONGEST_LINE:
        with suppress(ValueError, RecursionError):  # it is prose
            return msgspec.json.format(value).split("\n")
    return [] if value is None else [value]


def _row(entry: Entry) -> tuple[str, ...]:
    about = words.brief("; ".join(words.remarks(entry)) or entry.description)
    return words.ref(entry), entry.state, words.ago(entry.submitted_at), entry.submitted_by, about


def show_card(card: Json) -> None:
    interfaces, skills = card.get("supportedInterfaces", []), card.get("skills", [])
    output.heading("Endpoints")
    output.table((), [(each.get("protocolBinding"), each.get("url")) for each in interfaces], 2)
    if schemes := card.get("securitySchemes"):
        output.heading("Security")
        output.table((), [(name, list(scheme)) for name, scheme in schemes.items()], 2)
    if skills:
        output.heading("Skills")
        output.table((), [(skill.get("id"), skill.get("description")) for skill in skills], 2)


def _show_card(document: Json) -> None:
    from pinfold.formats.cards import read_card

    show_card(read_card(document).content)


def _show_peer(peer: Json) -> None:
    output.heading("Origin")
    labels = {"url": "Card", "fingerprint": "Fingerprint", "key_fingerprint": "Signing key"}
    output.fields({label: peer.get(field) for field, label in labels.items()}, 2)
    _show_card(peer["card"])


def _show_route(content: Json) -> None:
    route = msgspec.convert(content, RouteSpec)
    passed = {"resources": route.resources, "prompts": route.prompts}
    output.heading("Route")
    output.fields(
        {
            "Upstream": f"{route.upstream} ({route.protocol})",
            "Carries": route.agent,
            "Signs in with": _sign_in(route),
            "Private CA": "yes" if route.ca else None,
            "Scopes": route.scopes,
            "Rate limit": route.rate_limit and f"{route.rate_limit:,} a minute for each caller",
            "Time-out": f"{route.timeout} s",
            "Passes through": [name for name, allowed in passed.items() if allowed],
        },
        2,
    )
    if route.instructions:
        output.heading("Instructions")
        output.prose(route.instructions, 2)
    if route.tools:
        output.heading("Tools")
    for tool in route.tools:
        arguments = ", ".join(tool.definition.get("inputSchema", {}).get("properties") or ())
        needs = f"  needs {', '.join(tool.scopes)}" if tool.scopes else ""
        output.line(f"  {tool.name}({arguments}){needs}")
        output.prose(tool.definition.get("description") or "", 6)


def _sign_in(route: RouteSpec) -> str | None:
    match route.auth:
        case BearerAuth(secret):
            return f"the secret {secret}, as a bearer token"
        case HeaderAuth(header, secret):
            return f"the secret {secret}, in {header}"
        case OAuthAuth(token_url, client_id, secret, scopes):
            asking = f", for {' '.join(scopes)}" if scopes else ""
            return f"the secret {secret}, as the OAuth client {client_id} at {token_url}{asking}"
    return None
