from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import text

from pinfold.errors import ConflictError, InvalidInputError
from pinfold_registry.storage.database import Database
from pinfold_registry.storage.schema import REVISION, alembic_config, check_schema, migrate
from pinfold_registry.storage.tables import metadata


@pytest.fixture
def database(database_url):
    opened = Database(database_url)
    yield opened
    opened.close()


def test_the_migrations_give_the_declared_tables(database):
    assert migrate(database)
    with database.reading() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []
        assert ScriptDirectory.from_config(alembic_config(connection)).get_heads() == [REVISION]


def test_of_several_migrations_at_once_one_does_the_work(database):
    with ThreadPoolExecutor(3) as pool:
        assert sorted(pool.map(migrate, [database] * 3)) == [False, False, True]


@pytest.mark.parametrize(
    ("found", "advice"), [("0000", "run `pinfold migrate`"), ("9999", "upgrade")]
)
def test_a_schema_that_is_off_says_what_to_run(database, found, advice):
    with pytest.raises(ConflictError, match="pinfold init"):
        check_schema(database)
    migrate(database)
    check_schema(database)
    with database.writing() as connection:
        connection.execute(text("UPDATE alembic_version SET version_num = :v"), {"v": found})
    with pytest.raises(ConflictError, match=advice):
        check_schema(database)


@pytest.mark.parametrize(
    "url", ["hunter2", "mysql://me:hunter2@db/x", "sqlite://", "postgresql://me:hunter2@db:x/y"]
)
def test_a_wrong_database_url_is_refused_without_being_repeated(url):
    with pytest.raises(InvalidInputError) as refusal:
        Database(url)
    assert "hunter2" not in str(refusal.value)


def test_a_write_goes_through_after_the_server_ended_the_pools_connections(postgres, postgres_url):
    with closing(Database(postgres_url)) as database:
        with database.writing() as connection:
            backend = connection.exec_driver_sql("SELECT pg_backend_pid()").scalar()
        postgres.execute(f"SELECT pg_terminate_backend({backend}, 5000)")
        with database.writing() as connection:
            connection.exec_driver_sql("CREATE TABLE written (n int)")
        with database.reading() as connection:
            assert connection.exec_driver_sql("SELECT count(*) FROM written").scalar() == 0
