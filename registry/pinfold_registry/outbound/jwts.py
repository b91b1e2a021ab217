"""Verifies JWTs from a tenant's identity providers."""

import asyncio
import math
import time
from collections.abc import Iterable
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

import msgspec
from joserfc import jws
from joserfc.errors import JoseError

from pinfold.errors import InvalidInputError, TokenRefusedError
from pinfold.formats.canonical import Json, parse_json
from pinfold.formats.limits import KIB
from pinfold.formats.policy import Issuer, Policy
from pinfold_registry.outbound.client import Outbound
from pinfold_registry.outbound.jwks import IssuerKeys, Keys

# No HMAC, for which a public key could pass as the secret.
ALGORITHMS = (
    *("RS256", "RS384", "RS512", "PS256", "PS384", "PS512"),
    *("ES256", "ES384", "ES512", "EdDSA", "Ed25519"),
)
TOKEN_BYTES = 16 * KIB
CLOCK_SKEW = 30
REMEMBERED = 10_000


class _Rules(jws.JWSRegistry):
    max_header_length = TOKEN_BYTES  # some providers put a certificate chain there


_RULES = _Rules(algorithms=ALGORITHMS, strict_check_header=False)


class _Required(msgspec.Struct):
    iss: str
    sub: str
    aud: str | list[str]
    exp: float
    nbf: float = 0


class _Proof(NamedTuple):
    """A token whose signature holds for as long as its issuer's keys are these."""

    required: _Required
    claims: Json
    keys: Keys


class JwtVerifier:
    def __init__(self, outbound: Outbound, cache_dir: Path | None = None) -> None:
        self._outbound = outbound
        self._cache_dir = cache_dir
        self._issuers: dict[object, IssuerKeys] = {}
        self._proofs: dict[bytes, _Proof] = {}

    async def verify(
        self, token: str, issuers: Iterable[Issuer], policy: Policy
    ) -> tuple[Issuer, Json]:
        """The first issuer that the token is from and for, and its claims, which are shared.

        UnavailableError means that we have never had the issuer's keys and cannot get them.
        """
        data = token.encode(errors="replace")
        digest = sha256(data).digest()
        proof = self._proofs.get(digest)
        required, claims = proof[:2] if proof else _read(data)[1:]
        issuer = _admit(required, issuers, time.time())
        source = self._keys_of(issuer, policy)
        if proof is None or proof.keys is not source.held():
            signed = _read(data)[0]
            keys = await source.including(signed.headers().get("kid"))
            _check_signature(signed, keys)
            if len(self._proofs) >= REMEMBERED:
                del self._proofs[next(iter(self._proofs))]
            self._proofs[digest] = _Proof(required, claims, keys)
        return issuer, claims

    async def close(self) -> None:
        await asyncio.gather(*(source.close() for source in self._issuers.values()))

    def _keys_of(self, issuer: Issuer, policy: Policy) -> IssuerKeys:
        # What one tenant's policy may reach, or fails to, must not decide for another.
        key = (issuer.issuer, issuer.jwks_url, policy.networks, policy.dns_suffixes)
        if key not in self._issuers:
            self._issuers[key] = IssuerKeys(self._outbound, issuer, policy, self._cache_dir)
        return self._issuers[key]


def _read(token: bytes) -> tuple[jws.CompactSignature, _Required, Json]:
    if len(token) > TOKEN_BYTES:
        raise TokenRefusedError("the token is larger than the limit of 16 KiB")
    try:
        signed = jws.extract_compact(token, registry=_RULES)
        _RULES.check_header(signed.headers())
        claims = parse_json(signed.payload, limit=TOKEN_BYTES, what="the token")
    except (JoseError, InvalidInputError, ValueError, TypeError, AttributeError, RecursionError):
        raise TokenRefusedError("the token is neither one of ours nor a JWT") from None
    if signed.headers()["alg"] not in ALGORITHMS:
        raise TokenRefusedError("the JWT is not signed with a public-key algorithm")
    try:
        required = msgspec.convert(claims, _Required)
    except (msgspec.ValidationError, UnicodeError, OverflowError) as error:
        raise TokenRefusedError(f"the JWT's claims are not valid: {error}") from None
    if not (required.sub and math.isfinite(required.exp)):
        raise TokenRefusedError("the JWT needs a subject and a time of expiry")
    return signed, required, claims


def _admit(claims: _Required, issuers: Iterable[Issuer], now: float) -> Issuer:
    audiences = [claims.aud] if isinstance(claims.aud, str) else claims.aud
    issuer = next((i for i in issuers if i.issuer == claims.iss and i.audience in audiences), None)
    if issuer is None:
        raise TokenRefusedError("the JWT's issuer and audience are not among those accepted")
    if now >= claims.exp:
        raise TokenRefusedError("the JWT has expired")
    if now < claims.nbf - CLOCK_SKEW:
        raise TokenRefusedError("the JWT is not valid yet")
    return issuer


def _check_signature(signed: jws.CompactSignature, keys: Keys) -> None:
    kid = signed.headers().get("kid")
    for key in keys:
        if kid is None or key.kid == kid:
            with suppress(JoseError, ValueError, TypeError):  # a key of another type or use
                if jws.validate_compact(signed, key, registry=_RULES):
                    return
    raise TokenRefusedError("the JWT is not signed by a key of its issuer")
