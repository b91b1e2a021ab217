import json
import socket
import stat

import pytest

from pinfold import TokenRefusedError
from pinfold.formats.api import Entry, Identity, Token
from tests.support import eventually, free_port
from tests.support.calls import ask, listed_tools
from tests.support.deployments import Dev, http_get, run_pinfold
from tests.support.mcp_servers import McpServer

EXAMPLES_PORT = free_port()


@pytest.fixture(scope="module")
def dev():
    with Dev("--examples", "--examples-port", EXAMPLES_PORT, "--probe-interval", "0.2") as dev:
        yield dev


def test_once_ready_it_has_a_gateway_and_private_files_and_says_what_is_lax(dev):
    assert http_get(f"{dev.gateway_url}/readyz").status == 200
    for name in ("admin.env", "runtime.env"):
        file = dev.state / name
        assert stat.S_IMODE(file.stat().st_mode) == 0o600
        assert [line.partition("=")[0] for line in file.read_text().splitlines()] == [
            f"export PINFOLD_{setting}" for setting in ("URL", "TOKEN", "TRUST_ROOT")
        ]
    assert "may approve their own entry" in dev.output
    assert dev.admin["PINFOLD_TOKEN"] not in dev.output


async def test_the_examples_answer_once_approved(dev):
    card = json.loads((dev.state / "example-card.json").read_text())
    upstream = f"http://127.0.0.1:{EXAMPLES_PORT}/mcp"
    dev.approve(dev.publish(card), dev.add_route("bookings", upstream, ["get_booking"]))
    async with dev.sdk() as registry, registry.pin().toolset("bookings") as tools:
        assert "Booking 7" in (await tools.call("bookings__get_booking", {"id": "7"})).text
        assert "Porto" in await ask(registry.pin(), "trip-planner", "Porto")


def test_probes_run_at_the_interval_that_was_set(dev):
    with McpServer() as server:
        dev.approve(dev.add_route("drifting", server.url))
        server.tools["echo"]["description"] = "Says something else."
        pending = {"name": "drifting", "state": "pending"}
        [proposal] = eventually(
            lambda: list(dev.api.items("/v1/routes", Entry, **pending)), timeout=30
        )
    assert proposal.version == "2"


def test_a_second_one_on_the_same_folder_is_refused_and_disturbs_nothing(dev):
    before = dev.admin
    done = run_pinfold("dev", "--dir", dev.state, "--port", 0, "--gateway-port", 0, check=False)
    assert done.returncode == 1
    assert "another `pinfold dev` is using" in done.stderr
    assert dev.admin == before


def test_a_port_in_use_is_named_with_its_option(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        done = run_pinfold("dev", "--port", 0, "--gateway-port", port, cwd=tmp_path, check=False)
    assert done.returncode == 1
    assert f":{port} (address already in use): choose another --gateway-port" in done.stderr


def test_a_restart_keeps_the_state_and_replaces_only_the_tokens_that_are_lost(dev):
    upstream = f"http://127.0.0.1:{EXAMPLES_PORT}/mcp"
    dev.approve(dev.add_route("kept", upstream, ["get_booking"]))
    dev.api.post("/v1/tokens/dev-runtime/revoke", None, Token)
    admin, runtime, gateway = dev.api, dev.runtime, (dev.state / "gateway.env").read_text()
    (dev.state / "admin.env").unlink()

    assert dev.stop() == 0
    dev.start()

    assert (dev.state / "gateway.env").read_text() == gateway
    assert dev.runtime["PINFOLD_TRUST_ROOT"] == runtime["PINFOLD_TRUST_ROOT"]
    assert dev.api.get("/v1/identity", Identity).role == "admin"
    with pytest.raises(TokenRefusedError):
        admin.get("/v1/identity", Identity)
    token = dev.runtime["PINFOLD_TOKEN"]
    eventually(lambda: listed_tools(dev.gateway_url, "kept", token) == ["get_booking"])
    assert listed_tools(dev.gateway_url, "kept", runtime["PINFOLD_TOKEN"]) == 401
    assert "Traceback" not in dev.output


def test_it_runs_on_postgresql_and_nats(postgres_url, nats):
    with Dev("--database-url", postgres_url, "--nats-url", nats.url) as dev:
        revision = dev.approve(dev.publish("stored-elsewhere"))
        eventually(lambda: nats.monitor("jsz")["messages"] >= revision)
        assert not (dev.state / "pinfold.db").exists()
        assert dev.stop() == 0
