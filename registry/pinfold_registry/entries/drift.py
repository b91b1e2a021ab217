"""Probes: compare what upstreams and peers offer today with what was approved."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

import msgspec
from msgspec.structs import replace
from sqlalchemy import Connection, select

from pinfold.errors import ConflictError, InvalidInputError, PinfoldError, VerificationError
from pinfold.formats.api import Identity, PeerSubmission
from pinfold.formats.canonical import Json, canonical
from pinfold.formats.entries import PeerSpec, RouteSpec
from pinfold.formats.policy import Policy
from pinfold.formats.tools import check_definition, same_schemas
from pinfold.formats.visible import visible
from pinfold_registry.access.tenants import read_policy
from pinfold_registry.entries.decide import record_decision
from pinfold_registry.entries.drafts import Draft, choice_of, draft_peer, draft_route, tool_of
from pinfold_registry.entries.fetch import CONCURRENT_FETCHES
from pinfold_registry.entries.ledger import Ledger, open_ledger
from pinfold_registry.entries.lifecycle import PROBE, Verdict, Version, move
from pinfold_registry.entries.queries import read_contents
from pinfold_registry.entries.submit import submit_draft
from pinfold_registry.outbound.addresses import check_endpoint
from pinfold_registry.outbound.client import Outbound
from pinfold_registry.outbound.discovery import Discovered, discover_tools, fetch_card
from pinfold_registry.storage.audit import Act
from pinfold_registry.storage.commit import Commit
from pinfold_registry.storage.database import shaped
from pinfold_registry.storage.store import Store
from pinfold_registry.storage.tables import entries


@dataclass(frozen=True)
class Finding:
    suspended: list[str] = field(default_factory=list)
    reworded: list[str] = field(default_factory=list)
    proposal: Draft | None = None  # the version that would match the upstream
    error: str | None = None

    @property
    def drift(self) -> str | None:
        return self.proposal.content_hash if self.proposal else None

    def is_news_for(self, entry: Version) -> bool:
        if self.error:
            return self.error != entry.probe_error
        known = (entry.suspended, entry.reworded, entry.drift, entry.probe_error)
        return known != (self.suspended, self.reworded, self.drift, None)


def assess_route(entry: Version, spec: RouteSpec, found: Discovered) -> Finding:
    """Always against what was approved, so a tool that leaves and returns changed is drift."""
    offered = {definition["name"]: definition for definition in found.definitions}
    suspended, reworded, tools = [], [], []
    for tool in spec.tools:
        today = tool_of(offered[tool.name], choice_of(tool)) if tool.name in offered else None
        if today is None or (today != tool and not _is_usable(today.definition)):
            suspended.append(tool.name)
            continue
        tools.append(today)
        if not same_schemas(today.definition, tool.definition):
            suspended.append(tool.name)
        elif today != tool:
            reworded.append(tool.name)
    # A route that was approved without instructions serves none, whatever the upstream says.
    follows = spec.instructions and not spec.own_instructions
    instructions = found.instructions if follows else spec.instructions
    proposal = None
    if entry.state == "approved" and (suspended or reworded or instructions != spec.instructions):
        matching = replace(spec, tools=tuple(tools), instructions=instructions)
        with suppress(InvalidInputError):  # too large to propose must not keep a tool in service
            proposal = draft_route(entry.name, matching)
    return Finding(suspended, reworded, proposal)


def assess_peer(entry: Version, spec: PeerSpec, document: Json, policy: Policy) -> Finding:
    try:
        draft = draft_peer(
            PeerSubmission(url=spec.url, key=spec.key), spec.url, document, time.time()
        )
    except VerificationError:  # another key, or none: for a person to judge
        draft = draft_peer(PeerSubmission(url=spec.url), spec.url, document, time.time())
    if draft.name != entry.name:
        raise ConflictError(f"the card now has the name {draft.name!r}")
    for endpoint in draft.endpoints:
        check_endpoint(endpoint, policy)
    return Finding(proposal=None if draft.content_hash == entry.content_hash else draft)


async def probe_tenant(store: Store, outbound: Outbound, tenant: str) -> int:
    """Probe every served route and peer once, and return how many there were."""
    policy = await store.read(read_policy, tenant)
    targets = await store.read(_targets, tenant)
    waiting, actor = iter(targets), Identity(tenant, PROBE, "admin")

    async def work() -> None:
        for entry, content in waiting:
            finding = await _probe(outbound, tenant, policy, entry, content)
            if finding.is_news_for(entry):
                await store.write(actor, partial(_note, probed=entry, finding=finding))

    outcomes = await asyncio.gather(
        *(work() for _ in range(CONCURRENT_FETCHES)), return_exceptions=True
    )
    for failure in filter(None, outcomes):
        raise failure
    return len(targets)


async def _probe(
    outbound: Outbound, tenant: str, policy: Policy, entry: Version, content: bytes
) -> Finding:
    try:
        if entry.kind == "peer":
            peer = msgspec.json.decode(content, type=PeerSpec)
            _, document = await fetch_card(outbound, policy, peer.url)
            return await asyncio.to_thread(assess_peer, entry, peer, document, policy)
        spec = msgspec.json.decode(content, type=RouteSpec)
        if spec.protocol != "mcp":
            return Finding()
        found = await discover_tools(outbound, tenant, policy, spec)
        return await asyncio.to_thread(assess_route, entry, spec, found)
    except PinfoldError as error:
        return Finding(error=visible(str(error))[:1_000])


def _note(commit: Commit, probed: Version, finding: Finding) -> None:
    """Write a finding down, unless a decision or another reconciler got there first."""
    with open_ledger(commit) as ledger:
        [entry] = ledger.load_where(entries.c.digest == probed.digest)
        if entry.step != probed.step or not finding.is_news_for(entry):
            return
        entry.probe_error = finding.error
        ledger.touch([entry])
        if finding.is_news_for(entry):  # in more than that the upstream answers again
            _record_drift(ledger, entry, finding)


def _record_drift(ledger: Ledger, entry: Version, finding: Finding) -> None:
    commit = ledger.commit
    entry.suspended, entry.reworded = finding.suspended, finding.reworded
    tools: Json = {"suspended": entry.suspended, "reworded": entry.reworded}
    commit.record(
        Act.DRIFT, entry.ref, digest=entry.digest, **(tools if entry.kind == "route" else {})
    )
    # Only a new difference opens a version, so one that was rejected stays closed.
    if entry.drift != finding.drift and entry.state == "approved":
        verdict = Verdict(commit.actor.name, commit.now)
        outdated = [
            move(version, "rejected", verdict, "superseded")
            for version in ledger.family(entry.family).having("pending")
            if version.submitted_by == PROBE and version.content_hash != finding.drift
        ]
        record_decision(ledger, outdated, "the upstream has changed again")
        if finding.proposal:
            submit_draft(ledger, finding.proposal)
    entry.drift = finding.drift


def _targets(connection: Connection, tenant: str) -> list[tuple[Version, bytes]]:
    served = (entries.c.state == "approved") | entries.c.drains_until.is_not(None)
    query = select(entries).where(
        entries.c.tenant == tenant, entries.c.kind.in_(("route", "peer")), served
    )
    versions = shaped(connection.execute(query), Version)
    bodies = read_contents(connection, tenant, (entry.digest for entry in versions))
    return [(entry, bodies[entry.digest]) for entry in versions]


def _is_usable(definition: Json) -> bool:
    try:
        check_definition(definition)
        canonical(definition)
    except InvalidInputError:
        return False
    return True
