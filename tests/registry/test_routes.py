import json
import time

import pytest
from sqlalchemy import update

from pinfold_registry.storage.tables import entries
from pinfold_registry.upkeep import end_drains
from tests.support.embedded import route
from tests.support.mcp_servers import McpServer

HOUR, DAY = 3_600, 86_400


def backend(tenant, version):
    return tenant.served("gateway").get(f"route/bookings@{version}")


def grants(tenant, version):
    tools = backend(tenant, version)["spec"].get("tools", [])
    return {tool["definition"]["name"]: tool["scopes"] for tool in tools}


def roll_back(tenant, ref="route/bookings", status=200):
    body = {"action": "rollback", "targets": [{"ref": ref}]}
    return tenant.approver.post("/v1/decisions", body, status)


def test_tools_are_discovered_and_only_those_named_are_kept(tenant):
    with McpServer(page_size=1) as server:
        body = {"name": "bookings", "upstream": server.url}
        assert "get_booking" in tenant.publisher.refused("/v1/routes", body, status=400)
        assert "'refund'" in tenant.publisher.refused(
            "/v1/routes", body | {"tools": ["refund"]}, status=400
        )
        entry = tenant.publisher.post("/v1/routes", body | {"tools": ["cancel_booking"]})

    content = tenant.show(entry)["content"]
    assert [tool["definition"]["name"] for tool in content["tools"]] == ["cancel_booking"]
    assert content["instructions"] == "Ask before you cancel."


def test_an_upstream_outside_the_policy_is_never_contacted(registry):
    tenant = registry.new_tenant(networks=())
    with McpServer() as server:
        body = {"name": "bookings", "upstream": server.url, "all_tools": True}
        assert "policy allow" in tenant.publisher.refused("/v1/routes", body, status=403)
    assert server.requests == []


def test_real_tool_lists_are_accepted(tenant, test_data):
    for path in sorted((test_data / "tool-lists").glob("*.json")):
        listed = json.loads(path.read_text())
        definitions = listed["tools"] if isinstance(listed, dict) else listed
        entry = tenant.add_route(path.stem, tools=(), definitions=definitions, all_tools=True)
        assert len(tenant.show(tenant.approve(entry))["content"]["tools"]) == len(definitions)


def test_the_same_content_is_the_same_version(tenant):
    first = tenant.add_route(tools=["echo", "get_booking"])
    assert tenant.add_route(tools=["get_booking", "echo"]) == first
    assert tenant.add_route(tools=["echo"])["version"] == "2"


def test_a_nul_which_postgresql_cannot_store_is_refused_on_either_database(tenant):
    assert "NUL" in tenant.publisher.refused("/v1/routes", route(description="a\0b"), status=400)


def test_the_runtime_view_has_no_upstream_or_secret(tenant):
    tenant.set_policy(secrets={"crm-key": ["https://tools.example.com"]})
    tenant.approve(tenant.add_route(auth={"type": "bearer", "secret": "crm-key"}))

    runtime = str(tenant.served("runtime"))
    assert "bookings" in runtime
    assert "tools.example.com" not in runtime
    assert "crm-key" not in runtime


def test_a_secret_goes_only_to_its_bound_origin(tenant):
    tenant.set_policy(secrets={"crm-key": ["https://crm.example.com"]})
    body = route(auth={"type": "bearer", "secret": "crm-key"})
    assert "crm-key" in tenant.publisher.refused("/v1/routes", body, status=403)


def test_each_way_to_leave_has_its_drain(tenant):
    first = tenant.approve(tenant.add_route())
    tenant.approve(tenant.add_route(timeout=2))
    assert backend(tenant, 1)["drains_until"] == pytest.approx(time.time() + 7 * DAY, abs=60)

    tenant.approve(tenant.add_route(timeout=3))
    roll_back(tenant)
    assert backend(tenant, 3) is None
    assert backend(tenant, 2)["drains_until"] is None

    tenant.approver.decide("withdraw", first)
    assert backend(tenant, 1)["drains_until"] == pytest.approx(time.time() + HOUR, abs=60)
    assert [key for key in tenant.served("runtime") if "bookings" in key] == ["route/bookings@2"]


def test_a_draining_version_only_loses_grants_until_it_is_approved_again(tenant):
    first = tenant.approve(tenant.add_route(tools=["echo", "get_booking"], resources=True))
    scoped = {"name": "echo", "scopes": ["talk"]}
    moved = "https://new.example.com/mcp"
    tenant.approve(tenant.add_route(tools=[scoped, "cancel_booking"], upstream=moved))
    tenant.approve(tenant.add_route(tools=["echo", "get_booking"], resources=True, timeout=9))

    assert grants(tenant, 1) == {"echo": ["talk"]}
    assert backend(tenant, 1)["spec"]["upstream"] == "https://tools.example.com/mcp"
    assert "resources" not in backend(tenant, 1)["spec"]

    tenant.approve(first, step=tenant.show(first)["step"])
    assert grants(tenant, 1) == {"echo": [], "get_booking": []}


def test_a_revoked_version_goes_on_narrowing_the_one_before(tenant):
    tenant.approve(tenant.add_route(tools=["echo", "get_booking"]))
    second = tenant.approve(tenant.add_route(tools=["echo"]))
    tenant.approver.decide("revoke", second)
    assert grants(tenant, 1) == {"echo": []}


def test_a_drained_version_leaves_the_view(registry, tenant):
    entry = tenant.approver.decide("withdraw", tenant.approve(tenant.add_route()))
    registry.run(end_drains(registry.store, tenant.name))
    assert backend(tenant, 1)

    past = update(entries).filter_by(tenant=tenant.name).values(drains_until=time.time() - 1)
    registry.sql(past)
    registry.run(end_drains(registry.store, tenant.name))
    assert backend(tenant, 1) is None
    assert tenant.show(entry)["drains_until"] is None


def test_a_rollback_by_digest_is_safe_to_repeat(tenant):
    for timeout in (1, 2, 3):
        last = tenant.approve(tenant.add_route(timeout=timeout))
    for _ in range(2):
        roll_back(tenant, last["digest"])
    assert tenant.states("bookings") == {"1": "withdrawn", "2": "approved", "3": "withdrawn"}


def test_a_rollback_never_brings_back_what_was_stopped(tenant):
    first = tenant.approve(tenant.add_route())
    tenant.approve(tenant.add_route(timeout=2))
    tenant.approver.decide("revoke", first)
    assert "no earlier version" in roll_back(tenant, status=409)["detail"]


def test_an_agent_stays_tied_to_a_route_that_was_stopped(tenant):
    body = {"name": "trips", "protocol": "a2a", "agent": "trip-planner"}
    entry = tenant.publisher.post("/v1/routes", body | {"upstream": "https://a.example.com/"})
    tenant.approver.decide("revoke", tenant.approve(entry))
    assert "carrier/trip-planner@trips" in tenant.served("runtime")
