"""What goes into the decision, and what comes out of it besides a refusal."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from multidict import MultiMapping
from yarl import URL

from pinfold.formats.mcp import Event
from pinfold_reconciler.gateway.builtin.core.refusals import Reason, Refusal, RequestId
from pinfold_reconciler.gateway.builtin.core.routes import Route

_TRACEPARENT = re.compile(r"[0-9a-f]{2}-([0-9a-f]{32})-[0-9a-f]{16}-[0-9a-f]{2}(?:-[!-~]*)?")


class Target(NamedTuple):
    protocol: str
    name: str
    version: str | None
    path: str  # what follows the route in the URL, still encoded

    @property
    def ref(self) -> str:
        return f"{self.name}@{self.version}" if self.version else self.name

    @property
    def route_path(self) -> str:
        return f"/{self.protocol}/{self.ref}"


@dataclass(slots=True)
class Request:
    method: str
    target: Target
    query: str
    headers: MultiMapping[str]
    body: bytes


class Replies(Protocol):
    """Turns what the upstream says to one request into what the caller may hear."""

    finished: bool  # the answer has passed, so the stream may end
    declined: list[bytes]  # our refusals of the upstream's own requests, to be sent to it

    def headers(self, upstream: Mapping[str, str]) -> dict[str, str]: ...

    def body(self, status: int, data: bytes) -> bytes | None:
        """None if the body is not one that the protocol knows."""

    def event(self, event: Event) -> Event | None: ...

    def is_cut_short(self) -> bool:
        """Whether a stream that ended now would leave the caller waiting."""

    def last_event(self, refusal: Refusal) -> Event: ...


@dataclass(slots=True)
class Answer:
    route: Route
    operation: str
    body: bytes


@dataclass(slots=True)
class Forward:
    route: Route
    operation: str  # from a fixed set, so fit for a log
    url: URL
    headers: dict[str, str]
    body: bytes
    replies: Replies
    request_id: RequestId
    listening: bool = False  # a stream with no end of its own
    upkeep: bool = False  # a handshake, ping or notification, rather than a call
    tool: str | None = None


def check_http_method(method: str, *allowed: str) -> None:
    if method not in allowed:
        listed = ", ".join(allowed)
        raise Refusal(Reason.http_method, f"this path takes {listed}", headers={"Allow": listed})


def trace_id(headers: MultiMapping[str]) -> str | None:
    match = _TRACEPARENT.fullmatch(headers.get("traceparent", ""))
    return match[1] if match else None


def passed_headers(request: Request, names: Iterable[str]) -> dict[str, str]:
    """No header goes upstream unless it is named, so none carries a token or a cookie there."""
    given = request.headers
    if "traceparent" in given and trace_id(given):
        names = (*names, "traceparent", "tracestate")
    headers = {"Content-Type": "application/json"} if request.body else {}
    for name in names:
        if name in given and (value := ", ".join(given.getall(name))).isascii():
            headers[name] = value
    return headers
