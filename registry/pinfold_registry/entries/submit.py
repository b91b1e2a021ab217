"""Submitting entries. To submit the same thing again changes nothing."""

import time
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Literal

import msgspec
from sqlalchemy import Connection

from pinfold.errors import ConflictError, InvalidInputError, RevokedError, VerificationError
from pinfold.formats.api import KeySubmission
from pinfold.formats.canonical import Json
from pinfold.formats.cards import Card, merge_signatures, read_card, verify_card
from pinfold.formats.entries import RouteSpec, entry_digest
from pinfold.formats.keys import PublicKey
from pinfold.formats.names import Kind, permits
from pinfold.formats.records import Revocation, revocation_subject
from pinfold_registry.access.publishers import trusted_keys
from pinfold_registry.access.roles import check_name
from pinfold_registry.entries.drafts import Draft, card_words
from pinfold_registry.entries.ledger import Ledger
from pinfold_registry.entries.lifecycle import Family, Verdict, Version, family_of
from pinfold_registry.outbound.addresses import check_endpoint, check_route
from pinfold_registry.storage.audit import Act
from pinfold_registry.storage.commit import system
from pinfold_registry.storage.records import live_bodies

Outcome = Literal["submit", "update", "unchanged"]

# What must be as approved before, for policy to approve a card's new version by itself.
_REVIEWED = (
    "supportedInterfaces",
    "securitySchemes",
    "securityRequirements",
    "capabilities",
    "skills",
)


@dataclass(frozen=True)
class Publishers:
    """A tenant's publisher keys, by their ids. Two that are equal judge every card alike."""

    keys: dict[str, KeySubmission]
    retired: frozenset[str]

    @classmethod
    def of(cls, connection: Connection, tenant: str) -> "Publishers":
        keys = trusted_keys(connection, tenant)
        return cls(
            {key.id: KeySubmission(key.jwk, tuple(key.names)) for key in keys},
            frozenset(key.id for key in keys if key.state == "retired"),
        )

    def adding(self, submission: KeySubmission) -> "Publishers":
        key = PublicKey.from_jwk(submission.jwk)
        added = {key.id: KeySubmission(key.jwk, submission.names)}
        return Publishers(self.keys | added, self.retired)

    def verify(self, document: Json) -> Card:
        name = document.get("name")
        if not isinstance(name, str):
            read_card(document)  # says all that is wrong with it
            raise InvalidInputError("the card has no name")
        starts = (name[:length] for length in self._lengths)
        likely = {id: self.keys[id] for start in starts for id in self._by_start.get(start, ())}
        keys = [_parsed(*key.jwk.items()) for key in likely.values() if permits(key.names, name)]
        if not keys:
            read_card(document)
            raise VerificationError(
                f"no publisher key is trusted for the name {name!r}: "
                "an admin adds one with `pinfold key add FILE --names PATTERN`"
            )
        return verify_card(document, keys, now=time.time())

    @cached_property
    def _by_start(self) -> dict[str, list[str]]:
        """Key ids, by what their patterns begin with, so that no card is tried against them all."""
        index = defaultdict(list)
        for key_id, key in self.keys.items():
            for pattern in key.names:
                index[pattern.partition("*")[0]].append(key_id)
        return index

    @cached_property
    def _lengths(self) -> set[int]:
        return set(map(len, self._by_start))


@lru_cache(maxsize=4_096)
def _parsed(*members: tuple[str, str]) -> PublicKey:
    """Importing a key costs more than checking a signature with it."""
    return PublicKey.from_jwk(dict(members))


def card_digest(card: Card) -> str:
    return entry_digest("agent", card.name, card.version, card.fingerprint)


def lost_revocations(ledger: Ledger, cards: list[Card]) -> set[tuple[str, str]]:
    """The revoked versions of these names, whose entries a restore may have lost."""
    commit = ledger.commit
    if commit.head and commit.head.epoch == 1:  # it was never recovered
        return set()
    subjects = {revocation_subject("agent", card.name) for card in cards}
    bodies = live_bodies(commit.connection, commit.tenant, "gateway", subjects)
    found = (msgspec.json.decode(body, type=Revocation) for body in bodies)
    return {(revocation.name, revocation.version) for revocation in found}


def submit_card(
    ledger: Ledger, card: Card, publishers: Publishers, revoked: set[tuple[str, str]]
) -> tuple[Version, Outcome]:
    commit, digest = ledger.commit, card_digest(card)
    key, family = _family(ledger, "agent", card.name)
    if known := family.by_version.get(card.version):
        if known.digest != digest:
            raise ConflictError(
                f"{known.ref} exists with other content: give the card a new version"
            )
        return known, _add_signatures(ledger, known, card, publishers)
    if (card.name, card.version) in revoked:
        raise RevokedError(f"agent/{card.name}@{card.version} is revoked, which is final")
    if publishers.retired.issuperset(card.signers):
        raise VerificationError("only a retired key signs this card: sign it with a current one")
    for endpoint in card.endpoints:
        check_endpoint(endpoint, commit.policy)
    entry = ledger.add(
        msgspec.json.encode(card.document),
        card_words(card),
        family=key,
        kind="agent",
        name=card.name,
        version=card.version,
        digest=digest,
        content_hash=card.fingerprint,
        description=card.description,
        uncovered=list(card.uncovered),
    )
    entry.rest_on(card.signers, card.expiries)
    commit.record(Act.SUBMIT, entry.ref, digest=digest, signers=entry.signers)
    if commit.policy.auto_approve_cards and not card.uncovered:
        _approve_if_routine(ledger, family, entry, card)
    return entry, "submit"


def submit_draft(ledger: Ledger, draft: Draft) -> tuple[Version, Outcome]:
    commit = ledger.commit
    key, family = _family(ledger, draft.kind, draft.name)
    for known in family.having("approved") + family.having("pending"):
        if known.content_hash == draft.content_hash:
            return known, "unchanged"
    if isinstance(draft.spec, RouteSpec):
        check_route(draft.spec, commit.policy)
    for endpoint in draft.endpoints:
        check_endpoint(endpoint, commit.policy)
    version = ledger.next_version(key)
    entry = ledger.add(
        msgspec.json.encode(draft.spec),
        draft.words,
        family=key,
        kind=draft.kind,
        name=draft.name,
        version=version,
        digest=entry_digest(draft.kind, draft.name, version, draft.digested),
        content_hash=draft.content_hash,
        description=draft.description,
        labels=draft.labels,
        uncovered=list(draft.uncovered),
    )
    commit.record(Act.SUBMIT, entry.ref, digest=entry.digest)
    return entry, "submit"


def _family(ledger: Ledger, kind: Kind, name: str) -> tuple[str, Family]:
    check_name(ledger.commit.actor, name)
    key = family_of(kind, name)
    family = ledger.family(key)
    # What was rejected keeps no name, or one mistake would take it for ever.
    if first := next((v for v in family.versions if v.state != "rejected"), None):
        if first.name != name:
            raise ConflictError(
                f"the name {name!a} differs from the existing {first.name!a} "
                "only in case or Unicode form"
            )
        if first.kind != kind:
            raise ConflictError(f"the name {name!r} belongs to {first.kind}/{name}")
    return key, family


def _add_signatures(ledger: Ledger, entry: Version, card: Card, publishers: Publishers) -> Outcome:
    if publishers.retired.issuperset(card.signers) or entry.state in ("revoked", "rejected"):
        return "unchanged"
    stored = msgspec.json.decode(ledger.content(entry))
    document = merge_signatures(stored, card.document)
    if document == stored and set(card.signers) <= set(entry.signers):
        return "unchanged"
    ledger.replace_signatures(entry, publishers.verify(document))
    ledger.commit.record(Act.SIGN, entry.ref, digest=entry.digest, signers=entry.signers)
    return "update"


def _approve_if_routine(ledger: Ledger, family: Family, entry: Version, card: Card) -> None:
    current = family.highest_approved()
    if current is None or not set(entry.signers) <= set(current.signers):
        return
    document = msgspec.json.decode(ledger.content(current))
    before = read_card(document, fingerprint=current.content_hash).content
    if all(before.get(member) == card.content.get(member) for member in _REVIEWED):
        commit, policy = ledger.commit, system(ledger.commit.tenant, "policy")
        ledger.touch(family.serve(entry, Verdict(policy.name, commit.now)))
        reason = f"its key, endpoints, security and skills are those of {current.ref}"
        commit.record(Act.APPROVE, entry.ref, digest=entry.digest, reason=reason, by=policy)
