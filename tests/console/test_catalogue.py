import json
from datetime import UTC, datetime
from urllib.parse import quote

import httpx
import jwt
import pytest
from a2a.client import A2ACardResolver
from a2a.utils.signing import InvalidSignaturesError, create_signature_verifier

from pinfold.formats.keys import generate_key
from tests.support.embedded import Caller

OFFICIAL = "io.modelcontextprotocol.registry/official"
PATHS = [
    "/v0.1/servers",
    "/v0.1/servers/pinfold.{}%2Fbookings/versions",
    "/v0.1/servers/pinfold.{}/bookings/versions/latest",
    "/agents/trip-planner/.well-known/agent-card.json",
    "/.well-known/jwks.json",
]


def listed(caller, **query):
    return [each["server"]["title"] for each in caller.get("/v0.1/servers", **query)["servers"]]


def stock(tenant):
    tenant.new_gateway()
    tenant.approve(tenant.add_route())
    tenant.approve(tenant.publish())
    return tenant


def test_only_approved_mcp_routes_are_listed_and_only_by_their_gateway(tenant):
    tenant.approve(tenant.add_route("approved", description="Long.\n" * 50))
    assert listed(tenant.runtime) == []
    tenant.new_gateway()
    tenant.add_route("pending")
    for action in ("withdraw", "revoke"):
        tenant.approver.decide(action, tenant.approve(tenant.add_route(action)))
    carrier = {"name": "a2a", "upstream": "https://a.example.com", "protocol": "a2a", "agent": "a"}
    tenant.approve(tenant.publisher.post("/v1/routes", carrier))

    answer = tenant.runtime.get("/v0.1/servers")
    [server] = [each["server"] for each in answer["servers"]]
    assert (server["name"], server["version"]) == (f"pinfold.{tenant.name}/approved", "1")
    assert len(server["description"]) == 100
    assert [r["url"] for r in server["remotes"]] == ["https://gateway.example.com/mcp/approved"]
    assert answer["metadata"] == {"count": 1}
    assert "tools.example.com" not in json.dumps(answer)


def test_servers_are_paged_searched_and_limited_to_a_tokens_names(tenant):
    tenant.new_gateway()
    for name in ("c", "Crm", "a", "b"):
        tenant.approve(tenant.add_route(name))
    first = tenant.runtime.get("/v0.1/servers", limit=2, include_deleted="false")
    rest = tenant.runtime.get("/v0.1/servers", limit=2, cursor=first["metadata"]["nextCursor"])
    assert [s["server"]["title"] for s in first["servers"] + rest["servers"]] == [
        "Crm",
        "a",
        "b",
        "c",
    ]
    assert "nextCursor" not in rest["metadata"]
    assert listed(tenant.runtime, search="/cR") == ["Crm"]
    assert listed(tenant.runtime, version="2") == []
    assert len(listed(tenant.runtime, version="1", limit=10**6)) == 4

    narrow = tenant.new_token("narrow", "runtime", names=["a"])
    assert listed(narrow) == ["a"]
    narrow.get(f"/v0.1/servers/pinfold.{tenant.name}%2Fb/versions", 404)


def test_updated_since_finds_new_approvals_and_moved_gateways(tenant):
    stock(tenant)
    since = datetime.now(UTC).isoformat()
    tenant.approve(tenant.add_route("later"))
    assert listed(tenant.runtime, updated_since=since) == ["later"]
    tenant.admin.call("PUT", "/v1/gateways/main", {"name": "main", "url": "https://b.example.com"})
    moved, _ = tenant.runtime.get("/v0.1/servers", updated_since=since)["servers"]
    assert moved["server"]["remotes"][0]["url"] == "https://b.example.com/mcp/bookings"
    times = [moved["_meta"][OFFICIAL]["publishedAt"], since, moved["_meta"][OFFICIAL]["updatedAt"]]
    assert times == sorted(times, key=datetime.fromisoformat)


@pytest.mark.parametrize("slash", ["/", "%2F"])
def test_a_server_is_found_by_its_name_and_present_version(site, slash):
    tenant = stock(site.new_tenant())
    tenant.approve(tenant.add_route("versions"))
    tenant.approve(tenant.add_route("versions", timeout=5))
    get, path = tenant.runtime.get, f"/v0.1/servers/pinfold.{tenant.name}{slash}versions/versions"
    latest = get(f"{path}/latest")
    assert latest["server"]["version"] == "2"
    assert [latest] == [get(f"{path}/2")] == get(path)["servers"]
    assert "no approved server" in get(f"{path}/1", 404)["error"]
    get(f"/v0.1/servers/other{slash}bookings/versions", 404)


@pytest.mark.parametrize("path", PATHS)
def test_without_opting_in_a_tenant_cannot_be_told_from_none(registry, tenant, path):
    def answer(caller, name):
        got = caller.send("GET", f"/t/{name}{path.format(tenant.name)}")
        return got.status_code, got.text, {**got.headers, "date": None}

    stock(tenant)
    anonymous, outsider = Caller(registry.http, None), registry.new_tenant().admin
    assert answer(tenant.runtime, tenant.name)[0] == 200
    for caller in (anonymous, outsider):
        assert answer(caller, tenant.name) == answer(caller, "nobody") == answer(caller, "%00")
        assert answer(caller, tenant.name)[0] == 401

    tenant.set_policy(anonymous_catalogue=True)
    status, text, headers = answer(anonymous, tenant.name)
    assert (status, headers["cache-control"]) == (200, "public, max-age=30")
    assert text == tenant.runtime.send("GET", path.format(tenant.name)).text
    anonymous.get(path.format(tenant.name), 401)
    tenant.set_policy(anonymous_catalogue=False)
    assert answer(anonymous, tenant.name)[0] == 401


def test_a_card_is_cached_privately_for_a_token_and_revalidated(site):
    tenant = stock(site.new_tenant())
    first = tenant.runtime.send("GET", PATHS[3])
    again = {"if-none-match": first.headers["etag"]}
    assert first.headers["cache-control"] == "private, max-age=30"
    assert tenant.runtime.send("GET", PATHS[3], headers=again).status_code == 304
    newer = tenant.approve(tenant.publish(version="2.0.0"))
    assert tenant.runtime.send("GET", PATHS[3], headers=again).json()["version"] == "2.0.0"
    assert tenant.runtime.get(PATHS[3], version="1")["version"] == "1.0.0"
    tenant.approver.decide("revoke", newer)
    tenant.runtime.get(PATHS[3], 404, version="2")
    tenant.publish("pending")
    tenant.runtime.get("/agents/pending/.well-known/agent-card.json", 404)


@pytest.mark.parametrize(
    "name",
    [
        "trip-planner",
        "Trip Planner",
        "a/b//c/",
        "旅行 ✈",
        "50%2F?#",
        "..",
        "a/.well-known/agent-card.json",
    ],
)
async def test_the_official_resolver_reads_a_card_and_verifies_it_with_the_jwks(site, name):
    tenant = site.new_tenant(anonymous_catalogue=True)
    tenant.approve(tenant.publish(name))
    base, segment = f"{site.url}/t/{tenant.name}", quote(name, safe="").replace(".", "%2E")
    async with httpx.AsyncClient() as client:
        keys = jwt.PyJWKSet.from_dict((await client.get(f"{base}/.well-known/jwks.json")).json())
        resolver = A2ACardResolver(client, f"{base}/agents/{segment}")
        trusting = create_signature_verifier(lambda kid, _: keys[kid], ["ES256"])
        assert (await resolver.get_agent_card(signature_verifier=trusting)).name == name

        stranger = jwt.PyJWK(generate_key().public_key.jwk)
        doubting = create_signature_verifier(lambda *_: stranger, ["ES256"])
        with pytest.raises(InvalidSignaturesError):
            await resolver.get_agent_card(signature_verifier=doubting)


def test_the_jwks_keeps_retired_keys_and_drops_revoked_ones(tenant):
    retired, revoked = (tenant.new_key().public_key.id for _ in range(2))
    tenant.admin.post(f"/v1/keys/{retired}/retire")
    tenant.admin.post(f"/v1/keys/{revoked}/revoke")
    keys = tenant.runtime.get("/.well-known/jwks.json")["keys"]
    assert {key["kid"] for key in keys} == {tenant.key.public_key.id, retired}
