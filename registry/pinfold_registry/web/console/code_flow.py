"""OpenID Connect's authorization code flow, with PKCE.

The state, the nonce and the verifier all derive from one secret in the browser's cookie, so
nothing is stored before somebody has signed in, and any replica can finish what another began.
"""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass
from hashlib import sha256
from urllib.parse import urlencode

import msgspec

from pinfold.errors import NotFoundError, TokenRefusedError, UpstreamError
from pinfold.formats.canonical import Json, base64url
from pinfold.formats.limits import KIB
from pinfold.formats.policy import Issuer
from pinfold_registry.access.oidc import ConsoleClient, Provider
from pinfold_registry.outbound.addresses import check_endpoint, parse_url
from pinfold_registry.outbound.client import client_authorization, read_body
from pinfold_registry.outbound.jwks import Metadata, discover
from pinfold_registry.web.console.browser import derive, is_derived
from pinfold_registry.web.services import Services


class _Endpoints(Metadata):
    authorization_endpoint: str
    token_endpoint: str


class _Tokens(msgspec.Struct):
    id_token: str = ""
    error: str = "no ID token"


@dataclass(frozen=True)
class CodeFlow:
    services: Services
    provider: Provider
    client: ConsoleClient
    secret: str

    @classmethod
    def with_provider(cls, services: Services, name: str, secret: str) -> "CodeFlow":
        provider = services.authenticator.oidc.consoles.get(name)
        if not (provider and provider.console):
            raise NotFoundError(f"no identity provider is named {name!r}")
        return cls(services, provider, provider.console, secret)

    async def authorization_url(self) -> str:
        url = parse_url((await self._endpoints()).authorization_endpoint)
        check_endpoint(url, self.services.authenticator.oidc.reach)
        request = {
            "response_type": "code",
            "client_id": self.client.client_id,
            "redirect_uri": self.client.redirect_url,
            "scope": " ".join(dict.fromkeys(("openid", *self.client.scopes))),
            "state": self._own("state"),
            "nonce": self._own("nonce"),
            "code_challenge": base64url(sha256(self._own("verifier").encode()).digest()),
            "code_challenge_method": "S256",
        }
        return str(url.update_query(request))

    async def claims(self, answer: Mapping[str, str]) -> Json:
        """Those of the ID token that the provider's answer stands for."""
        if not is_derived(answer.get("state", ""), self.secret, self._purpose("state")):
            raise TokenRefusedError("that sign-in was not started in this browser: try again")
        if answer.get("iss", self.provider.issuer) != self.provider.issuer:  # RFC 9207
            raise TokenRefusedError("the answer is another identity provider's")
        if "code" not in answer:
            raise TokenRefusedError(f"{self.client.name} refused: {answer.get('error')!s:.100}")
        for_us = Issuer(self.provider.issuer, self.client.client_id, self.provider.jwks_url)
        _, claims = await self.services.jwts.verify(
            await self._redeem(answer["code"]), [for_us], self.services.authenticator.oidc.reach
        )
        if claims.get("azp", for_us.audience) != for_us.audience:
            raise TokenRefusedError("the ID token was issued to another client")
        if claims.get("nonce") != self._own("nonce"):
            raise TokenRefusedError("the ID token belongs to another sign-in")
        return claims

    async def _redeem(self, code: str) -> str:
        form = {
            "grant_type": "authorization_code",
            "code": code,
            "redirect_uri": self.client.redirect_url,
            "code_verifier": self._own("verifier"),
        }
        headers = {"Content-Type": "application/x-www-form-urlencoded"}
        if client_secret := await asyncio.to_thread(self.client.read_secret):
            headers["Authorization"] = client_authorization(self.client.client_id, client_secret)
        else:
            form["client_id"] = self.client.client_id
        async with self.services.outbound.request(
            "POST",
            (await self._endpoints()).token_endpoint,
            policy=self.services.authenticator.oidc.reach,
            headers=headers,
            data=urlencode(form).encode(),
        ) as response:
            body = await read_body(response, 256 * KIB)
        try:
            tokens = msgspec.json.decode(body, type=_Tokens)
        except (ValueError, RecursionError):
            raise UpstreamError(f"{self.client.name} answered HTTP {response.status}") from None
        if not tokens.id_token:
            raise TokenRefusedError(f"{self.client.name} refused: {tokens.error:.100}")
        return tokens.id_token

    async def _endpoints(self) -> _Endpoints:
        reach = self.services.authenticator.oidc.reach
        return await discover(self.services.outbound, self.provider, reach, _Endpoints)

    def _own(self, value: str) -> str:
        return derive(self.secret, self._purpose(value))

    def _purpose(self, value: str) -> str:
        return f"{value} for {self.client.name}"  # one provider's answer is no good for another
