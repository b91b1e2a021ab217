"""Reads a caller's JSON-RPC message, so that the upstream cannot read it another way."""

from typing import Any, Literal

import msgspec
from msgspec import UNSET, Struct, UnsetType
from multidict import MultiMapping

from pinfold.errors import InvalidInputError, LimitError
from pinfold.formats.canonical import Json, parse_json
from pinfold.formats.limits import JSON_DEPTH, TOOL_CALL_BYTES
from pinfold_reconciler.gateway.builtin.core.refusals import Reason, Refusal, RequestId

MAX_ID_LENGTH = 256


class Message(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """An unknown member is refused because some servers would take `Method` for `method`."""

    jsonrpc: Literal["2.0"]
    id: RequestId | UnsetType = UNSET
    method: str | None = None
    params: Json | None = None
    result: Any = UNSET
    error: Json | UnsetType = UNSET

    @property
    def request_id(self) -> RequestId:
        """None for a notification or a response, which nobody answers."""
        return None if self.id is UNSET or self.method is None else self.id


class _Identified(Struct):
    id: RequestId = None


_decode = msgspec.json.Decoder(Message).decode
_encode = msgspec.json.Encoder().encode
_decode_id = msgspec.json.Decoder(_Identified).decode


def check_json(headers: MultiMapping[str], body: bytes) -> None:
    _check_media_type(headers)
    _check_one_reading(body)


def parse_message(headers: MultiMapping[str], body: bytes) -> Message:
    _check_media_type(headers)
    try:
        message = _decode(body)  # takes UTF-8 alone, and no lone surrogate
    except (ValueError, RecursionError) as error:
        _check_one_reading(body)  # which names the likelier causes better
        if not isinstance(error, msgspec.ValidationError):
            raise Refusal(Reason.not_json, f"the request is not JSON in UTF-8: {error}") from None
        cause = "batches are not accepted" if body.lstrip()[:1] == b"[" else str(error)[:300]
        raise Refusal(Reason.bad_message, f"not one JSON-RPC message: {cause}") from None
    if not _is_plain(body, message):
        _check_one_reading(body)
    if problem := _problem_with(message):
        raise Refusal(Reason.bad_message, f"not one JSON-RPC message: {problem}")
    return message


def _check_media_type(headers: MultiMapping[str]) -> None:
    media_type = headers.get("Content-Type", "").partition(";")[0].strip().lower()
    if media_type not in ("application/json", "application/a2a+json"):
        raise Refusal(Reason.media_type, "the body must be application/json")
    if headers.get("Content-Encoding", "identity").lower() != "identity":
        raise Refusal(Reason.media_type, "the body must not be compressed")


def _check_one_reading(body: bytes) -> None:
    try:
        parse_json(body, limit=TOOL_CALL_BYTES, what="the request")
    except LimitError as error:
        raise Refusal(Reason.too_large, str(error)) from None
    except InvalidInputError as error:
        raise Refusal(Reason.not_json, str(error)[:300]) from None


def _is_plain(body: bytes, message: Message) -> bool:
    """A quick proof, good for most messages, that no key repeats and nothing nests too deep.

    A member that a later one replaced would be missing from the message, and so would its colon.
    Only an escaped colon could make up for it.
    """
    return (
        body.count(b"{") + body.count(b"[") <= JSON_DEPTH
        and b"\\u003" not in body
        and body.count(b":") == _encode(message).count(b":")
    )


def _problem_with(message: Message) -> str | None:
    parts = (message.method is not None) + (message.result is not UNSET)
    if parts + (message.error is not UNSET) != 1:
        return "it needs exactly one of method, result and error"
    if message.method is None and message.params is not None:
        return "a response has no params"
    if message.method is not None and message.id is None:
        return "a request's id cannot be null"
    if isinstance(message.id, str) and len(message.id) > MAX_ID_LENGTH:
        return f"its id is longer than the limit of {MAX_ID_LENGTH} characters"
    return None


def id_of(body: bytes) -> RequestId:
    """The id to put on a refusal, from a body that may be anything."""
    try:
        return _decode_id(body).id
    except (ValueError, RecursionError):
        return None
