"""A new registry's first steps, shared by `pinfold init`, `tenant add` and `dev`."""

import shlex
from pathlib import Path

from pinfold.errors import ConflictError
from pinfold.formats.api import TokenRequest
from pinfold.formats.canonical import structure
from pinfold.formats.policy import Policy
from pinfold.formats.snapshot import fingerprint
from pinfold_registry.access.tenants import new_tenant
from pinfold_registry.access.tokens import create_token
from pinfold_registry.snapshots.keyring import write_private
from pinfold_registry.snapshots.roots import check_signing, existing_roots
from pinfold_registry.storage.commit import Commit
from pinfold_registry.storage.store import Store


def add_tenant(store: Store, name: str, policy: Policy, *, env_file: Path, url: str) -> None:
    with new_tenant(store, name, policy) as commit:
        check_signing(commit.connection, store.keyring)  # before the file is in a retry's way
        issue_admin(commit, "admin", env_file=env_file, url=url)


def issue_admin(commit: Commit, name: str, *, env_file: Path, url: str) -> None:
    """The file is written before the commit, so a token is never made that nobody holds."""
    root = fingerprint(existing_roots(commit.connection)[0])
    check_unused(env_file)
    request = structure({"name": name, "role": "admin"}, TokenRequest, "the token")
    write_env(env_file, url=url, token=create_token(commit, request).token, trust_root=root)


def check_unused(env_file: Path) -> None:
    if env_file.exists():
        raise ConflictError(f"{env_file} exists and may hold a token: choose another folder")


def write_env(path: Path, **settings: str) -> None:
    lines = (f"export PINFOLD_{k.upper()}={shlex.quote(v)}\n" for k, v in settings.items())
    write_private(path, "".join(lines).encode())
