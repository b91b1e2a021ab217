"""From a credential to an identity. Nothing is cached, so a revoked token fails at once."""

import asyncio
import time
from collections import Counter

from pinfold.errors import RateLimitError, TokenRefusedError, UnavailableError
from pinfold.formats.api import Identity
from pinfold.formats.canonical import Json
from pinfold.formats.policy import Issuer
from pinfold.formats.tokens import tenant_of, token_hash
from pinfold_registry.access.oidc import OidcSettings
from pinfold_registry.access.tenants import read_head, tenant_names
from pinfold_registry.access.tokens import Holder, holders
from pinfold_registry.outbound.jwts import JwtVerifier
from pinfold_registry.storage.store import Store
from pinfold_registry.storage.together import Together

DATABASE_SECONDS = 10


class Authenticator:
    def __init__(self, store: Store, jwts: JwtVerifier, oidc: OidcSettings) -> None:
        self._store = store
        self._jwts = jwts
        self.oidc = oidc
        self._lookups = Together(self._look_up)
        self._minute = 0
        self._requests: Counter[tuple[str, str]] = Counter()

    async def identify(self, credential: str) -> Holder:
        if not credential:
            raise TokenRefusedError("send a token, as `Authorization: Bearer TOKEN`")
        if tenant_of(credential) or not self.oidc.providers:
            return await self.holder_of(token_hash(credential))
        verified = await self._jwts.verify(credential, self.oidc.providers, self.oidc.reach)
        return await self.holder_by_grant(*verified)

    async def holder_by_grant(self, issuer: Issuer, claims: Json) -> Holder:
        actor = self.oidc.identify(issuer, claims)
        if actor.tenant not in await self._store.read(tenant_names):
            raise TokenRefusedError("the JWT's grant names a tenant that does not exist")
        return Holder(actor, (await self._store.read(read_head, actor.tenant)).id)

    async def holder_of(self, digest: str) -> Holder:
        holder = await self._lookups.ask(digest)
        if holder is None:
            raise TokenRefusedError("the token is unknown, expired or revoked")
        return holder

    def count_request(self, actor: Identity) -> None:
        minute, limit = int(time.time() // 60), self._store.settings.rate_limit
        if minute != self._minute:
            self._minute, self._requests = minute, Counter()
        self._requests[actor.tenant, actor.name] += 1
        if self._requests[actor.tenant, actor.name] > limit:
            raise RateLimitError(f"past the limit of {limit:,} requests a minute")

    async def _look_up(self, hashes: list[str]) -> dict[str, Holder | None]:
        try:
            async with asyncio.timeout(DATABASE_SECONDS):
                found = await self._store.read(holders, hashes, time.time())
        except TimeoutError:
            raise UnavailableError("the database does not answer") from None
        return {digest: found.get(digest) for digest in hashes}
