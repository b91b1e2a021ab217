"""Health, readiness and metrics. These need no token, so they never name a tenant."""

import asyncio
from collections.abc import Iterator

from litestar import Response, get, route
from prometheus_client import CONTENT_TYPE_LATEST, REGISTRY, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from pinfold.errors import UnavailableError
from pinfold.formats.api import Status
from pinfold_registry.snapshots.roots import check_signing
from pinfold_registry.web.services import AnyRequest, Services

READY_SECONDS = 3


@route("/healthz", http_method=["GET", "HEAD"])
async def healthz() -> str:
    return "ok\n"


@route("/readyz", http_method=["GET", "HEAD"])
async def readyz(request: AnyRequest) -> str:
    services = Services.of(request)
    store = services.store
    if not services.ready():
        raise UnavailableError("starting")
    try:
        async with asyncio.timeout(READY_SECONDS):
            await store.read(check_signing, store.keyring)
    except TimeoutError:
        raise UnavailableError("the database does not answer") from None
    return "ok\n"


@get("/metrics")
async def metrics(request: AnyRequest) -> Response[bytes]:
    statuses = await Services.of(request).statuses.ask(None)
    text = generate_latest(REGISTRY) + generate_latest(Totals(statuses))
    return Response(text, headers={"content-type": CONTENT_TYPE_LATEST})


class Totals(Collector):
    def __init__(self, statuses: list[Status]) -> None:
        self._statuses = statuses

    def collect(self) -> Iterator[GaugeMetricFamily]:
        every = self._statuses
        gateways = [gateway for status in every for gateway in status.gateways]
        live = [instance for gateway in gateways for instance in gateway.instances]
        ages = [(s.now - s.oldest_event_at).total_seconds() for s in every if s.oldest_event_at]
        for name, meaning, value in (
            ("outbox_events", "Events not yet published", sum(s.outbox for s in every)),
            ("outbox_oldest_event_seconds", "The oldest one's age", max(ages, default=0)),
            ("pending_reviews", "Entries that wait for a decision", sum(s.pending for s in every)),
            ("drifted_entries", "Entries whose upstream changed", sum(s.drifted for s in every)),
            ("failing_probes", "Entries whose probe fails", sum(s.failing_probes for s in every)),
            ("expired_cards", "Approved cards that expired", sum(s.expired for s in every)),
            ("expiring_cards", "Those that do within a week", sum(s.expiring for s in every)),
            ("forked_tenants", "Tenants that need `recover`", sum(s.forked for s in every)),
            ("gateway_instances", "Gateway instances that report", len(live)),
            ("gateway_lag_revisions", "The furthest behind", max((i.lag for i in live), default=0)),
            (
                "silent_gateways",
                "Gateways with no instance",
                sum(not g.instances for g in gateways),
            ),
        ):
            yield GaugeMetricFamily(f"pinfold_{name}", meaning, value)
