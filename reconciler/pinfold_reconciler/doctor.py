"""The part of `pinfold doctor` that needs the server's packages."""

import asyncio
import os
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from structlog.testing import capture_logs

from pinfold.cli.findings import Finding
from pinfold.errors import ConflictError, PinfoldError
from pinfold.formats.envelope import Envelope
from pinfold.formats.snapshot import Root
from pinfold_reconciler.bus import nats_url_from_env

# It has no stream, so asking for its history tries JetStream and changes nothing.
_NO_TENANT = "_doctor"


def examine() -> Iterator[Finding]:
    roots: tuple[Envelope, ...] = ()
    if url := os.environ.get("PINFOLD_DATABASE_URL"):
        finding, roots = _database(url)
        yield finding
    if roots or os.environ.get("PINFOLD_KEY_DIR"):
        yield _keys(roots)
    if url := nats_url_from_env():
        yield asyncio.run(_nats(url))


def _database(url: str) -> tuple[Finding, tuple[Envelope, ...]]:
    from pinfold_registry.storage.commit import read_roots
    from pinfold_registry.storage.database import Database
    from pinfold_registry.storage.schema import REVISION, check_schema

    try:
        with closing(Database(url)) as database:
            # SQLite would make the file.
            if not (database.is_postgres or Path(database.url.database or "").exists()):
                raise ConflictError(f"there is no {database.url.database}: run `pinfold init`")
            check_schema(database)
            with database.reading() as connection:
                roots = read_roots(connection)
    except ConflictError as error:  # these say what to run
        return Finding("database", "fault", str(error)), ()
    except PinfoldError as error:
        mend = "Check PINFOLD_DATABASE_URL, and that the server is up and admits this machine."
        return Finding("database", "fault", str(error), mend), ()
    if not roots:
        return Finding("database", "fault", "it has no keys or tenants", "Run `pinfold init`."), ()
    return Finding("database", "ok", f"reachable, with schema {REVISION}"), roots


def _keys(roots: tuple[Envelope, ...]) -> Finding:
    from pinfold_registry.settings import Settings
    from pinfold_registry.snapshots.keyring import Keyring

    folder = Path(os.environ.get("PINFOLD_KEY_DIR") or Settings(database_url="").key_dir)
    keyring, keys = Keyring(folder), list(folder.glob("online-*.pem"))
    if not keys:
        mend = "Point PINFOLD_KEY_DIR at the folder that `pinfold init` filled."
        return Finding("keys", "fault", f"{folder} holds no online key", mend)
    if not roots:
        return Finding("keys", "skipped", "only the database can say if these are the right ones")
    if len(keyring.saved_roots(roots[0])) > len(roots):
        detail = "they have a root that the database lacks, as after a restore"
        return Finding("keys", "fault", detail, "Run `pinfold recover` with the root key.")
    try:
        keyring.online_key(roots[-1].claims(Root))
    except PinfoldError as error:
        return Finding("keys", "fault", str(error), f"PINFOLD_KEY_DIR is {folder}.")
    if exposed := [key for key in keys if key.stat().st_mode & 0o004]:
        detail = f"every user of this machine may read {exposed[0]}"
        return Finding("keys", "warning", detail, "Make it private with `chmod o-r`.")
    return Finding("keys", "ok", f"{folder} has the online key of root {len(roots)}")


async def _nats(url: str) -> Finding:
    from pinfold_reconciler.nats_bus import NatsBus

    try:
        with capture_logs():  # the bus would log what we are about to report
            async with NatsBus(url) as bus:
                await bus.history(_NO_TENANT, last=1)
    except PinfoldError as error:
        mend = "Check PINFOLD_NATS_URL, and that nats-server runs with JetStream (-js)."
        return Finding("NATS", "fault", str(error), mend)
    return Finding("NATS", "ok", "reachable, with JetStream")
