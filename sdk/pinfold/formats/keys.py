"""Publisher keys: reading them, naming them, and the four JWS algorithms."""

import re
import warnings
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, TypeAlias

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, padding, rsa, utils
from cryptography.hazmat.primitives.hashes import SHA256

from pinfold.errors import InvalidInputError
from pinfold.formats.canonical import Json, canonical, parse_json, sha256
from pinfold.formats.files import text_of
from pinfold.formats.limits import KIB, check_size

Algorithm = Literal["ES256", "EdDSA", "RS256", "PS256"]
_Public: TypeAlias = ec.EllipticCurvePublicKey | ed25519.Ed25519PublicKey | rsa.RSAPublicKey
_Private: TypeAlias = ec.EllipticCurvePrivateKey | ed25519.Ed25519PrivateKey | rsa.RSAPrivateKey

KEY_BYTES = 64 * KIB

_ALGORITHMS = {"EC": ("ES256",), "OKP": ("EdDSA",), "RSA": ("RS256", "PS256")}
_PRIVATE_MEMBERS = {"d", "p", "q", "dp", "dq", "qi", "oth"}
_ECDSA = ec.ECDSA(SHA256())
_PADDINGS = {"RS256": padding.PKCS1v15(), "PS256": padding.PSS(padding.MGF1(SHA256()), 32)}
# A PEM key does not say which RSA padding it is for, and readers skip text after its last line.
_PS256_REMARK = b"Algorithm: PS256"
_SUPPORTED = "use a P-256, Ed25519 or RSA key, such as `pinfold keygen` makes"


class PasswordNeededError(InvalidInputError):
    """The private key is encrypted, and no password was given."""


@dataclass(frozen=True, slots=True)
class PublicKey:
    """`id` is the RFC 7638 thumbprint, so a key has one id however it was written down."""

    id: str
    jwk: Json = field(compare=False, repr=False)
    _key: _Public = field(compare=False, repr=False)

    @classmethod
    def from_jwk(cls, jwk: Json) -> "PublicKey":
        if isinstance(jwk, dict) and not _PRIVATE_MEMBERS.isdisjoint(jwk):
            raise InvalidInputError("this is a private key: give the public one")
        return cls.of(_import_jwk(jwk).public_key)

    @classmethod
    def of(cls, key: object) -> "PublicKey":
        """Wrap one of `cryptography`'s public keys."""
        from joserfc.jwk import ECKey, OKPKey, RSAKey

        jwk: Any
        if isinstance(key, ec.EllipticCurvePublicKey) and key.curve.name == "secp256r1":
            jwk = ECKey(key, key)
        elif isinstance(key, ed25519.Ed25519PublicKey):
            if _has_small_order(key):
                raise InvalidInputError("this Ed25519 key is weak: anybody can sign for it")
            jwk = OKPKey(key, key)
        elif isinstance(key, rsa.RSAPublicKey):
            if not 2048 <= key.key_size <= 8192:
                raise InvalidInputError(f"an RSA key needs 2048 to 8192 bits, not {key.key_size}")
            jwk = RSAKey(key, key)
        else:
            raise InvalidInputError(f"this kind of key is not supported: {_SUPPORTED}")
        members = dict(sorted(jwk.as_dict(private=False).items()))
        return cls(sha256(canonical(members)), members, key)

    @property
    def algorithms(self) -> tuple[str, ...]:
        return _ALGORITHMS[self.jwk["kty"]]

    def pem(self) -> bytes:
        return self._key.public_bytes(
            serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
        )

    def verifies(self, algorithm: str, signature: bytes, message: bytes) -> bool:
        if algorithm not in self.algorithms:
            return False
        key: Any = self._key
        try:
            if algorithm == "ES256":
                if len(signature) != 64:
                    return False
                r, s = int.from_bytes(signature[:32]), int.from_bytes(signature[32:])
                key.verify(utils.encode_dss_signature(r, s), message, _ECDSA)
            elif algorithm == "EdDSA":
                key.verify(signature, message)
            else:
                key.verify(signature, message, _PADDINGS[algorithm], SHA256())
        except InvalidSignature:
            return False
        return True


class Signer(Protocol):
    """Whatever holds a private key: this process, a KMS or an HSM."""

    @property
    def public_key(self) -> PublicKey: ...

    @property
    def algorithm(self) -> str:
        """ES256, EdDSA, RS256 or PS256."""

    def sign(self, message: bytes) -> bytes:
        """The signature as JWS has it. For ES256 that is r and s in 32 bytes each, not DER."""


class LocalSigner:
    """A private key in this process's memory."""

    def __init__(self, key: Any, algorithm: str | None = None) -> None:
        self.public_key = PublicKey.of(key.public_key())
        self.algorithm = algorithm or self.public_key.algorithms[0]
        if self.algorithm not in self.public_key.algorithms:
            usable = " or ".join(self.public_key.algorithms)
            raise InvalidInputError(f"this key signs with {usable}, not with {algorithm!r:.40}")
        self._key: _Private = key

    def sign(self, message: bytes) -> bytes:
        if isinstance(self._key, ec.EllipticCurvePrivateKey):
            r, s = utils.decode_dss_signature(self._key.sign(message, _ECDSA))
            return r.to_bytes(32) + s.to_bytes(32)
        if isinstance(self._key, rsa.RSAPrivateKey):
            return self._key.sign(message, _PADDINGS[self.algorithm], SHA256())
        return self._key.sign(message)

    def pem(self, password: bytes | None = None) -> bytes:
        encryption = (
            serialization.BestAvailableEncryption(password)
            if password
            else serialization.NoEncryption()
        )
        pem = self._key.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, encryption
        )
        return pem + _PS256_REMARK + b"\n" if self.algorithm == "PS256" else pem

    def private_jwk(self) -> Json:
        from joserfc.jwk import import_key

        key = import_key(self.pem(), self.public_key.jwk["kty"])
        return {**key.as_dict(private=True), "alg": self.algorithm, "kid": self.public_key.id}


def generate_key(algorithm: str = "ES256") -> LocalSigner:
    match algorithm:
        case "ES256":
            return LocalSigner(ec.generate_private_key(ec.SECP256R1()))
        case "EdDSA":
            return LocalSigner(ed25519.Ed25519PrivateKey.generate())
        case "RS256" | "PS256":
            return LocalSigner(rsa.generate_private_key(65537, 3072), algorithm)
    raise InvalidInputError(f"{algorithm!r} is not one of ES256, EdDSA, RS256 and PS256")


def load_public_key(data: bytes) -> PublicKey:
    """Read a public key from PEM, a JWK, or a JWK set of one key."""
    source = _read(data)
    if isinstance(source, dict):
        return PublicKey.from_jwk(source)
    if b"PRIVATE KEY-----" in source:
        raise InvalidInputError("this is a private key: give the public one")
    try:
        return PublicKey.of(serialization.load_pem_public_key(source))
    except (ValueError, UnsupportedAlgorithm):
        raise InvalidInputError("the PEM text is damaged, or is not a PUBLIC KEY") from None


def load_private_key(
    data: bytes, password: bytes | str | None = None, *, algorithm: str | None = None
) -> LocalSigner:
    """Read a private key from PEM, encrypted or not, or from a JWK."""
    source = _read(data)
    if isinstance(source, dict):
        jwk = _import_jwk(source)
        if not jwk.is_private:
            raise InvalidInputError("this is a public key: signing needs the private one")
        signer = LocalSigner(jwk.private_key, algorithm or jws_algorithm(source.get("alg")))
        if signer.public_key != PublicKey.from_jwk(jwk.as_dict(private=False)):
            raise InvalidInputError("the JWK's public and private parts are of different keys")
        return signer
    if b"PRIVATE KEY-----" not in source:
        raise InvalidInputError("this is not a private key: signing needs the private one")
    encrypted = re.search(rb"BEGIN ENCRYPTED|4,ENCRYPTED", source)
    if encrypted and not password:
        raise PasswordNeededError("the key is encrypted, and needs its password")
    secret = password.encode(errors="surrogateescape") if isinstance(password, str) else password
    try:
        key = serialization.load_pem_private_key(source, secret if encrypted else None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        cause = "the password is wrong" if encrypted else "it is neither PKCS #8, PKCS #1 nor SEC 1"
        raise InvalidInputError(f"the key cannot be read: {cause}, or it is damaged") from None
    return LocalSigner(key, algorithm or ("PS256" if _PS256_REMARK in source else None))


def jws_algorithm(name: Any) -> Any:
    """RFC 9864 gave EdDSA on our one curve a second name."""
    return "EdDSA" if name == "Ed25519" else name


def _read(data: bytes) -> Json | bytes:
    """A JWK's members, or PEM text. No error quotes the input, which may be a secret."""
    check_size(len(data), KEY_BYTES, "the key")
    try:
        text = text_of(data, "the key").strip()
    except InvalidInputError:
        raise InvalidInputError("the key is not text: give it as PEM or as a JWK") from None
    if text.startswith("{"):
        jwk: Json = parse_json(text.encode(), limit=KEY_BYTES, what="the key")
        match jwk.get("keys", [jwk]):
            case [dict() as only]:
                return only
        raise InvalidInputError("the JWK set must hold exactly one key")
    if "-----BEGIN " not in text:
        raise InvalidInputError("the key is neither PEM nor a JWK" if text else "the key is empty")
    if text.count(" KEY-----") > 2:
        raise InvalidInputError("the PEM text holds several keys: give one")
    # CI systems and .env files often store a line break as the two characters `\n`.
    return "\n".join(map(str.strip, text.replace("\\n", "\n").splitlines())).encode()


def _import_jwk(jwk: Any) -> Any:
    # Imported here: it takes longer to load than a client takes to start.
    from joserfc.errors import JoseError
    from joserfc.jwk import import_key

    if not isinstance(jwk, dict) or not isinstance(jwk.get("kty"), str):
        raise InvalidInputError("a JWK must be an object with a `kty`")
    if jwk["kty"] == "oct":
        raise InvalidInputError(f"a symmetric key lets whoever verifies also sign: {_SUPPORTED}")
    if jwk["kty"] not in _ALGORITHMS:
        raise InvalidInputError(f"this kind of key is not supported: {_SUPPORTED}")
    try:
        with warnings.catch_warnings(action="ignore"):  # of short keys, which we then refuse
            return import_key(jwk)
    except (JoseError, ValueError, TypeError, KeyError, OverflowError, UnsupportedAlgorithm):
        raise InvalidInputError("the JWK is damaged, or lacks a member") from None


def _has_small_order(key: ed25519.Ed25519PublicKey) -> bool:
    """The eight points of order 1, 2, 4 and 8 are those whose y is a root of this product."""
    y = int.from_bytes(key.public_bytes_raw(), "little") % 2**255
    return y * (y**2 - 1) * (121666 * (2 * y**2 - 1) - 121665 * y**4) % (2**255 - 19) == 0
