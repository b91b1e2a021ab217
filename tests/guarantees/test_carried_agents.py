"""What stops an agent stops its route too, for clients that do not use the SDK."""

import asyncio

import aiohttp
import pytest

from pinfold.formats.api import Entry, KeyRevoked, PublisherKey
from pinfold.formats.cards import sign_card
from pinfold.formats.keys import generate_key
from pinfold.formats.mcp import PIN_REVISION_HEADER
from tests.support.agents import Agent
from tests.support.snapshots import card

PASSED, STOPPED = 200, 410


class Carried:
    def __init__(self, dev, name, url):
        self.dev, self.name = dev, name
        dev.approve(dev.add_route(name, url, (), protocol="a2a", agent=name))

    def new_key(self):
        key = generate_key()
        self.dev.api.post("/v1/keys", {"jwk": key.public_key.jwk, "names": ["*"]}, PublisherKey)
        return key

    def publish(self, key, version="1.0.0"):
        return self.dev.api.post("/v1/agents", sign_card(card(self.name, version), key), Entry)

    def revoke(self, key):
        self.dev.api.post(f"/v1/keys/{key.public_key.id}/revoke", {}, KeyRevoked)

    async def call(self):
        headers = {
            "Authorization": f"Bearer {self.dev.runtime['PINFOLD_TOKEN']}",
            PIN_REVISION_HEADER: str((await asyncio.to_thread(self.dev.status)).revision),
        }
        body = {"jsonrpc": "2.0", "id": 1, "method": "GetTask", "params": {"id": "1"}}
        url = f"{self.dev.gateway_url}/a2a/{self.name}"
        async with aiohttp.request("POST", url, json=body, headers=headers) as response:
            return response.status


@pytest.fixture
def carried(dev):
    name = f"carried-{dev.status().revision}"
    with Agent(name) as agent:
        yield Carried(dev, name, agent.url)


@pytest.mark.parametrize("withdrawn", [False, True])
async def test_revoking_the_key_stops_the_route_until_a_card_is_approved(dev, carried, withdrawn):
    key = carried.new_key()
    dev.approve(entry := carried.publish(key))
    if withdrawn:
        dev.decide("withdraw", entry)
    assert await carried.call() == PASSED

    carried.revoke(key)
    assert await carried.call() == STOPPED
    carried.publish(carried.new_key())
    assert await carried.call() == STOPPED
    dev.cli("approve", entry.digest)
    assert await carried.call() == PASSED


async def test_a_withdrawal_is_gentle_even_after_an_older_card_was_revoked(dev, carried):
    key = carried.new_key()
    old, new = (carried.publish(key, version) for version in ("1.0.0", "2.0.0"))
    dev.approve(old, new)
    dev.decide("revoke", old)
    dev.decide("withdraw", new)
    assert await carried.call() == PASSED

    dev.decide("revoke", new)
    assert await carried.call() == STOPPED


async def test_signing_a_stopped_card_again_does_not_stop_the_route_anew(dev, carried):
    old, new = carried.new_key(), carried.new_key()
    dev.approve(carried.publish(old))
    carried.revoke(old)
    dev.approve(second := carried.publish(new, "2.0.0"))
    dev.decide("withdraw", second)
    carried.publish(new)
    assert await carried.call() == PASSED
