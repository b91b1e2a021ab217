"""A card's detached JWS signatures: making, reading and merging them.

We sign the official SDKs' form, so that they can verify our cards. That form leaves out parts
that matter, so our protected header also holds the fingerprint of the whole card.
"""

import base64
import math
from contextlib import suppress
from typing import Any, NamedTuple, get_args

from pinfold.errors import InvalidInputError, LimitError, VerificationError
from pinfold.formats.canonical import Json, base64url, canonical, parse_json, sha256
from pinfold.formats.cards.card import card_bytes
from pinfold.formats.cards.convert import convert_card, without_signatures
from pinfold.formats.cards.forms import Forms, sdk_form
from pinfold.formats.keys import Algorithm, PublicKey, Signer, jws_algorithm
from pinfold.formats.limits import KIB
from pinfold.formats.seams import check_seam

FINGERPRINT = "pinfold_card"
MOST_SIGNATURES = 16
LAST_MOMENT = 253_370_764_800  # the year 9999 begins, and dates soon end

_HEADER_BYTES = 16 * KIB
_ALGORITHMS = get_args(Algorithm)


class Signature(NamedTuple):
    member: dict[str, str]  # as in the card, but for the unprotected header
    header: Json
    value: bytes
    algorithm: str
    fingerprint: str | None  # of the whole card, if this signature is one of ours
    expires_at: float

    @classmethod
    def parse(cls, member: Any) -> "Signature":
        try:
            protected, signature = member["protected"], member["signature"]
            header = parse_json(_decode(protected), limit=_HEADER_BYTES, what="its header")
            value, algorithm = _decode(signature), jws_algorithm(header["alg"])
        except InvalidInputError as error:
            raise VerificationError(f"is malformed: {error}") from None
        except (ValueError, TypeError, KeyError):
            raise VerificationError("is not a JWS with `protected` and `signature`") from None
        if algorithm not in _ALGORITHMS:
            raise VerificationError(f"uses {algorithm!r:.20}, not one of {', '.join(_ALGORITHMS)}")
        if "crit" in header or "b64" in header:
            raise VerificationError("needs a JWS extension that is not supported")
        for claim in header.keys() & {"exp", "nbf"}:
            if type(header[claim]) not in (int, float) or not 0 <= header[claim] <= LAST_MOMENT:
                raise VerificationError(f"has an `{claim}` that is not a time")
        names = header.get("kid", ""), header.get(FINGERPRINT, "")
        if not all(isinstance(name, str) and name.isprintable() for name in names):
            raise VerificationError("has a malformed header")
        if FINGERPRINT in header and len(member) > 2:
            raise VerificationError("has members that were added after signing")
        covered = {"protected": protected, "signature": signature}
        expires_at = header.get("exp", math.inf)
        return cls(covered, header, value, algorithm, header.get(FINGERPRINT), expires_at)

    def is_by(self, key: PublicKey, payload: bytes) -> bool:
        message = _signing_input(self.member["protected"], payload)
        return key.verifies(self.algorithm, self.value, message)


def sign_card(document: Any, signer: Signer, *, expires: float | None = None) -> Json:
    """Convert the card and sign it, until the Unix time `expires` if that is given.

    Other keys' signatures stay if they can still hold. This key's earlier one is replaced.
    """
    check_seam(signer, Signer)
    content, _ = convert_card(document)
    key, fingerprint = signer.public_key, sha256(card_bytes(content))
    header: Json = {"alg": signer.algorithm, "typ": "JOSE", "kid": key.id, "jwk": key.jwk}
    header[FINGERPRINT] = fingerprint
    if expires is not None:
        if not 0 <= expires <= LAST_MOMENT:
            raise InvalidInputError("`expires` must be a Unix time in seconds")
        header["exp"] = int(expires)
    protected, payload = base64url(canonical(header)), canonical(sdk_form(content))
    message = _signing_input(protected, payload)
    value = signer.sign(message)
    if not key.verifies(signer.algorithm, value, message):
        raise VerificationError(
            f"the signer made no valid {signer.algorithm} signature for its public key "
            "(ES256 needs r and s in 32 bytes each, not DER)"
        )

    def survives(earlier: Signature) -> bool:
        if earlier.fingerprint:
            return earlier.fingerprint == fingerprint and earlier.header.get("kid") != key.id
        # A weaker signature by the same key would let somebody strip ours and keep that one.
        return without_signatures(document) == content and not any(
            earlier.is_by(key, signed) for signed, _ in Forms(content)
        )

    kept = [earlier.member for earlier in readable_signatures(document) if survives(earlier)]
    members = [*kept, {"protected": protected, "signature": base64url(value)}]
    signed = content | {"signatures": members[-MOST_SIGNATURES:]}
    card_bytes(signed)
    return signed


def merge_signatures(stored: Json, new: Json) -> Json:
    """Join the signatures of two verified documents that have one fingerprint.

    Of one key's signatures the longest-lived stays, so a repeat changes nothing. If the documents
    are spelled differently, as a 0.3 card and its conversion are, only the new one can stand.
    """
    if without_signatures(stored) != without_signatures(new):
        return new
    kept: dict[Any, Signature] = {}
    for signature in [*readable_signatures(stored), *readable_signatures(new)]:
        signer = signature.header.get("kid") if signature.fingerprint else signature.value
        if signer not in kept or signature.expires_at > kept[signer].expires_at:
            kept[signer] = signature
    members = [signature.member for signature in kept.values()]
    return stored | {"signatures": members[-MOST_SIGNATURES:]}


def embedded_key(document: Any) -> PublicKey | None:
    """The key that a signature says made it. That proves nothing until somebody approves it."""
    for signature in readable_signatures(document):
        if "jwk" in signature.header:
            with suppress(InvalidInputError):
                return PublicKey.from_jwk(signature.header["jwk"])
    return None


def claimed_keys(document: Any) -> tuple[str, ...]:
    """Each `kid`, unverified: a peer's new key shows here even if we hold none of its keys."""
    names = {signature.header.get("kid") for signature in readable_signatures(document)}
    return tuple(sorted(name for name in names if name))


def signature_members(document: Any) -> list[Any]:
    members = (document.get("signatures") or []) if isinstance(document, dict) else []
    if not isinstance(members, list):
        raise InvalidInputError("the card's signatures must be a list")
    if len(members) > MOST_SIGNATURES:
        raise LimitError(f"the card has more signatures than the limit of {MOST_SIGNATURES}")
    return members


def readable_signatures(document: Any) -> list[Signature]:
    signatures = []
    for member in signature_members(document):
        with suppress(VerificationError):
            signatures.append(Signature.parse(member))
    return signatures


def _signing_input(protected: str, payload: bytes) -> bytes:
    return f"{protected}.{base64url(payload)}".encode()


def _decode(text: str) -> bytes:
    data = base64.urlsafe_b64decode(text + "==")
    if base64url(data) != text:  # the decoder forgives stray characters and spare bits
        raise ValueError("not base64url")
    return data
