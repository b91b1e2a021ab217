"""Traefik, through its file provider, in front of the built-in proxy, which does the enforcing."""

import asyncio
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import msgspec
from msgspec import Struct, field

from pinfold.errors import InvalidInputError
from pinfold.formats.plan import Plan
from pinfold.formats.records import BackendRecord
from pinfold_reconciler.gateway.external import AdminApi, WatchedFile, differences
from pinfold_registry.outbound.addresses import http_url

# What the proxy serves beside routes. Its metrics stay off the public port.
_OWN_PATHS = "Path(`/v1/sync`) || PathPrefix(`/.well-known/oauth-protected-resource`)"
# An SDK that is ahead of Traefik, or whose route was revoked, gets the proxy's answer, not a 404.
_FROM_SDKS = "PathRegexp(`^/(mcp|a2a)/`) && HeaderRegexp(`Pinfold-Revision`, `.`)"


class Router(Struct, rename="camel", omit_defaults=True):
    rule: str = ""
    service: str = ""
    entry_points: list[str] = []
    middlewares: list[str] = []
    priority: int = 0


class Server(Struct):
    url: str = ""


class Balancer(Struct):
    servers: list[Server] = []


class Service(Struct, rename="camel"):
    load_balancer: Balancer = field(default_factory=Balancer)


class Config(Struct):
    routers: dict[str, Router]
    services: dict[str, Service]


class _LoadedRouter(Router):
    status: str = ""
    error: list[str] = []


class _RawData(Struct):
    routers: dict[str, _LoadedRouter] = {}
    services: dict[str, Service] = {}


class Traefik:
    kind = "traefik"

    def __init__(
        self,
        file: Path,
        admin_url: str | None,
        proxy_url: str,
        entry_points: Sequence[str],
        middlewares: Sequence[str] = (),
    ) -> None:
        if file.suffix not in (".yaml", ".yml"):
            raise InvalidInputError("Traefik's file must be named *.yaml, or Traefik ignores it")
        self._file = WatchedFile(file, 0o644)  # it holds the names of routes, and nothing secret
        self._api = AdminApi(admin_url or "http://127.0.0.1:8080", "api/rawdata")
        self._proxy_url = str(http_url(proxy_url, "the proxy's URL").origin())
        self._entry_points = sorted(set(entry_points))
        self._middlewares = [name if "@" in name else f"{name}@file" for name in middlewares]
        # Traefik's names are global, and two gateways that share it have different files.
        self._service = "pinfold-" + re.sub("[^A-Za-z0-9]", "-", file.stem)
        self._config = Config({}, {})

    async def apply(self, plan: Plan) -> Mapping[str, str]:
        self._config = await asyncio.to_thread(self.render, plan)
        await self._file.write(encode(self._config))
        return {}

    async def drift(self) -> Sequence[str]:
        loaded = await self._api.read(_RawData)
        drift = await asyncio.to_thread(list, self._compare(loaded))
        self._file.ignored = bool(drift)
        return [*await self._file.drift(), *drift]

    def render(self, plan: Plan) -> Config:
        rules = {f"route_{r.name}_v{r.version}": _rule(r) for r in plan.routes.values()}
        routers = {name: self._router(rule) for name, rule in rules.items()}
        routers["own"] = self._router(_OWN_PATHS)
        routers["sdk"] = self._router(_FROM_SDKS)
        routers["sdk"].priority -= 1
        return Config(
            {f"{self._service}_{name}": router for name, router in routers.items()},
            {self._service: Service(Balancer([Server(self._proxy_url)]))},
        )

    def _router(self, rule: str) -> Router:
        # Traefik's default priority is the rule's length. Ours is stated, so that it reads back.
        return Router(rule, self._service, self._entry_points, self._middlewares, priority=1_000)

    def _compare(self, loaded: _RawData) -> Iterator[str]:
        routers = {
            name.removesuffix("@file"): router
            for name, router in loaded.routers.items()
            if name.startswith(f"{self._service}_")
        }
        for name, router in routers.items():
            if router.status != "enabled":
                yield f"Traefik refuses {name}: {'; '.join(router.error)}"
            elif not set(router.middlewares).issuperset(self._middlewares):  # it may add others
                yield f"{name} lacks a middleware"
        yield from differences(
            {name: _essence(router) for name, router in self._config.routers.items()},
            {name: _essence(router) for name, router in routers.items()},
        )
        if loaded.services.get(f"{self._service}@file") != self._config.services[self._service]:
            yield f"{self._service} does not lead to {self._proxy_url}"


def encode(config: Config) -> bytes:
    """JSON, which is YAML too. Traefik runs the file as a template, so no `{{` may stand in it."""
    text = msgspec.json.format(msgspec.json.encode({"http": config}))
    return text.replace(b"{{", rb"\u007b\u007b")  # in JSON, only a string can hold two in a row


def _rule(route: BackendRecord) -> str:
    # The bare name even for a version that drains, since a session there stays on its version.
    version = f"((@|%40){_literal(route.version)})?"
    return f"PathRegexp(`^/{route.spec.protocol}/{_literal(route.name)}{version}(/|$)`)"


def _literal(text: str) -> str:
    """A Go regular expression for exactly this text, which cannot end the rule's string either."""
    return re.sub("[^A-Za-z0-9_-]", lambda match: f"\\x{{{ord(match[0]):x}}}", text)


def _essence(router: Router) -> object:
    return router.rule, router.service, sorted(router.entry_points), router.priority
