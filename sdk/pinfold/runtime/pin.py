"""One run's fixed view of the registry."""

from collections.abc import Hashable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING

from pinfold.errors import (
    NotFoundError,
    NotPermittedError,
    PinfoldError,
    RevokedError,
)
from pinfold.formats.names import permits
from pinfold.formats.records import revocation_key
from pinfold.formats.snapshot import Snapshot
from pinfold.runtime.exported import Exported
from pinfold.runtime.feed import Feed
from pinfold.runtime.lookups.catalog import Answer, Catalog, withheld
from pinfold.runtime.lookups.guard import mismatch, name_set
from pinfold.runtime.route import Route
from pinfold.runtime.waiting import imported

if TYPE_CHECKING:
    from a2a.client import Client, ClientCallInterceptor, ClientConfig
    from a2a.types import AgentCard

    from pinfold.runtime.toolset import Credential, Toolset

Attributes = dict[str, str | int | bool]


@dataclass(slots=True)
class Match:
    """An agent that a pin found. `card` is the caller's own copy."""

    card: "AgentCard"
    name: str
    version: str
    fingerprint: str
    digest: str
    revision: int
    stale: bool

    @property
    def attributes(self) -> Attributes:
        """For a tracing span or a log line."""
        return {
            "gen_ai.agent.name": self.name,
            "pinfold.agent.version": self.version,
            "pinfold.agent.fingerprint": self.fingerprint,
            "pinfold.revision": self.revision,
            "pinfold.stale": self.stale,
        }


class Pin:
    """Gives the same answers for as long as it lives, without I/O, unless one is revoked.

    Get one from `Registry.pin`. Tasks and threads may share it.
    """

    __slots__ = ("_agents", "_at", "_catalog", "_feed", "_routes", "stale")

    def __init__(
        self,
        feed: Feed,
        catalog: Catalog,
        at: float,
        stale: bool,
        agents: frozenset[str] | None = None,
        routes: frozenset[str] | None = None,
    ) -> None:
        self._feed = feed
        self._catalog = catalog
        self._at = at  # signatures must be unexpired then, and may expire during the run
        self._agents = agents
        self._routes = routes
        self.stale = stale  # whether it was taken out of touch with the registry

    def __repr__(self) -> str:
        return f"<Pin of {self.tenant} at revision {self.revision}>"

    @property
    def tenant(self) -> str:
        return self._catalog.snapshot.head.tenant

    @property
    def revision(self) -> int:
        return self._catalog.snapshot.head.revision

    @property
    def attributes(self) -> Attributes:
        """For a tracing span or a log line."""
        return {
            "pinfold.tenant": self.tenant,
            "pinfold.epoch": self._catalog.snapshot.head.epoch,
            "pinfold.revision": self.revision,
            "pinfold.stale": self.stale,
        }

    async def resolve(
        self, name: str, version: str | None = None, *, fingerprint: str | None = None
    ) -> "AgentCard":
        """The highest approved version that fits `version`, such as `2`, `2.1.0` or `>=2.1`."""
        if not self._catalog.answers:
            await imported("a2a.types")
        answer = self._resolve(name, version)
        if fingerprint is not None and fingerprint != answer.listed.entry.fingerprint:
            raise mismatch(name)
        return answer.proven.card()

    def find(
        self,
        *,
        skill: str | None = None,
        tag: str | None = None,
        version: str | None = None,
        name: str | None = None,
    ) -> Match:
        """The agent that fits every term: the newest version wins, then the first name."""
        if name is not None:
            found = self._resolve(name, version)
            if skill is None and tag is None:
                return self._match(found)
        within = self._agents if name is None else frozenset([name])
        answer = self._known((skill, tag, version, within))
        answer = answer or self._catalog.find(skill, tag, version, within, self._at)
        return self._match(self._unrevoked(answer))

    def find_all(
        self,
        *,
        skill: str | None = None,
        tag: str | None = None,
        version: str | None = None,
        limit: int | None = None,
    ) -> list[Match]:
        """The best version of each agent that fits, in `find`'s order, less what is revoked."""
        candidates = self._catalog.candidates(skill, tag, version, self._agents)
        answers = self._catalog.standing(candidates, self._live, self._at)
        return [self._match(answer) for answer in islice(answers, limit)]

    def route(self, name: str) -> Route:
        """The route's pinned version, at the first gateway by name that serves it."""
        patterns = self._catalog.guard.routes
        narrowed_out = self._routes is not None and name not in self._routes
        if narrowed_out or (patterns is not None and not permits(patterns, name)):
            raise withheld("route", name)
        route = self._catalog.route(name)
        self._check_route(route)
        return route

    def routes(self) -> list[Route]:
        """Every route that `route` would give, by name."""
        return list(self._served_routes())

    def toolset(
        self,
        *names: str,
        optional: Iterable[str] = (),
        credential: "Credential | None" = None,
        timeout: float = 60.0,
    ) -> "Toolset":
        """The approved tools of the named MCP routes, or of them all. Use it with `async with`."""
        routes = [self.route(name) for name in dict.fromkeys(names)]
        skipped: dict[str, PinfoldError] = {}
        extra = name_set(optional, "optional") or frozenset()
        for name in sorted(extra.difference(names)):
            try:
                routes.append(self.route(name))
            except (NotFoundError, NotPermittedError, RevokedError) as error:
                skipped[name] = error
        if not names and not extra:
            routes = [route for route in self._served_routes() if route.protocol == "mcp"]
        return self._toolset_type()(
            routes,
            token=lambda: self._feed.token,
            check=self._check_route,
            skipped=skipped,
            credential=credential,
            timeout=timeout,
        )

    async def a2a_client(
        self,
        name: str,
        version: str | None = None,
        *,
        config: "ClientConfig | None" = None,
        interceptors: "Iterable[ClientCallInterceptor]" = (),
    ) -> "Client":
        """The official client, through the agent's route if it has one. Close it when done."""
        await imported("pinfold.runtime.calls.a2a_client")
        from pinfold.runtime.calls.a2a_client import connect

        answer, route = self._resolve(name, version), self._carrier(name)

        def admit() -> dict[str, str]:
            self._unrevoked(answer)
            if route is None:
                return {}
            self._check_route(route)
            return {"Authorization": f"Bearer {self._feed.token}", **route.headers}

        return await connect(answer.proven.card(), route, admit, config, list(interceptors))

    def narrow(
        self, *, agents: Iterable[str] | None = None, routes: Iterable[str] | None = None
    ) -> "Pin":
        """A pin that sees only these names, and no more than this one. None changes nothing."""
        agents = _shrunk(self._agents, name_set(agents, "agents"))
        routes = _shrunk(self._routes, name_set(routes, "routes"))
        return type(self)(self._feed, self._catalog, self._at, self.stale, agents, routes)

    def export(self) -> str:
        """A short string from which `Registry.restore` makes this pin again. It is no secret."""
        snapshot = self._catalog.snapshot
        self._feed.keep(snapshot)
        agents, routes = (None if s is None else sorted(s) for s in (self._agents, self._routes))
        revision = bytes.fromhex(snapshot.id.removeprefix("sha256:"))
        return str(Exported(revision, self._at, agents, routes))

    @property
    def _live(self) -> Snapshot:
        return self._feed.snapshot or self._catalog.snapshot

    def _resolve(self, name: str, version: str | None) -> Answer:
        if self._agents is not None and name not in self._agents:
            raise withheld("agent", name)
        answer = self._known((name, version)) or self._catalog.resolve(name, version, self._at)
        return self._unrevoked(answer)

    def _known(self, question: Hashable) -> Answer | None:
        answer = self._catalog.answers.get(question)
        return answer if answer and self._at < answer.proven.expires_at else None

    def _unrevoked(self, answer: Answer) -> Answer:
        if answer.cleared() is not self._feed.snapshot:
            self._catalog.check(answer, self._live, self._at)
        return answer

    def _check_route(self, route: Route) -> None:
        if self._live.is_revoked(revocation_key("route", route.name, route.digest)):
            raise RevokedError(f"route/{route.name}@{route.version} was revoked")

    def _carrier(self, agent: str) -> Route | None:
        """The route through which the agent must be called, or None if it never had one."""
        catalog = self._catalog
        if not catalog.carriers(agent):  # one that came after the pin must not be bypassed either
            catalog = Catalog(self._live, catalog.guard)
        errors = []
        for name in catalog.carriers(agent):
            try:
                route = catalog.route(name, agent=agent)
                self._check_route(route)
                return route
            except (NotFoundError, RevokedError) as error:
                errors.append(type(error)(f"{agent!r} is called through a gateway, but {error}"))
        if errors:
            raise errors[0]
        return None

    def _toolset_type(self) -> "type[Toolset]":
        from pinfold.runtime.toolset import Toolset  # it is slow to import

        return Toolset

    def _served_routes(self) -> Iterator[Route]:
        for name in self._catalog.route_names() if self._routes is None else sorted(self._routes):
            with suppress(PinfoldError):
                yield self.route(name)

    def _match(self, answer: Answer) -> Match:
        entry = answer.listed.entry
        return Match(
            answer.proven.card(),
            entry.name,
            entry.card_version,
            entry.fingerprint,
            entry.digest,
            self.revision,
            self.stale,
        )


def _shrunk(held: frozenset[str] | None, wanted: frozenset[str] | None) -> frozenset[str] | None:
    if held is None or wanted is None:
        return wanted if held is None else held
    return held & wanted
