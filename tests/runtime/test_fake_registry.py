import socket
import subprocess
import sys

import pytest

from pinfold import (
    ConflictError,
    DiskCache,
    NotFoundError,
    NotPermittedError,
    RevokedError,
    ToolCallError,
    testing,
)
from pinfold.testing import FakeRegistry
from tests.support.snapshots import card

GET = {"name": "get", "inputSchema": {"type": "object", "required": ["id"]}}


async def test_it_plays_a_whole_run_without_network_or_disk(monkeypatch):
    async def get(id):
        return {"id": id}

    monkeypatch.setattr(socket.socket, "connect", None)
    fake = FakeRegistry()
    assert fake.add_agent(card()) == "agent/planner@1.0.0"
    assert fake.add_route("bookings", [GET], handlers={"get": get}) == "route/bookings@1"
    async with fake as registry:
        run = await registry.restore(registry.pin().export())
    fake.add_route("bookings", handlers={"get": lambda id: "newer"})
    fake.withdraw("agent/planner")
    assert run.find(skill="plan").name == "planner"
    with pytest.raises(NotFoundError):
        await fake.resolve("planner")
    async with run.narrow(agents=[]).toolset("bookings") as tools:
        assert (await tools.call("bookings__get", {"id": 7})).structured_content == {"id": 7}
        with pytest.raises(ToolCallError, match="id"):
            await tools.call("bookings__get", {})
        fake.revoke("route/bookings@1")
        with pytest.raises(RevokedError):
            await tools.call("bookings__get", {"id": 7})
    assert fake.pin().route("bookings").version == "2"
    assert not DiskCache().directory.exists()


async def test_it_takes_agent_cards_and_keeps_the_registrys_rules():
    fake = FakeRegistry(agents=["plan*"])
    fake.add_agent(card())
    newer = await fake.resolve("planner")
    newer.description = "Changed."
    with pytest.raises(ConflictError, match="other content"):
        fake.add_agent(newer)
    newer.version = "1.1.0"
    fake.revoke(fake.add_agent(newer))
    with pytest.raises(ConflictError, match="final"):
        fake.add_agent(newer)
    with pytest.raises(NotPermittedError):
        await fake.resolve("payments")
    with pytest.raises(NotFoundError):
        fake.revoke("agent/misspelt")


def test_every_suite_is_in_pinfold_testing_and_the_fake_needs_no_pytest():
    assert all(getattr(testing, name).__name__ == name for name in testing.__all__)
    code = "import sys; sys.modules['pytest'] = None; from pinfold.testing import FakeRegistry"
    subprocess.run([sys.executable, "-c", code], check=True)
