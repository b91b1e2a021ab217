"""Keeps a verified snapshot current, from the registry, its mirrors, pushed events and a cache."""

import asyncio
import logging
import os
import time
from collections.abc import Callable, Coroutine, Sequence
from typing import Self, TypeVar
from weakref import WeakSet

from pinfold.errors import InvalidInputError, PinfoldError, VerificationError
from pinfold.formats.limits import KIB
from pinfold.formats.seams import check_seam
from pinfold.formats.snapshot import SDK_VIEWS, Snapshot, Update, ViewName
from pinfold.formats.verifier import RollbackError, Verifier, revocations_beyond
from pinfold.runtime import settings
from pinfold.runtime.cache import SnapshotCache
from pinfold.runtime.following.archive import Archive
from pinfold.runtime.following.keeper import Keeper
from pinfold.runtime.following.link import Link
from pinfold.runtime.following.poller import LONG_POLL, Poller
from pinfold.runtime.waiting import Signal, cancel_all, in_background, in_thread

T = TypeVar("T")

log = logging.getLogger("pinfold")

# In seconds.
START_TIMEOUT = 30.0
START_GRACE = 1.0  # how long a start waits for one of the cache and the network, given the other
SAVE_TIMEOUT = 10.0
CACHE_INTERVAL = 5.0  # between looks at the cache during an outage

INLINE_BYTES = 64 * KIB  # a larger update is verified off the event loop


class Follower:
    """Follows one tenant while it is open. `urls` are the registry's, then its mirrors'.

    Opening waits a bounded time for a first snapshot, and does not fail for want of one:
    `snapshot` is then None, `error` says why, and the follower keeps trying.
    """

    def __init__(
        self,
        *,
        urls: str | Sequence[str],
        token: str | Callable[[], str],
        trust_root: str,
        views: tuple[ViewName, ...] = SDK_VIEWS,
        cache: SnapshotCache,
        tenant: str | None = None,
        pushed: bool = False,
        wait: float = LONG_POLL,
        start_timeout: float = START_TIMEOUT,
    ) -> None:
        check_seam(cache, SnapshotCache)
        self.snapshot: Snapshot | None = None
        self._token = token
        links = [Link(url, lambda: self.token) for url in settings.urls(urls)]
        self.tenant = settings.tenant(self.token, tenant)
        trust_root = settings.digest(trust_root, "PINFOLD_TRUST_ROOT")
        self._verifier = Verifier(trust_root, self.tenant, views)
        self._lock = asyncio.Lock()  # over changes to the verifier
        self._signal = Signal()
        self._poller = Poller(
            links, self._verifier, self._accept, self._signal, wait=wait, pushed=pushed
        )
        self._keeper = Keeper(Archive(cache, self._verifier))
        self._subscribers: list[Callable[[Snapshot], object]] = []
        self._start_timeout = start_timeout
        self._cache_answers = self._loaded = self._was_cached = self._open = False
        self._tasks: list[asyncio.Task[None]] = []
        self._orphaned: InvalidInputError | None = None

    @property
    def token(self) -> str:
        return settings.token(self._token() if callable(self._token) else self._token)

    @property
    def refusal(self) -> PinfoldError | None:
        """Why no run may start: the token is refused for now, or nothing follows changes."""
        return self._orphaned or self._poller.refusal

    @property
    def error(self) -> PinfoldError | None:
        """Why we are not in touch with the first URL."""
        return self.refusal or self._poller.first.error

    @property
    def connected(self) -> bool:
        """Whether the first URL answered the last poll."""
        return self._poller.first.healthy and not self._orphaned

    @property
    def cache_error(self) -> str | None:
        return self._keeper.error

    @property
    def pushed(self) -> bool:
        """Whether changes arrive through `offer`, which makes polling a slow safety net."""
        return self._poller.pushed

    @pushed.setter
    def pushed(self, pushed: bool) -> None:
        if pushed != self._poller.pushed:
            self._poller.pushed = pushed
            self._poller.demand()  # events may have been lost on either side of the switch

    async def __aenter__(self) -> Self:
        if self._tasks:
            raise InvalidInputError("this is open already, or was: make a new one")
        self._loop, self._open = asyncio.get_running_loop(), True
        work = [self._keeper.run(), self._watch_cache(), *map(self._follow, self._poller.links)]
        self._tasks = [in_background(each) for each in work]
        self._tasks[0].add_done_callback(self._notice_end)
        _followers.add(self)

        def polled() -> bool:
            return self._poller.settled(0)

        try:
            await self._signal.until(
                lambda: self.snapshot or (self._loaded and polled()), self._start_timeout
            )
            if self.snapshot:
                await self._signal.until(lambda: self._loaded and polled(), START_GRACE)
            if self._loaded and not self._was_cached:
                # So that a process which is killed early can still start again in an outage.
                await self._keeper.saved(START_GRACE)
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        self._open = False
        if self._orphaned and asyncio.get_running_loop() is not self._loop:
            return
        try:
            await self.saved()
        finally:
            await cancel_all(self._tasks)
            for link in self._poller.links:
                await link.close()

    def subscribe(self, callback: Callable[[Snapshot], object]) -> None:
        """Call back on the event loop with each later snapshot, a freshly signed one included."""
        self._subscribers.append(callback)

    async def offer(self, data: bytes) -> None:
        """Take a pushed event. One that does not lead on from here prompts a poll."""
        try:
            await self._accept(data)
        except RollbackError:
            pass  # repeated, or overtaken by a poll
        except VerificationError:
            self._poller.demand()

    async def reach(self, revision: int, timeout: float) -> bool:
        """Whether we hold that revision or a later one, after polling for it if we did not."""

        def reached() -> bool:
            return self.snapshot is not None and self.snapshot.head.revision >= revision

        if not reached():
            demand = self._poller.demand()
            await self._signal.until(lambda: reached() or self._poller.settled(demand), timeout)
        return reached()

    async def refresh(self, timeout: float) -> bool:
        """Poll now, and say whether somebody answered. Any event loop may call this."""
        return await self._on_our_loop(self._refresh(timeout))

    async def recall(self, revision: str) -> Snapshot:
        """The revision with that id, from the cache or a server. Any event loop may call this."""
        return await self._on_our_loop(self._recall(revision))

    def keep(self, snapshot: Snapshot) -> None:
        """Have the cache hold on to a revision, for `recall`. Any thread may call this."""
        if self._open and not self._orphaned:
            self._loop.call_soon_threadsafe(self._keeper.save, snapshot, True)

    async def saved(self) -> None:
        """Wait until the present snapshot is in the cache, or has failed to get there."""
        await asyncio.sleep(0)  # let in what `keep` has just handed over
        await self._keeper.saved(SAVE_TIMEOUT)

    async def _refresh(self, timeout: float) -> bool:
        demand = self._poller.demand()
        await self._signal.until(lambda: self._poller.settled(demand), timeout)
        return self._poller.answered(demand)

    async def _recall(self, revision: str) -> Snapshot:
        if not self.connected:
            await self._load()  # whoever exported the pin may have seen more than we have
        if self.snapshot and self.snapshot.id == revision:
            return self.snapshot
        past = await self._keeper.recall(self._verifier, revision)
        past = past or await self._poller.fetch_past(revision)
        async with self._lock:  # it may be ahead of us, or from before a restored database
            unseen = revocations_beyond(past.views, self.snapshot.views if self.snapshot else {})
            self._verifier.remember(frozenset(unseen))
            await self._keeper.remember(unseen)
            await self._publish()
        return past

    async def _on_our_loop(self, work: Coroutine[None, None, T]) -> T:
        if self._orphaned:
            work.close()
            raise self._orphaned
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, self._loop))

    def _notice_end(self, task: asyncio.Task[None]) -> None:
        if task.cancelled():
            self._orphan("its event loop has ended")

    def _orphan(self, why: str) -> None:
        """Without its tasks it would look healthy, and never hear of a revocation."""
        if self._open:
            self._orphaned = InvalidInputError(
                f"this Registry follows no changes, because {why}: open one where it is used"
            )

    async def _follow(self, link: Link) -> None:
        # The cache goes first, so that we fetch only what it lacks and accept nothing older.
        if await self._signal.until(lambda: self._cache_answers, START_GRACE):
            await self._signal.until(lambda: self._loaded)
        await self._poller.follow(link)

    async def _watch_cache(self) -> None:
        """Start from the cache. In an outage, learn from it what other processes have seen."""
        await self._load()
        self._loaded = True
        self._signal.notify()
        while True:
            await self._signal.until(lambda: self._poller.first.error)
            await asyncio.sleep(CACHE_INTERVAL)
            await self._load()

    async def _load(self) -> None:
        revocations = await self._keeper.revocations()
        self._cache_answers = True
        self._signal.notify()
        async with self._lock:
            self._verifier.remember(revocations)
        reader = await self._keeper.load(self._verifier)
        self._was_cached = reader.snapshot is not None
        async with self._lock:
            self._verifier.adopt(reader, time.time())
            await self._publish()

    async def _accept(self, data: bytes) -> None:
        def accept() -> None:
            self._verifier.accept(Update.parse(data), time.time())

        async with self._lock:
            if len(data) > INLINE_BYTES:
                await in_thread(accept)
            else:
                accept()
            await self._publish()

    async def _publish(self) -> None:
        old, new = self.snapshot, self._verifier.snapshot
        if new is None or new is old:
            return
        # Whoever sees a revocation enforced can count on it after a crash.
        await self._keeper.remember(revocations_beyond(new.views, old.views if old else {}))
        self.snapshot = new
        for callback in self._subscribers:
            try:
                callback(new)
            except Exception:
                log.exception("a subscriber to snapshots failed")
        self._signal.notify()
        self._keeper.save(new)


_followers: WeakSet[Follower] = WeakSet()


def _after_fork() -> None:
    for follower in _followers:
        follower._orphan("it was opened before the process forked")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
