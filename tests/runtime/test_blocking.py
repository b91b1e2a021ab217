import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest
from a2a.types import Message, Part, Role, SendMessageRequest

from pinfold import Blocking, InvalidInputError, RevokedError, UnavailableError
from pinfold.testing import FakeRegistry
from tests.support import eventually, free_port
from tests.support.agents import Agent
from tests.support.snapshots import Tenant


async def test_threads_share_a_registry_that_follows_changes_in_the_background():
    tenant = Tenant()
    served = tenant.add()

    def program(url):
        with Blocking(tenant.registry(url)) as registry, ThreadPoolExecutor(4) as pool:
            run = registry.restore(registry.pin().narrow(routes=[]).export())
            cards = pool.map(lambda pin: pin.resolve("planner"), [run, registry] * 20)
            assert {card.name for card in cards} == {"planner"}
            assert run and len(run.toolset()) == 0
            tenant.revoke(served)
            eventually(lambda: registry.status().revision > run.revision)
            with pytest.raises(RevokedError):
                run.resolve("planner")
        with pytest.raises(InvalidInputError, match="closed"):
            run.resolve("planner")

    async with tenant.serve() as url:
        await asyncio.to_thread(program, url)


def test_toolsets_and_clients_are_adapted_too():
    fake = FakeRegistry()
    fake.add_route("bookings", handlers={"get": lambda id: f"booking {id}"})
    message = Message(message_id="1", role=Role.ROLE_USER, parts=[Part(text="Porto")])
    with Agent() as agent, Blocking(fake) as registry:
        fake.add_agent(agent.card)
        with registry.pin().toolset("bookings") as tools:
            assert [tool.name for tool in tools] == [tools["bookings__get"].name]
            assert tools.call("bookings__get", {"id": "42"}).text == "booking 42"
        with registry.pin().a2a_client("trip-planner") as client:
            events = list(client.send_message(SendMessageRequest(message=message)))
    assert "Two days in Porto" in str(events)


def test_a_failure_to_open_is_raised_in_the_caller():
    registry = Blocking(Tenant().registry(f"http://127.0.0.1:{free_port()}"))
    with pytest.raises(InvalidInputError, match="inside `with`"):
        registry.pin()
    with pytest.raises(UnavailableError):
        registry.__enter__()
