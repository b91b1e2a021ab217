"""Metrics and the access log.

Anyone may read the metrics, so no label names a route, a tool or a caller. The log does name
them, and holds no argument, result or token.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import structlog
from prometheus_client import (
    REGISTRY,
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    generate_latest,
)

from pinfold_reconciler.gateway.builtin.refusals import Refusal

_BUCKETS = (0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10, 60, 300)


@dataclass(slots=True)
class Visit:
    """What is known of one request; it fills as the request goes on."""

    started: float
    protocol: str
    route: str | None = None
    caller: str | None = None
    operation: str | None = None
    tool: str | None = None
    trace_id: str | None = None
    status: int = 499  # as proxies log a caller that hung up
    outcome: str = "abandoned"
    cause: str | None = None  # for operators alone: it may name the upstream

    def refused(self, refusal: Refusal) -> None:
        self.status, self.outcome = refusal.status, refusal.reason.name
        self.route = refusal.route or self.route
        self.operation = refusal.operation or self.operation
        self.tool = refusal.tool or self.tool
        self.cause = str(refusal.__cause__) if refusal.__cause__ else None


class Telemetry:
    def __init__(self, open_exchanges: Callable[[], int]) -> None:
        self._log = structlog.get_logger("pinfold.access").bind()
        self._registry = CollectorRegistry()
        requests = Counter(
            "pinfold_gateway_requests",
            "Requests, by whether they were passed or answered, or else why not",
            ["protocol", "outcome"],
            registry=self._registry,
        )
        seconds = Histogram(
            "pinfold_gateway_request_seconds",
            "From a request to the end of its answer",
            ["protocol"],
            buckets=_BUCKETS,
            registry=self._registry,
        )
        self._requests, self._seconds = cache(requests.labels), cache(seconds.labels)
        Gauge(
            "pinfold_gateway_open_exchanges",
            "Calls and streams that are open at upstreams",
            registry=self._registry,
        ).set_function(open_exchanges)

    def record(self, visit: Visit) -> None:
        seconds = time.monotonic() - visit.started
        self._requests(visit.protocol, visit.outcome).inc()
        self._seconds(visit.protocol).observe(seconds)
        self._log.info(
            "request",
            protocol=visit.protocol,
            route=visit.route,
            caller=visit.caller,
            operation=visit.operation,
            tool=visit.tool,
            status=visit.status,
            outcome=visit.outcome,
            cause=visit.cause,
            ms=round(seconds * 1000, 1),
            trace_id=visit.trace_id,
        )

    def exposition(self) -> bytes:
        return generate_latest(REGISTRY) + generate_latest(self._registry)
