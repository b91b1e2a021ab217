"""Input past a limit is refused by name, by a server that has little memory to spare."""

import http.client
import json
import sys

import psutil
import pytest
from sqlalchemy import update

from pinfold.formats import limits
from pinfold_registry.storage.tables import tenants
from tests.support.deployments import Dev
from tests.support.embedded import route
from tests.support.mcp_servers import definition

SPARE_MEMORY = 400 * limits.MIB


@pytest.fixture(scope="module")
def capped():
    if sys.platform != "linux":
        pytest.skip("only Linux can cap the memory of a running process")
    with Dev("--no-gateway") as dev:
        dev.publish("warms-up-the-threads")
        process = psutil.Process(dev.pid)
        cap = process.memory_info().data + SPARE_MEMORY
        process.rlimit(psutil.RLIMIT_DATA, (cap, cap))
        yield dev
        assert dev.is_ready()


def post(dev, path, body, **headers):
    connection = http.client.HTTPConnection("127.0.0.1", dev.port, timeout=60)
    headers["Authorization"] = f"Bearer {dev.admin['PINFOLD_TOKEN']}"
    try:
        connection.request("POST", path, body, headers)
        answer = connection.getresponse()
        return answer.status, json.load(answer)["detail"]
    finally:
        connection.close()


@pytest.mark.parametrize(
    ("path", "limit"),
    [("/v1/agents", "256 KiB"), ("/v1/routes", "2 MiB"), ("/v1/batches", "64 MiB")],
)
def test_a_body_that_is_announced_too_large_is_not_even_read(capped, path, limit):
    status, detail = post(capped, path, b"", **{"Content-Length": str(2**40)})
    assert (status, limit in detail) == (413, True)


def test_a_body_of_unannounced_size_is_not_kept_past_the_limit(capped):
    status, detail = post(capped, "/v1/agents", (b" " * limits.MIB for _ in range(500)))
    assert (status, "256 KiB" in detail) == (413, True)


@pytest.mark.parametrize("depth", [limits.JSON_DEPTH + 1, 100_000])
def test_deep_nesting_is_refused(capped, depth):
    status, detail = post(capped, "/v1/agents", b"[" * depth + b"]" * depth)
    assert (status, "64" in detail) == (413, True)


def test_too_many_tools_are_refused(capped):
    definitions = [definition(f"tool_{n}") for n in range(limits.ROUTE_TOOLS + 1)]
    body = route(tools=(), definitions=definitions, all_tools=True)
    status, detail = post(capped, "/v1/routes", json.dumps(body))
    assert (status, "1,000 tools" in detail) == (413, True)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b'{"name": "a", "name": "b"}', "twice"),
        (b'{"name": "\\ud800"}', "surrogate"),
        (b"\xff", "not valid JSON"),
        (b'{"name": "a b", "upstream": "https://a.example.com"}', "letters, digits"),
        (b'{"name": "a", "upstream": "https://a.example.com", "tool": []}', "`tool`"),
    ],
)
def test_a_malformed_request_is_told_its_cause(capped, body, cause):
    status, detail = post(capped, "/v1/routes", body)
    assert (status, cause in detail) == (400, True), detail


def test_a_full_tenant_approves_nothing_more_but_can_replace_and_revoke(registry, tenant):
    tenant.approve(tenant.add_route())
    registry.sql(update(tenants).filter_by(name=tenant.name).values(served=limits.SERVED_ENTRIES))
    card = tenant.publish()

    assert "100,000" in tenant.approver.decide("approve", card, status=413)["detail"]
    tenant.approver.decide("revoke", tenant.approve(tenant.add_route(timeout=5)))
    tenant.approve(card)
