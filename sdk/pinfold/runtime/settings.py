"""Reads and checks a follower's settings. No error repeats a value: it could be a token."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import urlsplit

from pinfold.errors import InvalidInputError
from pinfold.formats.tokens import TENANT_NAME, tenant_of

_REQUIRED = {"url": "PINFOLD_URL", "token": "PINFOLD_TOKEN", "trust_root": "PINFOLD_TRUST_ROOT"}
_OPTIONAL = {"tenant": "PINFOLD_TENANT", "max_stale": "PINFOLD_MAX_STALE"}
_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 7 * 86_400}


def from_env(options: Mapping[str, Any]) -> dict[str, Any]:
    found = {key: os.environ.get(name, "").strip() for key, name in (_REQUIRED | _OPTIONAL).items()}
    merged = {key: value for key, value in found.items() if value} | dict(options)
    if missing := [name for key, name in _REQUIRED.items() if not merged.get(key)]:
        raise InvalidInputError(
            f"not set: {', '.join(missing)}. With `pinfold dev`, source .pinfold/runtime.env"
        )
    return merged


def seconds(value: float | str, name: str) -> float:
    if isinstance(value, str):
        match = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?) ?([smhdw]?)", value.strip().lower())
        value = float(match[1]) * _UNITS[match[2]] if match else 0
    if not (isinstance(value, int | float) and value > 0):
        raise InvalidInputError(f"{name} must be a time above zero, such as 90, 15m or 24h")
    return value


def urls(given: str | Sequence[str]) -> list[str]:
    listed = [url.strip() for url in (given.split(",") if isinstance(given, str) else given)]
    if not any(listed) or not all(map(_is_usable, filter(None, listed))):
        raise InvalidInputError(
            "each URL in PINFOLD_URL must look like https://host:port, with no password or query"
        )
    return list(dict.fromkeys(url.rstrip("/") for url in listed if url))


def token(given: str) -> str:
    if not re.fullmatch("[!-~]+", given := given.strip()):
        raise InvalidInputError("PINFOLD_TOKEN is empty, or holds characters that no token has")
    return given


def trust_root(given: str) -> str:
    if not re.fullmatch("sha256:[0-9a-f]{64}", given := given.strip().lower()):
        raise InvalidInputError("PINFOLD_TRUST_ROOT must be sha256: and 64 hexadecimal digits")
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


def _is_usable(url: str) -> bool:
    try:
        parts = urlsplit(url)
        has_address = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        return False
    return bool(has_address) and not re.search(r"[\s?#]", url) and "@" not in parts.netloc
