import asyncio
import json
import time
from contextlib import closing
from http.client import HTTPConnection

import pytest
from aiohttp import web
from sqlalchemy import update

from pinfold_registry.storage.tables import tokens
from pinfold_registry.upkeep import prune
from tests.support.embedded import Caller, EmbeddedRegistry, route
from tests.support.issuers import Provider
from tests.support.loopback import serving


def test_a_revoked_token_fails_at_once_on_every_replica(registry, tenant):
    with registry.replica() as other:
        there = tenant.on(other)
        there.publisher.get("/v1/identity")
        tenant.admin.post("/v1/tokens/publisher/revoke")
        there.publisher.get("/v1/identity", status=401)


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/tokens", {"name": "back-door", "role": "admin"}),
        ("/v1/batches", {"resources": [], "prune": True}),
        ("/v1/decisions", {"action": "revoke", "targets": [{"ref": "route/bookings"}]}),
    ],
)
def test_a_request_that_was_begun_before_its_token_was_revoked_writes_nothing(
    registry, tenant, path, body
):
    tenant.add_route()
    leaked, data = tenant.new_token("leaked", "admin"), json.dumps(body).encode()
    with closing(HTTPConnection(registry.url.removeprefix("http://"), timeout=60)) as slow:
        headers = {"authorization": f"Bearer {leaked.token}", "content-length": len(data)}
        slow.request("POST", path, headers=headers | {"expect": "100-continue"})
        assert slow.sock.recv(100).startswith(b"HTTP/1.1 100")  # so the token was accepted
        tenant.admin.post("/v1/tokens/leaked/revoke")
        tenant.new_token("leaked", "admin")
        slow.send(data)
        assert slow.getresponse().status == 401


def test_a_token_expires(registry, tenant):
    caller = tenant.new_token("brief", "publisher", expires_in=3_600)
    caller.get("/v1/identity")
    this = update(tokens).filter_by(tenant=tenant.name, name="brief")
    registry.sql(this.values(expires_at=time.time() - 1))
    caller.get("/v1/identity", status=401)


def test_gateways_forget_a_token_a_week_after_it_expired(registry, tenant):
    for name, days in (("recent", 6), ("old", 8)):
        tenant.new_token(name, "runtime", expires_in=3_600)
        this = update(tokens).filter_by(tenant=tenant.name, name=name)
        registry.sql(this.values(expires_at=time.time() - days * 86_400))
    registry.run(prune(registry.store, tenant.name))
    callers = [v["name"] for k, v in tenant.served("gateway").items() if k.startswith("caller/")]
    assert sorted(callers) == ["recent", "runtime"]


def test_a_name_is_free_again_once_its_token_is_revoked(tenant):
    request = {"name": "runtime", "role": "runtime"}
    tenant.admin.post("/v1/tokens", request, 409)
    for _ in range(2):
        tenant.admin.post("/v1/tokens/runtime/revoke")
    tenant.admin.post("/v1/tokens", request)
    tenant.runtime.get("/v1/identity", status=401)


def test_name_patterns_bound_what_a_token_submits_decides_and_gets(tenant):
    publisher, approver, runtime = (
        tenant.new_token(f"trips-{role}", role, names=["trip-*"])
        for role in ("publisher", "approver", "runtime")
    )
    approver.decide("approve", publisher.post("/v1/agents", tenant.card()))
    runtime.get("/v1/agents/trip-planner")

    publisher.refused("/v1/agents", tenant.card("payments"), status=403)
    publisher.refused("/v1/routes", route("payments"), status=403)
    approver.decide("revoke", tenant.approve(tenant.publish("payments")), status=403)
    runtime.get("/v1/agents/payments", status=404)


def test_a_gateway_whose_token_leaked_gets_a_new_one_and_keeps_its_place(tenant):
    old = tenant.new_gateway()
    tenant.admin.post("/v1/tokens/gateway:main/revoke")
    assert "gateway@main" in tenant.served("runtime")
    tenant.new_gateway().get("/v1/identity")
    old.get("/v1/identity", status=401)


def test_a_policy_that_changed_since_it_was_read_is_not_overwritten(tenant):
    read = tenant.admin.send("GET", "/v1/policy")
    headers = {"if-match": read.headers["etag"]}
    for approvals, status in ((2, 200), (2, 200), (3, 409)):  # the second is a retry
        policy = read.json() | {"approvals": approvals}
        tenant.admin.call("PUT", "/v1/policy", policy, headers=headers, status=status)


def test_the_rate_limit_never_blocks_a_revocation(tmp_path):
    with EmbeddedRegistry(f"sqlite:///{tmp_path / 'db'}", tmp_path, rate_limit=5) as registry:
        tenant = registry.new_tenant()
        entry = tenant.add_route()
        answers = [tenant.approver.send("GET", "/v1/status") for _ in range(11)]
        limited = next(answer for answer in answers if answer.status_code == 429)

        assert 0 < int(limited.headers["retry-after"]) <= 60
        assert "5 requests a minute" in limited.text
        tenant.approver.decide("revoke", entry)
        tenant.publisher.get("/v1/status")


@pytest.mark.parametrize(
    ("claims", "role"),
    [
        ({"groups": ["staff", "reviewers"], "email_verified": True}, "approver"),
        ({"sub": "repo:acme/trips:ref:refs/heads/main"}, "publisher"),
        ({"groups": ["reviewers"], "email_verified": "true"}, None),
        ({"sub": "repo:acme-evil/trips:ref:refs/heads/main"}, None),
        ({"groups": ["ghosts"]}, None),
        ({"groups": ["reviewers"], "email_verified": True, "aud": "gateway"}, None),
    ],
)
async def test_claims_of_a_jwt_map_to_a_tenant_and_a_role(tmp_path, claims, role):
    provider = Provider()
    provider.publish("one")
    discovery = web.get("/.well-known/openid-configuration", provider.metadata)
    async with serving(discovery, web.get("/keys", provider.key_set)) as provider.url:
        grants = [
            {"claims": {"groups": "reviewers", "email_verified": True}, "role": "approver"},
            {"claims": {"sub": "repo:acme/*:ref:refs/heads/main"}, "role": "publisher"},
            {"claims": {"groups": "ghosts"}, "role": "admin", "tenant": "missing"},
        ]
        trusted = {"issuer": provider.url, "audience": "pinfold"}
        trusted["grants"] = [{"tenant": "acme"} | grant for grant in grants]
        file = tmp_path / "oidc.json"
        file.write_text(json.dumps({"providers": [trusted], "networks": ["127.0.0.0/8"]}))

        with EmbeddedRegistry(f"sqlite:///{tmp_path / 'db'}", tmp_path, oidc_file=file) as registry:
            registry.new_tenant("acme")
            caller = Caller(registry.http, provider.token(**{"aud": "pinfold"} | claims))
            answer = await asyncio.to_thread(caller.get, "/v1/identity", 200 if role else 401)

    assert answer.get("role") == role
    assert answer.get("tenant") == (role and "acme")
