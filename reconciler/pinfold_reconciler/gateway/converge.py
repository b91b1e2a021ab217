"""Brings a gateway to the newest snapshot, and keeps it there."""

import asyncio
import time
from collections.abc import Mapping

import structlog

from pinfold.errors import PinfoldError, UnavailableError
from pinfold.formats.plan import Gateway, Plan
from pinfold.formats.seams import check_seam
from pinfold.formats.served import own_gateway
from pinfold.formats.snapshot import Snapshot
from pinfold.formats.tokens import token_hash
from pinfold.runtime.following.follower import Follower
from pinfold.runtime.waiting import Signal
from pinfold_reconciler.gateway.vetting import Vetting
from pinfold_registry.outbound.client import Outbound

# In seconds.
CHECK_EVERY = 5.0  # between readings back while nothing changes
RENEW_EVERY = 30.0  # deadlines pass and secrets rotate without a new revision
RETRY_AFTER = 1.0
PATIENCE = 8.0  # for a gateway to load what it was given

log = structlog.get_logger()


class Converger:
    """It always applies the newest snapshot, so the changes that come during one round are one."""

    def __init__(self, follower: Follower, gateway: Gateway, outbound: Outbound) -> None:
        check_seam(gateway, Gateway)
        self.revision = 0  # the last that was read back, and saved for a restart
        self.refused: Mapping[str, str] = {}
        self.error: str | None = None
        self.changed = Signal()
        self._follower = follower
        self._gateway = gateway
        self._vetting = Vetting(outbound)
        self._plan: Plan | None = None  # the last that was applied, or tried
        follower.subscribe(self.changed.notify)

    async def run(self) -> None:
        await self.changed.until(lambda: self._follower.snapshot)
        while snapshot := self._follower.snapshot:
            try:
                if self._has_news() or self.error or await self._needs_repair():
                    await self._converge(snapshot)
            except Exception as error:  # nothing may end the loop that applies revocations
                self._fail(error)
            self.changed.notify()
            await self.changed.until(self._has_news, RETRY_AFTER if self.error else CHECK_EVERY)

    def _has_news(self) -> bool:
        if self._plan is None or self._follower.snapshot is None:
            return True
        held, newest = self._plan.snapshot, self._follower.snapshot
        return (held.id, held.remembered) != (newest.id, newest.remembered)

    async def _needs_repair(self) -> bool:
        assert self._plan is not None
        if drift := await self._gateway.drift():
            log.warning("repairing the gateway", drift=drift[:10])
            return True
        await self._vetting.recheck_secrets(self._plan.tenant)
        aged = abs(time.time() - self._plan.now) >= RENEW_EVERY
        return aged or self._vetting.refused != self._plan.unfit

    async def _converge(self, snapshot: Snapshot) -> None:
        self._plan = Plan(snapshot, None, time.time())  # so that a failure is not retried at once
        own = own_gateway(snapshot, token_hash(self._follower.token))
        await self._vetting.advance(snapshot, own)
        unfit = self._vetting.refused
        self._plan = Plan(snapshot, own, time.time(), unfit)
        refused = unfit | dict(await self._gateway.apply(self._plan))
        await self._read_back()
        await self._follower.saved()
        if own is None:
            raise UnavailableError("PINFOLD_TOKEN is not that of a registered gateway")
        for ref, why in refused.items() - self.refused.items():
            log.warning("route refused", route=ref, why=why)
        if snapshot.head.revision != self.revision:
            log.info("revision applied", revision=snapshot.head.revision)
        self.revision, self.refused, self.error = snapshot.head.revision, refused, None

    async def _read_back(self) -> None:
        deadline, pause = time.monotonic() + PATIENCE, 0.02
        while drift := await self._gateway.drift():
            if time.monotonic() >= deadline:
                more = f", and {len(drift) - 3} more" if len(drift) > 3 else ""
                raise UnavailableError("; ".join(drift[:3]) + more)
            await asyncio.sleep(pause)
            pause = min(pause * 1.5, 0.5)

    def _fail(self, error: Exception) -> None:
        expected = isinstance(error, PinfoldError | OSError)
        why = str(error) if expected else f"{type(error).__name__}: see the gateway's log"
        if why != self.error:
            log.error("cannot apply the routes", why=why, exc_info=not expected)
        self.error = why
