import pytest
from a2a.client import A2AClientError, ClientCallContext
from a2a.types import Message, Part, Role, SendMessageRequest
from a2a.utils.errors import A2AError
from aiohttp import web

from pinfold import InvalidInputError, NotFoundError, RevokedError
from pinfold.formats.entries import RouteSpec
from pinfold.testing import records
from tests.support.agents import Agent
from tests.support.loopback import answering
from tests.support.snapshots import Tenant, card

CARRIER = records.route_records(
    "trips", RouteSpec(upstream="https://upstream.example", protocol="a2a", agent="planner")
)


class Listener:
    """Notes each request's path and headers, and fails it."""

    def __init__(self):
        self.requests = []

    async def __call__(self, request):
        self.requests.append((request.path, request.headers))
        return web.Response(status=503)


@pytest.fixture
async def stage():
    stage = Tenant()
    stage.agent, stage.gateway = Listener(), Listener()
    async with answering(stage.agent) as agent, answering(stage.gateway) as gateway:
        stage.served = stage.add(url=agent)
        stage.publish(records.gateway_records("main", gateway))
        async with stage.serve() as url, stage.registry(url) as stage.sdk:
            yield stage


async def send(client, context=None):
    message = Message(message_id="1", role=Role.ROLE_USER, parts=[Part(text="Lisbon")])
    request = SendMessageRequest(message=message)
    return [event async for event in client.send_message(request, context=context)]


async def attempt(run, context=None):
    async with await run.a2a_client("planner") as client:
        with pytest.raises(A2AClientError, match="503"):
            await send(client, context)


async def test_the_official_client_talks_to_a_real_agent_until_it_is_revoked():
    tenant = Tenant()
    with Agent() as agent:
        served = records.agent_records(agent.card, tenant.signer)
        tenant.publish(served)
        async with tenant.serve() as url, tenant.registry(url) as registry:
            run = registry.pin()
            async with await run.a2a_client("trip-planner") as client:
                assert "Two days in Lisbon" in str(await send(client))
                tenant.revoke(served)
                await registry.refresh()
                with pytest.raises(RevokedError):
                    await send(client)
    assert agent.heard == ["Lisbon"]


async def test_the_token_goes_to_the_gateway_and_never_to_an_agent(stage):
    context = ClientCallContext(service_parameters={"authorization": "mine", "X-Trace": "1"})
    await attempt(stage.sdk.pin(), context)
    stage.publish(CARRIER)
    await stage.sdk.refresh()
    await attempt(stage.sdk.pin().narrow(routes=[]), context)
    [(_, direct)], [(path, carried)] = stage.agent.requests, stage.gateway.requests
    assert direct.getall("Authorization") == ["mine"]
    assert path == "/a2a/trips@1"
    assert carried.getall("Authorization") == [f"Bearer {stage.token}"]
    assert carried["Pinfold-Digest"] == CARRIER["route/trips@1"].digest
    assert carried["X-Trace"] == "1"
    assert stage.token not in str(context)


async def test_a_route_that_came_after_the_pin_is_not_bypassed(stage):
    run = stage.sdk.pin()
    stage.publish(CARRIER)
    await stage.sdk.refresh()
    await attempt(run)
    assert (len(stage.agent.requests), len(stage.gateway.requests)) == (0, 1)


@pytest.mark.parametrize(
    ("change", "error"),
    [
        ({"route/trips@1": None}, NotFoundError),
        ({"gateway@main": None}, NotFoundError),
        (records.revoking(CARRIER), RevokedError),
    ],
)
async def test_a_route_that_is_not_served_is_no_way_around_the_gateway(stage, change, error):
    stage.publish(CARRIER | change)
    await stage.sdk.refresh()
    with pytest.raises(error, match="through a gateway"):
        await stage.sdk.pin().a2a_client("planner")


async def test_a_binding_that_no_gateway_carries_is_refused(stage):
    stage.add(version="2.0.0", url="https://agents.example:443", preferredTransport="GRPC")
    stage.publish(CARRIER)
    await stage.sdk.refresh()
    with pytest.raises(InvalidInputError, match="through its gateway"):
        await stage.sdk.pin().a2a_client("planner")


async def test_an_agent_that_is_too_old_for_the_official_client_is_named(stage):
    old = {"name": "old", "version": "1", "url": "https://old.example", "protocolVersion": "0.2.5"}
    stage.publish(records.agent_records(old, stage.signer))
    await stage.sdk.refresh()
    with pytest.raises(InvalidInputError, match=r"'old' by JSONRPC of A2A 0\.2\.5"):
        await stage.sdk.pin().a2a_client("old")


async def test_the_client_speaks_the_version_that_the_route_carries(dev):
    heard = Listener()
    async with answering(heard) as url:
        interfaces = [
            {"url": f"{url}/{version}", "protocolBinding": "JSONRPC", "protocolVersion": version}
            for version in ("1.0", "0.3")
        ]
        dev.approve(dev.publish(card("planner") | {"supportedInterfaces": interfaces}))
        dev.approve(dev.add_route("old", f"{url}/0.3", (), protocol="a2a", agent="planner"))
        async with dev.sdk() as registry, await registry.pin().a2a_client("planner") as client:
            with pytest.raises(A2AError):
                await send(client)
    [(path, headers)] = heard.requests
    assert (path, headers["A2A-Version"]) == ("/0.3", "0.3")
