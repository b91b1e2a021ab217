"""Starts the parts in order, and says how to use them."""

import asyncio
import shlex
from contextlib import AsyncExitStack

from pinfold.cli import output
from pinfold_reconciler.dev.folder import TENANT, Folder
from pinfold_reconciler.dev.ports import HOST, available_ports
from pinfold_reconciler.gateway.embedded import run_gateway
from pinfold_reconciler.reconciler import open_bus, reconciling
from pinfold_registry.outbound.client import Outbound
from pinfold_registry.outbound.secrets import LocalSecrets
from pinfold_registry.storage.commit import system
from pinfold_registry.storage.store import Store
from pinfold_registry.web.console.sessions import create_link
from pinfold_registry.web.server import serving


async def run_dev(
    folder: Folder,
    *,
    port: int,
    gateway_port: int | None,
    examples_port: int | None,
    database_url: str | None,
    nats_url: str | None,
    probe_interval: float,
) -> None:
    """Runs until it is cancelled. A part whose port is None is left out."""
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        stack.enter_context(folder.claimed())
        port, gateway_port, examples_port = available_ports(
            {"--port": port, "--gateway-port": gateway_port, "--examples-port": examples_port}
        )
        url = f"http://{HOST}:{port}"
        gateway_url = f"http://{HOST}:{gateway_port}" if gateway_port else None
        bus = await enter(open_bus(nats_url))
        store = stack.enter_context(Store(folder.settings(database_url)))
        trust_root, token = await asyncio.to_thread(folder.set_up, store, url, gateway_url)
        link, _ = await store.write(system(TENANT, "dev"), lambda c: create_link(c, url, "admin"))
        places = {"Registry and console": url, "Sign in, once": link, "Gateway": gateway_url}

        if examples_port:
            from pinfold_reconciler.demo.upstreams import serving_examples

            examples = await enter(serving_examples(examples_port))
            card = await asyncio.to_thread(folder.write_card, examples.card)
            places |= {"Example MCP server": examples.mcp_url, "Example agent's card": str(card)}

        is_ready = asyncio.Event()
        outbound = await enter(Outbound(LocalSecrets.from_env()))
        await enter(reconciling(store, bus, outbound, probe_interval))
        await enter(serving(store, outbound, host=HOST, port=port, ready=is_ready.is_set))
        if gateway_port:
            gateway = run_gateway(
                urls=[url],
                token=token,
                trust_root=trust_root,
                cache_dir=folder.path / "cache",
                host=HOST,
                port=gateway_port,
                bus=bus,
                name="embedded",
            )
            await (await enter(gateway)).ready()
        _welcome(folder, places)
        is_ready.set()
        await asyncio.Future()


def _welcome(folder: Folder, places: dict[str, str | None]) -> None:
    output.line("Pinfold is ready. Ctrl-C stops it.")
    sources = {
        "For the CLI": f"source {shlex.quote(str(folder.env_file('admin')))}",
        "For an agent": f"source {shlex.quote(str(folder.env_file('runtime')))}",
    }
    output.fields(places | sources, indent=2)
    output.note(
        f"The tenant {TENANT!r} is for development only: a submitter may approve their own "
        "entry, and endpoints on loopback are allowed."
    )
