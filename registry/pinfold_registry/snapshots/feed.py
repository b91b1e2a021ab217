"""Answers long polls from memory. However many clients wait, a change is read once."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from pinfold.errors import PinfoldError, VerificationError
from pinfold.formats.envelope import Envelope
from pinfold.formats.snapshot import Head, Poll, Root, Snapshot
from pinfold.formats.source import Source
from pinfold.formats.verifier import verify_head
from pinfold.runtime.waiting import Signal
from pinfold_registry.snapshots.history import is_foreign, note_fork, read_past, read_snapshot
from pinfold_registry.storage.commit import system
from pinfold_registry.storage.store import Store
from pinfold_registry.storage.together import Together

POLL_SECONDS = 1  # how late a change is seen when no notification arrives
FRESH_SECONDS = 0.25  # an older head is signed afresh before it is sent
IDLE_SECONDS = 600  # after which a tenant that nobody follows leaves memory


class Feed:
    """One tenant's present snapshot."""

    def __init__(self, store: Store, tenant: str) -> None:
        self._store = store
        self._tenant = tenant
        self._source: Source | None = None
        self._failure: PinfoldError | None = None
        self._changed = Signal()
        self._closing = False
        self._reads: Together[None, Source] = Together(self._read)
        self.used_at = time.monotonic()

    async def fresh(self) -> Source:
        """A source that holds every commit from before this call, and is newly signed."""
        return await self._reads.ask(None)

    async def as_of(self, revision_id: str) -> Source:
        """A source at the revision that the caller has just seen in the database, or later."""
        self.used_at = time.monotonic()
        if self._source and self._source.snapshot.id == revision_id and not self._failure:
            return self._source
        return await self.fresh()

    def refresh(self) -> None:
        self._reads.start(None)

    def release(self) -> None:
        self._closing = True
        self._changed.notify()

    async def answer(self, poll: Poll, revision_id: str) -> tuple[bytes, Snapshot]:
        """An encoded Update, and the present snapshot."""
        source = await self.as_of(revision_id)
        if poll.head and not source.knows(poll.head.claims(Head).id):
            source = await self._check_for_fork(poll.head, source)
        if poll.at:
            past = await self._store.read(read_past, source.snapshot, poll.at, self._store.keyring)
            return await asyncio.to_thread(Source(past).answer, poll), source.snapshot
        if not source.has_news(poll) and poll.wait:
            source = await self._wait(source, poll.wait)
        if self._failure or source.snapshot.age(time.time()) > FRESH_SECONDS:
            source = await self.fresh()
        if poll.have is not None:
            return await asyncio.to_thread(source.answer, poll), source.snapshot
        return source.answer(poll), source.snapshot

    async def _wait(self, seen: Source, timeout: float) -> Source:
        def is_over() -> bool:
            newest = self._source or seen
            return self._closing or bool(self._failure) or newest.snapshot.id != seen.snapshot.id

        await self._changed.until(is_over, timeout)
        return self._source or seen

    async def _check_for_fork(self, held: Envelope, source: Source) -> Source:
        try:
            head = verify_head(held, source.snapshot.roots[-1].claims(Root), self._tenant)
        except VerificationError:  # forged, or signed by a retired key: it proves nothing
            return source
        if await self._store.read(is_foreign, head):
            await self._store.write(system(self._tenant, "sync"), lambda c: note_fork(c, head))
            return await self.fresh()
        return source

    async def _read(self, _: list[None]) -> dict[None, Source]:
        before = self._source
        held = before.snapshot if before else None
        try:
            snapshot = await self._store.read(
                read_snapshot, self._tenant, self._store.keyring, held
            )
        except PinfoldError as error:
            self._failure = error
            self._changed.notify()
            raise
        # A source must not vouch for revisions that a restore took away.
        went_on = before and held and (held.id in (snapshot.id, snapshot.head.previous))
        if before and held and not went_on and held.head.position < snapshot.head.position:
            went_on = not await self._store.read(is_foreign, held.head)
        self._source = before.advanced(snapshot) if before and went_on else Source(snapshot)
        self._failure = None
        if not held or held.id != snapshot.id:
            self._changed.notify()
        return {None: self._source}


class Feeds:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._feeds: dict[str, Feed] = {}

    def __getitem__(self, tenant: str) -> Feed:
        if tenant not in self._feeds:
            self._feeds[tenant] = Feed(self._store, tenant)
        return self._feeds[tenant]

    def release(self) -> None:
        """Answer every waiting poll, so that shutdown need not wait for them."""
        for feed in self._feeds.values():
            feed.release()

    @asynccontextmanager
    async def following(self) -> AsyncIterator[None]:
        poller = asyncio.create_task(self._poll())
        try:
            async with self._store.watching(self._wake):
                yield
        finally:
            poller.cancel()
            with suppress(asyncio.CancelledError):
                await poller

    def _wake(self, tenant: str) -> None:
        if feed := self._feeds.get(tenant):
            feed.refresh()

    async def _poll(self) -> None:
        while True:
            await asyncio.sleep(POLL_SECONDS)
            recently = time.monotonic() - IDLE_SECONDS
            self._feeds = {t: feed for t, feed in self._feeds.items() if feed.used_at > recently}
            for feed in self._feeds.values():
                feed.refresh()
