"""Metrics and the access log.

Anyone may read the metrics, so no label names a route, a tool or a caller. The log does name
them, and holds no argument, result or token.
"""

import asyncio
import json
import logging
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache

import msgspec
import structlog
from aiohttp.http import HttpProcessingError
from prometheus_client import (
    REGISTRY,
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    generate_latest,
)

from pinfold_reconciler.gateway.builtin.core.refusals import Refusal

_BUCKETS = (0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10, 60, 300)


def _is_not_malformed_http(record: logging.LogRecord) -> bool:
    """aiohttp would log the offending line, which can be the one with the token."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))


server_log = logging.getLogger("pinfold.gateway")
server_log.addFilter(_is_not_malformed_http)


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
    ms: float = 0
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
        self._logs = structlog.get_logger().is_enabled_for(logging.INFO)
        self._unreported: list[Visit] = []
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
        if not self._unreported:
            asyncio.get_running_loop().call_soon(self._report)
        visit.ms = (time.monotonic() - visit.started) * 1000
        self._unreported.append(visit)

    def exposition(self) -> bytes:
        self._report()
        return generate_latest(REGISTRY) + generate_latest(self._registry)

    def _report(self) -> None:
        """Once the answers are on their way, and under load for many requests in one write."""
        visits, self._unreported = self._unreported, []
        for visit in visits:
            self._requests(visit.protocol, visit.outcome).inc()
            self._seconds(visit.protocol).observe(visit.ms / 1000)
        if visits and self._logs:
            now = datetime.now(UTC)
            sys.stderr.write("".join([_line(visit, now) for visit in visits]))


def _line(visit: Visit, now: datetime) -> str:
    """Shaped as our other log lines are. Their logger would cost a tenth of the whole call."""
    fields = {
        "protocol": visit.protocol,
        "route": visit.route,
        "caller": visit.caller,
        "operation": visit.operation,
        "tool": visit.tool,
        "status": visit.status,
        "outcome": visit.outcome,
        "cause": visit.cause,
        "ms": round(visit.ms, 1),
        "trace_id": visit.trace_id,
        "event": "request",
        "level": "info",
        "timestamp": now,
    }
    line = msgspec.json.encode(fields).decode()
    # ASCII alone, so that no name can disturb a terminal.
    return (line if line.isascii() else json.dumps(json.loads(line), separators=(",", ":"))) + "\n"
