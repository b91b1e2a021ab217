"""Making the first root, and rotating keys. Clients follow both without new settings."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import msgspec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from sqlalchemy import Connection, insert, select

from pinfold.errors import ConflictError, InvalidInputError, UnavailableError
from pinfold.formats.builder import first_root, next_root
from pinfold.formats.envelope import Envelope, public_key
from pinfold.formats.snapshot import Root, fingerprint
from pinfold_registry.snapshots.keyring import Keyring, read_key, write_key
from pinfold_registry.storage.audit import Act
from pinfold_registry.storage.commit import Commit, ForkedError, lock_roots, read_roots, system
from pinfold_registry.storage.store import Store
from pinfold_registry.storage.tables import roots, tenants


def trust_root(connection: Connection) -> str | None:
    """None until `create_root` has run."""
    chain = read_roots(connection)
    return fingerprint(chain[0]) if chain else None


def existing_roots(connection: Connection) -> tuple[Envelope, ...]:
    chain = read_roots(connection)
    if not chain:
        raise UnavailableError("the registry has no keys yet: run `pinfold init`")
    return chain


def check_signing(connection: Connection, keyring: Keyring) -> None:
    keyring.online_key(existing_roots(connection)[-1].claims(Root))


def create_root(store: Store, root_key_file: Path) -> str:
    """Make the keys, writing the offline one to that file. Returns the trust root."""
    with store.database.writing() as connection:
        if trust_root(connection):
            raise ConflictError(
                "the database is set up already; `pinfold tenant add` adds a tenant"
            )
        root = first_root(_new_root_key(root_key_file), store.keyring.add())
        add_roots(connection, [root])
    store.keyring.save_roots((root,))
    return fingerprint(root)


def rotate(
    store: Store,
    root_key_file: Path,
    *,
    new_root_key_file: Path | None = None,
    leaked: bool = False,
) -> Root:
    """Replace the online key; or, given a file for a new one, the root key.

    After a leak the online key is replaced in any case, and a new epoch begins. A thief may have
    signed a revision far ahead, which would keep clients from following and look like a fork.
    """
    with every_tenant(store, "root") as (connection, commits):
        chain = existing_roots(connection)
        if len(store.keyring.saved_roots(chain[0])) > len(chain):
            raise ConflictError("the keys are newer than the database: run `pinfold recover` first")
        root_key = current_root_key(chain, root_key_file)
        if not leaked and any(commit.forked for commit in commits):
            raise ForkedError  # before any key is written
        new = next_root(
            chain,
            root_key,
            new_root_key=_new_root_key(new_root_key_file) if new_root_key_file else None,
            new_online_key=store.keyring.add() if leaked or not new_root_key_file else None,
            new_epoch=leaked,
        )
        add_roots(connection, [new])
        root = new.claims(Root)
        for commit in commits:
            commit.forked = False
            commit.follow_new_root()
            commit.record(Act.ROOT_ROTATE, f"root/{root.number}", leaked=leaked)
    store.keyring.save_roots((*chain, new))
    for retired in set(chain[-1].claims(Root).online_keys) - set(root.online_keys):
        store.keyring.remove(retired)
    return root


@contextmanager
def every_tenant(store: Store, job: str) -> Iterator[tuple[Connection, list[Commit]]]:
    """One transaction that holds every tenant's lock, since a root is for them all."""
    with store.database.writing() as connection:
        lock_roots(connection)
        names = connection.scalars(select(tenants.c.name).order_by(tenants.c.name)).all()
        commits = [Commit(connection, system(name, job), store.keyring) for name in names]
        yield connection, commits
        for commit in commits:
            commit.finish()


def current_root_key(chain: Sequence[Envelope], file: Path) -> Ed25519PrivateKey:
    key = read_key(file)
    if public_key(key) != chain[-1].claims(Root).root_key:
        raise InvalidInputError(f"{file} is not the root key of root {len(chain)}, the newest")
    return key


def add_roots(connection: Connection, envelopes: Sequence[Envelope]) -> None:
    rows = [
        {"number": e.claims(Root).number, "envelope": msgspec.json.encode(e)} for e in envelopes
    ]
    connection.execute(insert(roots), rows)


def _new_root_key(file: Path) -> Ed25519PrivateKey:
    if file.exists():
        raise ConflictError(f"{file} exists, and a root key is never overwritten")
    key = Ed25519PrivateKey.generate()
    write_key(file, key)
    return key
