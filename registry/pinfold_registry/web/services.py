"""What handlers work with."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Concatenate, ParamSpec, TypeVar

from litestar import Request
from sqlalchemy import Connection

from pinfold.formats.api import Identity, Status
from pinfold.formats.tokens import bearer
from pinfold_registry.access.authentication import Authenticator
from pinfold_registry.access.tokens import Holder, check_still_held
from pinfold_registry.outbound.client import Outbound
from pinfold_registry.outbound.jwts import JwtVerifier
from pinfold_registry.snapshots.feed import Feed, Feeds
from pinfold_registry.status import every_status
from pinfold_registry.storage.commit import Commit
from pinfold_registry.storage.store import Store
from pinfold_registry.storage.together import Together

P = ParamSpec("P")
T = TypeVar("T")

AnyRequest = Request[Any, Any, Any]


@dataclass(frozen=True)
class Services:
    store: Store
    outbound: Outbound
    jwts: JwtVerifier
    authenticator: Authenticator
    feeds: Feeds
    ready: Callable[[], bool]

    @cached_property
    def statuses(self) -> Together[None, list[Status]]:
        """Anyone may ask for metrics, so however many do, they take one database thread."""

        async def read(_: list[None]) -> dict[None, list[Status]]:
            return {None: await self.store.read(every_status)}

        return Together(read)

    @staticmethod
    def of(request: AnyRequest) -> "Services":
        services: Services = request.app.state["services"]
        return services


@dataclass(frozen=True, slots=True)
class Call:
    """An authenticated request. Its reads and writes are for the credential's tenant only."""

    services: Services
    request: AnyRequest
    holder: Holder

    @property
    def actor(self) -> Identity:
        return self.holder.actor

    @property
    def revision_id(self) -> str:
        return self.holder.revision_id

    @property
    def feed(self) -> Feed:
        return self.services.feeds[self.actor.tenant]

    async def read(
        self, query: Callable[Concatenate[Connection, str, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        return await self.services.store.read(query, self.actor.tenant, *args, **kwargs)

    async def write(self, change: Callable[[Commit], T], *, dry_run: bool = False) -> T:
        result, _ = await self.commit(change, dry_run=dry_run)
        return result

    async def commit(
        self, change: Callable[[Commit], T], *, dry_run: bool = False
    ) -> tuple[T, int]:
        """As `write`, and also gives the revision from which the change is in force."""

        def permitted(commit: Commit) -> T:
            check_still_held(commit, self.holder)
            return change(commit)

        return await self.services.store.write(self.actor, permitted, dry_run=dry_run)


def bearer_token(request: AnyRequest) -> str:
    return bearer(request.headers.get("authorization", ""))
