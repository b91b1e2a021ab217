"""`apply`: a batch of ordinary submissions, all or nothing."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from msgspec.structs import replace

from pinfold.errors import InvalidInputError, PinfoldError
from pinfold.formats.api import (
    Batch,
    DeclaredKey,
    Identity,
    PeerSubmission,
    Planned,
    Resource,
    RouteSubmission,
)
from pinfold.formats.canonical import structure
from pinfold.formats.cards import Card
from pinfold.formats.keys import PublicKey
from pinfold.formats.names import permits
from pinfold.formats.policy import Policy
from pinfold_registry.access.publishers import add_key, find_key, retire_key
from pinfold_registry.access.roles import check_name, require
from pinfold_registry.access.tenants import read_policy
from pinfold_registry.entries.decide import record_decision
from pinfold_registry.entries.drafts import Draft
from pinfold_registry.entries.fetch import CONCURRENT_FETCHES, prepare_peer, prepare_route
from pinfold_registry.entries.ledger import Ledger, open_ledger
from pinfold_registry.entries.lifecycle import Verdict, Version, family_of, move
from pinfold_registry.entries.submit import (
    Outcome,
    Publishers,
    card_digest,
    lost_revocations,
    submit_card,
    submit_draft,
)
from pinfold_registry.outbound.client import Outbound
from pinfold_registry.storage.commit import Commit
from pinfold_registry.storage.store import Store
from pinfold_registry.storage.tables import entries

SHOWN_PROBLEMS = 100


class Problems:
    """Gathers what is wrong with each resource, so that one answer lists it all."""

    def __init__(self, batch: Batch) -> None:
        self._resources = batch.resources
        self._found: dict[int, str] = {}

    @contextmanager
    def of(self, index: int) -> Iterator[None]:
        try:
            yield
        except PinfoldError as error:
            self._found[index] = str(error)  # the error itself would keep its frames alive

    def check(self) -> None:
        if not self._found:
            return
        lines = [
            f"{self._resources[index].source or f'resource {index + 1}'}: {error}"
            for index, error in sorted(self._found.items())[:SHOWN_PROBLEMS]
        ]
        if len(self._found) > SHOWN_PROBLEMS:
            lines.append(f"and {len(self._found) - SHOWN_PROBLEMS:,} more")
        raise InvalidInputError("nothing was submitted", lines)


class PreparedBatch:
    """A batch whose slow work is done before the tenant's lock, for which a revocation may wait."""

    def __init__(self, batch: Batch, publishers: Publishers) -> None:
        self._batch = batch
        self._publishers = publishers
        self._problems = Problems(batch)
        self._cards: dict[int, Card] = {}
        self._drafts: dict[int, Draft] = {}

    async def draft(self, outbound: Outbound, actor: Identity, policy: Policy) -> None:
        waiting = self._having("route", "peer")

        async def work() -> None:
            for index, resource in waiting:
                with self._problems.of(index):
                    self._drafts[index] = await _draft(outbound, actor, policy, resource)
                await asyncio.sleep(0)  # a resource that is refused at once has awaited nothing

        await asyncio.gather(*(work() for _ in range(CONCURRENT_FETCHES)))

    def verify(self) -> None:
        """Verify the cards with the keys as they will be once the batch has added its own."""
        for index, resource in self._having("key"):
            with self._problems.of(index):
                submission = structure(resource.body, DeclaredKey, "the key")
                self._publishers = self._publishers.adding(submission)
        self._verify_cards()

    def apply(self, commit: Commit) -> list[Planned]:
        plan: dict[int, Planned] = {}
        with open_ledger(commit) as ledger:
            for index, resource in self._having("key"):
                with self._problems.of(index):
                    plan[index] = _apply_key(ledger, resource)
            publishers = Publishers.of(commit.connection, commit.tenant)
            if publishers != self._publishers:  # a key changed in the meantime
                self._publishers = publishers
                self._verify_cards()

            declared: dict[str, Version] = {}
            for index, (entry, outcome) in self._submit(ledger).items():
                declared[entry.digest], plan[index] = entry, _planned(outcome, entry)
                if card := self._cards.get(index):  # which may say more than the stored one did
                    plan[index] = replace(plan[index], uncovered=list(card.uncovered))
            self._problems.check()
            # Last, since an export has the cards that such a key signed before.
            for index, _ in self._having("key"):
                if plan[index].state == "retired":
                    retire_key(commit, plan[index].name)
            gone = _prune(ledger, declared) if self._batch.prune else []
        return [plan[index] for index in sorted(plan)] + [_planned("withdraw", e) for e in gone]

    def _verify_cards(self) -> None:
        self._cards = {}
        for index, resource in self._having("agent"):
            with self._problems.of(index):
                self._cards[index] = self._publishers.verify(resource.body)

    def _submit(self, ledger: Ledger) -> dict[int, tuple[Version, Outcome]]:
        cards, drafts = self._cards, self._drafts
        revoked = lost_revocations(ledger, list(cards.values()))
        ledger.load(family_of("agent", card.name) for card in cards.values())
        ledger.load_contents(card_digest(card) for card in cards.values())
        ledger.load(family_of(draft.kind, draft.name) for draft in drafts.values())

        submitted = {}
        first: dict[tuple[str, str], Draft] = {}
        for index in sorted(cards | drafts):
            with self._problems.of(index):
                if draft := drafts.get(index):
                    if first.setdefault((draft.kind, draft.name), draft).spec != draft.spec:
                        raise InvalidInputError(f"{draft.kind}/{draft.name} is declared twice")
                    submitted[index] = submit_draft(ledger, draft)
                else:
                    submitted[index] = submit_card(ledger, cards[index], self._publishers, revoked)
        return submitted

    def _having(self, *kinds: str) -> Iterator[tuple[int, Resource]]:
        return ((i, each) for i, each in enumerate(self._batch.resources) if each.kind in kinds)


async def prepare_batch(
    store: Store, outbound: Outbound, actor: Identity, batch: Batch
) -> PreparedBatch:
    prepared = PreparedBatch(batch, await store.read(Publishers.of, actor.tenant))
    await prepared.draft(outbound, actor, await store.read(read_policy, actor.tenant))
    await asyncio.to_thread(prepared.verify)
    return prepared


async def _draft(outbound: Outbound, actor: Identity, policy: Policy, resource: Resource) -> Draft:
    if resource.kind == "peer":
        peer = structure(resource.body, PeerSubmission, "the peer")
        return await prepare_peer(outbound, policy, peer)
    route = structure(resource.body, RouteSubmission, "the route")
    check_name(actor, route.name)
    return await prepare_route(outbound, actor.tenant, policy, route)


def _apply_key(ledger: Ledger, resource: Resource) -> Planned:
    declared = structure(resource.body, DeclaredKey, "the key")
    known = find_key(ledger.commit, PublicKey.from_jwk(declared.jwk).id)
    states = ("retired",) if declared.retired else ("active", "retired")
    if known and known.state in states and known.names == list(declared.names):
        return Planned("unchanged", "key", known.id, state=known.state)
    require(ledger.commit.actor, "administer")
    key = add_key(ledger, declared)
    state = "retired" if declared.retired else key.state
    return Planned("update" if known else "add", "key", key.id, state=state)


def _prune(ledger: Ledger, declared: dict[str, Version]) -> list[Version]:
    """Withdraw what is served and no longer declared: for a publisher, only what it submitted."""
    commit, actor = ledger.commit, ledger.commit.actor
    mine = [] if actor.role == "admin" else [entries.c.submitted_by == actor.name]
    # While a name's successor waits for review, what is served now stays.
    waiting = {entry.family for entry in declared.values() if entry.state != "approved"}
    verdict = Verdict(actor.name, commit.now)
    gone = [
        move(entry, "withdrawn", verdict, "by hand")
        for entry in ledger.load_where(entries.c.state == "approved", *mine)
        if entry.digest not in declared
        and entry.family not in waiting
        and permits(actor.names, entry.name)
    ]
    record_decision(ledger, gone, "no longer declared")
    return gone


def _planned(action: Any, entry: Version) -> Planned:
    return Planned(
        action, entry.kind, entry.name, entry.version, entry.digest, entry.state, entry.uncovered
    )
