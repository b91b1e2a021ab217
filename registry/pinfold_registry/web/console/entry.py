"""An entry's page, and the decisions that are made on it."""

import time
from copy import copy
from typing import Any, NamedTuple, get_args

import msgspec
import structlog
from litestar import Response
from sqlalchemy import Connection

from pinfold.errors import PinfoldError
from pinfold.formats.api import Action, Decisions, Identity, Reason, Step, Target
from pinfold.formats.canonical import Json, structure
from pinfold.formats.cards import read_card
from pinfold.formats.entries import Document, PeerSpec, RouteSpec, selects
from pinfold.formats.names import Digest
from pinfold.formats.policy import Policy
from pinfold_registry.access.gateways import list_gateways
from pinfold_registry.access.roles import check_name, require
from pinfold_registry.access.tenants import read_policy
from pinfold_registry.entries.decide import decide
from pinfold_registry.entries.diff import diff_entry
from pinfold_registry.entries.lifecycle import Family, Verdict, Version
from pinfold_registry.entries.queries import look_up, read_contents, read_families
from pinfold_registry.storage.audit import AuditFilter, list_audit
from pinfold_registry.storage.commit import Commit
from pinfold_registry.storage.paging import Paging
from pinfold_registry.web.console import browser
from pinfold_registry.web.console.screens import Visit, screen
from pinfold_registry.web.operations import parse_query
from pinfold_registry.web.problems import as_problem

REVIEWS = ("approve", "reject")  # the other decisions stop something, so nothing may hold them up
HISTORY = Paging(limit=20, descending=True)

log = structlog.get_logger()


class Comparison(msgspec.Struct, frozen=True):
    against: Digest | None = None


class DecisionForm(Document, frozen=True, kw_only=True):
    """The digest is in the path. With `step`, it says exactly what was on the screen."""

    action: Action
    step: Step
    reason: Reason = ""
    every_version: bool = False


class Offer(NamedTuple):
    """What a decision would change if it were made now, or why it would be refused."""

    changes: list[Version]
    refusal: str | None = None


@screen("GET", "/entries/{digest:str}", "read", urgent=True)
async def entry_page(visit: Visit) -> Response[bytes]:
    return await _show(visit)


@screen("POST", "/entries/{digest:str}", "decide", urgent=True)
async def decide_on_entry(visit: Visit) -> Response[bytes]:
    digest = _digest(visit)

    def carry_out(commit: Commit) -> None:
        targets = [Target(digest, form.step)]
        if form.action == "revoke" and form.every_version:
            _, family = _with_family(commit.connection, commit.tenant, digest)
            targets = [Target(version.digest) for version in family.versions]
        decide(commit, Decisions(form.action, targets, form.reason.strip() or None))

    try:
        form = structure(visit.form, DecisionForm, "the form", strict=False)
        if form.action in REVIEWS:
            visit.services.authenticator.count_request(visit.actor)
        await visit.write(carry_out)
    except PinfoldError as error:
        return await _show(visit, error)
    log.info(form.action, tenant=visit.actor.tenant, actor=visit.actor.name)
    onward = f"/?decided={digest}" if form.action in REVIEWS else f"/entries/{digest}"
    return browser.redirect(onward)


async def _show(visit: Visit, error: PinfoldError | None = None) -> Response[bytes]:
    digest, against = _digest(visit), parse_query(visit.request, Comparison).against
    facts = await visit.read(_facts, visit.actor, digest, against)
    if visit.may("audit"):
        facts["history"] = await visit.read(list_audit, AuditFilter(digest=digest), HISTORY)
    problem = as_problem(error) if error else None
    status = problem.status if problem else 200
    return await visit.show("entry", status, problem=problem, typed=visit.form, **facts)


def _facts(
    connection: Connection, tenant: str, actor: Identity, digest: str, against: str | None
) -> dict[str, Any]:
    entry, family = _with_family(connection, tenant, digest)
    policy = read_policy(connection, tenant)
    content = read_contents(connection, tenant, [digest])[digest]
    is_compared = against or entry.state == "pending"
    facts: Json = {
        "entry": entry,
        "versions": family.versions[::-1],
        "policy": policy,
        "diff": diff_entry(connection, tenant, digest, against) if is_compared else None,
        "offers": {a: _offer(a, entry, family, actor, policy) for a in get_args(Action)},
    }
    if entry.kind == "route":
        gateways = list_gateways(connection, tenant)
        return facts | {
            "route": msgspec.json.decode(content, type=RouteSpec),
            "gateways": [g for g in gateways if selects(g.selector, entry.labels)],
        }
    if entry.kind == "peer":
        peer = msgspec.json.decode(content, type=PeerSpec)
        return facts | {"peer": peer, "card": read_card(peer.card)}
    return facts | {"card": read_card(msgspec.json.decode(content))}


def _offer(
    action: Action, entry: Version, family: Family, actor: Identity, policy: Policy
) -> Offer:
    """Tried on copies, so that the page offers exactly what the rules allow."""
    copies = {version.digest: copy(version) for version in family.versions}
    trial, verdict = Family(copies.values()), Verdict(actor.name, time.time(), entry.step)
    try:
        require(actor, "decide")
        check_name(actor, entry.name)
        return Offer(trial.decide(action, copies[entry.digest], verdict, policy))
    except PinfoldError as error:
        return Offer([], str(error))


def _with_family(connection: Connection, tenant: str, digest: str) -> tuple[Version, Family]:
    [entry] = look_up(connection, tenant, [digest])
    return entry, read_families(connection, tenant, [entry.family])[entry.family]


def _digest(visit: Visit) -> str:
    shape: Any = Digest
    digest: str = structure(visit.request.path_params["digest"], shape, "the digest in the path")
    return digest
