"""The caller's own rules, which hold whatever the registry says."""

import inspect
import re
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING

from pinfold.errors import (
    FingerprintMismatchError,
    InvalidInputError,
    NotPermittedError,
    VerificationError,
)
from pinfold.formats.keys import PublicKey, load_public_key
from pinfold.formats.names import permits
from pinfold.runtime import settings

if TYPE_CHECKING:
    from a2a.types import AgentCard

_ORIGIN = re.compile(
    r"(?P<scheme>[a-z][a-z0-9+]*://)?(?P<host>[a-z0-9.*_-]+|\[[0-9a-f:.]+\])(?P<port>:[0-9*]+)?"
)
_DEFAULT_PORTS = {("http://", ":80"), ("https://", ":443")}


class Guard:
    def __init__(
        self,
        *,
        agents: Iterable[str] | None = None,
        routes: Iterable[str] | None = None,
        fingerprints: Mapping[str, str | Iterable[str]] | None = None,
        publisher_keys: Iterable[PublicKey | bytes] | None = None,
        endpoints: Iterable[str] | None = None,
        verify: "Callable[[AgentCard], object] | None" = None,
    ) -> None:
        self.agents = name_set(agents, "agents")
        self.routes = name_set(routes, "routes")
        self.fingerprints = {
            name: _fingerprints(pinned) for name, pinned in (fingerprints or {}).items()
        }
        self.keys = None if publisher_keys is None else _keys(publisher_keys)
        patterns = name_set(endpoints, "endpoints")
        self._origins = None if patterns is None else [_origin_pattern(p) for p in patterns]
        if verify is not None and (not callable(verify) or inspect.iscoroutinefunction(verify)):
            raise InvalidInputError("verify must be a plain function that takes a card")
        self._verify = verify

    def check_fingerprint(self, name: str, fingerprint: str) -> None:
        if fingerprint not in self.fingerprints.get(name, (fingerprint,)):
            raise mismatch(name)

    def check_endpoints(self, name: str, urls: Iterable[str]) -> None:
        if self._origins is None:
            return
        for url in urls:
            origin = _origin(re.split("(?<![:/])/|[?#]", url, maxsplit=1)[0])
            if origin is None or "*" in origin or not permits(self._origins, origin):
                raise NotPermittedError(f"{name!r} has an endpoint that `endpoints` does not allow")

    def check_card(self, name: str, card: "Callable[[], AgentCard]") -> None:
        if self._verify is None:
            return
        try:
            verdict = self._verify(card())
        except Exception as error:
            raise VerificationError(f"`verify` refused the card of {name!r}: {error}") from error
        if verdict is not None and verdict is not True:
            raise VerificationError(f"`verify` refused the card of {name!r}")


def mismatch(name: str) -> FingerprintMismatchError:
    return FingerprintMismatchError(f"the card of {name!r} does not have the pinned fingerprint")


def name_set(names: Iterable[str] | None, option: str) -> frozenset[str] | None:
    if names is None:
        return None
    listed = list(names)
    if isinstance(names, str) or not all(isinstance(name, str) for name in listed):
        raise InvalidInputError(f"{option} must be a list of strings")
    return frozenset(listed)


def _fingerprints(pinned: str | Iterable[str]) -> set[str]:
    listed = [pinned] if isinstance(pinned, str) else pinned
    return {settings.digest(each, "a fingerprint") for each in listed}


def _keys(keys: Iterable[PublicKey | bytes]) -> dict[str, PublicKey]:
    listed = list(keys)
    if not all(isinstance(key, PublicKey | bytes) for key in listed):
        raise InvalidInputError("publisher_keys must be a list of public keys, as PEM or JWK bytes")
    loaded = [load_public_key(key) if isinstance(key, bytes) else key for key in listed]
    return {key.id: key for key in loaded}


def _origin(text: str) -> str | None:
    """Scheme, host and port alone, so that a `*` can match no path and no user name."""
    match = _ORIGIN.fullmatch(text.lower()) if text.isascii() else None
    if match is None:
        return None
    scheme, host, port = match.groups("")
    return scheme + host + ("" if (scheme, port) in _DEFAULT_PORTS else port)


def _origin_pattern(pattern: str) -> str:
    origin = _origin(pattern.removesuffix("/"))
    if origin is None:
        raise InvalidInputError(
            "each of `endpoints` is an origin with no path, such as https://*.example.com"
        )
    return origin
