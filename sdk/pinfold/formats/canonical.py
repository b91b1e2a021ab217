"""JSON with one reading: strict parsing, RFC 8785 bytes, and digests."""

import base64
import hashlib
import json
import math
import re
from collections import Counter
from collections.abc import Iterable
from typing import Any, TypeVar

import msgspec
import rfc8785

from pinfold.errors import InvalidInputError, LimitError
from pinfold.formats.limits import JSON_DEPTH, check_size

Json = dict[str, Any]
T = TypeVar("T")

SAFE_INTEGER = 2**53 - 1  # beyond it, JSON parsers disagree on a number's value

_NOT_SPACE = re.compile(r"\S")
_MEANINGS = re.compile(r"`str` matching regex ('.*\$\(\?!\\\\n\)')")
_IN_WORDS: dict[str, str] = {}
_encode_sorted = msgspec.json.Encoder(order="sorted").encode


def sha256(data: bytes) -> str:
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def base64url(data: bytes) -> str:
    """Without padding, as JOSE and OAuth write it."""
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


def canonical(value: Any) -> bytes:
    try:
        return _encode_sorted(value) if _is_plain([value]) else rfc8785.dumps(value)
    except RecursionError:
        raise too_deep("the document") from None
    except ValueError as error:
        raise InvalidInputError(f"not expressible as canonical JSON: {error!s:.200}") from None


def _is_plain(values: Iterable[Any]) -> bool:
    """Whether sorted JSON is already RFC 8785, which has its own floats and UTF-16 key order."""
    for value in values:
        kind = type(value)
        if kind is str:
            continue
        if kind is dict:
            for key in value:
                if type(key) is not str or not key.isascii():
                    return False
            plain = _is_plain(value.values())
        elif kind is list or kind is tuple:
            plain = _is_plain(value)
        else:
            plain = kind is bool or value is None or (kind is int and abs(value) <= SAFE_INTEGER)
        if not plain:
            return False
    return True


def parse_json(data: bytes, *, limit: int, what: str) -> Any:
    """Parse untrusted JSON, refusing what two parsers could read differently."""
    check_size(len(data), limit, what)
    try:
        value = json.loads(data, **_STRICT)
    except RecursionError:
        raise too_deep(what) from None
    except ValueError as error:
        raise InvalidInputError(f"{what} is not valid JSON: {error}") from None
    check_depth(value, what)
    return value


def encode_json(value: Any, what: str) -> bytes:
    """Parsed JSON as UTF-8, which cannot hold all that an escape can spell."""
    try:
        return msgspec.json.encode(value)
    except UnicodeError:
        raise InvalidInputError(f"{what} holds half of a surrogate pair") from None


def parse_json_values(text: str, what: str) -> list[Any]:
    """As strictly as `parse_json`, values that follow one another, as in JSON Lines."""
    decoder = json.JSONDecoder(**_STRICT)
    values, end = [], 0
    while start := _NOT_SPACE.search(text, end):
        try:
            value, end = decoder.raw_decode(text, start.start())
        except RecursionError:
            raise too_deep(what) from None
        except ValueError as error:
            raise InvalidInputError(f"{what} is not valid JSON: {error}") from None
        check_depth(value, what)
        values.append(value)
    return values


def check_depth(value: Any, what: str) -> None:
    level = [value]
    for _ in range(JSON_DEPTH + 1):
        containers = [item for item in level if isinstance(item, dict | list)]
        if not containers:
            return
        level = [x for item in containers for x in (item.values() if type(item) is dict else item)]
    raise too_deep(what)


def structure(value: Any, shape: type[T], what: str, *, strict: bool = True) -> T:
    """Check parsed JSON against one of our document types. Unless `strict`, "1" is a number."""
    try:
        return msgspec.convert(value, shape, strict=strict)
    except (msgspec.ValidationError, UnicodeError) as error:
        cause = _MEANINGS.sub(lambda m: _IN_WORDS.get(m[1], m[0]), str(error))
        raise InvalidInputError(f"{what} is not valid: {cause}") from None


def described(pattern: str, words: str, **limits: Any) -> msgspec.Meta:
    """A constraint on text, which `structure` explains in words when it is not met."""
    pattern = f"^{pattern}$(?!\\n)"  # `$` also matches before a final newline
    _IN_WORDS[repr(pattern)] = words
    return msgspec.Meta(pattern=pattern, description=words, **limits)


def _unique(pairs: list[tuple[str, Any]]) -> Json:
    members = dict(pairs)
    if len(members) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {key!r:.80} appears twice")
    return members


def finite_float(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text:.40} is not a number that JSON can hold")
    return number


_STRICT: Json = {
    "object_pairs_hook": _unique,
    "parse_constant": finite_float,
    "parse_float": finite_float,
}


def too_deep(what: str) -> LimitError:
    return LimitError(f"{what} is nested deeper than the limit of {JSON_DEPTH}")
