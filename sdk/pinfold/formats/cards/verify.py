"""Decides whether a card is signed, by whom, and how much of it the signatures cover."""

import math
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, NamedTuple

from pinfold.errors import InvalidInputError, VerificationError
from pinfold.formats.canonical import Json, canonical, check_depth, sha256, structure
from pinfold.formats.cards.card import Card, card_bytes
from pinfold.formats.cards.checks import check_content
from pinfold.formats.cards.convert import convert_card, without_signatures
from pinfold.formats.cards.forms import Forms, left_out, may_differ_from_sdk_form, sdk_form
from pinfold.formats.cards.model import AgentCard
from pinfold.formats.cards.report import Report
from pinfold.formats.cards.signatures import Signature, readable_signatures, signature_members
from pinfold.formats.keys import PublicKey

_ALTERED = "does not match the card, which was changed after signing"
_LISTED_PLACES = 20


class _Valid(NamedTuple):
    key: PublicKey
    signature: Signature
    covered: Json
    size: int  # of what is covered, in bytes


def verify_card(document: Any, keys: Iterable[PublicKey], *, now: float | None) -> Card:
    """At least one signature must be by one of `keys`. A key or URL in the card is never used.

    With `now=None`, it does not matter when a signature is valid.
    """
    body = without_signatures(document)
    data = card_bytes(body)
    members = signature_members(document)
    if not members:
        convert_card(body)  # if this is no card at all, that is the better error
        raise VerificationError("the card is not signed: sign it with `pinfold sign`")

    check = _Check(body, data, {key.id: key for key in keys}, now)
    valid, refusals = [], []
    for place, member in enumerate(members):
        try:
            valid.append(check.signature(Signature.parse(member)))
        except VerificationError as refusal:
            refusals.append(f"signatures[{place}] {refusal}")
    if check.altered:
        # A signature that covers less must not excuse a change that one of ours has caught.
        valid = [one for one in valid if one.covered is body]
    if not valid:
        raise VerificationError(f"the card has no valid signature: {'; '.join(refusals)}")
    return _card(valid, check)


def read_card(document: Any, *, fingerprint: str | None = None) -> Card:
    """A card that nobody vouches for, such as a peer's. Its signatures are kept, unchecked.

    Give the `fingerprint` of one that was checked before: if it is its own content, as most are,
    it need not be converted again.
    """
    body = without_signatures(document)
    if fingerprint and sha256(card_bytes(body)) == fingerprint:
        return Card(document, body, fingerprint)
    # Only its owner could add a version, and a peer's entry is counted anyway.
    content, _ = convert_card(body | {"version": body.get("version") or "0"})
    members = [signature.member for signature in readable_signatures(document)]
    served = content | {"signatures": members} if members else content
    return Card(served, content, sha256(card_bytes(content)))


class _Check:
    def __init__(
        self, body: Json, data: bytes, keys: dict[str, PublicKey], now: float | None
    ) -> None:
        self.body, self.fingerprint = body, sha256(data)
        self.altered = False
        self._data, self._keys, self._now = data, keys, now
        self._forms = Forms(body)

    def signature(self, signature: Signature) -> _Valid:
        valid = self._foreign(signature) if signature.fingerprint is None else self._own(signature)
        if self._now is None:
            return valid
        if signature.expires_at <= self._now:
            expired = datetime.fromtimestamp(signature.expires_at, UTC)
            raise VerificationError(f"expired at {expired:%Y-%m-%d %H:%M:%S} UTC")
        if signature.header.get("nbf", -math.inf) > self._now:
            raise VerificationError("is not valid yet")
        return valid

    def _own(self, signature: Signature) -> _Valid:
        key_id = signature.header.get("kid", "")
        if (key := self._keys.get(key_id)) is None:
            raise VerificationError(f"is by the key {key_id!r:.80}, which is not trusted for it")
        if signature.fingerprint != self.fingerprint:
            self.altered = True
            raise VerificationError(_ALTERED)
        structure(self.body, AgentCard, "the signed card")
        payload = self._data
        if may_differ_from_sdk_form(payload):
            check_depth(self.body["capabilities"], "the card")
            payload = canonical(sdk_form(self.body))
        if not signature.is_by(key, payload):
            raise VerificationError(_ALTERED)
        return _Valid(key, signature, self.body, len(self._data))

    def _foreign(self, signature: Signature) -> _Valid:
        # Other signers name their keys as they like, so `kid` can only be a short cut.
        named = self._keys.get(signature.header.get("kid", ""))
        for payload, form in self._forms:
            for key in [named] if named else self._keys.values():
                if signature.is_by(key, payload):
                    return _Valid(key, signature, form, len(payload))
        raise VerificationError(f"is not by a trusted key, or {_ALTERED}")


def _card(valid: list[_Valid], check: _Check) -> Card:
    """The card is the most that a signature covers, and its signers are those who cover that."""
    if any(one.signature.fingerprint for one in valid):
        covered = content = check.body
        fingerprint = check.fingerprint
        report = Report()
        check_content(content, report)
        report.raise_problems()
    else:
        covered = max(valid, key=lambda one: one.size).covered
        content, _ = convert_card(covered)
        fingerprint = sha256(card_bytes(content))

    longest: dict[str, Signature] = {}
    for key, signature, form, _ in valid:
        rival = longest.get(key.id)
        if form is covered and (rival is None or signature.expires_at > rival.expires_at):
            longest[key.id] = signature
    return Card(
        document=covered | {"signatures": [signature.member for signature in longest.values()]},
        content=content,
        fingerprint=fingerprint,
        signers=tuple(longest),
        expiries={id: s.expires_at for id, s in longest.items() if s.expires_at != math.inf},
        uncovered=() if covered is check.body else _uncovered(check.body, content),
    )


def _uncovered(body: Json, content: Json) -> tuple[str, ...]:
    """What callers lose, security first. Fields that 1.0 does not have are no loss."""
    with suppress(InvalidInputError):
        body, _ = convert_card(body)
    places = sorted(left_out(body, content), key=lambda place: "security" not in place)
    return tuple(place[:200] for place in places[:_LISTED_PLACES])
