"""Connections to PostgreSQL or SQLite, and the little that differs between them."""

import sqlite3
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from itertools import islice
from typing import Any, TypeVar

import msgspec
from sqlalchemy import URL, Connection, Engine, Row, create_engine, event, exc, make_url

from pinfold.errors import InvalidInputError, UnavailableError

T = TypeVar("T")

CHANNEL = "pinfold_commit"
READERS = 4
WRITERS = 4
LOCK_SECONDS = 60
FROZEN_SECONDS = 30  # how long a writer that has stopped may keep its tenant's lock
# Without keepalives, a query to a machine that then vanishes would wait for two hours.
TIME_OUTS: dict[str, Any] = {
    "connect_timeout": 5,
    "tcp_user_timeout": 15_000,
    "keepalives_idle": 5,
    "keepalives_interval": 5,
    "keepalives_count": 2,
}


class Database:
    def __init__(self, url: str) -> None:
        self.url = _parse_url(url)
        self.is_postgres = self.url.get_backend_name() == "postgresql"
        # No read needs a transaction: what must be consistent is read by revision.
        self._reader = self._engine(READERS, isolation_level="AUTOCOMMIT")
        self._writer = self._engine(WRITERS)
        # SQLite's own writers wait for each other by sleeping, for up to 100 ms at a time.
        self._one_writer = nullcontext() if self.is_postgres else threading.Lock()

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        with _outage_as_ours(), self._reader.connect() as connection:
            yield connection

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        with _outage_as_ours(), self._one_writer, self._writer.connect() as connection:
            try:
                self._begin(connection)
            except exc.DBAPIError as error:
                if not error.connection_invalidated:
                    raise
                connection.rollback()  # the pool was from before a restart
                self._begin(connection)
            yield connection
            connection.commit()

    def close(self) -> None:
        self._reader.dispose()
        self._writer.dispose()

    def _begin(self, connection: Connection) -> None:
        connection.exec_driver_sql(
            # LOCAL, because a session's settings do not survive PgBouncer.
            f"SET LOCAL lock_timeout = '{LOCK_SECONDS}s';"
            f"SET LOCAL idle_in_transaction_session_timeout = '{FROZEN_SECONDS}s'"
            if self.is_postgres
            else "BEGIN IMMEDIATE"  # SQLite has no row locks: this one serves for all
        )

    def _engine(self, size: int, **options: Any) -> Engine:
        postgres = {"prepare_threshold": None, **TIME_OUTS}
        engine = create_engine(
            self.url,
            connect_args=postgres if self.is_postgres else {"timeout": LOCK_SECONDS},
            pool_size=size,
            hide_parameters=True,
            json_serializer=lambda value: msgspec.json.encode(value).decode(),
            json_deserializer=msgspec.json.decode,
            **options,
        )
        if not self.is_postgres:
            event.listen(engine, "connect", _prepare_sqlite)
        return engine


def chunks(values: Iterable[T], size: int = 500) -> Iterator[list[T]]:
    """Both databases limit how many parameters one statement takes."""
    remaining = iter(values)
    while chunk := list(islice(remaining, size)):
        yield chunk


def shaped(rows: Iterable[Any], shape: type[T]) -> list[T]:
    """Rows as documents, by column name. Seconds become datetimes where the document says so."""
    items = list(rows)
    if items and isinstance(items[0], Row):  # whose attributes are slow to read
        names = [str(name) for name in items[0]._fields]
        items = [dict(zip(names, row, strict=True)) for row in items]
    return [msgspec.convert(item, shape, strict=False, from_attributes=True) for item in items]


def _parse_url(text: str) -> URL:
    try:
        url = make_url(text)
    except (exc.ArgumentError, ValueError):
        raise InvalidInputError("the database URL is malformed") from None
    if url.get_backend_name() in ("postgres", "postgresql"):
        return url.set(drivername="postgresql+psycopg")
    if url.get_backend_name() == "sqlite" and url.database not in (None, "", ":memory:"):
        return url.set(drivername="sqlite")
    raise InvalidInputError("the database URL must be postgresql://HOST/NAME or sqlite:///FILE")


def _prepare_sqlite(connection: sqlite3.Connection, _: object) -> None:
    connection.executescript(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON"
    )


@contextmanager
def _outage_as_ours() -> Iterator[None]:
    try:
        yield
    except exc.TimeoutError:
        raise UnavailableError("the database is too busy") from None
    except exc.DBAPIError as error:
        if "invalid connection option" in str(error.orig):
            raise InvalidInputError(f"the database URL has an {str(error.orig).strip()}") from None
        if not (isinstance(error, exc.OperationalError) or error.connection_invalidated):
            raise
        cause = str(error.orig).partition("\n")[0]
        raise DatabaseDownError(f"the database is unavailable: {cause}") from None


class DatabaseDownError(UnavailableError):
    """Its text can name the database's address, so it is for operators and not for callers."""
