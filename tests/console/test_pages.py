import html
import re
import subprocess
import sys

import pytest
from sqlalchemy import update

from pinfold_registry.entries.drift import probe_tenant
from pinfold_registry.storage.tables import audit
from pinfold_registry.web.openapi import openapi
from tests.console.browsing import hidden_fields, offered, page_of, words
from tests.support.embedded import EmbeddedRegistry, route
from tests.support.mcp_servers import McpServer, definition


def test_an_approval_is_audited_with_its_reason_and_leaves_the_queue(registry, tenant, visit):
    entry, visitor = tenant.publish(), visit(registry, tenant.approver)
    assert page_of(entry) in visitor.get("/").text
    queue = words(visitor.decide("approve", entry, reason="Fine.\r\nReally."))
    assert "trip-planner@1.0.0 is approved" in queue
    assert "Nothing is waiting" in queue
    [record] = tenant.admin.get("/v1/audit", action="approve")["items"]
    assert (record["actor"], record["digest"]) == ("approver", entry["digest"])
    assert record["reason"] == "Fine.\nReally."


def test_a_stale_page_does_not_undo_a_later_decision_and_keeps_the_reason(registry, tenant, visit):
    entry, visitor = tenant.publish(), visit(registry, tenant.approver)
    stale = hidden_fields(visitor.get(page_of(entry)))
    tenant.approve(entry)
    tenant.approver.decide("withdraw", entry)
    answer = visitor.post(page_of(entry), data=stale | {"action": "approve", "reason": "My words"})
    assert answer.status_code == 409
    assert "became withdrawn after you looked at it" in words(answer)
    assert "My words</textarea>" in answer.text
    assert tenant.show(entry)["state"] == "withdrawn"


def test_the_page_offers_what_the_lifecycle_allows_and_each_offer_works(site, visit):
    tenant = site.new_tenant()
    visitor, first = visit(site, tenant.approver), tenant.approve(tenant.add_route())
    second, third = tenant.add_route(tools=["get_booking"]), tenant.add_route(timeout=5)
    for entry, offers, action, states in [
        (third, "approve reject revoke", "reject", "approved pending rejected"),
        (second, "approve reject revoke", "approve", "withdrawn approved rejected"),
        (second, "rollback withdraw revoke", "rollback", "approved withdrawn rejected"),
        (first, "withdraw revoke", "withdraw", "withdrawn withdrawn rejected"),
        (first, "approve revoke", "approve", "approved withdrawn rejected"),
        (first, "withdraw revoke", "revoke", "revoked withdrawn rejected"),
    ]:
        assert offered(visitor.get(page_of(entry))) == offers.split()
        assert visitor.decide(action, entry).status_code == 200
        assert list(tenant.states("bookings").values()) == states.split()
    assert offered(visitor.get(page_of(first))) == []


def test_a_revocation_can_take_in_every_version_of_the_name(site, visit):
    tenant = site.new_tenant()
    entries = [tenant.approve(tenant.publish("a", version)) for version in ("1.0.0", "2.0.0")]
    tenant.approve(tenant.publish("a@1.0.0"))
    visit(site, tenant.approver).decide("revoke", entries[0], every_version="true")
    assert tenant.states("a") == {"1.0.0": "revoked", "2.0.0": "revoked"}
    assert tenant.states("a@1.0.0") == {"1.0.0": "approved"}


def test_an_approval_that_is_not_the_last_says_so(site, visit):
    tenant = site.new_tenant(approvals=2)
    entry, visitor = tenant.publish(), visit(site, tenant.approver)
    assert "has 1 of the 2 approvals" in words(visitor.decide("approve", entry))
    assert "approve" not in offered(visitor.get(page_of(entry)))


def test_whoever_may_not_approve_is_told_why_and_is_refused(site, visit):
    tenant = site.new_tenant()
    entry = tenant.admin.post("/v1/routes", route())
    for caller, why in [
        (tenant.publisher, "you are a publisher"),
        (tenant.admin, "someone else must approve it"),
        (tenant.new_token("narrow", "approver", names=["crm*"]), "limited to the names crm*"),
    ]:
        visitor = visit(site, caller)
        page = visitor.get(page_of(entry))
        assert why in words(page)
        assert "approve" not in offered(page)
        assert visitor.decide("approve", entry, step="0").status_code == 403
    assert tenant.show(entry)["state"] == "pending"


def test_a_publisher_sees_no_audit_record(site, visit):
    tenant = site.new_tenant()
    entry = tenant.approve(tenant.publish(), reason="Between approvers")
    publisher = visit(site, tenant.publisher)
    assert publisher.get("/audit").status_code == 403
    assert "Between approvers" not in publisher.get(page_of(entry)).text
    assert "Between approvers" in visit(site, tenant.approver).get(page_of(entry)).text


def test_another_tenants_entry_is_as_absent_as_one_that_never_was(registry, tenant, visit):
    other = registry.new_tenant()
    theirs, own = other.publish("their-agent"), tenant.publish()
    visitor = visit(registry, tenant.admin)
    form = hidden_fields(visitor.get(page_of(own))) | {"action": "revoke"}
    assert visitor.get(page_of(theirs)).status_code == 404
    assert visitor.get(page_of(own), params={"against": theirs["digest"]}).status_code == 404
    assert visitor.post(page_of(theirs), data=form).status_code == 404
    for path in (f"/?decided={theirs['digest']}", "/catalogue", "/audit"):
        assert "their-agent" not in visitor.get(path).text
    assert other.show(theirs)["state"] == "pending"


def test_search_filters_and_pages_keep_each_other(registry, tenant, visit):
    for number in range(3):
        tenant.publish(f"wanted-{number}", description="Büro & 100% more")
    tenant.publish("other")
    visitor, names = visit(registry, tenant.publisher), []
    page = visitor.get("/catalogue", params={"q": "BÜRO & 100%", "kind": "agent", "limit": 2})
    names += re.findall(r"([\w-]+)@1", words(page))
    [onward] = re.findall(r'rel="next" href="([^"]+)"', page.text)
    names += re.findall(r"([\w-]+)@1", words(visitor.get(html.unescape(onward))))
    assert names == ["wanted-2", "wanted-1", "wanted-0"]
    assert "Nothing matches" in words(visitor.get("/catalogue?kind=route"))


def test_drift_shows_on_the_entry_and_its_diff_waits_in_the_queue(registry, tenant, visit):
    visitor = visit(registry, tenant.approver)
    with McpServer() as server:
        submission = {"name": "tools", "upstream": server.url, "tools": ["echo"]}
        entry = tenant.approve(tenant.publisher.post("/v1/routes", submission))
        tenant.approve(tenant.publish())
        server.add(definition("echo", "Says the text back.", text="integer"))
        registry.run(probe_tenant(registry.store, registry.outbound, tenant.name))
    page = words(visitor.get(page_of(entry)))
    assert "their schemas changed: echo See version 2, which is pending" in page
    assert "upstream changed" in words(visitor.get("/"))
    assert re.findall(r"([\w-]+@\d)", words(visitor.get("/catalogue?troubled=1"))) == ["tools@1"]
    [proposal] = tenant.admin.get("/v1/entries", state="pending")["items"]
    diff = visitor.get(page_of(proposal)).text
    assert "<del>string</del>" in diff
    assert "<ins>integer</ins>" in diff


def test_an_agent_shows_its_signer_and_a_peer_that_it_has_none(site, visit):
    tenant = site.new_tenant()
    visitor, agent = visit(site, tenant.publisher), tenant.approve(tenant.publish())
    submission = {
        "url": "https://peer.example.com/",
        "card": {"name": "peer", "url": "https://peer.example.com/"},
    }
    peer = tenant.publisher.post("/v1/peers", submission)
    assert tenant.key.public_key.id in words(visitor.get(page_of(agent)))
    assert "No signature was verified" in words(visitor.get(page_of(peer)))


def test_gateways_show_their_lag_and_what_they_refuse(site, visit):
    tenant = site.new_tenant()
    visitor = visit(site, tenant.publisher)
    assert "pinfold gateway add" in words(visitor.get("/gateways"))
    gateway = tenant.new_gateway()
    assert "No instance is reporting" in words(visitor.get("/gateways"))
    revision = tenant.admin.get("/v1/status")["revision"] - 2
    report = {"instance": "one", "kind": "builtin", "revision": revision}
    gateway.post("/v1/reports", report | {"refused": {"crm@1": "no secret"}}, 204)
    assert "2 revisions behind Refuses crm@1: no secret" in words(visitor.get("/gateways"))


def test_the_audit_page_filters_and_finds_an_altered_record(site, visit):
    tenant = site.new_tenant()
    tenant.approve(tenant.add_route())
    tenant.set_policy(secrets={"key": ["https://a.example.com"]})
    visitor = visit(site, tenant.approver)
    assert "The chain holds" in words(visitor.get("/audit?check=1"))
    assert words(visitor.get("/audit?subject=route/bookings")).count("route/bookings@1") == 2
    site.sql(update(audit).filter_by(tenant=tenant.name, number=2).values(actor="nobody"))
    assert "record 2 was altered" in words(visitor.get("/audit?check=1"))


@pytest.mark.parametrize(
    "path", ["/entries/nonsense", "/catalogue?q=%00", "/catalogue?cursor=x", "/audit?since=then"]
)
def test_a_bad_address_gets_a_page_that_names_the_fault(registry, tenant, visit, path):
    answer = visit(registry, tenant.admin).get(path)
    assert answer.status_code == 400
    assert re.search("digest|query|cursor", words(answer))


def test_a_bad_form_changes_nothing(site, visit):
    tenant = site.new_tenant()
    entry, visitor = tenant.publish(), visit(site, tenant.approver)
    for fields, status in [({"step": ""}, 400), ({"reason": "\0"}, 400), ({"x": "x" * 2**16}, 413)]:
        assert visitor.decide("approve", entry, **fields).status_code == status
    assert tenant.show(entry)["state"] == "pending"


def test_the_rate_limit_never_holds_up_a_revocation(tmp_path, visit):
    with EmbeddedRegistry(f"sqlite:///{tmp_path / 'db'}", tmp_path, rate_limit=5) as registry:
        tenant = registry.new_tenant()
        entry, visitor = tenant.publish(), visit(registry, tenant.approver)
        assert 429 in [visitor.get("/").status_code for _ in range(11)]
        assert visitor.decide("revoke", entry).status_code == 200
        assert tenant.show(entry)["state"] == "revoked"


def test_the_reference_has_every_operation_and_schema_and_no_dead_link(site):
    page, api = site.http.get("/docs").text, openapi()
    anchors = re.findall(r' id="([^"]+)"', page)
    operations = [each["operationId"] for path in api["paths"].values() for each in path.values()]
    assert len(anchors) == len(set(anchors))
    assert {*operations, *api["components"]["schemas"]} <= set(anchors)
    assert set(re.findall(r'href="#([^"]+)"', page)) <= set(anchors)


def test_starting_the_registry_does_not_load_jinja():
    code = "import sys, pinfold_registry.web.app as a; a.create_app(None); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "litestar" in loaded
    assert "jinja2" not in loaded
