"""The SDK's entry point."""

import asyncio
import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Self

from pinfold.errors import (
    InvalidInputError,
    NotPermittedError,
    PinfoldError,
    UnavailableError,
    VerificationError,
)
from pinfold.formats.keys import PublicKey
from pinfold.formats.snapshot import Snapshot
from pinfold.runtime import settings
from pinfold.runtime.cache import DiskCache, SnapshotCache
from pinfold.runtime.exported import Exported
from pinfold.runtime.feed import Feed
from pinfold.runtime.following.archive import HISTORY
from pinfold.runtime.following.follower import Follower
from pinfold.runtime.following.poller import LONG_POLL
from pinfold.runtime.lookups.catalog import Catalog
from pinfold.runtime.lookups.guard import Guard
from pinfold.runtime.pin import Pin

if TYPE_CHECKING:
    from a2a.types import AgentCard

MAX_STALE = 24 * 3600.0
TIMEOUT = 30.0
RESTORED = 8  # revisions kept in memory, since a framework may restore at every step of a run
FRESH = 120.0  # a head older than this is stale even from a server that answers, such as a mirror


@dataclass(frozen=True, kw_only=True)
class Status:
    """For a health check. `ready` says whether `pin` succeeds."""

    ready: bool
    stale: bool
    tenant: str
    revision: int | None
    age: float | None  # seconds since the registry signed what we hold
    error: str | None
    cache_error: str | None


class Registry:
    """Approved agents and routes, kept current while this is open with `async with`.

    Args:
        url: The registry's URL, then those of gateways that mirror it.
        token: A runtime token or a JWT, or a function that quickly returns the current one.
        trust_root: The fingerprint of the registry's first root.
        tenant: Needed only with a JWT.
        cache: A `SnapshotCache`, or a folder for one on disk.
        max_stale: Seconds out of touch after which no new pin is handed out.
        timeout: The longest wait, in seconds, of opening, `refresh` and `restore`.
        agents: Patterns of the agents' names that may be used, such as `trip-*`.
        routes: Likewise for routes.
        fingerprints: For each name, the only card or cards that it may have.
        publisher_keys: Every card must be signed by one of these too.
        endpoints: The origins that cards and gateways may have, such as `https://*.example.com`.
        verify: Called with a card before its first use. It refuses by raising or with False.
    """

    _pin_type = Pin

    def __init__(
        self,
        url: str | Sequence[str],
        *,
        token: str | Callable[[], str],
        trust_root: str,
        tenant: str | None = None,
        cache: SnapshotCache | str | os.PathLike[str] | None = None,
        max_stale: float | str | timedelta = MAX_STALE,
        timeout: float = TIMEOUT,
        agents: Iterable[str] | None = None,
        routes: Iterable[str] | None = None,
        fingerprints: Mapping[str, str | Iterable[str]] | None = None,
        publisher_keys: Iterable[PublicKey | bytes] | None = None,
        endpoints: Iterable[str] | None = None,
        verify: "Callable[[AgentCard], object] | None" = None,
    ) -> None:
        max_stale = settings.seconds(max_stale, "PINFOLD_MAX_STALE")
        timeout = settings.seconds(timeout, "timeout")
        guard = Guard(
            agents=agents,
            routes=routes,
            fingerprints=fingerprints,
            publisher_keys=publisher_keys,
            endpoints=endpoints,
            verify=verify,
        )
        follower = Follower(
            urls=url,
            token=token,
            trust_root=trust_root,
            tenant=tenant,
            cache=DiskCache(cache) if isinstance(cache, str | os.PathLike | None) else cache,
            # Each answer is signed afresh, so a client in touch is never older than one wait.
            wait=min(LONG_POLL, max_stale / 3),
            start_timeout=timeout,
        )
        self._attach(follower, guard, max_stale, timeout)

    def _attach(self, feed: Feed, guard: Guard, max_stale: float, timeout: float) -> None:
        self._feed, self._guard = feed, guard
        self._max_stale, self._timeout = max_stale, timeout
        self._catalog: Catalog | None = None
        self._restored: dict[str, Catalog] = {}
        self._open = False

    @classmethod
    def from_env(cls, **options: Any) -> Self:
        """Take from the PINFOLD_ variables whatever `options` do not give."""
        return cls(**settings.from_env(options))

    async def __aenter__(self) -> Self:
        deadline = time.monotonic() + self._timeout
        await self._feed.__aenter__()
        self._open = True
        try:
            if self._feed.snapshot and self._obstacle() and not self._feed.refusal:
                await self._feed.refresh(deadline - time.monotonic())  # the cache is too old
            self.pin()
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *details: object) -> None:
        self._open = False
        await self._feed.__aexit__(*details)

    @property
    def tenant(self) -> str:
        return self._feed.tenant

    def pin(self) -> Pin:
        """The present revision, fixed for one run. It takes constant time and does no I/O."""
        feed, now = self._feed, time.time()
        snapshot, catalog = feed.snapshot, self._catalog
        if not snapshot or not self._open or feed.refusal:
            raise self._obstacle() or UnavailableError("there is no snapshot yet")
        age = snapshot.age(now)
        if age > self._max_stale:
            raise self._too_stale(age)
        if not (
            catalog
            and catalog.snapshot.id == snapshot.id
            and catalog.snapshot.remembered is snapshot.remembered
        ):
            catalog = self._catalog = Catalog(snapshot, self._guard)
        return self._pin_type(feed, catalog, now, age > FRESH or not feed.connected)

    async def resolve(
        self, name: str, version: str | None = None, *, fingerprint: str | None = None
    ) -> "AgentCard":
        """`Pin.resolve` at the present revision. A run that asks more than once should `pin`."""
        return await self.pin().resolve(name, version, fingerprint=fingerprint)

    async def restore(self, exported: str) -> Pin:
        """The pin that `Pin.export` wrote, under today's revocations and this registry's rules."""
        saved = Exported.parse(exported)
        self.pin()  # whoever may not start a run may not resume one
        catalog = self._restored.get(saved.revision) or await self._recall(saved.revision)
        now = time.time()
        # The string is not signed, so its date may reach back only as far as its revision may.
        at = min(max(saved.pinned_at, now - HISTORY), now)
        pin = self._pin_type(self._feed, catalog, at, self.pin().stale)
        return pin.narrow(agents=saved.agents, routes=saved.routes)

    async def refresh(self) -> None:
        """Catch up now, so that the next pin has whatever was approved before this call."""
        if not self._open or not await self._feed.refresh(self._timeout):
            raise self._obstacle() or self._out_of_touch()

    def status(self) -> Status:
        snapshot, obstacle = self._feed.snapshot, self._obstacle()
        error = obstacle or self._feed.error
        return Status(
            ready=obstacle is None,
            stale=_is_stale(snapshot) or not self._feed.connected,
            tenant=self.tenant,
            revision=snapshot.head.revision if snapshot else None,
            age=snapshot.age(time.time()) if snapshot else None,
            error=str(error) if error else None,
            cache_error=self._feed.cache_error,
        )

    async def _recall(self, revision: str) -> Catalog:
        try:
            async with asyncio.timeout(self._timeout):
                snapshot = await self._feed.recall(revision)
        except TimeoutError:
            raise UnavailableError("nobody sent the pin's revision in time") from None
        self._feed.keep(snapshot)  # the same string may be restored again, in an outage
        catalog = Catalog(snapshot, self._guard)
        self._restored = dict([*self._restored.items(), (revision, catalog)][-RESTORED:])
        return catalog

    def _obstacle(self) -> PinfoldError | None:
        """Why no pin can be handed out."""
        snapshot = self._feed.snapshot
        if not self._open:
            return InvalidInputError("the Registry is not open: use it inside `async with`")
        if self._feed.refusal or not snapshot:
            return self._out_of_touch("" if snapshot else ", and the cache has no snapshot")
        age = snapshot.age(time.time())
        return self._too_stale(age) if age > self._max_stale else None

    def _out_of_touch(self, detail: str = "") -> PinfoldError:
        error = self._feed.error
        if error and (self._feed.refusal or isinstance(error, NotPermittedError)):
            return type(error)(str(error))
        kind = VerificationError if isinstance(error, VerificationError) else UnavailableError
        cache = f" ({self._feed.cache_error})" if detail and self._feed.cache_error else ""
        return kind(f"{error or 'the registry does not answer in time'}{detail}{cache}")

    def _too_stale(self, age: float) -> UnavailableError:
        cause = self._feed.error or "check the registry, and the clocks of both machines"
        snapshot = self._feed.snapshot
        when = "in the future" if snapshot and snapshot.head.issued_at > time.time() else "ago"
        return UnavailableError(
            f"the newest snapshot was signed {age:.0f} s {when}, "
            f"past max_stale of {self._max_stale:g} s: {cause}"
        )


def _is_stale(snapshot: Snapshot | None) -> bool:
    return snapshot is None or snapshot.age(time.time()) > FRESH
