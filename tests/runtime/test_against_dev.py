"""The SDK against a real registry and gateway."""

import asyncio
import os
import subprocess
import sys

import pytest
from a2a.types import Message, Part, Role, SendMessageRequest

from pinfold import InvalidInputError, Registry, RevokedError, TokenRefusedError
from pinfold.formats.api import Entry, KeyRevoked, PublisherKey, Token
from pinfold.formats.cards import sign_card
from pinfold.formats.keys import generate_key
from tests.support import eventually_async, free_port
from tests.support.agents import Agent
from tests.support.calls import ask
from tests.support.snapshots import card


def trusted_key(dev, *names):
    key = generate_key()
    dev.api.post("/v1/keys", {"jwk": key.public_key.jwk, "names": names}, PublisherKey)
    return key


async def test_a_pin_is_restored_from_the_registrys_history(dev, tmp_path):
    first = dev.publish(card("historic"))
    dev.approve(first)
    async with dev.sdk() as registry:
        saved = registry.pin().export()
    dev.approve(dev.publish(card("historic", "2.0.0")))
    dev.decide("withdraw", first)
    async with dev.sdk(cache=tmp_path) as registry:
        run = await registry.restore(saved)
        assert (await run.resolve("historic")).version == "1.0.0"
        dev.decide("revoke", first)
        await registry.refresh()
        for pin in (run, registry.pin()):
            with pytest.raises(RevokedError):
                await pin.resolve("historic", "1")


async def test_a_run_outlives_a_key_rotation_and_not_a_key_revocation(dev):
    old, new = trusted_key(dev, "rotated", "left"), trusted_key(dev, "rotated")
    signed = [sign_card(card(name), old) for name in ("rotated", "left")]
    dev.approve(*(dev.api.post("/v1/agents", each, Entry) for each in signed))
    async with dev.sdk() as registry:
        run = registry.pin()
        dev.api.post("/v1/agents", sign_card(signed[0], new), Entry)
        dev.api.post(f"/v1/keys/{old.public_key.id}/revoke", {}, KeyRevoked)
        await registry.refresh()
        for pin in (run, registry.pin()):
            assert (await pin.resolve("rotated")).name == "rotated"
        with pytest.raises(RevokedError):
            await run.resolve("left")


async def test_a_peer_is_called_through_the_route_that_carries_it(dev):
    message = Message(message_id="1", role=Role.ROLE_USER, parts=[Part(text="Faro")])
    with Agent("partner") as agent:
        dev.approve(dev.api.post("/v1/peers", {"url": agent.url}, Entry))
        route = dev.add_route("partner", agent.url, (), protocol="a2a", agent="partner")
        dev.approve(route)
        async with dev.sdk() as registry, await registry.pin().a2a_client("partner") as client:
            events = [e async for e in client.send_message(SendMessageRequest(message=message))]
            assert "Two days in Faro" in str(events)
            dev.decide("revoke", route)
            await registry.refresh()
            with pytest.raises(RevokedError):
                await registry.pin().a2a_client("partner")


async def test_an_empty_disk_starts_from_a_gateway(dev):
    revision = dev.approve(dev.publish("mirrored"))
    async with dev.sdk([f"http://127.0.0.1:{free_port()}", dev.gateway_url]) as registry:
        await eventually_async(lambda: registry.pin().revision >= revision)
        assert registry.pin().find(name="mirrored").stale


async def test_a_revoked_token_stops_new_pins_while_the_registry_is_open(dev):
    token = dev.new_token("doomed", "runtime")["PINFOLD_TOKEN"]
    root = dev.runtime["PINFOLD_TRUST_ROOT"]
    async with Registry(dev.url, token=token, trust_root=root) as registry:
        await asyncio.to_thread(dev.api.post, "/v1/tokens/doomed/revoke", {}, Token)
        await eventually_async(lambda: not registry.status().ready)
        with pytest.raises(TokenRefusedError):
            registry.pin()


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
async def test_the_client_speaks_the_binding_that_the_route_carries(dev, host):
    name = f"two-bindings-{host}"
    with Agent(name) as agent:
        [rpc] = agent.card["supportedInterfaces"]
        rest = rpc | {"url": f"{agent.url}rest", "protocolBinding": "HTTP+JSON"}
        older = rpc | {"url": f"{agent.url}older", "protocolVersion": "0.3"}
        dev.approve(dev.publish(agent.card | {"supportedInterfaces": [rest, older, rpc]}))
        upstream = agent.url.replace("127.0.0.1", host)
        dev.approve(dev.add_route(name, upstream, (), protocol="a2a", agent=name))
        async with dev.sdk() as registry:
            run = registry.pin()
            assert "Two days in Faro" in await ask(run, name, "Faro")
            await asyncio.to_thread(dev.cli, "withdraw", f"agent/{name}", "--wait")
            assert "Two days in Faro" in await ask(run, name, "Faro")


def test_a_registry_whose_event_loop_has_ended_gives_no_pins(dev):
    registry = dev.sdk()
    asyncio.run(registry.__aenter__())
    assert not registry.status().ready
    for call in (registry.resolve("any"), registry.refresh()):
        with pytest.raises(InvalidInputError, match="event loop has ended"):
            asyncio.run(call)
    asyncio.run(registry.__aexit__())


FORKING = """
import asyncio, os
from pinfold import Registry

async def main():
    async with Registry.from_env() as registry:
        if os.fork() == 0:
            print(registry.status().error, flush=True)
            os._exit(0)
        os.wait()
        print(registry.status().ready)

asyncio.run(main())
"""


def test_a_registry_gives_no_pins_in_a_forked_child(dev):
    command, env = [sys.executable, "-c", FORKING], os.environ | dev.runtime
    child, parent = subprocess.check_output(command, env=env, text=True, timeout=60).splitlines()
    assert "before the process forked" in child
    assert parent == "True"
