"""What an `a2a` route passes: the protocol's operations, over JSON-RPC or HTTP+JSON."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import msgspec
from yarl import URL

from pinfold.formats.canonical import Json
from pinfold.formats.cards import read_card
from pinfold.formats.mcp import Event, result_message
from pinfold_reconciler.gateway.builtin.core.messages import check_json, parse_message
from pinfold_reconciler.gateway.builtin.core.refusals import Reason, Refusal, RequestId, quoted
from pinfold_reconciler.gateway.builtin.core.routes import Route
from pinfold_reconciler.gateway.builtin.core.rules import Rules
from pinfold_reconciler.gateway.builtin.core.verdicts import (
    Answer,
    Forward,
    Request,
    check_http_method,
    passed_headers,
)

_SUBSCRIPTIONS = {"SubscribeToTask", "tasks/resubscribe"}
_METHODS = _SUBSCRIPTIONS | {
    *("SendMessage", "SendStreamingMessage", "GetTask", "ListTasks", "CancelTask"),
    *(f"{verb}TaskPushNotificationConfig" for verb in ("Create", "Get", "Delete")),
    "ListTaskPushNotificationConfigs",
    # The same in version 0.3
    *("message/send", "message/stream", "tasks/get", "tasks/cancel"),
    *(f"tasks/pushNotificationConfig/{verb}" for verb in ("set", "get", "list", "delete")),
}
_ID = r"[\w~-][\w.~-]{0,255}"  # no escape, separator or dot segment
_RESOURCE = re.compile(
    rf"(?:/(?P<tenant>{_ID}))??(?:/v1)?(?P<operation>/(?:message:(?:send|stream)|tasks(?:/{_ID}"
    rf"(?::cancel|:subscribe|/pushNotificationConfigs(?:/{_ID})?)?)?))",
    re.ASCII,
)
_CARDS = ("/.well-known/agent-card.json", "/.well-known/agent.json", "/extendedAgentCard")
_QUERY = {
    *("a2a-version", "contextid", "historylength", "includeartifacts", "pagesize", "pagetoken"),
    *("status", "statustimestampafter"),
}
_EXTENSIONS = ("A2A-Extensions", "X-A2A-Extensions")
_HEADERS = ("Accept", "A2A-Version", *_EXTENSIONS)
_BINDINGS = ("JSONRPC", "HTTP+JSON")


def decide(rules: Rules, route: Route, request: Request) -> Forward | Answer:
    path = request.target.path
    if path in _CARDS and request.method == "GET":
        return Answer(route, "card", msgspec.json.encode(_card(rules, route, request)))
    if path in ("", "/"):
        return _json_rpc(rules, route, request)
    resource = _RESOURCE.fullmatch(path)
    if not resource or (resource["tenant"] and resource["tenant"] not in _tenants(rules, route)):
        raise Refusal(Reason.unknown_path, f"{quoted(path)} is not an A2A operation")
    check_http_method(request.method, "GET", "POST", "DELETE")
    if request.body:
        check_json(request.headers, request.body)
    upstream = route.upstream
    url = upstream.with_path(upstream.raw_path.rstrip("/") + path, encoded=True, keep_query=True)
    for name, value in parse_qsl(request.query):
        if name.lower().replace("_", "") in _QUERY and name not in url.query:
            url = url.extend_query({name: value})
    operation = re.sub(
        "(tasks|Configs)/[^/:]+", r"\1/{id}", f"{request.method} {resource['operation']}"
    )
    return _forward(route, request, url, operation, None, path.endswith(":subscribe"))


def _json_rpc(rules: Rules, route: Route, request: Request) -> Forward | Answer:
    check_http_method(request.method, "POST")
    message = parse_message(request.headers, request.body)
    method, request_id = message.method, message.request_id
    if method == "GetExtendedAgentCard":
        return Answer(route, "card", result_message(request_id, _card(rules, route, request)))
    if method not in _METHODS:
        raise Refusal(Reason.method, f"the gateway does not pass the method {quoted(method)}")
    return _forward(route, request, route.upstream, method, request_id, method in _SUBSCRIPTIONS)


def _forward(
    route: Route, request: Request, url: URL, operation: str, id: RequestId, listening: bool
) -> Forward:
    headers = passed_headers(request, _HEADERS)
    return Forward(
        route, operation, url, headers, request.body, _Replies(route), id, listening=listening
    )


def _card(rules: Rules, route: Route, request: Request) -> Json | msgspec.Raw:
    """The approved card, with this route as its one address.

    A card that already says so keeps its signatures. Any other would send clients around us.
    """
    signed = bytes(rules.card(route).card)
    content, here = _content(signed), rules.url + request.target.route_path
    interfaces = content["supportedInterfaces"]
    if all(interface["url"].rstrip("/") == here for interface in interfaces):
        return msgspec.Raw(signed)
    offered = [i for i in interfaces if i["protocolBinding"] in _BINDINGS]
    # The upstream is often an inner name for the card's public host, with the same paths.
    at_path = [i for i in offered if _path(i["url"]) == _path(route.spec.upstream)]
    carried = [
        i for i in at_path if i["url"].rstrip("/") == route.spec.upstream.rstrip("/")
    ] or at_path
    return content | {"supportedInterfaces": [i | {"url": here} for i in carried or offered[:1]]}


def _path(url: str) -> str:
    return urlsplit(url).path.rstrip("/")


def _tenants(rules: Rules, route: Route) -> set[str | None]:
    """One server can host many agents, each under its tenant's name. We carry one of them."""
    return {i.get("tenant") for i in _content(bytes(rules.card(route).card))["supportedInterfaces"]}


@lru_cache(maxsize=64)
def _content(signed: bytes) -> Json:
    return read_card(msgspec.json.decode(signed)).content


class _Replies:
    """An agent's answers are its results, so they pass; only errors lose its address."""

    def __init__(self, route: Route) -> None:
        self.finished = False
        self.declined: list[bytes] = []
        self._route = route

    def headers(self, upstream: Mapping[str, str]) -> dict[str, str]:
        return {name: upstream[name] for name in _EXTENSIONS if name in upstream}

    def body(self, status: int, data: bytes) -> bytes | None:
        if not data and status < 300:
            return data
        try:
            members = msgspec.json.decode(data, type=dict[str, msgspec.Raw])
            if status < 300 and "error" not in members:
                return data
            document: Any = msgspec.json.decode(data)
            return msgspec.json.encode(self._route.masked(document))
        except (ValueError, RecursionError):
            return None

    def event(self, event: Event) -> Event | None:
        data = self.body(200, event.data or b"")
        return Event(data, b"error" if event.name == b"error" else None) if data else None

    def is_cut_short(self) -> bool:
        return False

    def last_event(self, refusal: Refusal) -> Event:
        return Event(refusal.encode(), b"error")
