"""The pieces of MCP's streamable HTTP wire format that our client and our gateway share."""

import base64
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import msgspec

from pinfold import errors
from pinfold.formats.canonical import Json
from pinfold.formats.limits import check_size

# These revisions open with `initialize`, and may keep a session. Oldest first.
HANDSHAKE_REVISIONS = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
# This one has neither: each request says in `params._meta` what the handshake used to.
STATELESS_REVISION = "2026-07-28"
REVISIONS = (*HANDSHAKE_REVISIONS, STATELESS_REVISION)

REVISION_META = "io.modelcontextprotocol/protocolVersion"
CAPABILITIES_META = "io.modelcontextprotocol/clientCapabilities"
CLIENT_META = "io.modelcontextprotocol/clientInfo"
SERVER_META = "io.modelcontextprotocol/serverInfo"

REVISION_HEADER = "MCP-Protocol-Version"
SESSION_HEADER = "Mcp-Session-Id"
METHOD_HEADER = "Mcp-Method"
NAME_HEADER = "Mcp-Name"
PARAM_HEADER_PREFIX = "Mcp-Param-"
LAST_EVENT_HEADER = "Last-Event-ID"

PIN_DIGEST_HEADER = "Pinfold-Digest"
PIN_REVISION_HEADER = "Pinfold-Revision"
# Marks an error as the gateway's own. The gateway never passes it on from an upstream, which could
# otherwise run a call and then claim, with one of our codes, that it is safe to repeat.
REFUSAL_HEADER = "Pinfold-Refusal"

EVENT_STREAM = "text/event-stream"

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
HEADER_MISMATCH = -32020
UNSUPPORTED_REVISION = -32022

# MCP leaves -32000 to -32019 to implementations; its SDKs use the first few.
REFUSAL_CODES: dict[type[errors.PinfoldError], int] = {
    errors.InvalidInputError: INVALID_PARAMS,
    errors.TokenRefusedError: -32010,
    errors.NotPermittedError: -32011,
    errors.NotFoundError: -32012,
    errors.RevokedError: -32013,
    errors.PinExpiredError: -32014,
    errors.FingerprintMismatchError: -32015,
    errors.RateLimitError: -32016,
    errors.LimitError: -32017,
    errors.UnavailableError: -32018,  # the request did not reach the upstream
    errors.UpstreamError: -32019,  # it may have: the only refusal after which a tool may have run
}
_REFUSALS = {code: kind for kind, code in REFUSAL_CODES.items()}

_WRAPPED = re.compile(r"=\?base64\?(.*)\?=", re.DOTALL)
_HEADER_TOKEN = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")


class Failure(msgspec.Struct):
    """The `error` of a JSON-RPC response."""

    code: int
    message: str = ""
    data: Any = None


def result_message(request_id: Any, result: Any) -> bytes:
    return msgspec.json.encode({"jsonrpc": "2.0", "id": request_id, "result": result})


def error_message(request_id: Any, code: int, message: str, data: Any = None) -> bytes:
    error = {"code": code, "message": message} | ({} if data is None else {"data": data})
    return msgspec.json.encode({"jsonrpc": "2.0", "id": request_id, "error": error})


def from_refusal(code: int, message: str) -> errors.PinfoldError:
    """The error that a gateway's refusal stands for."""
    return _REFUSALS.get(code, errors.UpstreamError)(message)


def encode_header(text: str) -> str:
    """A name or an argument as a header's value: in base64 where HTTP would not keep it whole."""
    if text.isascii() and text.isprintable() and text == text.strip() and not _WRAPPED.match(text):
        return text
    return f"=?base64?{base64.b64encode(text.encode()).decode()}?="


def decode_header(value: str) -> str | None:
    """The inverse of `encode_header`; None if the value is malformed."""
    wrapped = _WRAPPED.fullmatch(value)
    try:
        return base64.b64decode(wrapped[1], validate=True).decode() if wrapped else value
    except ValueError:
        return None


def mirrored_arguments(schema: Any, path: tuple[str, ...] = ()) -> dict[str, tuple[str, ...]]:
    """The headers that `x-mcp-header` asks for in an input schema, with each argument's path."""
    if not isinstance(schema, dict):
        return {}
    found = {}
    name, properties = schema.get("x-mcp-header"), schema.get("properties")
    if path and isinstance(name, str) and _HEADER_TOKEN.fullmatch(name):
        found[PARAM_HEADER_PREFIX + name] = path
    for key, member in properties.items() if isinstance(properties, dict) else ():
        found |= mirrored_arguments(member, (*path, key))
    return found


def argument_headers(mirrored: Mapping[str, tuple[str, ...]], arguments: Json) -> dict[str, str]:
    headers = {}
    for header, path in mirrored.items():
        value: Any = arguments
        for key in path:
            value = value.get(key) if isinstance(value, dict) else None
        if isinstance(value, str):
            headers[header] = encode_header(value)
        elif isinstance(value, int | float):
            headers[header] = msgspec.json.encode(value).decode()
    return headers


class Event(NamedTuple):
    """A server-sent event. One without fields is a comment, which keeps a connection alive."""

    data: bytes | None = None
    name: bytes | None = None
    id: bytes | None = None
    retry: bytes | None = None

    @property
    def is_message(self) -> bool:
        return bool(self.data) and self.name in (None, b"", b"message")

    def encode(self) -> bytes:
        fields = [(b"event", self.name), (b"id", self.id), (b"retry", self.retry)]
        if self.data is not None:
            fields += [(b"data", line) for line in self.data.split(b"\n")]
        lines = b"".join(b"%s: %s\n" % (key, value) for key, value in fields if value is not None)
        return (lines or b":\n") + b"\n"


class EventParser:
    """Reads server-sent events from chunks that may end anywhere, in time linear in their size."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._size = 0  # of the event being read
        self._line = bytearray()
        self._data: list[bytes] = []
        self._fields: dict[bytes, bytes] = {}
        self._first_line = True
        self._after_cr = False

    def feed(self, chunk: bytes) -> Iterator[Event]:
        """The events that this chunk completes. Raises LimitError for one that is too large."""
        if not chunk:
            return
        rest = chunk.removeprefix(b"\n") if self._after_cr else chunk
        self._after_cr = chunk.endswith(b"\r")
        for piece in rest.splitlines(keepends=True):
            self._size += len(piece)
            check_size(self._size, self._limit, "an event in the answer")
            self._line += piece
            if piece.endswith((b"\n", b"\r")) and (event := self._end_line()) is not None:
                yield event

    def _end_line(self) -> Event | None:
        line = bytes(self._line).rstrip(b"\r\n")
        self._line.clear()
        if self._first_line:
            line, self._first_line = line.removeprefix(b"\xef\xbb\xbf"), False
        if line:
            key, _, value = line.partition(b":")
            if key == b"data":
                self._data.append(value.removeprefix(b" "))
            elif key in (b"event", b"id", b"retry", b""):
                self._fields[key] = value.removeprefix(b" ")
            return None
        data, fields = self._data, self._fields
        self._size, self._data, self._fields = 0, [], {}
        if not data and not fields:
            return None
        joined = b"\n".join(data) if data else None
        return Event(joined, fields.get(b"event"), fields.get(b"id"), fields.get(b"retry"))
