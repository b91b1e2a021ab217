"""What a caller may hear from an MCP upstream.

Results pass. What describes the server comes from the snapshot instead. Each message is written
anew from what we read of it, so that a client cannot read it another way.
"""

from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import UNSET, Raw, Struct, UnsetType

from pinfold.formats import mcp as wire
from pinfold.formats.canonical import Json
from pinfold.formats.mcp import Event
from pinfold_reconciler.gateway.builtin.core.callers import Caller
from pinfold_reconciler.gateway.builtin.core.refusals import Refusal, RequestId
from pinfold_reconciler.gateway.builtin.core.routes import Route
from pinfold_reconciler.gateway.builtin.core.seals import Seals

# These ask the client or its user, never its model.
_QUESTIONS = {"ping", "roots/list", "elicitation/create"}
# Not tools/list_changed: the list that callers see does not change when the upstream's does.
_NOTIFICATIONS = {
    "notifications/cancelled": None,
    "notifications/elicitation/complete": None,
    "notifications/message": None,
    "notifications/progress": None,
    "notifications/subscriptions/acknowledged": None,
    "notifications/prompts/list_changed": "prompts",
    "notifications/resources/list_changed": "resources",
    "notifications/resources/updated": "resources",
}
_HANDSHAKES = ("initialize", "server/discover")
_OUR_CODES = set(wire.REFUSAL_CODES.values()) - {wire.INVALID_PARAMS}
_MAX_ID_BYTES = 1024


class _Message(Struct, omit_defaults=True):
    jsonrpc: str
    id: RequestId | UnsetType = UNSET
    method: str | None = None
    params: dict[str, Raw] | None = None
    result: dict[str, Raw] | None = None
    error: wire.Failure | None = None


class _Question(Struct):
    method: str


class _Handshake(Struct, rename="camel"):
    protocol_version: str = ""
    supported_versions: list[str] = []
    capabilities: Json = {}


_decode = msgspec.json.Decoder(_Message).decode
_decode_members = msgspec.json.Decoder(dict[str, Raw] | None).decode
_decode_questions = msgspec.json.Decoder(dict[str, _Question] | None).decode


def opens(route: Route, feature: str) -> bool:
    spec = route.spec
    return (feature == "resources" and spec.resources) or (feature == "prompts" and spec.prompts)


def stateless_members(route: Route) -> Json:
    """What the newest revision asks of a list. Ours depends on the caller, and can change."""
    meta = {wire.SERVER_META: _server_info(route)}
    return {"resultType": "complete", "ttlMs": 0, "cacheScope": "private", "_meta": meta}


class McpReplies:
    def __init__(self, seals: Seals, caller: Caller, route: Route) -> None:
        self.finished = False
        self.declined: list[bytes] = []
        self.request_id: RequestId = None
        self._method: str | None = None
        self._resumable = False
        self._seals, self._caller, self._route = seals, caller, route

    def expect(self, request_id: RequestId, method: str | None) -> None:
        self.request_id, self._method = request_id, method

    def resume(self, last_event: str) -> str:
        """The upstream's id of the event. Ours also says which answer the stream still owes."""
        opened = self._seals.open("event", self._caller, self._route, last_event)
        self.request_id, self._method, upstream_id = msgspec.json.decode(opened)
        self._resumable = True
        return str(upstream_id)

    def headers(self, upstream: Mapping[str, str]) -> dict[str, str]:
        session = upstream.get(wire.SESSION_HEADER, "") if self._method == "initialize" else ""
        if not session or not _fits_header(session):
            return {}
        sealed = self._seals.seal("session", self._caller, self._route, session.encode())
        return {wire.SESSION_HEADER: sealed}

    def body(self, status: int, data: bytes) -> bytes | None:
        if status < 300 and self.request_id is None:
            return b""
        try:
            message = _decode(data)
            return self._answer(message) if status < 300 or message.error else None
        except (ValueError, RecursionError):
            return None

    def event(self, event: Event) -> Event | None:
        if self.finished:
            return None
        try:
            data = self._passed(_decode(event.data or b"")) if event.is_message else None
        except (ValueError, RecursionError):
            data = None
        event_id = self._sealed(event.id.decode("latin-1")) if event.id else None
        retry = event.retry if event.retry and event.retry.isdigit() else None
        if data is not None:
            # In JSON, a line break can only be white space.
            return Event(
                data.replace(b"\n", b" ").replace(b"\r", b" "), b"message", event_id, retry
            )
        # An empty event tells clients from 2025-11-25 where to resume; older ones fail on it.
        primes = event.data == b""
        return Event(b"" if primes else None, None, event_id, retry) if event_id or retry else None

    def is_cut_short(self) -> bool:
        return self.request_id is not None and not (self.finished or self._resumable)

    def last_event(self, refusal: Refusal) -> Event:
        return Event() if self.request_id is None else Event(refusal.encode(), b"message")

    def _sealed(self, upstream_id: str) -> bytes | None:
        if not _fits_header(upstream_id):
            return None
        self._resumable = True
        place = msgspec.json.encode((self.request_id, self._method, upstream_id))
        return self._seals.seal("event", self._caller, self._route, place).encode()

    def _passed(self, message: _Message) -> bytes | None:
        method = message.method
        if method is None:
            # Clients match an answer by its id alone, on whichever stream it comes. One with
            # another id could pose as our answer to tools/list.
            ours = self.request_id is not None and message.id in (self.request_id, None)
            return self._answer(message) if ours else None
        if message.id is UNSET:
            feature = _NOTIFICATIONS.get(method, "")
            if feature is not None and not opens(self._route, feature):
                return None
        elif method not in _QUESTIONS:
            why = "the gateway does not pass this request to clients"
            self.declined.append(wire.error_message(message.id, wire.METHOD_NOT_FOUND, why))
            return None
        return msgspec.json.encode(_Message("2.0", message.id, method, message.params))

    def _answer(self, message: _Message) -> bytes:
        if message.error is not None:
            answer = self._error(message.error)
        elif message.result is None:
            raise ValueError("neither a result nor an error")
        elif self._method in _HANDSHAKES:
            offer = msgspec.json.decode(msgspec.json.encode(message.result), type=_Handshake)
            answer = wire.result_message(self.request_id, self._handshake(offer))
        else:
            answer = wire.result_message(self.request_id, self._result(message.result))
        self.finished = True
        return answer

    def _result(self, result: dict[str, Raw]) -> dict[str, Any]:
        if "inputRequests" in result:
            questions = _decode_questions(result["inputRequests"]) or {}
            if any(question.method not in _QUESTIONS for question in questions.values()):
                raise self._route.failure(
                    "asked for input of a kind that the gateway does not pass"
                )
            asked = msgspec.json.decode(result["inputRequests"])
            result = result | {"inputRequests": Raw(msgspec.json.encode(asked))}
        meta = _decode_members(result["_meta"]) if "_meta" in result else None
        if meta and wire.SERVER_META in meta:
            return result | {"_meta": meta | {wire.SERVER_META: _server_info(self._route)}}
        return result

    def _handshake(self, offer: _Handshake) -> Json:
        route = self._route
        result: Json = {"capabilities": _capabilities(route, offer.capabilities)}
        if route.spec.instructions:
            result["instructions"] = route.spec.instructions
        if self._method == "server/discover":
            known = [r for r in wire.REVISIONS if r in offer.supported_versions]
            return result | stateless_members(route) | {"supportedVersions": known}
        if offer.protocol_version not in wire.HANDSHAKE_REVISIONS:
            raise self._route.failure("chose a revision of MCP that the gateway does not speak")
        return result | {
            "protocolVersion": offer.protocol_version,
            "serverInfo": _server_info(route),
        }

    def _error(self, error: wire.Failure) -> bytes:
        code = wire.INTERNAL_ERROR if error.code in _OUR_CODES else error.code
        if self._method not in _HANDSHAKES:
            text, data = self._route.masked([error.message, error.data])
            return wire.error_message(self.request_id, code, text, data)
        data = None
        if error.code == wire.UNSUPPORTED_REVISION and isinstance(error.data, dict):
            known = [r for r in wire.REVISIONS if r in str(error.data.get("supported"))]
            asked = next((r for r in wire.REVISIONS if r == error.data.get("requested")), "")
            data = {"supported": known, "requested": asked}
        text = f"the upstream of {self._route.ref} refused {self._method}"
        return wire.error_message(self.request_id, code, text, data)


def _server_info(route: Route) -> Json:
    return {"name": route.name, "version": route.version}


def _capabilities(route: Route, offered: Json) -> Json:
    """Flags alone, so that no text comes with them."""
    capabilities: Json = {"tools": {"listChanged": False}}
    for feature, flags in (
        ("prompts", ("listChanged",)),
        ("resources", ("listChanged", "subscribe")),
    ):
        if opens(route, feature) and isinstance(offer := offered.get(feature), dict):
            capabilities[feature] = {flag: offer[flag] is True for flag in flags if flag in offer}
    if "completions" in offered and len(capabilities) > 1:
        capabilities["completions"] = {}
    if "logging" in offered:
        capabilities["logging"] = {}
    return capabilities


def _fits_header(text: str) -> bool:
    return len(text) <= _MAX_ID_BYTES and text.isascii() and text.isprintable()
