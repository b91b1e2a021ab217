"""The registry's private keys, on disk."""

from functools import lru_cache
from pathlib import Path

import msgspec
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from pinfold.errors import InvalidInputError, UnavailableError
from pinfold.formats.envelope import Envelope, key_id, public_key
from pinfold.formats.snapshot import Head, Root
from pinfold.runtime.disk import write_atomically


class Keyring:
    """PINFOLD_KEY_DIR: the online keys, and a copy of the roots that outlives a restore."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._load = lru_cache(maxsize=1)(self._read)

    def sign(self, head: Head, root: Root) -> Envelope:
        return Envelope.seal(head, self.online_key(root))

    def online_key(self, root: Root) -> Ed25519PrivateKey:
        return self._load(root.online_keys[0])

    def has(self, root: Root) -> bool:
        return self._path(root.online_keys[0]).exists()

    def add(self) -> Ed25519PrivateKey:
        key = Ed25519PrivateKey.generate()
        write_key(self._path(public_key(key)), key)
        return key

    def remove(self, public: str) -> None:
        self._path(public).unlink(missing_ok=True)

    def save_roots(self, roots: tuple[Envelope, ...]) -> None:
        write_private(self._roots_path(roots[0]), msgspec.json.encode(roots))

    def saved_roots(self, first: Envelope) -> tuple[Envelope, ...]:
        try:
            data = self._roots_path(first).read_bytes()
            return msgspec.json.decode(data, type=tuple[Envelope, ...])
        except (OSError, ValueError):
            return ()

    def _roots_path(self, first: Envelope) -> Path:
        return self.folder / f"roots-{first.claims(Root).registry}.json"

    def _path(self, public: str) -> Path:
        return self.folder / f"online-{key_id(public).removeprefix('sha256:')[:16]}.pem"

    def _read(self, public: str) -> Ed25519PrivateKey:
        path = self._path(public)
        if not path.exists():
            raise UnavailableError(
                f"the online key {path.name} is not in PINFOLD_KEY_DIR. Give every registry and "
                "reconciler the same keys; after restoring a database, run `pinfold recover`"
            )
        return read_key(path)


def read_key(path: Path) -> Ed25519PrivateKey:
    try:
        key = serialization.load_pem_private_key(path.read_bytes(), None)
    except OSError as error:
        raise InvalidInputError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, TypeError):
        key = None
    if not isinstance(key, Ed25519PrivateKey):
        raise InvalidInputError(f"{path} is not an unencrypted Ed25519 private key in PEM")
    return key


def write_key(path: Path, key: Ed25519PrivateKey) -> None:
    pem = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    write_private(path, pem)


def write_private(path: Path, data: bytes) -> None:
    """Write a file that only its owner can read: whole or not at all, and durably."""
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_atomically(path, data)
    except OSError as error:
        raise InvalidInputError(f"cannot write {path}: {error.strerror}") from None
