"""Binds an upstream's session and event ids to one caller and one route version.

The ids travel encrypted under a key that comes from the gateway's token. So every replica can
open them, before and after a restart, with no shared store, and no caller can read or forge one.
"""

import base64
import hmac

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESSIV

from pinfold_reconciler.gateway.builtin.core.callers import Caller
from pinfold_reconciler.gateway.builtin.core.refusals import Reason, Refusal
from pinfold_reconciler.gateway.builtin.core.routes import Route


class Seals:
    def __init__(self, gateway_token: str) -> None:
        # Not the token's plain hash: that is in the snapshot.
        self._cipher = AESSIV(hmac.digest(gateway_token.encode(), b"pinfold seals 1", "sha256"))

    def seal(self, purpose: str, caller: Caller, route: Route, data: bytes) -> str:
        sealed = self._cipher.encrypt(data, _binding(purpose, caller, route))
        return f"{route.version}.{base64.urlsafe_b64encode(sealed).decode()}"

    def open(self, purpose: str, caller: Caller, route: Route, text: str) -> bytes:
        try:
            sealed = base64.urlsafe_b64decode(text.partition(".")[2])
            return self._cipher.decrypt(sealed, _binding(purpose, caller, route))
        except (ValueError, InvalidTag):
            message = f"the caller has no such {purpose} on {route.ref}"
            raise Refusal(Reason.unknown_session, message) from None


def claimed_version(sealed: str) -> str | None:
    """The route version that an id says it is for. Only opening the id proves it."""
    version = sealed.partition(".")[0]
    return version if version.isascii() and version.isdigit() else None


def _binding(purpose: str, caller: Caller, route: Route) -> list[bytes]:
    return [f"{purpose} {route.digest} {caller.id}".encode(errors="backslashreplace")]
