"""An identity provider's public keys: fetched, kept fresh, and kept on disk for an outage."""

import asyncio
import math
import time
from collections.abc import Iterator
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import TypeVar

import structlog
from joserfc import jwk
from joserfc.errors import JoseError
from msgspec import Struct

from pinfold.errors import PinfoldError, UnavailableError, UpstreamError
from pinfold.formats.canonical import Json, parse_json, structure
from pinfold.formats.limits import KIB
from pinfold.formats.policy import Issuer, Policy
from pinfold.runtime.disk import write_atomically
from pinfold.runtime.waiting import cancel_all
from pinfold_registry.outbound.client import Outbound

DOCUMENT_BYTES = 512 * KIB
REFRESH_EVERY = 300  # so long, at most, is a key that its issuer dropped still trusted
REFETCH_AFTER = 10  # anyone can make up a `kid`, so one buys a fetch only this often

T = TypeVar("T")
M = TypeVar("M", bound="Metadata")
Keys = tuple[jwk.Key, ...]

log = structlog.get_logger()


class Metadata(Struct):
    issuer: str
    jwks_uri: str


class _KeySet(Struct):
    keys: list[Json]


class IssuerKeys:
    def __init__(
        self, outbound: Outbound, issuer: Issuer, policy: Policy, cache_dir: Path | None
    ) -> None:
        self._outbound = outbound
        self._issuer = issuer
        self._policy = policy
        name = sha256(f"{issuer.issuer} {issuer.jwks_url}".encode()).hexdigest()
        self._file = cache_dir / f"jwks-{name}.json" if cache_dir else None
        self._document = b""
        self._keys: Keys = ()
        self._loading = asyncio.create_task(self._load())
        self._fetching: asyncio.Task[None] | None = None
        self._tried_at = -math.inf

    def held(self) -> Keys:
        """The keys that we have now. Old ones are refreshed behind the caller's back."""
        self._fetch_if_older(REFRESH_EVERY)
        return self._keys

    async def including(self, kid: str | None) -> Keys:
        """The keys, after asking the issuer again if none of them has that id."""
        await asyncio.shield(self._loading)
        if not any(kid in (None, key.kid) for key in self.held()):
            self._fetch_if_older(REFETCH_AFTER)
            if self._fetching:
                await asyncio.shield(self._fetching)
        if not self._document:
            raise UnavailableError(f"the keys of {self._issuer.issuer} cannot be fetched")
        return self._keys

    async def close(self) -> None:
        await cancel_all([task for task in (self._loading, self._fetching) if task])

    def _fetch_if_older(self, seconds: float) -> None:
        now = time.monotonic()
        if now >= self._tried_at + seconds and (self._fetching is None or self._fetching.done()):
            self._tried_at = now
            self._fetching = asyncio.create_task(self._fetch())

    async def _load(self) -> None:
        if self._file:
            with suppress(OSError, PinfoldError):
                self._adopt(await asyncio.to_thread(self._file.read_bytes))

    async def _fetch(self) -> None:
        await self._loading
        try:
            document = await self._get(self._issuer.jwks_url or await self._discover())
            if document != self._document:
                self._adopt(document)
                if self._file:
                    await asyncio.to_thread(write_atomically, self._file, document)
        except (PinfoldError, OSError) as error:
            log.warning("cannot refresh an issuer's keys", issuer=self._issuer.issuer, error=error)

    async def _discover(self) -> str:
        return (await discover(self._outbound, self._issuer, self._policy, Metadata)).jwks_uri

    async def _get(self, url: str) -> bytes:
        return await self._outbound.get(url, policy=self._policy, limit=DOCUMENT_BYTES)

    def _adopt(self, document: bytes) -> None:
        self._keys = tuple(_usable(_parse(document, _KeySet, "the key set").keys))
        self._document = document


async def discover(outbound: Outbound, issuer: Issuer, policy: Policy, shape: type[M]) -> M:
    url = f"{issuer.issuer.rstrip('/')}/.well-known/openid-configuration"
    document = await outbound.get(url, policy=policy, limit=DOCUMENT_BYTES)
    metadata = _parse(document, shape, "the issuer's metadata")
    if metadata.issuer != issuer.issuer:  # OpenID Connect Discovery, section 4.3
        raise UpstreamError(f"the metadata is that of another issuer, {metadata.issuer!r}")
    return metadata


def _parse(document: bytes, shape: type[T], what: str) -> T:
    return structure(parse_json(document, limit=DOCUMENT_BYTES, what=what), shape, what)


def _usable(members: list[Json]) -> Iterator[jwk.Key]:
    """A key that we cannot use does not spoil the others: RFC 7517, section 5."""
    for member in members:
        with suppress(JoseError, ValueError, TypeError, KeyError):
            key = jwk.import_key(member)
            weak = isinstance(key, jwk.RSAKey) and key.public_key.key_size < 2048
            if not (weak or key.is_private):  # a shared secret counts as private
                yield key
