import pytest
from sqlalchemy import delete, func, select, update

from pinfold.formats.api import TokenRequest
from pinfold_registry.access.tokens import create_token
from pinfold_registry.storage.commit import system
from pinfold_registry.storage.tables import audit, metadata


def test_the_audit_can_be_filtered(tenant):
    entry = tenant.approve(tenant.add_route())
    tenant.add_route("bookings-2")
    [submitted, approved] = tenant.approver.get("/v1/audit", subject="route/bookings")["items"]

    assert (submitted["actor"], approved["actor"]) == ("publisher", "approver")
    assert tenant.approver.get("/v1/audit", digest=entry["digest"], actor="approver")["items"] == [
        approved
    ]
    assert tenant.approver.get("/v1/audit", since="2999-01-01T00:00:00Z")["items"] == []
    assert tenant.approver.get("/v1/audit", until="2000-01-01T00:00:00Z")["items"] == []


@pytest.mark.parametrize("place", ["first", "middle", "last"])
@pytest.mark.parametrize("harm", ["altered", "removed"])
def test_a_record_that_was_altered_or_removed_is_found(registry, tenant, place, harm):
    tenant.approve(tenant.publish(), reason="Ünïcode \u2028 too")
    whole = tenant.admin.get("/v1/audit/check")
    assert whole["problem"] is None

    number = {"first": 1, "middle": 3, "last": whole["records"]}[place]
    statement = update(audit).values(actor="nobody") if harm == "altered" else delete(audit)
    registry.sql(statement.filter_by(tenant=tenant.name, number=number))
    assert tenant.admin.get("/v1/audit/check")["problem"] == f"record {number} was {harm}"


def test_a_change_its_audit_and_its_event_commit_together_or_not_at_all(registry, tenant):
    def rows():
        owned = (table for table in metadata.sorted_tables if "tenant" in table.c)
        count = select(func.count())
        return {t.name: registry.sql(count.where(t.c.tenant == tenant.name))[0][0] for t in owned}

    before = rows()
    with (
        pytest.raises(InterruptedError),
        registry.store.commit(system(tenant.name, "test")) as commit,
    ):
        create_token(commit, TokenRequest("agent", "runtime"))
        commit.finish()
        raise InterruptedError
    assert rows() == before

    tenant.new_token("agent", "runtime")
    grown = {name for name, count in rows().items() if count == before[name] + 1}
    assert grown == {"tokens", "records", "revisions", "audit", "outbox"}


def test_a_subject_is_matched_exactly_on_either_database(tenant):
    tenant.add_route()
    assert len(tenant.admin.get("/v1/audit", subject="route/bookings")["items"]) == 1
    assert tenant.admin.get("/v1/audit", subject="route/Bookings")["items"] == []


def test_a_subject_takes_in_its_versions_and_no_longer_name(tenant):
    for name in ("a", "a@b"):
        tenant.publish(name)
    assert [r["subject"] for r in tenant.admin.get("/v1/audit", subject="agent/a")["items"]] == [
        "agent/a@1.0.0"
    ]
