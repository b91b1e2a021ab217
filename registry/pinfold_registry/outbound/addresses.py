"""Where a tenant's policy lets requests and secrets go. Nothing here does I/O."""

import socket
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from typing import NamedTuple

from yarl import URL

from pinfold.errors import InvalidInputError, NotPermittedError
from pinfold.formats.entries import HeaderAuth, OAuthAuth, RouteOptions
from pinfold.formats.policy import Policy, plain_suffix
from pinfold_registry.outbound.secrets import variable_spelling
from pinfold_registry.outbound.tls import clean_pem

Address = IPv4Address | IPv6Address
Network = IPv4Network | IPv6Network

_LOOPBACK = (ip_address("127.0.0.1"), ip_address("::1"))
_GLOBAL_IPV6 = ip_network("2000::/3")
_NAT64 = ip_network("64:ff9b::/96")
_PRIVATE = [
    ip_network(cidr)
    for cidr in ("10.0.0.0/8", "100.64.0.0/10", "172.16.0.0/12", "192.168.0.0/16", "fc00::/7")
]
# Clouds hand out a machine's credentials here, outside the link-local range.
_METADATA = {ip_address(a) for a in ("100.100.100.200", "168.63.129.16", "fd00:ec2::254")}
# A secret in one of these would steer the request rather than authenticate it.
_FRAMING_HEADERS = {"connection", "content-length", "content-type", "host", "transfer-encoding"}


class Reach(NamedTuple):
    """The addresses that a connection for one URL may be made to."""

    networks: tuple[Network, ...]
    internal: bool  # the host is under one of the policy's DNS suffixes
    secure: bool

    def permits(self, address: Address) -> bool:
        address = _unmapped(address)
        if any(address in network for network in self.networks):
            return True
        if address in _METADATA:
            return False
        if any(address in network for network in _PRIVATE):
            return self.internal
        return _is_public(address) and (self.secure or self.internal)


def check_policy(policy: Policy) -> None:
    if problems := list(_problems(policy)):
        raise InvalidInputError("the policy is not valid", problems)


def check_endpoint(url: str | URL, policy: Policy) -> Reach:
    """Refuse what can be refused without DNS. The rest is checked at each connection."""
    return _reach(parse_url(url).origin(), policy.networks, policy.dns_suffixes)


def check_route(options: RouteOptions, policy: Policy) -> None:
    check_endpoint(options.upstream, policy)
    if options.ca is not None:
        clean_pem(options.ca)
    auth = options.auth
    if auth is None:
        return
    if isinstance(auth, HeaderAuth) and auth.header.lower() in _FRAMING_HEADERS:
        raise InvalidInputError(f"a secret cannot be sent in the {auth.header} header")
    # An access token is as good as the secret that bought it, so both places need the binding.
    check_binding(auth.secret, options.upstream, policy)
    if isinstance(auth, OAuthAuth):
        check_endpoint(auth.token_url, policy)
        check_binding(auth.secret, auth.token_url, policy)


def check_binding(secret: str, url: str | URL, policy: Policy) -> None:
    target = parse_url(url)
    if _origin(target) not in _origins(policy.secrets.get(secret, ())):
        raise NotPermittedError(
            f"the secret {secret!r} may not be sent to {target.origin()}: "
            f"an admin can run `pinfold policy allow --secret {secret}={target.origin()}`"
        )


def http_url(text: str | URL, what: str) -> URL:
    """Errors leave out the URL itself, which may hold a password."""
    try:
        url = URL(text)
        if url.scheme in ("http", "https") and url.host and url.port:
            return url
    except ValueError:
        pass
    raise InvalidInputError(f"{what} must be a valid http:// or https:// URL")


def parse_url(text: str | URL) -> URL:
    url = http_url(text, "an endpoint")
    if url.raw_user or url.raw_password:
        raise InvalidInputError(
            f"the URL at {url.origin()} holds a user name or password: refer to a secret instead"
        )
    return url


@lru_cache(maxsize=16_384)
def _reach(origin: URL, networks: tuple[str, ...], suffixes: tuple[str, ...]) -> Reach:
    host = (origin.raw_host or "").rstrip(".")
    addresses = spelled_addresses(host)
    internal = not addresses and any(f".{host}".endswith(f".{plain_suffix(s)}") for s in suffixes)
    reach = Reach(tuple(map(_network, networks)), internal, origin.scheme == "https")
    if addresses and not any(map(reach.permits, addresses)):
        what = "plain HTTP" if _is_public(addresses[0]) else "not a public address"
        raise NotPermittedError(
            f"{origin} is {what}: an admin can run "
            f"`pinfold policy allow --network {ip_network(addresses[0])}`"
        )
    if not (addresses or internal or reach.secure):
        raise NotPermittedError(
            f"{origin} is plain HTTP: use https://, or an admin can run "
            f"`pinfold policy allow --dns-suffix {host}`"
        )
    return reach


def spelled_addresses(host: str) -> tuple[Address, ...]:
    """The addresses that a host stands for without DNS; none if it is an ordinary name."""
    if f".{host}".endswith(".localhost"):
        return _LOOPBACK
    with suppress(ValueError):
        return (_unmapped(ip_address(host)),)
    try:
        address = IPv4Address(socket.inet_aton(host))
    except (OSError, ValueError):
        return ()
    # Such as 127.1 or 0x7f000001, which a reviewer would not recognise.
    raise NotPermittedError(f"{host} is an obscure spelling of an address: write {address}")


def _unmapped(address: Address) -> Address:
    return (address.ipv4_mapped or address) if isinstance(address, IPv6Address) else address


def _is_public(address: Address) -> bool:
    if isinstance(address, IPv6Address):
        if address in _NAT64:
            return _is_public(IPv4Address(address.packed[-4:]))
        if address not in _GLOBAL_IPV6 or address.sixtofour or address.teredo:
            return False
    return address.is_global and not address.is_multicast and address not in _METADATA


def _network(cidr: str) -> Network:
    return ip_network(cidr.strip())


def _origin(url: URL) -> tuple[str, str | None, int | None]:
    return url.scheme, url.raw_host, url.port


@lru_cache(maxsize=4_096)
def _origins(urls: tuple[str, ...]) -> set[tuple[str, str | None, int | None]]:
    return {_origin(parse_url(url)) for url in urls}


def _problems(policy: Policy) -> Iterator[str]:
    for cidr in policy.networks:
        try:
            _network(cidr)
        except ValueError as error:
            yield f"networks: {error}; write a CIDR such as 10.0.0.0/8"
    for suffix in policy.dns_suffixes:
        try:
            if plain_suffix(suffix).rpartition(".")[2].isdigit():
                yield f"dns_suffixes: {suffix!r} is an address, which belongs in networks"
        except ValueError:
            yield f"dns_suffixes: {suffix!r} is not a DNS name such as corp.example"
    spellings: dict[str, str] = {}
    for name, origins in policy.secrets.items():
        if (twin := spellings.setdefault(variable_spelling(name), name)) != name:
            yield f"secrets: {twin!r} and {name!r} would be the same environment variable"
        for origin in origins:
            try:
                if (url := parse_url(origin)).raw_path_qs != "/":
                    yield f"secrets.{name}: a binding is a whole origin, so write {url.origin()}"
            except InvalidInputError as error:
                yield f"secrets.{name}: {error}"
    for issuer in policy.caller_issuers:
        try:
            parse_url(issuer.issuer)
            parse_url(issuer.jwks_url or issuer.issuer)
        except InvalidInputError as error:
            yield f"caller_issuers: {error}"
