"""Finds the routes that no gateway can serve, at a cost in proportion to each change."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable

from pinfold.errors import PinfoldError
from pinfold.formats import records
from pinfold.formats.entries import selects
from pinfold.formats.records import BackendRecord, GatewayRecord
from pinfold.formats.served import policy_of
from pinfold.formats.snapshot import Snapshot
from pinfold.formats.views import View
from pinfold_registry.outbound.addresses import check_route
from pinfold_registry.outbound.client import Outbound

BATCH = 32  # routes checked before requests get another turn on the loop
SECRET_SECONDS = 5


class Vetting:
    def __init__(self, outbound: Outbound) -> None:
        self._outbound = outbound
        self._view = View()
        self._rules: object = None  # under which the routes of that view were checked
        self._unfit: dict[str, str] = {}
        self._secret_of: dict[str, str] = {}
        self._users: dict[str, set[str]] = defaultdict(set)
        self._missing: dict[str, str] = {}

    @property
    def refused(self) -> dict[str, str]:
        """Why, for each `name@version`."""
        lacking = {ref: why for name, why in self._missing.items() for ref in self._users[name]}
        return lacking | self._unfit

    async def advance(self, snapshot: Snapshot, gateway: GatewayRecord | None) -> None:
        view, policy = snapshot.views["gateway"], policy_of(snapshot)
        changed = set(view.changes_since(self._view))
        if (policy, gateway) != self._rules:
            changed.update(record.key for record in view)
        secrets = set()
        routes = sorted(key for key in changed if key.startswith(records.ROUTES))
        for count, key in enumerate(routes, 1):
            ref = key.removeprefix(records.ROUTES)
            self._forget(ref)
            try:
                if gateway and (record := view.get(key)):
                    spec = records.read(record, BackendRecord).spec
                    if selects(gateway.selector, spec.labels):
                        check_route(spec, policy)
                        if spec.auth:
                            secrets.add(spec.auth.secret)
                            self._secret_of[ref] = spec.auth.secret
                            self._users[spec.auth.secret].add(ref)
            except PinfoldError as error:
                self._unfit[ref] = str(error)
            if count % BATCH == 0:
                await asyncio.sleep(0)
        self._view, self._rules = view, (policy, gateway)
        await self._look_up(snapshot.head.tenant, secrets)

    async def recheck_secrets(self, tenant: str) -> None:
        """They come and go without a new revision."""
        await self._look_up(tenant, self._users)

    async def _look_up(self, tenant: str, names: Iterable[str]) -> None:
        async def look_up(name: str) -> None:
            try:
                await asyncio.wait_for(self._outbound.secret(tenant, name), SECRET_SECONDS)
            except TimeoutError:
                self._missing[name] = f"the secret {name!r} was not read in time"
            except PinfoldError as error:
                self._missing[name] = str(error)
            else:
                self._missing.pop(name, None)

        await asyncio.gather(*map(look_up, names))

    def _forget(self, ref: str) -> None:
        self._unfit.pop(ref, None)
        if secret := self._secret_of.pop(ref, None):
            self._users[secret].remove(ref)
            if not self._users[secret]:
                del self._users[secret]
                self._missing.pop(secret, None)
