"""Makes roots and heads: the counterpart of the verifier."""

import secrets
from collections.abc import Sequence

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from msgspec.structs import replace

from pinfold.formats.envelope import Envelope, public_key
from pinfold.formats.snapshot import Head, Root, fingerprint


def first_root(root_key: Ed25519PrivateKey, online_key: Ed25519PrivateKey) -> Envelope:
    root = Root(
        registry=secrets.token_hex(16),
        number=1,
        epoch=1,
        root_key=public_key(root_key),
        online_keys=(public_key(online_key),),
    )
    return Envelope.seal(root, root_key)


def next_root(
    roots: Sequence[Envelope],
    root_key: Ed25519PrivateKey,
    *,
    new_root_key: Ed25519PrivateKey | None = None,
    new_online_key: Ed25519PrivateKey | None = None,
    new_epoch: bool = False,
) -> Envelope:
    last = roots[-1].claims(Root)
    root = replace(
        last,
        number=last.number + 1,
        previous=fingerprint(roots[-1]),
        epoch=last.epoch + new_epoch,
        root_key=public_key(new_root_key or root_key),
        online_keys=(public_key(new_online_key),) if new_online_key else last.online_keys,
    )
    return Envelope.seal(root, root_key, *([new_root_key] if new_root_key else []))


def next_head(
    root: Root, tenant: str, previous: Head | None, views: dict[str, str], now: float
) -> Head:
    return Head(
        registry=root.registry,
        epoch=root.epoch,
        tenant=tenant,
        revision=previous.revision + 1 if previous else 1,
        previous=previous.id if previous else "",
        views=views,
        issued_at=now,
    )
