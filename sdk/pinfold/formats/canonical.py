"""JSON with one reading: strict parsing, RFC 8785 bytes, and digests."""

import hashlib
import json
from collections import Counter
from typing import Any, TypeVar

import msgspec
import rfc8785

from pinfold.errors import InvalidInputError, LimitError
from pinfold.formats.limits import JSON_DEPTH, check_size

Json = dict[str, Any]
T = TypeVar("T")


def sha256(data: bytes) -> str:
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def canonical(value: Any) -> bytes:
    try:
        return rfc8785.dumps(value)
    except (rfc8785.CanonicalizationError, UnicodeError) as error:
        raise InvalidInputError(f"not expressible as canonical JSON: {error}") from None


def parse_json(data: bytes, *, limit: int, what: str) -> Any:
    """Parse untrusted JSON, refusing what two parsers could read differently."""
    check_size(len(data), limit, what)
    try:
        value = json.loads(data, object_pairs_hook=_unique, parse_constant=_no_constant)
    except RecursionError:
        raise _too_deep(what) from None
    except ValueError as error:
        raise InvalidInputError(f"{what} is not valid JSON: {error}") from None
    check_depth(value, what)
    return value


def check_depth(value: Any, what: str) -> None:
    level = [value]
    for _ in range(JSON_DEPTH + 1):
        containers = [item for item in level if isinstance(item, dict | list)]
        if not containers:
            return
        level = [x for item in containers for x in (item.values() if type(item) is dict else item)]
    raise _too_deep(what)


def structure(value: Any, shape: type[T], what: str) -> T:
    """Check parsed JSON against one of our document types."""
    try:
        return msgspec.convert(value, shape)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise InvalidInputError(f"{what} is not valid: {error}") from None


def _unique(pairs: list[tuple[str, Any]]) -> Json:
    members = dict(pairs)
    if len(members) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {key!r} appears twice")
    return members


def _no_constant(name: str) -> None:
    raise ValueError(f"{name} is not a number")


def _too_deep(what: str) -> LimitError:
    return LimitError(f"{what} is nested deeper than the limit of {JSON_DEPTH}")
