"""`pinfold gateway run`."""

import asyncio
from contextlib import AsyncExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter, validators

from pinfold.cli.options import Url
from pinfold.cli.output import UsageError
from pinfold.errors import InvalidInputError
from pinfold.formats.tokens import tenant_of
from pinfold.runtime import settings
from pinfold_reconciler.bus import nats_url_from_env
from pinfold_registry.signals import run_until_signal

if TYPE_CHECKING:
    from pinfold.formats.plan import Gateway

Port = Annotated[int, Parameter(validator=validators.Number(gte=1, lte=65_535))]

START_TIMEOUT = 10


def run(
    *,
    kind: Literal["builtin", "traefik", "agentgateway"] = "builtin",
    host: str = "127.0.0.1",
    port: Port = 8701,
    instance: str | None = None,
    deny_file: Path | None = None,
    config_file: Path | None = None,
    admin_url: Url = None,
    proxy_url: Url = None,
    entry_point: tuple[str, ...] = (),
    middleware: tuple[str, ...] = (),
    listen_port: Port = 3000,
) -> None:
    """Serve the approved routes, and go on serving them when the registry is down.

    It needs PINFOLD_URL, PINFOLD_TRUST_ROOT, and in PINFOLD_TOKEN the token that `pinfold
    gateway add` printed. With PINFOLD_NATS_URL, changes are pushed to it. Keep PINFOLD_CACHE_DIR
    across restarts.

    Example:
        pinfold gateway run --host 0.0.0.0 --port 8701
        pinfold gateway run --kind traefik --config-file dynamic/pinfold.yaml --entry-point web

    Args:
        kind: What callers connect to.
        host: The address on which this process listens.
        port: The port on which this process listens.
        instance: Its name in `pinfold status`. By default, the machine's name and the port.
        deny_file: A file of routes and callers to stop, which is read as it changes.
        config_file: The file to write for Traefik or agentgateway.
        admin_url: Where to read back. By default, port 8080 (Traefik) or 15000 on this machine.
        proxy_url: Where Traefik or agentgateway reaches this process, if not at --host and --port.
        entry_point: Traefik's entry point for the routes. It can be repeated.
        middleware: A Traefik middleware for the routes. It can be repeated.
        listen_port: The port on which agentgateway listens.
    """
    if kind == "builtin" and (config_file or admin_url or proxy_url):
        raise UsageError("--config-file, --admin-url and --proxy-url need another --kind")
    if kind != "builtin" and config_file is None:
        raise UsageError(f"--kind {kind} needs --config-file")
    if kind == "traefik" and not entry_point:
        raise UsageError("--kind traefik needs --entry-point, so that routes are not on every one")
    if kind != "traefik" and (entry_point or middleware):
        raise UsageError("--entry-point and --middleware need --kind traefik")
    if kind == "agentgateway" and deny_file:
        raise UsageError("agentgateway cannot enforce --deny-file")
    needed = ("PINFOLD_URL", "PINFOLD_TOKEN", "PINFOLD_TRUST_ROOT")
    hint = "See `pinfold gateway run --help`."
    url, token, trust_root = (settings.required(name, hint) for name in needed)
    urls, tenant = settings.urls(url), tenant_of(token)
    if tenant is None:
        raise InvalidInputError("PINFOLD_TOKEN must be what `pinfold gateway add` printed")

    from yarl import URL

    from pinfold_reconciler.gateway.embedded import run_gateway
    from pinfold_registry.logs import configure_logs

    gateway: Gateway | None = None
    local = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    proxy_url = proxy_url or str(URL.build(scheme="http", host=local, port=port))
    if config_file and kind == "traefik":
        from pinfold_reconciler.gateway.traefik import Traefik

        gateway = Traefik(config_file, admin_url, proxy_url, entry_point, middleware)
    elif config_file:
        from pinfold_reconciler.gateway.agentgateway import Agentgateway

        gateway = Agentgateway(config_file, admin_url, proxy_url, listen_port)

    async def serve() -> None:
        async with AsyncExitStack() as stack:
            bus = None
            if nats_url := nats_url_from_env():
                from pinfold_reconciler.nats_bus import NatsBus

                bus = await stack.enter_async_context(NatsBus(nats_url, tenant=tenant))
            running = run_gateway(
                urls=urls,
                token=token,
                trust_root=trust_root,
                host=host,
                port=port,
                bus=bus,
                deny_file=deny_file,
                gateway=gateway,
                name=instance,
                start_timeout=START_TIMEOUT,
            )
            await stack.enter_async_context(running)
            await asyncio.Event().wait()

    configure_logs()
    run_until_signal(serve())
