"""The steps of the demo. Each one checks what it shows."""

import asyncio
import json
import os
import shlex
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, chdir
from pathlib import Path
from tempfile import TemporaryDirectory

from a2a.helpers import get_stream_response_text, new_text_message
from a2a.types import Role, SendMessageRequest

from pinfold import Registry
from pinfold.cli import output
from pinfold.cli.app import main
from pinfold.cli.client import Client
from pinfold.errors import NotFoundError, PinfoldError, RevokedError
from pinfold.formats.api import GatewayRequest, NewGateway
from pinfold.runtime.pin import Pin
from pinfold_reconciler.demo.control_plane import ControlPlane, until
from pinfold_reconciler.demo.upstreams import Examples, serving_examples
from pinfold_reconciler.dev.ports import HOST, available_ports
from pinfold_reconciler.gateway.embedded import run_gateway
from pinfold_registry.logs import configure_logs
from pinfold_registry.signals import run_until_signal


def play() -> None:
    started, story = time.monotonic(), Story()
    # The commands below read the environment, which must not lead them to a real registry.
    for name in [name for name in os.environ if name.startswith("PINFOLD_")]:
        del os.environ[name]
    os.environ["no_proxy"] = HOST
    configure_logs("error")
    with TemporaryDirectory(prefix="pinfold-demo-") as folder, chdir(folder):
        run_until_signal(story.tell())
    if not story.finished:
        raise KeyboardInterrupt
    output.heading(f"Every step held, in {time.monotonic() - started:.1f} s.")
    output.line("To do it by hand, start with: pinfold dev --examples")


class Story:
    def __init__(self) -> None:
        self.finished = False
        self._steps = 0

    async def tell(self) -> None:
        port, gateway_port, examples_port = available_ports(dict.fromkeys("abc", 0))
        async with AsyncExitStack() as stack:
            enter = stack.enter_async_context
            self._step("Start an A2A agent, an MCP server, a registry and a gateway")
            control_plane = await enter(ControlPlane(Path("state"), port))
            examples = await enter(serving_examples(examples_port))
            os.environ.update(control_plane.settings("admin"))
            await _start_gateway(stack, gateway_port)
            agent = control_plane.settings("runtime")
            registry = await enter(
                Registry(
                    agent["PINFOLD_URL"],
                    token=agent["PINFOLD_TOKEN"],
                    trust_root=agent["PINFOLD_TRUST_ROOT"],
                    cache="agent-cache",
                )
            )
            places = {
                "registry": agent["PINFOLD_URL"],
                "gateway": f"http://{HOST}:{gateway_port}",
                "agent": examples.agent_url,
                "MCP server": examples.mcp_url,
            }
            output.fields(places, indent=2)

            await self._publish(registry, examples)
            run = await self._start_a_run(registry)
            await self._lose_the_registry(registry, run, control_plane)
            await self._revoke(registry, run, control_plane)
        self.finished = True

    async def _publish(self, registry: Registry, examples: Examples) -> None:
        self._step("Sign the agent's card, and submit it with a route to one of the server's tools")
        await asyncio.to_thread(Path("card.json").write_text, json.dumps(examples.card))
        await _pinfold("keygen --out travel.pem")
        await _pinfold("key add travel.pub.pem --names 'trip-*'")
        await _pinfold("sign card.json --key travel.pem --out signed.json")
        await _pinfold("publish signed.json")
        await _pinfold(f"route add bookings --upstream {examples.mcp_url} --tool get_booking")

        self._step("Nothing is served until it is approved")
        await registry.refresh()
        await _refused("resolve", NotFoundError, lambda: registry.resolve("trip-planner"))
        await _pinfold("approve agent/trip-planner@1.0.0 route/bookings@1 --wait")

    async def _start_a_run(self, registry: Registry) -> Pin:
        self._step("A run pins the registry, and calls the agent and the tool")
        await registry.refresh()
        run = registry.pin()
        await _work(run)
        await _refused("a tool not approved", NotFoundError, lambda: _call(run, "cancel_booking"))
        return run

    async def _lose_the_registry(
        self, registry: Registry, run: Pin, control_plane: ControlPlane
    ) -> None:
        self._step("Kill the registry: the run goes on")
        await control_plane.kill()
        await until(lambda: registry.status().error, "the SDK did not notice the outage")
        _show("the SDK's status", registry.status().error)
        await _work(run)

    async def _revoke(self, registry: Registry, run: Pin, control_plane: ControlPlane) -> None:
        self._step("Bring the registry back, and revoke both: the same run is refused")
        await control_plane.start()
        await _pinfold("revoke agent/trip-planner route/bookings --reason leaked --yes --wait")
        await registry.refresh()
        await _refused("the agent", RevokedError, lambda: _ask(run, "Lisbon"))
        await _refused("the tool", RevokedError, lambda: _call(run, "get_booking"))

    def _step(self, title: str) -> None:
        self._steps += 1
        output.heading(f"{self._steps}. {title}")


async def _start_gateway(stack: AsyncExitStack, port: int) -> None:
    """In this process, so that it outlives the registry."""
    client, request = Client.from_env(), GatewayRequest("demo", f"http://{HOST}:{port}")
    added = await asyncio.to_thread(client.post, "/v1/gateways", request, NewGateway)
    gateway = run_gateway(
        urls=[client.url],
        token=added.token,
        trust_root=os.environ["PINFOLD_TRUST_ROOT"],
        cache_dir=Path("gateway-cache"),
        port=port,
    )
    instance = await stack.enter_async_context(gateway)
    await instance.ready()


async def _pinfold(arguments: str) -> None:
    output.line(f"$ pinfold {arguments}", output.BOLD)
    if await asyncio.to_thread(main, shlex.split(arguments)):
        raise PinfoldError("the demo failed at that command")


async def _work(run: Pin) -> None:
    answers = {"the agent": await _ask(run, "Lisbon"), "the tool": await _call(run, "get_booking")}
    for who, answer in answers.items():
        _show(who, answer)
        if "Lisbon" not in answer:
            raise PinfoldError(f"the demo failed: {who} gave the wrong answer")


async def _ask(run: Pin, city: str) -> str:
    request = SendMessageRequest(message=new_text_message(city, role=Role.ROLE_USER))
    async with await run.a2a_client("trip-planner") as client:
        return "".join([get_stream_response_text(r) async for r in client.send_message(request)])


async def _call(run: Pin, tool: str) -> str:
    async with run.toolset("bookings") as tools:
        return (await tools.call(f"bookings__{tool}", {"id": "42"})).text


async def _refused(
    what: str, expected: type[PinfoldError], attempt: Callable[[], Awaitable[object]]
) -> None:
    try:
        await attempt()
    except expected as error:
        _show(what, f"{type(error).__name__}: {error}")
    else:
        raise PinfoldError(f"the demo failed: {what} was not refused")


def _show(label: str, value: object) -> None:
    output.line(f"  {label} -> {value}")
