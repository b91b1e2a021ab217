"""Writes agentgateway's files, and reads back what it has loaded."""

import asyncio
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from pinfold.errors import InvalidInputError, PinfoldError
from pinfold.formats.canonical import Json
from pinfold.formats.plan import Plan
from pinfold.runtime.disk import write_atomically
from pinfold_reconciler.gateway.agentgateway.render import Rendered, Site, render
from pinfold_reconciler.gateway.external import AdminApi, WatchedFile, differences
from pinfold_registry.outbound.addresses import http_url
from pinfold_registry.outbound.secrets import LocalSecrets, SecretProvider

MODE = 0o640  # agentgateway may run as another user of our group


class _Backend(Struct, rename="camel"):
    inline_policies: list[Json] = []


class _Route(Struct):
    name: str
    backends: list[_Backend] = []


class _Listener(Struct):
    routes: dict[str, _Route] = {}


class _Bind(Struct):
    listeners: dict[str, _Listener]


class _Dump(Struct):
    binds: list[_Bind]


class Agentgateway:
    kind = "agentgateway"

    def __init__(
        self,
        file: Path,
        admin_url: str | None,
        proxy_url: str,
        port: int,
        secrets: SecretProvider | None = None,
    ) -> None:
        proxy = http_url(proxy_url, "the proxy's URL")
        if ":" in (proxy.host or ""):
            raise InvalidInputError("agentgateway needs the proxy's name or its IPv4 address")
        self._file = WatchedFile(file, MODE)
        self._folder = self._file.path.with_name(f"{file.name}.files")
        self._site = Site(port, proxy, self._folder)
        self._api = AdminApi(admin_url or "http://127.0.0.1:15000", "config_dump")
        self._secrets = secrets or LocalSecrets.from_env()
        self._salt = os.urandom(32)  # so that a file's name gives no way to guess its secret
        self._rendered = Rendered({"routes": []})

    async def apply(self, plan: Plan) -> Mapping[str, str]:
        routes = await asyncio.to_thread(lambda: plan.routes.values())
        secrets = {}
        for name in {route.spec.auth.secret for route in routes if route.spec.auth}:
            with suppress(PinfoldError):  # `render` then refuses the routes that need it
                if value := await self._secrets.get(plan.tenant, name):
                    secrets[name] = value
        self._rendered = await asyncio.to_thread(render, plan, self._site, secrets, self._salt)
        # First, because a file that is missing would make agentgateway refuse everything.
        await asyncio.to_thread(self._write_attachments)
        await self._file.write(await asyncio.to_thread(self._rendered.encode))
        await asyncio.to_thread(self._remove_old_attachments)
        return self._rendered.refused

    async def drift(self) -> Sequence[str]:
        dump = await self._api.read(_Dump)
        wanted = {route["name"]: _written_rules(route) for route in self._rendered.config["routes"]}
        drift = list(differences(wanted, dict(_loaded_rules(dump))))
        self._file.ignored = bool(drift)
        return [*await self._file.drift(), *drift]

    def _write_attachments(self) -> None:
        for name, data in self._rendered.files.items():
            path = self._folder / name
            if not path.exists() or path.read_bytes() != data:
                write_atomically(path, data, mode=MODE)

    def _remove_old_attachments(self) -> None:
        for path in self._folder.glob("[0-9a-f]" * 32):
            if path.name not in self._rendered.files:
                path.unlink(missing_ok=True)


def _written_rules(route: Json) -> list[str]:
    written = route["policies"].get("mcpAuthorization", {"rules": []})
    return [rule["allow"] for rule in written["rules"]]


def _loaded_rules(dump: _Dump) -> Iterator[tuple[str, list[str]]]:
    listeners = (listener for bind in dump.binds for listener in bind.listeners.values())
    for route in (route for listener in listeners for route in listener.routes.values()):
        policies = (policy for backend in route.backends for policy in backend.inline_policies)
        held = (policy["mcpAuthorization"] for policy in policies if "mcpAuthorization" in policy)
        yield route.name, [rule for each in held for rule in each["rules"].get("allow", ())]
