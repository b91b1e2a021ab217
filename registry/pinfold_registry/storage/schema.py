"""Migrating the database, and checking that it has been."""

import asyncio
from collections.abc import Callable
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

import structlog
from sqlalchemy import Connection, inspect, text

from pinfold.errors import ConflictError
from pinfold_registry.storage.database import Database, DatabaseDownError

if TYPE_CHECKING:
    from alembic.config import Config

# Stated here so that no process loads Alembic to start. A test compares it with the migrations.
REVISION = "0001"
_MIGRATION_LOCK = 0x70696E66


def check_schema(database: Database) -> None:
    with database.reading() as connection:
        found = _revision(connection)
    if found is None:
        raise ConflictError("the database is empty: run `pinfold init`")
    _refuse_newer(found)
    if found != REVISION:
        raise ConflictError(
            f"the database has schema {found}, and we need {REVISION}: run `pinfold migrate`"
        )


async def wait_for_database(
    database: Database, check: Callable[[Connection], None] = lambda _: None
) -> None:
    """Wait for as long as the database is down, and then check its schema and run `check`."""

    def inspect_it() -> None:
        check_schema(database)
        with database.reading() as connection:
            check(connection)

    for attempt in count():
        try:
            await asyncio.to_thread(inspect_it)
            return
        except DatabaseDownError as error:
            if not database.is_postgres:
                raise
            if attempt % 20 == 0:
                structlog.get_logger().warning("waiting for the database", cause=str(error))
        await asyncio.sleep(0.5)


def migrate(database: Database) -> bool:
    """Bring the schema up to date, and say whether it was behind."""
    with database.writing() as connection:
        if database.is_postgres:
            connection.execute(text(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})"))
        found = _revision(connection)
        if found == REVISION:
            return False
        _refuse_newer(found or "")
        from alembic.command import upgrade

        upgrade(alembic_config(connection), "head")
        return True


def alembic_config(connection: Connection) -> "Config":
    from alembic.config import Config

    package = Path(__file__).parents[1]
    # A wheel holds the migrations inside the package; a checkout, at its top.
    scripts = next(p for p in (package / "alembic", package.parents[1] / "alembic") if p.is_dir())
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(scripts).replace("%", "%%"))
    return config


def _revision(connection: Connection) -> str | None:
    if not inspect(connection).has_table("alembic_version"):
        return None
    return connection.scalar(text("SELECT version_num FROM alembic_version"))  # type: ignore[no-any-return]


def _refuse_newer(found: str) -> None:
    if found > REVISION:
        raise ConflictError(
            f"the database has schema {found}, which this release ({REVISION}) does not know: "
            "upgrade Pinfold, and then run `pinfold migrate`"
        )
