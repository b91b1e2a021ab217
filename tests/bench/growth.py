"""The other jobs, at the usual size and ten times that. None may grow faster than its work."""

import gc
import re
import tempfile
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path, PurePath

import httpx
from yarl import URL

from pinfold.formats.cards import sign_card
from pinfold_reconciler.gateway import traefik
from pinfold_reconciler.gateway.agentgateway.render import Site, render
from pinfold_registry.entries.drift import probe_tenant
from pinfold_registry.signals import GC_THRESHOLD
from tests.bench import samples
from tests.bench.gateway import scene_of
from tests.bench.load import PATIENCE, fetch, loading, request
from tests.bench.registry import NAMED, PAGE
from tests.bench.rows import CONSTANT, FLAT, LINEAR, Row
from tests.bench.stage import SQLITE
from tests.bench.timing import in_turn, timed
from tests.support.embedded import EmbeddedRegistry

# Words and subjects have no index, so a search that finds little reads every entry.
PAGES = {
    "Search, a common word": (f"/v1/entries?q={samples.WORDS[0]}", CONSTANT),
    "Search, no match": ("/v1/entries?q=xylophone", LINEAR),
    "List by name": (f"/v1/entries?name={samples.name(0)}", CONSTANT),
    "Diff": ("/v1/entries/{digest}/diff", CONSTANT),
    "Audit, the newest page": ("/v1/audit?order=newest", CONSTANT),
    "Audit, one subject": (f"/v1/audit?subject=agent/{samples.name(0)}", LINEAR),
    "Console, review queue": ("/", CONSTANT),
    "Console, catalogue": ("/catalogue", CONSTANT),
    "Console, an entry": ("/entries/{digest}", CONSTANT),
    "Console, gateways": ("/gateways", CONSTANT),
    "Console, audit": ("/audit", CONSTANT),
}


async def measure(stage):
    scale = stage.scale
    sizes = scale.usual, scale.tenfold

    async def row(path, measures, goal, rounds=1 + scale.rounds // 4):
        usual, tenfold = await in_turn(rounds, *measures)
        return Row(path, tenfold, f"at {scale.usual:,}", usual, goal)

    for database in scale.databases:
        sites = [stage.sites(count)[database] for count in sizes]
        with ExitStack() as stack:
            visitors = [_visitor(stack, stage, site) for site in sites]
            for name, (page, goal) in PAGES.items():
                measures = [visit(page) for visit in visitors]
                yield await row(f"{name}, {database}", measures, goal, scale.rounds)
        first, last = await _first_and_last_page(sites[-1], scale)
        yield Row(f"List {PAGE}, the last page, {database}", last, "the first page", first, FLAT)
        yield await row(f"First full sync, {database}", map(_first_sync, sites), LINEAR)

        with ExitStack() as stack:
            tenants = [_with_routes(stack, stage, database, count) for count in sizes]
            listing = (timed(partial(t.runtime.get, "/v0.1/servers")) for t in tenants)
            yield await row(
                f"MCP Registry API, a page, {database}", listing, CONSTANT, scale.rounds
            )
            usual, tenfold = [await _probe_round(tenant) for tenant in tenants]
            versions = [await _many_versions(*each) for each in zip(tenants, sizes, strict=True)]
        path = f"Versions of one agent, submitted and approved, {database}"
        yield Row(path, versions[1], f"at {scale.usual:,}", versions[0], LINEAR)
        yield Row(f"A probe round, {database}", tenfold, f"at {scale.usual:,}", usual, LINEAR)

    scenes = [scene_of(stage.upstream, count) for count in sizes]
    with _collecting_as_a_gateway_does():
        yield await row("Rendering for Traefik", map(_for_traefik, scenes), LINEAR)
        yield await row("Rendering for agentgateway", map(_for_agentgateway, scenes), LINEAR)


@contextmanager
def _collecting_as_a_gateway_does():
    """Or each collection would walk the 100,000 cards that this process holds."""
    usual = gc.get_threshold()
    gc.freeze()
    gc.set_threshold(GC_THRESHOLD)
    try:
        yield
    finally:
        gc.set_threshold(*usual)
        gc.unfreeze()


def _visitor(stack, stage, site):
    """Signed in to the API and to the console. It gives a measure of each page."""
    token = site.admin["PINFOLD_TOKEN"]
    http = stack.enter_context(httpx.Client(base_url=site.admin["PINFOLD_URL"], timeout=PATIENCE))
    csrf = re.search('name="csrf" value="(.+?)"', http.get("/sign-in").text)[1]
    http.post("/sign-in", data={"csrf": csrf, "token": token})
    http.headers["Authorization"] = f"Bearer {token}"
    changed = sign_card(samples.card(0, "2.0.0"), stage.cards.key)
    digest = http.post("/v1/agents", json=changed).json()["digest"]
    return lambda page: timed(lambda: http.get(page.format(digest=digest)).raise_for_status())


async def _first_and_last_page(site, scale):
    url, token = site.admin["PINFOLD_URL"], site.admin["PINFOLD_TOKEN"]
    newest = await fetch(url, request(f"/v1/agents?limit={PAGE + 1}&order=newest", token))
    pages = [f"/v1/agents?limit={PAGE}&cursor={cursor}" for cursor in ("", newest["next"] or "")]
    measures = (loading(url, [request(page, token)], scale.usual // 4, NAMED) for page in pages)
    return await in_turn(scale.rounds, *measures)


def _first_sync(site):
    async def measure():
        with tempfile.TemporaryDirectory() as cache:
            registry = site.sdk(cache=cache)
            seconds = await timed(registry.__aenter__)()
            await registry.__aexit__()
        return seconds

    return measure


def _with_routes(stack, stage, database, count):
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    url = f"sqlite:///{folder / 'pinfold.db'}" if database == SQLITE else stage.new_database()
    registry = stack.enter_context(EmbeddedRegistry(url, folder))
    tenant = registry.new_tenant()
    tenant.new_gateway()
    routes = [samples.route(f"r{number}", stage.upstream) for number in range(count)]
    tenant.admin.post("/v1/batches", {"resources": [{"kind": "route", "body": r} for r in routes]})
    targets = [{"ref": f"route/{route['name']}"} for route in routes]
    tenant.approver.post("/v1/decisions", {"action": "approve", "targets": targets})
    return tenant


async def _probe_round(tenant):
    registry = tenant.registry
    probing = probe_tenant(registry.store, registry.outbound, tenant.name)
    seconds = await timed(partial(registry.run, probing))()
    status = tenant.admin.get("/v1/status")
    assert status["failing_probes"] == status["drifted"] == 0
    return seconds


async def _many_versions(tenant, count):
    tenant.approve(tenant.publish())
    tenant.set_policy(auto_approve_cards=True)
    cards = [{"kind": "agent", "body": tenant.card(version=f"2.0.{n}")} for n in range(count)]
    seconds = await timed(partial(tenant.publisher.post, "/v1/batches", {"resources": cards}))()
    assert tenant.admin.get("/v1/status")["pending"] == 0
    return seconds


def _for_traefik(scene):
    adapter = traefik.Traefik(Path("routes.yaml"), None, "http://127.0.0.1:8701", ["web"])
    return timed(lambda: traefik.encode(adapter.render(scene.plan())))


def _for_agentgateway(scene):
    site = Site(3000, URL("http://127.0.0.1:8701"), PurePath("secrets"))
    return timed(lambda: render(scene.plan(), site, {}, b"salt").encode())
