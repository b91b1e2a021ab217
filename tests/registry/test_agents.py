import time
from urllib.parse import quote

import pytest

from pinfold import NotFoundError, RevokedError
from pinfold.formats.cards import sign_card
from pinfold.formats.keys import generate_key


def test_the_highest_approved_version_is_served_whatever_the_order_of_publishing(tenant):
    for version in ("1.10.0", "1.9.0", "2.0.0-rc.1"):
        tenant.approve(tenant.publish(version=version))
    tenant.publish(version="3.0.0")

    assert tenant.runtime.get("/v1/agents/trip-planner")["version"] == "1.10.0"
    assert tenant.runtime.get("/v1/agents/trip-planner", version="1.9")["version"] == "1.9.0"


def test_a_card_has_an_etag_that_changes_with_what_is_served(tenant):
    tenant.approve(tenant.publish())
    tag = {"if-none-match": tenant.runtime.send("GET", "/v1/agents/trip-planner").headers["etag"]}
    assert tenant.runtime.send("GET", "/v1/agents/trip-planner", headers=tag).status_code == 304
    tenant.approve(tenant.publish(version="2.0.0"))
    assert tenant.runtime.send("GET", "/v1/agents/trip-planner", headers=tag).status_code == 200


@pytest.mark.parametrize("name", ["a b/c@d", "旅行 プランナー", "a//b/", "100%25", "x/../y"])
async def test_any_text_is_a_name(tenant, name):
    tenant.publish(name)
    targets = [{"ref": f"agent/{name}@1.0.0"}]
    tenant.approver.post("/v1/decisions", {"action": "approve", "targets": targets})

    assert tenant.runtime.get(f"/v1/agents/{quote(name, safe='')}")["name"] == name
    async with tenant.sdk() as registry:
        assert (await registry.resolve(name)).name == name


@pytest.mark.parametrize("other", ["CAFÉ", "cafe\u0301", "\uff43afé"])
def test_a_name_that_only_looks_different_is_refused(tenant, other):
    tenant.publish("café")
    assert "case or Unicode" in tenant.publisher.refused(
        "/v1/agents", tenant.card(other), status=409
    )


def test_a_rejected_submission_does_not_keep_its_name(tenant):
    peer = {"url": "https://vendor.example.com/card.json", "card": tenant.card("planner")}
    tenant.approver.decide("reject", tenant.publish("Planner", "v0"))
    tenant.approver.decide("reject", tenant.publisher.post("/v1/peers", peer))
    tenant.approve(tenant.publish("planner"))
    assert tenant.runtime.get("/v1/agents/planner")["version"] == "1.0.0"
    tenant.publisher.post("/v1/agents", tenant.card("Planner", "2.0.0"), status=409)


def test_publishing_again_changes_nothing_and_other_content_needs_a_new_version(tenant):
    first = tenant.publish()
    assert tenant.publish() == first
    other = tenant.card(description="Something else.")
    assert "new version" in tenant.publisher.refused("/v1/agents", other, status=409)
    assert [
        r["action"] for r in tenant.admin.get("/v1/audit", digest=first["digest"])["items"]
    ] == ["submit"]


def test_a_key_signs_only_for_its_names(registry):
    tenant = registry.new_tenant()
    narrow = tenant.new_key("trip-*")
    tenant.publish("trip-a", key=narrow)
    for key in (narrow, generate_key()):
        tenant.publisher.refused("/v1/agents", tenant.card("payments", key=key), status=422)


def test_an_altered_card_is_refused(tenant):
    card = tenant.card() | {"description": "Altered."}
    tenant.publisher.refused("/v1/agents", card, status=422)
    assert tenant.admin.get("/v1/agents")["items"] == []


def test_a_card_with_a_plain_http_endpoint_is_refused_by_default(tenant):
    interface = {
        "url": "http://a.example.com",
        "protocolBinding": "JSONRPC",
        "protocolVersion": "1.0",
    }
    card = tenant.card(supportedInterfaces=[interface])
    assert "HTTP" in tenant.publisher.refused("/v1/agents", card, status=403)


def test_a_signature_that_expires_can_be_renewed(tenant):
    card = sign_card(tenant.card(), tenant.key, expires=time.time() + 100)
    card["signatures"] = card["signatures"][-1:]
    entry = tenant.approve(tenant.publisher.post("/v1/agents", card))
    renewed = sign_card(card, tenant.key, expires=time.time() + 10_000)

    assert tenant.publisher.post("/v1/agents", renewed)["digest"] == entry["digest"]
    assert tenant.runtime.get("/v1/agents/trip-planner")["signatures"] == renewed["signatures"][-1:]


def test_a_revoked_card_cannot_be_published_or_approved_again(tenant):
    entry = tenant.approver.decide("revoke", tenant.publish())
    tenant.publisher.refused("/v1/agents", tenant.card(), status=410)
    tenant.approver.decide("approve", entry, status=410, step=entry["step"])


def test_agents_do_not_learn_of_a_revoked_entry_that_was_never_served(tenant):
    tenant.approver.decide("revoke", tenant.publish("secret-plan"))
    assert "secret-plan" not in str(tenant.served("runtime"))


async def test_revoking_a_name_revokes_every_version(tenant):
    for version in ("1.0.0", "2.0.0"):
        tenant.approve(tenant.publish(version=version))
    tenant.publish(version="3.0.0")
    async with tenant.sdk() as registry:
        run = registry.pin()
        body = {"action": "revoke", "targets": [{"ref": "agent/trip-planner"}]}
        tenant.approver.post("/v1/decisions", body)
        await registry.refresh()

        assert set(tenant.states("trip-planner").values()) == {"revoked"}
        with pytest.raises(RevokedError):
            await run.resolve("trip-planner", version="1")


async def test_withdrawing_spares_a_pinned_run(tenant):
    entry = tenant.approve(tenant.publish())
    async with tenant.sdk() as registry:
        run = registry.pin()
        tenant.approver.decide("withdraw", entry)
        await registry.refresh()

        assert (await run.resolve("trip-planner")).version == "1.0.0"
        with pytest.raises(NotFoundError):
            await registry.resolve("trip-planner")
