"""Reads and checks a client's settings. No error repeats a value: it could be a token."""

import os
import re
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any
from urllib.parse import urlsplit

from pinfold.errors import InvalidInputError
from pinfold.formats.durations import parse_duration
from pinfold.formats.names import DIGEST
from pinfold.formats.tokens import TENANT_NAME, tenant_of

_REQUIRED = {"url": "PINFOLD_URL", "token": "PINFOLD_TOKEN", "trust_root": "PINFOLD_TRUST_ROOT"}
_OPTIONAL = {"tenant": "PINFOLD_TENANT", "max_stale": "PINFOLD_MAX_STALE"}
_ADDRESS = re.compile(r"(?i:https?)://([\w.-]+|\[[0-9a-fA-F:.]+\])(:[0-9]{1,5})?(/[\w./~%-]*)?")
_BEARER_TOKEN = re.compile("[A-Za-z0-9._~+/=-]+")  # RFC 6750, section 2.1


def from_env(options: Mapping[str, Any]) -> dict[str, Any]:
    found = {key: os.environ.get(name, "").strip() for key, name in (_REQUIRED | _OPTIONAL).items()}
    merged = {key: value for key, value in found.items() if value} | dict(options)
    if missing := [name for key, name in _REQUIRED.items() if not merged.get(key)]:
        raise InvalidInputError(
            f"not set: {', '.join(missing)}. With `pinfold dev`, source .pinfold/runtime.env"
        )
    return merged


def required(name: str, hint: str) -> str:
    if not (value := os.environ.get(name, "").strip()):
        raise InvalidInputError(f"{name} is not set", [hint])
    return value


def seconds(value: float | str | timedelta, name: str) -> float:
    if isinstance(value, timedelta):
        value = value.total_seconds()
    if isinstance(value, str):
        value = parse_duration(value) or 0
    if not (isinstance(value, int | float) and value > 0):
        raise InvalidInputError(f"{name} must be a time above zero, such as 90, 15m or 24h")
    return value


def urls(given: str | Sequence[str]) -> list[str]:
    """The registry's address, and after it those of any gateways that mirror it."""
    listed = given.split(",") if isinstance(given, str) else given
    found = [url for item in listed if (url := item.strip().rstrip("/"))]
    if not found or not all(map(_is_address, found)):
        raise InvalidInputError(
            "PINFOLD_URL is not an address such as https://registry.example.com",
            ["It takes a scheme, a host, and perhaps a port and a path; no password or query."],
        )
    return list(dict.fromkeys(found))


def token(given: str) -> str:
    if not _BEARER_TOKEN.fullmatch(given := (given or "").strip()):
        raise InvalidInputError(
            "PINFOLD_TOKEN, or `token`, is empty, or has a space, a quote or other stray text",
            ["Copy it again."],
        )
    return given


def digest(given: str, name: str) -> str:
    if not re.fullmatch(DIGEST, given := given.strip().lower()):
        raise InvalidInputError(f"{name} must be sha256: and 64 hexadecimal digits")
    return given


def tenant(token: str, named: str | None) -> str:
    spelt = tenant_of(token)
    if spelt and named and spelt != named:
        raise InvalidInputError(f"the token is for the tenant {spelt!r}, not for PINFOLD_TENANT")
    chosen = spelt or named
    if not chosen or not re.fullmatch(TENANT_NAME, chosen):
        raise InvalidInputError(
            "PINFOLD_TOKEN is not a Pinfold token; with a JWT, name the tenant in PINFOLD_TENANT"
        )
    return chosen


def _is_address(url: str) -> bool:
    try:
        return bool(_ADDRESS.fullmatch(url)) and urlsplit(url).port != 0
    except ValueError:
        return False
