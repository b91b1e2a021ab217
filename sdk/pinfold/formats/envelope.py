"""DSSE envelopes, signed with Ed25519."""

import base64
from typing import TypeVar

import msgspec
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from msgspec import Struct

from pinfold.errors import VerificationError
from pinfold.formats.canonical import sha256

T = TypeVar("T", bound=Struct)


class Signature(Struct, frozen=True):
    keyid: str
    sig: bytes


class Envelope(Struct, frozen=True, rename="camel"):
    payload_type: str
    payload: bytes
    signatures: tuple[Signature, ...]

    @classmethod
    def seal(cls, document: Struct, *keys: Ed25519PrivateKey) -> "Envelope":
        payload_type, payload = _payload_type(type(document)), msgspec.json.encode(document)
        message = _message(payload_type, payload)
        signatures = tuple(Signature(key_id(public_key(key)), key.sign(message)) for key in keys)
        return cls(payload_type, payload, signatures)

    def claims(self, shape: type[T]) -> T:
        """The payload as it reads, whoever signed it."""
        what = shape.__name__.lower()
        if self.payload_type != _payload_type(shape):
            raise VerificationError(f"expected a {what}, and got {self.payload_type[:80]!r}")
        try:
            return msgspec.json.decode(self.payload, type=shape)
        except (ValueError, RecursionError) as error:
            raise VerificationError(f"the {what} is malformed: {error}") from None

    def is_signed_by(self, *keys: str) -> bool:
        message = _message(self.payload_type, self.payload)
        by_id = {signature.keyid: signature.sig for signature in self.signatures}
        return any(_verifies(key, by_id.get(key_id(key), b""), message) for key in keys)


def public_key(key: Ed25519PrivateKey) -> str:
    return base64.b64encode(key.public_key().public_bytes_raw()).decode()


def key_id(public: str) -> str:
    return sha256(public.encode())


def _verifies(key: str, signature: bytes, message: bytes) -> bool:
    try:
        Ed25519PublicKey.from_public_bytes(base64.b64decode(key)).verify(signature, message)
    except (InvalidSignature, ValueError):
        return False
    return True


def _payload_type(shape: type[Struct]) -> str:
    return f"application/vnd.pinfold.{shape.__name__.lower()}+json"


def _message(payload_type: str, payload: bytes) -> bytes:
    kind = payload_type.encode()
    return b"DSSEv1 %d %b %d %b" % (len(kind), kind, len(payload), payload)
