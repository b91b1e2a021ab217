"""Routes that carry an agent."""

import asyncio
import json

import httpx
import pytest
import uvicorn
from a2a.client import ClientConfig, create_client
from a2a.helpers import new_task_from_user_message, new_text_message
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_jsonrpc_routes, create_rest_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCard, GetTaskRequest, Role, SendMessageRequest, TaskState
from a2a.utils.errors import A2AError, TaskNotFoundError
from google.protobuf.json_format import ParseDict
from starlette.applications import Starlette

from pinfold.formats.cards import sign_card, verify_card
from pinfold.formats.keys import generate_key
from pinfold.formats.records import Revocation, StopRecord, card_key, stop_key
from pinfold_reconciler.demo.cards import trip_planner
from tests.gateway.builtin.rig import rpc
from tests.support import eventually_async, free_port

CARD = "/.well-known/agent-card.json"


class Worker(AgentExecutor):
    """Starts a task, and completes it when the test says so."""

    def __init__(self):
        self.release = asyncio.Event()

    async def execute(self, context, event_queue):
        await event_queue.enqueue_event(new_task_from_user_message(context.message))
        await self.release.wait()
        await TaskUpdater(event_queue, context.task_id, context.context_id).complete()

    async def cancel(self, context, event_queue):
        self.release.set()


@pytest.fixture(params=["JSONRPC", "HTTP+JSON"])
async def worker(request, rig):
    port, worker = free_port(), Worker()
    url = f"http://127.0.0.1:{port}/agent"
    document = trip_planner(url)
    document["supportedInterfaces"][0]["protocolBinding"] = request.param
    handler = DefaultRequestHandler(worker, InMemoryTaskStore(), ParseDict(document, AgentCard()))
    routes = create_jsonrpc_routes(handler, "/agent")
    routes += create_rest_routes(handler, path_prefix="/agent")
    config = uvicorn.Config(Starlette(routes=routes), port=port, log_config=None, lifespan="off")
    server = uvicorn.Server(config)
    serving = asyncio.create_task(server.serve())
    await eventually_async(lambda: server.started)
    worker.record = await rig.add_agent(document, url)
    async with httpx.AsyncClient(headers={"Authorization": f"Bearer {rig.token}"}) as http:
        config = ClientConfig(httpx_client=http, supported_protocol_bindings=[request.param])
        worker.client = await create_client(f"{rig.proxy.url}/a2a/trips", client_config=config)
        yield worker
    worker.release.set()
    server.should_exit = True
    await serving


def ask(client):
    message = new_text_message("Lisbon", role=Role.ROLE_USER)
    return client.send_message(SendMessageRequest(message=message))


async def test_the_official_client_streams_a_task_and_reads_it_back(rig, worker):
    events = ask(worker.client)
    task = (await anext(events)).task  # while the agent is still at work
    worker.release.set()
    assert [e.status_update.status.state async for e in events] == [TaskState.TASK_STATE_COMPLETED]
    read = await worker.client.get_task(GetTaskRequest(id=task.id, history_length=0))
    assert read.status.state == TaskState.TASK_STATE_COMPLETED and not read.history
    with pytest.raises(TaskNotFoundError):
        await worker.client.get_task(GetTaskRequest(id="absent"))
    assert await rig.count("a2a", "passed") == 3


async def test_revoking_the_agent_ends_its_streams_and_stops_its_route(rig, worker):
    events, card = ask(worker.client), worker.record
    await anext(events)
    revocation = Revocation(kind="agent", name=card.name, version=card.version, digest=card.digest)
    stop = {revocation.key: revocation, stop_key(card.name): StopRecord(card.name)}
    await rig.publish(stop, {card_key(card.name, card.version): None})
    with pytest.raises(A2AError, match="the agent of trips@1 was revoked"):
        await anext(events)
    assert (await rig.send("/a2a/trips", rpc("GetTask"))).status == 410


async def test_every_card_is_the_highest_approved_one_and_leads_back_to_the_route(rig, scripted):
    for version in ("1.10.0", "1.9.0", "2.0.0-rc.1"):
        await rig.add_agent(trip_planner(scripted.url, version=version), scripted.url)
    expected = trip_planner(f"{rig.proxy.url}/a2a/trips@1", version="1.10.0")
    for path in (CARD, "/.well-known/agent.json", "/extendedAgentCard"):
        assert json.loads((await rig.send(f"/a2a/trips@1{path}", method="GET")).body) == expected
    assert (await rig.send("/a2a/trips@1", rpc("GetExtendedAgentCard"))).result == expected
    assert (await rig.send(f"/a2a/trips{CARD}", method="GET", token="stranger")).status == 401
    assert not scripted.requests


async def test_a_card_that_names_the_route_keeps_its_signature(rig, scripted):
    key = generate_key()
    await rig.add_agent(sign_card(trip_planner(f"{rig.proxy.url}/a2a/trips"), key), scripted.url)
    served = json.loads((await rig.send(f"/a2a/trips{CARD}", method="GET")).body)
    assert verify_card(served, [key.public_key], now=0).signers == (key.public_key.id,)


async def test_only_the_protocols_operations_reach_the_agent(rig, scripted):
    await rig.add_agent(trip_planner(scripted.url), scripted.url + "?key=1")
    for path in [
        *("/admin", "/../admin", "/tasks/..", "/tasks/%2e%2e", "/tasks/a%2Fb", "/tasks/a\\b"),
        *("//tasks", "/tasks/a;b", "/tasks/./x", "/v1/card", "/x/extendedAgentCard"),
        *(f"/.{CARD}", f"/tasks/..{CARD}", f"{CARD}/", "/.well-known/agent%2Dcard.json"),
    ]:
        assert (await rig.send(f"/a2a/trips{path}", method="GET")).status == 404, path
    for message in (rpc("agent/getAuthenticatedExtendedCard"), rpc("admin"), [rpc("GetTask")]):
        assert (await rig.send("/a2a/trips", message)).reason in ("method", "bad_message")
    assert not scripted.requests
    query = f"historyLength=2&key=2&access_token={rig.token}&_method=DELETE"
    await rig.send(f"/a2a/trips/tasks/t-1?{query}", None, {"A2A-Version": "1.0"}, method="GET")
    [(request, _)] = scripted.requests
    assert request.path_qs == "/inner/tasks/t-1?key=1&historyLength=2"
    assert request.headers["A2A-Version"] == "1.0" and "Authorization" not in request.headers


async def test_an_agents_error_loses_its_address(rig, scripted):
    await rig.add_agent(trip_planner(scripted.url), scripted.url)
    scripted.answer({"error": {"message": f"nothing at {scripted.url}"}}, 404)
    reply = await rig.send("/a2a/trips/tasks/x", method="GET")
    assert (reply.status, reply.error) == (404, {"message": "nothing at [upstream]"})


async def test_a_path_may_name_the_tenant_of_the_card_and_no_other(rig, scripted):
    document = trip_planner(scripted.url)
    document["supportedInterfaces"][0]["tenant"] = "acme"
    await rig.add_agent(document, scripted.url)
    for tenant, status in (("acme", 200), ("rival", 404)):
        assert (await rig.send(f"/a2a/trips/{tenant}/message:send", {})).status == status
    assert [request.path for request, _ in scripted.requests] == ["/inner/acme/message:send"]
