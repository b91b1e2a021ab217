"""Each page of the console and the catalogue, with 10,000 entries and with a tenth of that.

    python -m tests.bench.console [DATABASE_URL]

Half of the entries are routes and half are agents; nine in ten are approved.
"""

import statistics
import sys
import time

import psutil

from pinfold.formats.api import Applied
from pinfold.formats.cards import sign_card
from pinfold_reconciler.demo.cards import trip_planner
from tests.console.browsing import Visitor
from tests.support import free_port
from tests.support.deployments import Dev
from tests.support.embedded import route

SIZES = (1_000, 10_000)
REQUESTS = 25
UPSTREAM = f"http://127.0.0.1:{free_port()}/mcp"  # nothing listens there, and no page calls it


def resource(dev, number):
    name, words = f"entry-{number}", f"Number {number}. " + "Books trips and hotels. " * 40
    if number % 2:
        tools = ("echo", "get_booking", "cancel_booking")
        body = route(name, tools, description=words, upstream=UPSTREAM)
        return {"kind": "route", "body": body}
    card = trip_planner("https://agents.example.com/", name=name) | {"description": words}
    return {"kind": "agent", "body": sign_card(card, dev.key)}


def grow(dev, start, end):
    """Returns a pending entry and an approved one."""
    batch = {"resources": [resource(dev, number) for number in range(start, end)]}
    entries = dev.api.post("/v1/batches", batch, Applied).items
    pending, approved = entries[: len(entries) // 10], entries[len(entries) // 10 :]
    dev.approve(*approved)
    return pending[-1], approved[-1]


def pages(pending, approved):
    return {
        "Review queue": "/",
        "Catalogue": "/catalogue",
        "Catalogue, last page": "/catalogue?cursor=51",
        "Search, many hits": "/catalogue?q=hotels",
        "Search, no hit": "/catalogue?q=zeppelin",
        "Pending entry, with its diff": f"/entries/{pending.digest}",
        "Approved entry": f"/entries/{approved.digest}",
        "Gateways": "/gateways",
        "Audit": "/audit",
        "Audit, one subject": "/audit?subject=agent/entry-2",
        "API reference": "/docs",
        "MCP servers, 100": "/v0.1/servers",
        "MCP servers, no hit": "/v0.1/servers?search=zeppelin",
        "One MCP server": "/v0.1/servers/pinfold.dev%2Fentry-999/versions/latest",
        "Agent card": "/agents/entry-998/.well-known/agent-card.json",
        "JWKS": "/.well-known/jwks.json",
    }


def measure(visitor, server, path):
    """The median wait and the server's CPU time, in milliseconds a request."""
    visitor.get(path).raise_for_status()
    waits, before = [], sum(server.cpu_times()[:2])
    for _ in range(REQUESTS):
        start = time.perf_counter()
        visitor.get(path).raise_for_status()
        waits.append(time.perf_counter() - start)
    cpu = (sum(server.cpu_times()[:2]) - before) / REQUESTS
    return f"{1e3 * statistics.median(waits):.1f} ({1e3 * cpu:.1f})"


def main(*database_url):
    options = ["--probe-interval", "1d", *(f"--database-url={url}" for url in database_url)]
    rows = {}
    with Dev(*options) as dev, Visitor(dev.url) as visitor:
        token = dev.admin["PINFOLD_TOKEN"]
        visitor.sign_in(token)
        visitor.headers["authorization"] = f"Bearer {token}"
        for start, end in zip((0, *SIZES), SIZES, strict=False):
            for label, path in pages(*grow(dev, start, end)).items():
                rows.setdefault(label, []).append(measure(visitor, psutil.Process(dev.pid), path))
    print(f"{'Median ms (server CPU ms)':32}", *(f"{size:>16,}" for size in SIZES))
    for label, cells in rows.items():
        print(f"{label:32}", *(f"{cell:>16}" for cell in cells))


if __name__ == "__main__":
    main(*sys.argv[1:])
