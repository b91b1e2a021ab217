"""G2: a change, its audit record and its event commit together, and then reach every gateway."""

import pytest

from pinfold import PinfoldError
from pinfold.formats.api import AuditCheck
from pinfold_reconciler.nats_bus import NatsBus
from tests.support import eventually
from tests.support.calls import listed_tools


def test_an_approval_is_pushed_while_the_registry_is_down(cluster, upstream):
    token = cluster.runtime["PINFOLD_TOKEN"]
    route = cluster.add_route("g2-pushed", upstream.url)
    cluster.gateway.wait_for(cluster.status().revision)

    assert cluster.reconciler.stop() == 0
    cluster.gateway.kill()  # so that no poll of its own can fetch the change
    revision = cluster.approve(route)
    assert cluster.status().outbox >= 1
    assert cluster.registry.stop() == 0
    cluster.gateway.start()
    assert listed_tools(cluster.gateway_url, "g2-pushed", token) == 404

    cluster.reconciler.start()
    cluster.gateway.wait_for(revision)
    assert listed_tools(cluster.gateway_url, "g2-pushed", token) == ["echo"]


def test_a_gateway_that_was_down_catches_up_from_a_stream_made_anew(cluster, upstream):
    token = cluster.runtime["PINFOLD_TOKEN"]
    route = cluster.add_route("g2-missed", upstream.url)
    eventually(lambda: cluster.status().outbox == 0)
    cluster.gateway.wait_for(cluster.status().revision)

    cluster.gateway.kill()
    cluster.nats.wipe()
    revision = cluster.approve(route)
    cluster.nats.start()
    eventually(lambda: cluster.status().outbox == 0)
    cluster.registry.kill()
    cluster.gateway.start()

    cluster.gateway.wait_for(revision)
    assert listed_tools(cluster.gateway_url, "g2-missed", token) == ["echo"]


async def test_a_transaction_that_fails_at_its_commit_leaves_no_trace(cluster):
    doomed = cluster.publish("g2-doomed")
    _ = cluster.approver
    before = cluster.status().revision, cluster.api.get("/v1/audit/check", AuditCheck)

    # A deferred trigger lets every statement succeed, and then fails the commit itself.
    cluster.postgres.execute(
        "CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE ''no''; END';"
        "CREATE CONSTRAINT TRIGGER fail AFTER INSERT ON audit INITIALLY DEFERRED"
        " FOR EACH ROW EXECUTE FUNCTION fail()",
        cluster.database,
    )
    try:
        with pytest.raises(PinfoldError):
            cluster.approve(doomed)
    finally:
        cluster.postgres.execute("DROP FUNCTION fail CASCADE", cluster.database)
    assert (cluster.status().revision, cluster.api.get("/v1/audit/check", AuditCheck)) == before

    assert cluster.approve(cluster.publish("g2-after")) == before[0] + 1
    eventually(lambda: cluster.status().outbox == 0)
    async with NatsBus(cluster.nats.url) as bus:
        events = b"".join(await bus.history("acme"))
    assert b"g2-after" in events
    assert b"g2-doomed" not in events
