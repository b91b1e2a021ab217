import time
from datetime import datetime

import pytest

from pinfold import RevokedError
from pinfold.formats.cards import sign_card


def revoke(tenant, key, **body):
    return tenant.admin.post(f"/v1/keys/{key.public_key.id}/revoke", body)


def test_a_dry_run_shows_what_would_stop_and_stops_nothing(tenant):
    entry = tenant.approve(tenant.publish())
    before = tenant.admin.get("/v1/audit/check"), tenant.snapshot().id

    assert [e["digest"] for e in revoke(tenant, tenant.key, dry_run=True)["stopped"]] == [
        entry["digest"]
    ]
    assert (tenant.admin.get("/v1/audit/check"), tenant.snapshot().id) == before
    assert tenant.show(entry)["state"] == "approved"


async def test_a_stopped_card_returns_only_when_signed_and_approved_again(tenant):
    entry = tenant.approve(tenant.publish())
    async with tenant.sdk() as registry:
        run = registry.pin()

        async def is_stopped():
            await registry.refresh()
            with pytest.raises(RevokedError):
                await run.resolve("trip-planner")

        [stopped] = revoke(tenant, tenant.key)["stopped"]
        await is_stopped()
        tenant.approver.decide("approve", entry, status=409, step=stopped["step"])
        tenant.publish(key=tenant.new_key())
        await is_stopped()

        tenant.approve(entry, step=stopped["step"])
        await registry.refresh()
        assert (await run.resolve("trip-planner")).name == "trip-planner"


async def test_a_card_with_a_second_signature_outlives_its_first_key(tenant):
    entry = tenant.approve(tenant.publish())
    async with tenant.sdk() as registry:
        run, new = registry.pin(), tenant.new_key()
        tenant.publisher.post("/v1/agents", sign_card(tenant.show(entry)["content"], new))

        assert revoke(tenant, tenant.key)["stopped"] == []
        await registry.refresh()
        assert (await run.resolve("trip-planner")).name == "trip-planner"
        assert (await registry.resolve("trip-planner")).name == "trip-planner"


def test_a_retired_key_signs_nothing_new_and_keeps_what_it_signed(tenant):
    tenant.approve(tenant.publish())
    tenant.admin.post(f"/v1/keys/{tenant.key.public_key.id}/retire")

    assert "retired" in tenant.publisher.refused("/v1/agents", tenant.card(version="2"), status=422)
    assert tenant.runtime.get("/v1/agents/trip-planner")["version"] == "1.0.0"


def test_a_revoked_key_cannot_be_added_again(tenant):
    revoke(tenant, tenant.key)
    tenant.admin.refused("/v1/keys", {"jwk": tenant.key.public_key.jwk, "names": ["*"]}, status=410)


def test_narrowing_a_key_never_strands_an_approved_card(tenant):
    entry = tenant.approve(tenant.publish())
    narrowed = {"jwk": tenant.key.public_key.jwk, "names": ["other-*"]}
    assert "trip-planner" in tenant.admin.refused("/v1/keys", narrowed, status=409)

    withdrawn = tenant.approver.decide("withdraw", entry)
    tenant.admin.post("/v1/keys", narrowed)
    tenant.approver.decide("approve", entry, status=409, step=withdrawn["step"])


def test_a_retired_key_is_retired_in_the_tenant_that_its_export_is_applied_to(registry, tenant):
    tenant.approve(tenant.publish())
    tenant.admin.post(f"/v1/keys/{tenant.key.public_key.id}/retire")
    copy, batch = registry.new_tenant(), {"resources": tenant.admin.get("/v1/resources")["items"]}
    copy.admin.post("/v1/batches", batch)

    assert copy.states("trip-planner") == {"1.0.0": "pending"}
    assert "retired" in copy.publisher.refused("/v1/agents", tenant.card(version="2"), status=422)
    assert {item["action"] for item in copy.publisher.post("/v1/batches", batch)["items"]} == {
        "unchanged"
    }


def test_a_dry_run_names_the_withdrawn_cards_that_pinned_runs_would_lose(tenant):
    entry = tenant.approver.decide("withdraw", tenant.approve(tenant.publish()))
    outcome = revoke(tenant, tenant.key, dry_run=True)
    assert (outcome["stopped"], [e["digest"] for e in outcome["withdrawn"]]) == (
        [],
        [entry["digest"]],
    )


def test_a_card_expires_with_the_signatures_that_are_left(tenant):
    entry, until = tenant.publish(), int(time.time()) + 3_600
    brief = sign_card(tenant.show(entry)["content"], tenant.new_key(), expires=until)
    assert tenant.publisher.post("/v1/agents", brief)["expires_at"] is None
    revoke(tenant, tenant.key)
    assert datetime.fromisoformat(tenant.show(entry)["expires_at"]).timestamp() == until
