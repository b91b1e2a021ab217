"""The door to the database. SQL is plain synchronous code; async callers come through here."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Concatenate, ParamSpec, TypeVar

from sqlalchemy import Connection

from pinfold.formats.api import Identity
from pinfold_registry.settings import Settings
from pinfold_registry.snapshots.keyring import Keyring
from pinfold_registry.storage.commit import Commit
from pinfold_registry.storage.database import (
    CHANNEL,
    READERS,
    TIME_OUTS,
    WRITERS,
    Database,
    DatabaseDownError,
)

P = ParamSpec("P")
T = TypeVar("T")

READ_TURN_SECONDS = 0.01


class Store:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.database = Database(settings.database_url)
        self.keyring = Keyring(settings.key_dir)
        self._readers = ThreadPoolExecutor(READERS, "read")
        self._writers = ThreadPoolExecutor(WRITERS, "write")
        # A tenant's writers queue here, so that they take one thread between them.
        self._turns: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._reading = asyncio.Lock()
        self._watchers: list[Callable[[str], object]] = []

    def __enter__(self) -> "Store":
        return self

    def __exit__(self, *_: object) -> None:
        self._readers.shutdown(wait=False, cancel_futures=True)
        self._writers.shutdown(wait=False, cancel_futures=True)
        self.database.close()

    @contextmanager
    def commit(self, actor: Identity, *, dry_run: bool = False) -> Iterator[Commit]:
        with self.database.writing() as connection:
            commit = Commit(connection, actor, self.keyring)
            yield commit
            commit.finish()
            if dry_run:
                connection.rollback()
        if commit.announced and not dry_run:
            for wake in list(self._watchers):
                wake(actor.tenant)

    async def write(
        self, actor: Identity, change: Callable[[Commit], T], *, dry_run: bool = False
    ) -> tuple[T, int]:
        """Run `change` in the tenant's transaction. Returns its result, and the revision after."""

        def run() -> tuple[T, int]:
            with self.commit(actor, dry_run=dry_run) as commit:
                result = change(commit)
            return result, commit.revision

        async with self._turns[actor.tenant]:
            return await asyncio.wrap_future(self._writers.submit(run))

    async def read(
        self, query: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        def attempt() -> T:
            with self.database.reading() as connection:
                return query(connection, *args, **kwargs)

        def run() -> T:
            with suppress(DatabaseDownError):  # the pool may be from before a restart
                return attempt()
            return attempt()

        if self.database.is_postgres:
            return await asyncio.wrap_future(self._readers.submit(run))
        # sqlite3 lets go of the GIL at each row, so reads at once cost twice as much as reads in
        # turn. One that takes long gives up its turn, and goes on beside the others.
        async with self._reading:
            result = asyncio.wrap_future(self._readers.submit(run))
            await asyncio.wait([result], timeout=READ_TURN_SECONDS)
        return await result

    async def tidy(
        self, change: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Write what nobody decides and no client follows: reports, and deleting what is spent."""

        def run() -> T:
            with self.database.writing() as connection:
                return change(connection, *args, **kwargs)

        return await asyncio.wrap_future(self._writers.submit(run))

    @asynccontextmanager
    async def watching(self, wake: Callable[[str], object]) -> AsyncIterator[None]:
        """Call `wake(tenant)` on this loop after commits.

        It is only a hint, which PgBouncer or a lost connection can swallow: poll as well.
        """
        loop = asyncio.get_running_loop()

        def from_thread(tenant: str) -> None:
            loop.call_soon_threadsafe(wake, tenant)

        self._watchers.append(from_thread)
        listener = asyncio.create_task(self._listen(wake))
        try:
            yield
        finally:
            self._watchers.remove(from_thread)
            listener.cancel()
            await asyncio.wait([listener])

    async def _listen(self, wake: Callable[[str], object]) -> None:
        if not self.database.is_postgres:
            return
        import psycopg

        url = self.database.url.set(drivername="postgresql").render_as_string(hide_password=False)
        while True:
            with suppress(psycopg.Error):
                connect = psycopg.AsyncConnection.connect(url, autocommit=True, **TIME_OUTS)
                async with await connect as connection:
                    await connection.execute(f"LISTEN {CHANNEL}")
                    async for notice in connection.notifies():
                        wake(notice.payload)
            await asyncio.sleep(1)
