"""The commands that work on the database and the keys.

The server's packages are imported inside each, so that `--help` stays quick.
"""

import asyncio
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from pinfold.cli import output
from pinfold.cli.options import AsJson
from pinfold.errors import ConflictError
from pinfold.formats.policy import Policy
from pinfold_registry.settings import DEFAULT_PORT, Settings

if TYPE_CHECKING:
    from pinfold_registry.storage.store import Store


@contextmanager
def open_store(*, checked: bool = True) -> Iterator["Store"]:
    from pinfold_registry.storage.schema import check_schema
    from pinfold_registry.storage.store import Store

    with Store(Settings.from_env()) as store:
        if checked:
            check_schema(store.database)
        yield store


def init(
    *,
    tenant: str,
    out: Path,
    allow_network: tuple[str, ...] = (),
    url: str | None = None,
    json: AsJson = False,
) -> None:
    """Migrate the database, and make the keys and the first tenant.

    The online keys go to PINFOLD_KEY_DIR. The offline root key and admin.env go to --out.

    Example:
        pinfold init --tenant prod --out ./secrets --allow-network 10.20.0.0/16

    Args:
        tenant: The first tenant's name.
        out: The folder for root.pem and admin.env.
        allow_network: A private network in which upstreams may be. It can be repeated.
        url: The registry's address, for admin.env. By default PINFOLD_URL, or else loopback.
    """
    from pinfold_registry import setup
    from pinfold_registry.access.tenants import check_tenant
    from pinfold_registry.snapshots.roots import create_root
    from pinfold_registry.storage import schema

    policy, env_file, root_key = Policy(networks=allow_network), out / "admin.env", out / "root.pem"
    check_tenant(tenant, policy)
    with open_store(checked=False) as store:
        if out.resolve().is_relative_to(store.keyring.folder.resolve()):
            raise ConflictError("the offline root key must not be in PINFOLD_KEY_DIR: change --out")
        setup.check_unused(env_file)
        schema.migrate(store.database)
        root = create_root(store, root_key)
        setup.add_tenant(store, tenant, policy, env_file=env_file, url=_url(url))
    _show(json, tenant=tenant, trust_root=root, admin_env=env_file, root_key=root_key)
    output.note(f"Every registry and reconciler needs the online key in {store.keyring.folder}.")
    output.note(f"Move {root_key} off this machine: only `root rotate` and `recover` ask for it.")


def migrate(*, json: AsJson = False) -> None:
    """Bring the database's schema up to date. It is safe to run again.

    Example:
        pinfold migrate
    """
    from pinfold_registry.storage import schema

    with open_store(checked=False) as store:
        migrated = schema.migrate(store.database)
    if json:
        output.print_json({"schema": schema.REVISION, "migrated": migrated})
    else:
        output.line(
            f"The database {'now' if migrated else 'already'} has schema {schema.REVISION}."
        )


def tenant_add(
    name: str,
    /,
    *,
    out: Path,
    allow_network: tuple[str, ...] = (),
    url: str | None = None,
    json: AsJson = False,
) -> None:
    """Add a tenant, and write its admin.env.

    Example:
        pinfold tenant add staging --out ./staging

    Args:
        name: Lower-case letters, digits and hyphens.
        out: The folder for admin.env.
        allow_network: A private network in which upstreams may be. It can be repeated.
        url: The registry's address, for admin.env. By default PINFOLD_URL, or else loopback.
    """
    from pinfold_registry.setup import add_tenant

    env_file = out / "admin.env"
    with open_store() as store:
        add_tenant(store, name, Policy(networks=allow_network), env_file=env_file, url=_url(url))
    _show(json, tenant=name, admin_env=env_file)


def tenant_list(*, json: AsJson = False) -> None:
    """List the tenants.

    Example:
        pinfold tenant list
    """
    from pinfold_registry.access.tenants import tenant_names

    with open_store() as store, store.database.reading() as connection:
        names = tenant_names(connection)
    if json:
        output.print_json(names)
    else:
        output.table(["Tenant"], [[name] for name in names])


def tenant_token(
    tenant: str, /, *, out: Path, name: str = "admin", url: str | None = None, json: AsJson = False
) -> None:
    """Make an admin token straight in the database, for a tenant that has none left.

    Example:
        pinfold tenant token prod --name admin-2 --out ./new

    Args:
        tenant: The tenant's name.
        out: The folder for admin.env.
        name: The token's name.
        url: The registry's address, for admin.env. By default PINFOLD_URL, or else loopback.
    """
    from pinfold_registry.setup import issue_admin
    from pinfold_registry.storage.commit import system

    env_file = out / "admin.env"
    with open_store() as store, store.commit(system(tenant, "operator")) as commit:
        issue_admin(commit, name, env_file=env_file, url=_url(url))
    _show(json, tenant=tenant, admin_env=env_file)


def root_show(*, json: AsJson = False) -> None:
    """Show the trust root that clients are given, and the newest root.

    Example:
        pinfold root show
    """
    with open_store() as store:
        _show_root(store, json)


def root_rotate(
    *, root_key: Path, new_root_key: Path | None = None, leaked: bool = False, json: AsJson = False
) -> None:
    """Replace the online key or, with --new-root-key, the root key. Clients follow by themselves.

    Example:
        pinfold root rotate --root-key root.pem
        pinfold root rotate --root-key root.pem --new-root-key root-2.pem

    Args:
        root_key: The present root key.
        new_root_key: Where to write a new root key.
        leaked: Somebody else may hold the key. This replaces the online key in any case, and
            voids the revisions that they may have signed.
    """
    from pinfold_registry.snapshots.roots import rotate

    with open_store() as store:
        rotate(store, root_key, new_root_key_file=new_root_key, leaked=leaked)
        _show_root(store, json)
    if new_root_key:
        output.note(f"From now on the root key is {new_root_key}. Keep it offline.")
    if leaked or not new_root_key:
        output.note(f"Every registry and reconciler needs the new key in {store.keyring.folder}.")
    if leaked and new_root_key:
        output.note("Give every client the newest root's fingerprint as its PINFOLD_TRUST_ROOT.")


def serve(*, host: str = "127.0.0.1", port: int = DEFAULT_PORT) -> None:
    """Run the registry. It waits for its database, and drains on SIGTERM.

    Example:
        pinfold serve --host 0.0.0.0 --port 8700

    Args:
        host: The address to listen on.
        port: The port to listen on.
    """
    import structlog

    from pinfold_registry.logs import configure_logs
    from pinfold_registry.outbound.client import Outbound
    from pinfold_registry.outbound.secrets import LocalSecrets
    from pinfold_registry.signals import abandon_stuck_threads, run_until_signal
    from pinfold_registry.snapshots.roots import check_signing
    from pinfold_registry.storage.schema import wait_for_database
    from pinfold_registry.web.server import serving

    async def run(store: "Store") -> None:
        await wait_for_database(store.database, lambda db: check_signing(db, store.keyring))
        async with (
            Outbound(LocalSecrets.from_env()) as outbound,
            serving(store, outbound, host=host, port=port) as url,
        ):
            structlog.get_logger().info("serving", url=url)
            await asyncio.Future()

    configure_logs()
    with open_store(checked=False) as store:
        run_until_signal(run(store))
    abandon_stuck_threads()


def _url(given: str | None) -> str:
    return given or os.environ.get("PINFOLD_URL") or f"http://127.0.0.1:{DEFAULT_PORT}"


def _show_root(store: "Store", json: bool) -> None:
    from pinfold.formats.envelope import key_id
    from pinfold.formats.snapshot import Root, fingerprint
    from pinfold_registry.snapshots.roots import existing_roots

    with store.database.reading() as connection:
        chain = existing_roots(connection)
    root = chain[-1].claims(Root)
    _show(
        json,
        trust_root=fingerprint(chain[0]),
        root=root.number,
        fingerprint=fingerprint(chain[-1]),
        epoch=root.epoch,
        root_key=key_id(root.root_key),
        online_key=key_id(root.online_keys[0]),
    )


def _show(json: bool, **facts: str | int | Path) -> None:
    if json:
        output.print_json({k: str(v) if isinstance(v, Path) else v for k, v in facts.items()})
    else:
        output.fields({k.replace("_", " ").capitalize(): str(v) for k, v in facts.items()})
