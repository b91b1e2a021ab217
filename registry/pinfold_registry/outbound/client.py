"""The one HTTP client for discovery, probes and the proxy."""

import asyncio
import socket
import ssl
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from functools import lru_cache, partial
from ipaddress import ip_address
from typing import Any, Self
from urllib.parse import quote_plus, urlencode

import aiohttp
import msgspec
from multidict import CIMultiDict
from yarl import URL

from pinfold.errors import InvalidInputError, NotPermittedError, UnavailableError, UpstreamError
from pinfold.formats.entries import BearerAuth, HeaderAuth, OAuthAuth, UpstreamAuth
from pinfold.formats.limits import KIB
from pinfold.formats.policy import Policy
from pinfold.formats.seams import check_seam
from pinfold.runtime.bodies import read_at_most
from pinfold_registry.outbound.addresses import Reach, check_binding, check_endpoint, parse_url
from pinfold_registry.outbound.expiring import Expiring
from pinfold_registry.outbound.secrets import SecretProvider, variable_for
from pinfold_registry.outbound.tls import trusting_also, trusting_only

CONNECT_SECONDS = 10
FETCH_SECONDS = 15
IDLE_SECONDS = 4  # many servers close at 5, and a call sent just then could not be retried
SECRET_SECONDS = 1
REDIRECTS = 5


class UnreachableError(UpstreamError):
    """No connection was made, so the request certainly was not sent."""


class SilenceError(UpstreamError):
    """The server took too long. It may have acted on the request."""


class StatusError(UpstreamError):
    """The server answered `get` with something other than the document."""

    def __init__(self, url: URL, status: int) -> None:
        super().__init__(f"{url.with_query(None)} answered HTTP {status}")
        self.status = status


class _Grant(msgspec.Struct):
    access_token: str
    expires_in: float = 300


class _ForbiddenAddress(OSError):
    """An OSError, so that the connector goes on to the host's other addresses."""


class Outbound:
    def __init__(self, secrets: SecretProvider) -> None:
        check_seam(secrets, SecretProvider)
        self.secrets = secrets
        # A pool for each rule, so that no connection outlives the policy that allowed it.
        self._pools: dict[tuple[str | None, Reach], aiohttp.ClientSession] = {}
        self._credentials: Expiring[str] = Expiring()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self._credentials.close()
        while self._pools:
            await self._pools.popitem()[1].close()

    @asynccontextmanager
    async def request(
        self,
        method: str,
        url: str | URL,
        *,
        policy: Policy,
        tenant: str | None = None,
        auth: UpstreamAuth | None = None,
        ca: str | None = None,
        headers: Mapping[str, str] | None = None,
        data: bytes | None = None,
        timeout: float = 30,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """One request, with no redirect followed. `timeout` is the longest silence.

        Until the response begins, every failure is a PinfoldError. Reading its body raises
        aiohttp's errors, except through `read_body`.
        """
        target = parse_url(url)
        pool = self._pool(tenant, check_endpoint(target, policy))
        grant = None
        if auth is not None:
            if tenant is None:
                raise ValueError("a secret is resolved inside a tenant")
            check_binding(auth.secret, target, policy)
            headers = signed = CIMultiDict(headers or ())
            secret = await self.secret(tenant, auth.secret)
            match auth:
                case BearerAuth():
                    signed["Authorization"] = f"Bearer {secret}"
                case HeaderAuth():
                    signed[auth.header] = secret
                case OAuthAuth():
                    check_binding(auth.secret, auth.token_url, policy)
                    grant = (tenant, auth, secret, ca)
                    token = await self._credentials.get(grant, partial(self._grant, *grant, policy))
                    signed["Authorization"] = f"Bearer {token}"
        tls = trusting_only(ca) if ca else True
        async with await _send(pool, method, target, headers, data, tls, timeout) as response:
            if grant and response.status == 401:
                self._credentials.doubt(grant)
            yield response

    async def get(self, url: str | URL, *, policy: Policy, limit: int) -> bytes:
        """A public JSON document. Each redirect is checked as the first URL was."""
        first = target = parse_url(url)
        accept = {"Accept": "application/json"}
        try:
            async with asyncio.timeout(FETCH_SECONDS):
                for _ in range(REDIRECTS + 1):
                    async with self.request("GET", target, policy=policy, headers=accept) as answer:
                        if answer.status == 200:
                            return await read_body(answer, limit)
                        target = _redirected(target, answer)
        except TimeoutError as error:
            raise _failure(target, error) from None
        raise UpstreamError(f"{first.origin()} redirects more than {REDIRECTS} times")

    async def secret(self, tenant: str, name: str) -> str:
        """A secret's value, at most a second old, and fit to be a header's value."""
        return await self._credentials.get((tenant, name), partial(self._look_up, tenant, name))

    async def _look_up(self, tenant: str, name: str) -> tuple[str, float]:
        value = await self.secrets.get(tenant, name)
        if not value:
            variable = variable_for(tenant, name)
            raise UnavailableError(
                f"the secret {name!r} is not set: put it in $PINFOLD_SECRET_DIR/{tenant}/{name}"
                + (f" or in ${variable}" if variable else "")
            )
        if not _fits_header(value):
            raise UnavailableError(f"the secret {name!r} is not one line of ASCII text")
        return value, SECRET_SECONDS

    async def _grant(
        self, tenant: str, auth: OAuthAuth, secret: str, ca: str | None, policy: Policy
    ) -> tuple[str, float]:
        """The client credentials grant: RFC 6749, section 4.4."""
        url = parse_url(auth.token_url)
        pool = self._pool(tenant, check_endpoint(url, policy))
        headers = {
            "Accept": "application/json",
            "Authorization": client_authorization(auth.client_id, secret),
            "Content-Type": "application/x-www-form-urlencoded",
        }
        scope = {"scope": " ".join(auth.scopes)} if auth.scopes else {}
        form = urlencode({"grant_type": "client_credentials", **scope}).encode()
        # An upstream with a private CA may well have a public identity provider.
        tls = await asyncio.to_thread(trusting_also, ca) if ca else True
        try:
            async with (
                asyncio.timeout(FETCH_SECONDS),
                await _send(pool, "POST", url, headers, form, tls, FETCH_SECONDS) as response,
            ):
                if response.status != 200:
                    raise StatusError(url, response.status)
                body = await read_body(response, 64 * KIB)
            # Not strictly: some providers give `expires_in` as a string.
            grant = msgspec.json.decode(body, type=_Grant, strict=False)
            if not _fits_header(grant.access_token):
                raise ValueError
        except (UpstreamError, InvalidInputError) as error:
            raise UnreachableError(f"no access token: {error}") from None
        except (ValueError, RecursionError, TimeoutError):
            raise UnreachableError(f"no access token: {url.origin()} gave none") from None
        return grant.access_token, grant.expires_in * 0.9

    def _pool(self, tenant: str | None, reach: Reach) -> aiohttp.ClientSession:
        pool = self._pools.get((tenant, reach))
        if pool is None:
            pool = self._pools[tenant, reach] = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(
                    limit=0,  # under a shared limit, one slow upstream would hold every slot
                    keepalive_timeout=IDLE_SECONDS,
                    socket_factory=partial(_checked_socket, reach),
                ),
                cookie_jar=aiohttp.DummyCookieJar(),
                headers={"Accept-Encoding": "identity", "User-Agent": "pinfold"},
                trust_env=False,  # through a proxy, we would not see the address
            )
        return pool


def client_authorization(client_id: str, secret: str) -> str:
    """The header with which an OAuth client signs in: RFC 6749, section 2.3.1."""
    return aiohttp.encode_basic_auth(quote_plus(client_id), quote_plus(secret))


async def read_body(response: aiohttp.ClientResponse, limit: int) -> bytes:
    try:
        return await read_at_most(response.content, limit, "the server's answer")
    except (aiohttp.ClientError, TimeoutError) as error:
        raise _failure(response.url, error) from None


async def _send(
    pool: aiohttp.ClientSession,
    method: str,
    url: URL,
    headers: Mapping[str, str] | None,
    data: bytes | None,
    tls: ssl.SSLContext | bool,
    silence: float,
) -> aiohttp.ClientResponse:
    try:
        # aiohttp's own clock starts only once the server has read the whole request.
        async with asyncio.timeout(silence + CONNECT_SECONDS):
            return await pool.request(
                method,
                url,
                headers=headers,
                data=data,
                ssl=tls,
                timeout=_timeouts(silence),
                allow_redirects=False,
            )
    except (aiohttp.ClientError, TimeoutError, UnicodeError) as error:
        raise _failure(url, error) from None


@lru_cache(maxsize=256)
def _timeouts(silence: float) -> aiohttp.ClientTimeout:
    return aiohttp.ClientTimeout(connect=min(silence, CONNECT_SECONDS), sock_read=silence)


def _checked_socket(reach: Reach, target: tuple[Any, ...]) -> socket.socket:
    """Every connection starts here, with the very address that it will be made to."""
    family, kind, protocol, _, address = target
    if not reach.permits(ip_address(address[0])):
        raise _ForbiddenAddress
    return socket.socket(family, kind, protocol)


def _redirected(url: URL, answer: aiohttp.ClientResponse) -> URL:
    if answer.status not in (301, 302, 303, 307, 308) or "Location" not in answer.headers:
        raise StatusError(url, answer.status)
    try:
        return parse_url(url.join(URL(answer.headers["Location"])))
    except (ValueError, InvalidInputError):
        raise UpstreamError(f"{url.origin()} redirects to something that is no endpoint") from None


def _fits_header(value: str) -> bool:
    return bool(value) and value.isascii() and value.isprintable()


def _failure(url: URL, error: Exception) -> UpstreamError | NotPermittedError:
    """In our own words: aiohttp's can quote the request, or an answer that echoes it."""
    origin = url.origin()
    match error:
        case aiohttp.ClientConnectorCertificateError():
            why = getattr(error.certificate_error, "verify_message", "it cannot be verified")
            return UnreachableError(f"the certificate of {origin} is refused: {why}")
        case aiohttp.ClientConnectorError(os_error=_ForbiddenAddress()):
            return NotPermittedError(
                f"{origin} resolves to an address that is not public: an admin can run "
                "`pinfold policy allow` with its --network or its --dns-suffix"
            )
        case aiohttp.ClientConnectorDNSError() | aiohttp.InvalidURL() | UnicodeError():
            return UnreachableError(f"the name of {origin} cannot be resolved")
        case aiohttp.ClientSSLError():
            return UnreachableError(f"{origin} does not speak TLS with us")
        case aiohttp.ClientConnectorError() | aiohttp.ConnectionTimeoutError():
            return UnreachableError(f"{origin} does not accept connections")
        case TimeoutError():
            return SilenceError(f"{origin} did not answer in time")
        case _:
            return UpstreamError(f"{origin} broke off its answer, or does not speak HTTP")
