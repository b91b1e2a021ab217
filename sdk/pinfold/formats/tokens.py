"""Bearer tokens. A token spells its tenant, so a client knows whose snapshots to accept."""

import re
import secrets

from pinfold.formats.canonical import sha256

TENANT_NAME = "[a-z0-9][a-z0-9-]{0,62}"
_TOKEN = re.compile(f"pf_({TENANT_NAME})_[0-9a-f]{{64}}")


def new_token(tenant: str) -> str:
    return f"pf_{tenant}_{secrets.token_hex(32)}"


def bearer(authorization: str) -> str:
    """The token in an `Authorization` header; empty if that is of another scheme."""
    scheme, _, token = authorization.partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


def tenant_of(token: str) -> str | None:
    """The tenant of one of our tokens; None for anything else, such as a JWT."""
    match = _TOKEN.fullmatch(token)
    return match[1] if match else None


def token_hash(token: str) -> str:
    # 256 random bits need no slow hash, and agentgateway's `keyHash` is this same SHA-256.
    return sha256(token.encode(errors="replace"))
