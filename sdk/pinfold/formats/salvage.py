"""The credential with which `pinfold recover` reads what a gateway still holds.

A restored database may know none of today's tokens, so the root key vouches instead.
"""

import base64

import msgspec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from msgspec import Struct

from pinfold.errors import VerificationError
from pinfold.formats.envelope import Envelope
from pinfold.formats.snapshot import Root, Snapshot

PREFIX = "pfs_"
LIFETIME = 600


class Salvage(Struct, frozen=True):
    tenant: str
    issued_at: float


def salvage_token(root_key: Ed25519PrivateKey, tenant: str, now: float) -> str:
    envelope = Envelope.seal(Salvage(tenant, now), root_key)
    return PREFIX + base64.urlsafe_b64encode(msgspec.json.encode(envelope)).decode()


def may_salvage(token: str, snapshot: Snapshot, now: float) -> bool:
    try:
        data = base64.urlsafe_b64decode(token.removeprefix(PREFIX))
        envelope = msgspec.json.decode(data, type=Envelope)
        claims = envelope.claims(Salvage)
    except (ValueError, RecursionError, VerificationError):
        return False
    return (
        envelope.is_signed_by(snapshot.roots[-1].claims(Root).root_key)
        and claims.tenant == snapshot.head.tenant
        and abs(now - claims.issued_at) < LIFETIME
    )
