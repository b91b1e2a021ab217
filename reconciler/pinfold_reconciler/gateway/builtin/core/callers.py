"""Who is calling: the holder of a runtime token, or of a JWT from a trusted issuer."""

import math
from dataclasses import dataclass

from pinfold.formats.canonical import Json
from pinfold.formats.policy import Issuer
from pinfold.formats.records import CallerRecord


@dataclass(frozen=True, slots=True)
class Caller:
    id: str  # what sessions and rate limits are bound to: a token's hash, or issuer and subject
    name: str  # what the access log and the deny file call it
    scopes: frozenset[str]
    names: tuple[str, ...]  # patterns of the routes that it may call
    expires_at: float
    issuer: Issuer | None = None

    @classmethod
    def of_token(cls, record: CallerRecord) -> "Caller":
        expires_at = math.inf if record.expires_at is None else record.expires_at
        return cls(record.hash, record.name, frozenset(record.scopes), record.names, expires_at)

    @classmethod
    def of_jwt(cls, issuer: Issuer, claims: Json) -> "Caller":
        subject = claims["sub"]
        granted = claims.get("scope", claims.get("scp"))  # RFC 9068's claim; Entra's and Okta's
        listed = granted.split() if isinstance(granted, str) else granted
        scopes = [s for s in listed if isinstance(s, str)] if isinstance(listed, list) else []
        return cls(
            id=f"{issuer.issuer} {subject}",
            name=f"jwt:{subject}".encode(errors="replace").decode(),
            scopes=frozenset(scopes),
            names=("*",),
            expires_at=claims["exp"],
            issuer=issuer,
        )
