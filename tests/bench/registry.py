"""The REST API. Reads go 16 at a time; the peer gets 1 or 16, whichever suits it better."""

import tempfile
from pathlib import Path
from typing import NamedTuple

import msgspec

from pinfold.formats.api import Entry
from tests.bench import peer, samples
from tests.bench.load import AT_ONCE, fetch, loading, request
from tests.bench.rows import Row, ahead, rate
from tests.bench.timing import in_turn, timed

PAGE = 50
NAMED = b'"agent-'


class Costs(NamedTuple):
    publish: float | None = None
    get: float | None = None
    page: float | None = None


async def measure(stage):
    scale = stage.scale
    for database in scale.databases:
        theirs = await _peer(stage, database) if scale.with_peer else Costs()
        ours = await _ours(stage, database)
        yield Row(f"Get one card, {database}", ours.get, peer.NAME, theirs.get, ahead(20), rate)
        yield Row(f"List {PAGE}, {database}", ours.page, peer.NAME, theirs.page, ahead(20), rate)
        path = f"Publish one at a time, {database}"
        yield Row(path, ours.publish, peer.NAME, theirs.publish, ahead(5), rate)
        # The peer has no bulk form for agents.
        path, each = (
            f"`apply` of {scale.tenfold:,} cards, {database}",
            await _apply(stage, database),
        )
        yield Row(path, each, f"{peer.NAME}, one at a time", theirs.publish, ahead(20), rate)


async def _ours(stage, database):
    count = stage.scale.usual
    with stage.new_site(database) as site:
        stage.trust(site)
        url, token = site.admin["PINFOLD_URL"], site.admin["PINFOLD_TOKEN"]
        posts = [request("/v1/agents", token, msgspec.Raw(c)) for c in stage.cards.first(count)]
        publish = await loading(url, posts, count, NAMED, 1)()
        site.approve(*site.api.items("/v1/agents", Entry))
        gets = [request(f"/v1/agents/{samples.name(number)}", token) for number in range(count)]
        pages = [request(f"/v1/agents?limit={PAGE}", token)]
        reads = loading(url, gets, count, NAMED), loading(url, pages, count // 2, NAMED)
        return Costs(publish, *await in_turn(stage.scale.rounds, *reads))


async def _peer(stage, database):
    count = stage.scale.usual
    with stage.new_peer(database) as server:
        url, token = server.url, server.token
        posts = [server.registration(samples.card(number)) for number in range(count)]
        publish = await loading(url, posts, count, NAMED, 1)()
        agents = await fetch(url, request(f"/v1/a2a?limit={PAGE}", token))
        gets = [request(f"/v1/a2a/{agent['id']}", token) for agent in agents]
        pages = [request(f"/v1/a2a?limit={PAGE}", token)]
        costs = [
            min(await in_turn(3, *(loading(url, r, 2 * AT_ONCE, NAMED, n) for n in (1, AT_ONCE))))
            for r in (gets, pages)
        ]
        return Costs(publish, *costs)


async def _apply(stage, database):
    """The whole command, from a folder of files."""
    count = stage.scale.tenfold
    with stage.new_site(database) as site, tempfile.TemporaryDirectory() as folder:
        stage.trust(site)
        for number, card in enumerate(stage.cards.first(count)):
            (Path(folder) / f"{number}.json").write_bytes(card)
        seconds = await timed(lambda: site.cli("apply", "-f", folder), count)()
        assert site.status().pending == count
        return seconds
