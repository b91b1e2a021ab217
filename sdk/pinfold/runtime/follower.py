"""Keeps a verified snapshot current, from the registry, its mirrors, pushed events and a cache."""

import asyncio
import logging
import random
import re
import time
from collections.abc import Callable, Sequence
from copy import copy
from functools import partial
from typing import Self

import aiohttp

from pinfold.errors import (
    InvalidInputError,
    NotPermittedError,
    PinExpiredError,
    PinfoldError,
    UnavailableError,
    VerificationError,
)
from pinfold.formats.limits import KIB
from pinfold.formats.seams import check_seam
from pinfold.formats.snapshot import SDK_VIEWS, Poll, Snapshot, Update, ViewName
from pinfold.formats.tokens import TENANT_NAME, tenant_of
from pinfold.formats.verifier import GapError, RollbackError, Verifier, revocations_beyond
from pinfold.formats.views import SHARDS
from pinfold.runtime.archive import Archive
from pinfold.runtime.cache import SnapshotCache
from pinfold.runtime.keeper import Keeper
from pinfold.runtime.link import Link
from pinfold.runtime.waiting import Signal, in_thread

log = logging.getLogger("pinfold")

# In seconds.
LONG_POLL = 25.0  # under the idle time-out of common load balancers
START_TIMEOUT = 30.0
START_GRACE = 1.0  # how long a start waits for one of the cache and the network, given the other
HEDGE = 0.4  # the first URL's head start over the mirrors
SAFETY_NET = 20.0  # between polls while changes are pushed
BACKOFF_FIRST, BACKOFF_MOST = 0.2, 5.0
MIN_INTERVAL = 0.05  # between polls that bring nothing, however often they are demanded
SAVE_TIMEOUT = 10.0

INLINE_BYTES = 64 * KIB  # a larger update is verified off the event loop
MAX_PAGES = 2 * SHARDS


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
        self.refusal: NotPermittedError | None = None  # stands until the token is accepted again
        self._token = token
        self._links = [Link(url) for url in _split(urls)]
        self._verifier = Verifier(_fingerprint(trust_root), _tenant(self.token, tenant), views)
        self._keeper = Keeper(Archive(cache, self._verifier))
        self._pushed, self._wait, self._start_timeout = pushed, wait, start_timeout
        self._subscribers: list[Callable[[Snapshot], object]] = []
        self._signal = Signal()
        self._lock = asyncio.Lock()  # over the verifier
        self._demands = 0  # how often a poll was asked for ahead of its time
        self._loaded = self._registry_refused = False
        self._tasks: list[asyncio.Task[None]] = []

    @property
    def token(self) -> str:
        token = (self._token() if callable(self._token) else self._token).strip()
        if not re.fullmatch("[!-~]+", token):
            raise InvalidInputError("PINFOLD_TOKEN is empty, or holds characters no token has")
        return token

    @property
    def tenant(self) -> str:
        return self._verifier.tenant

    @property
    def error(self) -> PinfoldError | None:
        """Why we are not in touch with the first URL."""
        return self.refusal or self._links[0].error

    @property
    def connected(self) -> bool:
        return self._links[0].healthy

    @property
    def cache_error(self) -> str | None:
        return self._keeper.error

    @property
    def pushed(self) -> bool:
        """Whether changes arrive through `offer`, which makes polling a slow safety net."""
        return self._pushed

    @pushed.setter
    def pushed(self, pushed: bool) -> None:
        if pushed != self._pushed:
            self._pushed = pushed
            self._demand()  # events may have been lost on either side of the switch

    async def __aenter__(self) -> Self:
        if self._tasks:
            raise InvalidInputError("this is open already, or was: make a new one")
        self._loop = asyncio.get_running_loop()
        self._session = aiohttp.ClientSession(cookie_jar=aiohttp.DummyCookieJar())
        work = [self._keeper.run(), self._watch_cache(), *map(self._follow, self._links)]
        self._tasks = [asyncio.create_task(each) for each in work]
        try:
            await self._signal.until(
                lambda: self._loaded and (self.snapshot or self._polled(0)), self._start_timeout
            )
            await self._signal.until(lambda: self._polled(0), START_GRACE if self.snapshot else 0)
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        try:
            await self.saved()
        finally:
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)
            await self._session.close()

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
            self._demand()

    async def reach(self, revision: int, timeout: float) -> bool:
        """Whether we hold that revision or a later one, after polling for it if we did not."""

        def reached() -> bool:
            return self.snapshot is not None and self.snapshot.head.revision >= revision

        if not reached():
            demand = self._demand()
            await self._signal.until(lambda: reached() or self._polled(demand), timeout)
        return reached()

    async def refresh(self, timeout: float) -> bool:
        """Poll now, and say whether somebody answered."""
        demand = self._demand()
        await self._signal.until(lambda: self._polled(demand), timeout)
        return any(link.healthy and link.served >= demand for link in self._links)

    async def saved(self) -> None:
        """Wait until the present snapshot is in the cache, or has failed to get there."""
        await asyncio.sleep(0)  # let in what `keep` has just handed over
        await self._keeper.saved(SAVE_TIMEOUT)

    def keep(self, snapshot: Snapshot) -> None:
        """Have the cache hold on to a revision, for `recall`. Any thread may call this."""
        if not self._session.closed:
            self._loop.call_soon_threadsafe(self._keeper.save, snapshot, True)

    async def recall(self, revision: str) -> Snapshot:
        """The revision with that id, from memory, the cache or a server's history."""
        await self._load()  # whoever exported the pin may have seen more than we have
        if self.snapshot and self.snapshot.id == revision:
            return self.snapshot
        if cached := await self._keeper.recall(self._verifier, revision):
            return cached
        errors = []
        for link in sorted(self._links, key=lambda link: not link.healthy):
            try:
                return await self._fetch_past(link, revision)
            except PinfoldError as error:
                errors.append((link is not self._links[0], error))
        raise min(errors, key=lambda pair: pair[0])[1]  # only the registry has all the history

    async def _fetch_past(self, link: Link, revision: str) -> Snapshot:
        verifier = copy(self._verifier)

        def recall(data: bytes) -> Snapshot:
            return verifier.recall(Update.parse(data), revision)

        for _ in range(MAX_PAGES):
            poll = verifier.poll(at=revision)
            data = await link.post(self._session, self.token, poll)
            try:
                return await in_thread(partial(recall, data))
            except GapError:
                if verifier.poll(at=revision) == poll:
                    break
        raise PinExpiredError(f"{link.url} does not send the revision that the pin names")

    async def _watch_cache(self) -> None:
        """Start from the cache. In an outage, learn from it what other processes have seen."""
        await self._load()
        self._loaded = True
        self._signal.notify()
        while True:
            await self._signal.until(lambda: self._links[0].error)
            await asyncio.sleep(BACKOFF_MOST)
            await self._load()

    async def _load(self) -> None:
        revocations = await self._keeper.revocations()
        reader = await self._keeper.load(self._verifier)
        async with self._lock:
            self._verifier.remember(revocations)
            self._verifier.adopt(reader, time.time())
            await self._publish()

    async def _follow(self, link: Link) -> None:
        await self._signal.until(lambda: self._loaded, START_GRACE)  # or we fetch what it has
        first = self._links[0]
        if link is not first:
            await self._signal.until(lambda: first.error, HEDGE * self._links.index(link))
        while True:
            if link is not first:
                await self._signal.until(self._needs_mirrors)
            demand, before = self._demands, self.snapshot
            started = time.monotonic()
            try:
                await self._sync(link, demand)
            except Exception as error:  # nothing may end the loop that brings revocations
                self._failed(link, error)
            else:
                self._succeeded(link)
            link.served = max(link.served, demand)
            self._signal.notify()
            await self._pause(link, demand, started, before)

    async def _pause(
        self, link: Link, demand: int, started: float, before: Snapshot | None
    ) -> None:
        advanced = self.snapshot and (not before or before.id != self.snapshot.id)
        if link.failures:
            pause = min(BACKOFF_FIRST * 2 ** min(link.failures - 1, 10), BACKOFF_MOST)
        elif self._pushed:
            pause = SAFETY_NET
        elif advanced or link.prompt:
            pause = 0
        else:  # a server that will not hold a long poll must not make us spin
            pause = min(self._wait, 1) - (time.monotonic() - started)
        if pause > 0:
            await self._signal.until(lambda: self._demands > demand, pause * random.uniform(0.5, 1))
        if not advanced and self._demands > demand:
            await asyncio.sleep(started + MIN_INTERVAL - time.monotonic())

    async def _sync(self, link: Link, demand: int) -> None:
        """Poll until we hold what the link has."""
        link.prompt = self._pushed or not link.healthy or link.served < demand
        poll = self._verifier.poll(wait=0 if link.prompt else self._wait)
        for _ in range(MAX_PAGES):
            held = self.snapshot
            data = await self._post(link, poll, demand)
            if data is None:
                return
            try:
                await self._accept(data)
                return
            except RollbackError:
                if link is self._links[0] and self.snapshot is held:
                    raise
                return  # a mirror lags, or news overtook the answer
            except GapError:
                following = self._verifier.poll(shards=self.snapshot is held)
                if following == poll:
                    raise
                if held and poll.have is None:  # everybody has the same gap at the same moment
                    await asyncio.sleep(random.uniform(0, MIN_INTERVAL))
                poll = following
        raise VerificationError(f"{link.url} never completes its snapshot")

    async def _post(self, link: Link, poll: Poll, demand: int) -> bytes | None:
        """The answer, or None if a long poll had to make way for a prompt one."""
        if not poll.wait:
            return await link.post(self._session, self.token, poll)
        request = asyncio.create_task(link.post(self._session, self.token, poll))
        request.add_done_callback(self._signal.notify)
        try:
            await self._signal.until(lambda: request.done() or self._demands > demand)
            return request.result() if request.done() else None
        finally:
            request.cancel()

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

    def _succeeded(self, link: Link) -> None:
        link.error, link.failures = None, 0
        if link is self._links[0] or not self._registry_refused:
            self.refusal, self._registry_refused = None, False

    def _failed(self, link: Link, cause: Exception) -> None:
        error = cause if isinstance(cause, PinfoldError) else UnavailableError(repr(cause))
        if type(error) is not type(link.error):
            log.warning("cannot follow %s: %s", link.url, error)
        link.error = error
        link.failures += 1
        if isinstance(error, NotPermittedError):
            self._registry_refused |= link is self._links[0]
            if self._registry_refused or not any(other.healthy for other in self._links):
                self.refusal = error

    def _needs_mirrors(self) -> bool:
        first = self._links[0]
        return not self._registry_refused and (first.error is not None or not first.heard)

    def _polled(self, demand: int) -> bool:
        """Whether the demand got an answer, or every URL has failed it."""
        tried = [link for link in self._links if link.served >= demand]
        refused = self._registry_refused and self._links[0] in tried
        return refused or len(tried) == len(self._links) or any(link.healthy for link in tried)

    def _demand(self) -> int:
        self._demands += 1
        self._signal.notify()
        return self._demands


def _split(urls: str | Sequence[str]) -> list[str]:
    listed = [url.strip() for url in (urls.split(",") if isinstance(urls, str) else urls)]
    if not any(listed):
        raise InvalidInputError("PINFOLD_URL names no registry")
    return list(dict.fromkeys(filter(None, listed)))


def _fingerprint(trust_root: str) -> str:
    trust_root = trust_root.strip().lower()
    if not re.fullmatch("sha256:[0-9a-f]{64}", trust_root):
        raise InvalidInputError("PINFOLD_TRUST_ROOT must be sha256: and 64 hexadecimal digits")
    return trust_root


def _tenant(token: str, named: str | None) -> str:
    spelt = tenant_of(token)
    if spelt and named and spelt != named:
        raise InvalidInputError(f"the token is for the tenant {spelt!r}, not for PINFOLD_TENANT")
    tenant = spelt or named
    if not tenant or not re.fullmatch(TENANT_NAME, tenant):
        raise InvalidInputError(
            "PINFOLD_TOKEN is not a Pinfold token; with a JWT, name the tenant in PINFOLD_TENANT"
        )
    return tenant
