"""What the groups share: the sizes, and the servers, which start when first asked for."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property

from msgspec import Raw

from pinfold.formats.api import Applied, PublisherKey
from pinfold.formats.limits import SERVED_ENTRIES
from tests.bench import floors, peer
from tests.bench.samples import Cards
from tests.support.deployments import Cluster, Dev
from tests.support.servers import Postgres
from tests.support.waiting import eventually

SQLITE, POSTGRESQL = "SQLite", "PostgreSQL"
SETTINGS = {"PINFOLD_RATE_LIMIT": "100000000"}  # still counted, but one token sends all the load
BATCH = 5_000


@dataclass(frozen=True)
class Scale:
    few: int = 100
    usual: int = 1_000
    tenfold: int = 10_000
    most: int = 100_000
    rounds: int = 9
    databases: tuple[str, ...] = (SQLITE, POSTGRESQL)
    with_peer: bool = peer.PYTHON.exists()


class Stage(ExitStack):
    def __init__(self, scale):
        super().__init__()
        self.scale = scale
        self.cards = Cards()
        self._sites = {}

    @cached_property
    def postgres(self):
        return self.enter_context(Postgres(durable=True, max_connections=300))

    @cached_property
    def upstream(self):
        return f"{self.enter_context(floors.start(floors.mcp_server)).url}/mcp"

    def new_database(self):
        return self.postgres.url(self.postgres.create_database())

    def new_site(self, database):
        """To enter: `pinfold dev` on SQLite, or the production processes with NATS."""
        if database == SQLITE:
            return Dev(env=SETTINGS)
        return Cluster(postgres=self.postgres, env=SETTINGS)

    def new_peer(self, database):
        return peer.Peer(None if database == SQLITE else self.new_database())

    def sites(self, count):
        """For each database, a shared site that serves `count` cards."""
        if count not in self._sites:
            sites = {d: self.enter_context(self.new_site(d)) for d in self.scale.databases}
            cards = self.cards.first(min(count, SERVED_ENTRIES - 1))  # with room for one change
            with ThreadPoolExecutor() as pool:
                list(pool.map(lambda site: self._fill(site, cards), sites.values()))
            self._sites[count] = sites
        return self._sites[count]

    def site(self, count):
        """For a path that no database is on."""
        return self.sites(count)[self.scale.databases[0]]

    def trust(self, site):
        site.api.post(
            "/v1/keys", {"jwk": self.cards.key.public_key.jwk, "names": ["*"]}, PublisherKey
        )

    def _fill(self, site, cards):
        self.trust(site)
        settle(site, site.approve(*submit(site, "agent", map(Raw, cards))))
        # What a bulk load leaves to do must not fall into the next measurement.
        if isinstance(site, Cluster):
            self.postgres.execute("VACUUM ANALYZE", site.database)
            self.postgres.execute("CHECKPOINT")
        os.sync()


def submit(site, kind, bodies):
    resources, entries = [{"kind": kind, "body": body} for body in bodies], []
    for start in range(0, len(resources), BATCH):
        batch = {"resources": resources[start : start + BATCH]}
        entries += site.api.post("/v1/batches", batch, Applied).items
    return entries


def settle(site, revision):
    """Waits until the site's gateway serves the revision, and has saved it."""

    def is_served():
        return any(i.revision >= revision for g in site.status().gateways for i in g.instances)

    eventually(is_served, timeout=300)
