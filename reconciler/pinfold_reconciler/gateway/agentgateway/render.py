"""Turns a plan into agentgateway's configuration. Nothing here does I/O."""

import hmac
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import PurePath

import msgspec
from yarl import URL

from pinfold.errors import PinfoldError
from pinfold.formats.canonical import Json, sha256
from pinfold.formats.entries import HeaderAuth, OAuthAuth, RouteSpec
from pinfold.formats.plan import Plan
from pinfold.formats.policy import Policy
from pinfold.formats.records import BackendRecord
from pinfold_reconciler.gateway.agentgateway import rules
from pinfold_reconciler.gateway.agentgateway.rules import UnenforceableError
from pinfold_registry.outbound.addresses import check_endpoint, parse_url, spelled_addresses
from pinfold_registry.outbound.tls import clean_pem

GATEWAY = "pinfold"


@dataclass(frozen=True)
class Site:
    """Where this agentgateway runs."""

    port: int
    proxy: URL  # the built-in proxy, which mirrors the runtime view
    folder: PurePath  # for the secrets and certificates that the configuration refers to


@dataclass
class Rendered:
    config: Json = field(default_factory=dict)
    files: dict[str, bytes] = field(default_factory=dict)  # in the site's folder
    refused: dict[str, str] = field(default_factory=dict)

    def encode(self) -> bytes:
        """agentgateway expands `$NAME` anywhere in the file, before it parses the escapes."""
        return msgspec.json.format(msgspec.json.encode(self.config)).replace(b"$", rb"\u0024")


def render(plan: Plan, site: Site, secrets: Mapping[str, str], salt: bytes) -> Rendered:
    rendered = Rendered()

    def attach(data: bytes) -> str:
        # Named by content, so that a rotated secret changes the file that agentgateway watches.
        name = hmac.digest(salt, data, "sha256").hex()[:32]
        rendered.files[name] = data
        return str(site.folder / name)

    routes = []
    for ref, route in plan.routes.items():
        try:
            _check_enforceable(route.spec, plan.policy)
            routes.append(_route(ref, route, secrets, attach))
        except PinfoldError as error:
            rendered.refused[ref] = str(error)
    keys = [{"keyHash": c.hash, "metadata": rules.metadata(c)} for c in plan.callers]
    # Unless it is told to be strict, agentgateway admits a caller who has no key.
    gateways = {GATEWAY: {"port": site.port, "apiKey": {"mode": "strict", "keys": keys}}}
    # The keys do not read back, so one route's name says which file was loaded.
    mark = sha256(msgspec.json.encode([gateways, routes])).removeprefix("sha256:")[:32]
    rendered.config = {"gateways": gateways, "routes": [*routes, _mirror(mark, site.proxy)]}
    return rendered


def _check_enforceable(spec: RouteSpec, policy: Policy) -> None:
    url = parse_url(spec.upstream)
    host = url.raw_host or ""
    if spec.protocol != "mcp":
        lack = "serve the approved card in place of the agent's own"
    elif spec.rate_limit is not None:
        lack = "limit the rate of each caller"
    elif isinstance(spec.auth, OAuthAuth):
        lack = "use OAuth client credentials"
    elif any(tool.own_description for tool in spec.tools):
        lack = "replace a tool's description"
    elif url.raw_query_string:
        lack = "send a query to an upstream"
    elif not (check_endpoint(url, policy).internal or spelled_addresses(host)):
        lack = (
            f"check the addresses that {host} resolves to; to trust that name, "
            f"an admin can run `pinfold policy allow --dns-suffix {host}`"
        )
    else:
        return
    raise UnenforceableError(f"agentgateway cannot {lack}")


def _route(
    ref: str, route: BackendRecord, secrets: Mapping[str, str], attach: Callable[[bytes], str]
) -> Json:
    paths = [ref, route.name] if route.drains_until is None else [ref]
    policies = {
        "authorization": rules.admission(route),
        "mcpAuthorization": rules.mcp_access(route),
        "timeout": {"backendRequestTimeout": f"{route.spec.timeout}s"},
    }
    return {
        "name": ref,  # sessions are bound to it, so none carries over to another version
        "gateways": [GATEWAY],
        "matches": [{"path": {"exact": f"/mcp/{path}"}} for path in paths],
        "policies": policies,
        "backends": [
            {"mcp": {"targets": [_target(route.spec, secrets, attach)], "prefixMode": "never"}}
        ],
    }


def _target(spec: RouteSpec, secrets: Mapping[str, str], attach: Callable[[bytes], str]) -> Json:
    url = parse_url(spec.upstream)
    policies: Json = {}
    if auth := spec.auth:
        if auth.secret not in secrets:
            raise UnenforceableError(f"the secret {auth.secret!r} is not set")
        key: Json = {"value": {"file": attach(secrets[auth.secret].encode())}}
        if isinstance(auth, HeaderAuth):
            key["location"] = {"header": {"name": auth.header}}
        policies["backendAuth"] = {"key": key}
    if url.scheme == "https":
        policies["backendTLS"] = {"root": attach(clean_pem(spec.ca).encode())} if spec.ca else {}
    # In parts: a URL that agentgateway could not parse would stop the whole file.
    address = {"host": url.raw_host, "port": url.port, "path": url.raw_path}
    return {"name": rules.TARGET, "mcp": address, "policies": policies}


def _mirror(mark: str, proxy: URL) -> Json:
    # The gateway takes the caller's token out of the request, and the mirror needs it.
    token = {"authorization": '"Bearer " + apiKey.key.unredacted()'}
    tls: Json = {"backendTLS": {}} if proxy.scheme == "https" else {}
    return {
        "name": f"mirror-{mark}",
        "gateways": [GATEWAY],
        "matches": [{"path": {"exact": "/v1/sync"}}],
        "policies": {
            "authorization": rules.any_caller(),
            "transformations": {"request": {"set": token}},
            **tls,
        },
        "backends": [{"host": f"{proxy.raw_host}:{proxy.port}"}],
    }
