"""What `recover` takes back, from a gateway's snapshot or from the events alone."""

import sqlite3
from contextlib import closing

import pytest

from pinfold.formats.served import is_agent_revoked
from pinfold.formats.snapshot import Head, Update
from pinfold_registry.snapshots.evidence import Evidence
from pinfold_registry.snapshots.recovery import recover_database
from pinfold_registry.storage.outbox import next_events
from tests.support.embedded import EmbeddedRegistry


class Restore:
    def __init__(self, registry, file, source):
        self.registry, self.file, self.source = registry, file, source
        self.tenant = registry.new_tenant()
        self.backup = sqlite3.connect(":memory:")

    def back_up(self):
        with closing(sqlite3.connect(self.file)) as database:
            database.backup(self.backup)

    def restore(self):
        with self.registry.store.database.reading() as connection:
            events = [Update.parse(e.payload) for e in next_events(connection, self.tenant.name)]
        self.evidence = {
            "gateway": Evidence(snapshots=[self.tenant.snapshot()]),
            "events": Evidence(events=[(e.head.claims(Head), e.deltas) for e in events]),
        }[self.source]
        with closing(sqlite3.connect(self.file)) as database:
            self.backup.backup(database)

    def recover(self, evidence=None):
        registry, found = self.registry, {self.tenant.name: evidence or self.evidence}
        roots = self.tenant.snapshot().roots
        _, reports = recover_database(registry.store, registry.root_key, roots, found)
        return next(report for report in reports if report.tenant == self.tenant.name)

    def __call__(self):
        self.restore()
        return self.recover()


@pytest.fixture(scope="module")
def on_sqlite(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recovery")
    with EmbeddedRegistry(f"sqlite:///{folder / 'db'}", folder) as registry:
        yield registry, folder / "db"


@pytest.fixture(params=["gateway", "events"])
def restore(request, on_sqlite):
    restore = Restore(*on_sqlite, request.param)
    with closing(restore.backup):
        yield restore


@pytest.fixture
def tenant(restore):
    return restore.tenant


def test_what_was_withdrawn_stays_so_and_drains_no_longer_than_it_did(restore, tenant):
    entries = [tenant.approve(entry) for entry in (tenant.publish(), tenant.add_route())]
    restore.back_up()
    deadlines = [tenant.approver.decide("withdraw", entry)["drains_until"] for entry in entries]
    assert restore().lost == []
    assert [tenant.show(entry)["state"] for entry in entries] == ["withdrawn", "withdrawn"]
    assert [tenant.show(entry)["drains_until"] for entry in entries] == deadlines


def test_the_routes_of_an_agent_that_was_lost_and_revoked_stay_stopped(restore, tenant):
    restore.back_up()
    tenant.approver.decide("revoke", tenant.approve(tenant.publish()))
    restore()
    assert is_agent_revoked(tenant.snapshot(), "trip-planner")


def test_a_revocation_that_only_a_second_recovery_finds_stops_the_routes_too(restore, tenant):
    restore.back_up()
    tenant.approver.decide("revoke", tenant.approve(tenant.publish()))
    restore.restore()
    restore.recover(Evidence())
    restore.recover()
    assert is_agent_revoked(tenant.snapshot(), "trip-planner")


def test_what_was_rolled_back_does_not_drain_and_its_replacement_is_listed(restore, tenant):
    tenant.approve(tenant.add_route())
    tenant.approve(tenant.add_route(upstream="https://broken.example.com/mcp"))
    restore.back_up()
    rollback = {"action": "rollback", "targets": [{"ref": "route/bookings"}]}
    tenant.approver.post("/v1/decisions", rollback)
    assert restore().lost == ["route/bookings@1"]
    assert "route/bookings@2" not in tenant.served("gateway")


@pytest.mark.parametrize(("later", "drains"), [(["echo"], False), (["echo", "get_booking"], True)])
def test_a_replaced_version_drains_unless_that_gives_a_grant_back(restore, tenant, later, drains):
    tenant.approve(tenant.add_route(tools=["echo", "get_booking"]))
    restore.back_up()
    tenant.approve(tenant.add_route(tools=later, description="The second."))
    assert restore().lost == ["route/bookings@2"]
    assert ("route/bookings@1" in tenant.served("gateway")) == drains


def test_a_number_that_was_taken_again_before_recover_is_given_up(restore, tenant):
    restore.back_up()
    tenant.approve(tenant.add_route())
    restore.restore()
    tenant.add_route(tools=["cancel_booking"])
    restore.recover()
    tenant.add_route(tools=["cancel_booking"])
    assert tenant.states("bookings") == {"1": "rejected", "2": "pending"}


def test_a_second_recover_takes_back_what_the_first_could_not_reach(restore, tenant):
    entry = tenant.approve(tenant.publish())
    restore.back_up()
    tenant.approver.decide("revoke", entry)
    restore.restore()
    restore.recover(Evidence())
    assert tenant.show(entry)["state"] == "approved"
    restore.recover()
    assert tenant.show(entry)["state"] == "revoked"


def test_tokens_and_gateways_are_as_they_last_were(restore, tenant):
    tenant.new_gateway("old")
    restore.back_up()
    tenant.admin.call("DELETE", "/v1/gateways/old", status=204)
    added = [tenant.new_gateway("new"), tenant.new_token("planner", "runtime")]
    assert restore().lost == []
    assert [gateway["name"] for gateway in tenant.admin.get("/v1/gateways")["items"]] == ["new"]
    assert [caller.get("/v1/identity")["role"] for caller in added] == ["gateway", "runtime"]


def test_the_policy_allows_only_what_the_backup_and_the_last_state_both_do(restore, tenant):
    issuer = {"issuer": "https://id.example.com", "audience": "gateway"}
    tenant.set_policy(
        networks=["10.0.0.0/8", "192.168.1.0/24"],
        dns_suffixes=["*.corp.example"],
        caller_issuers=[issuer],
    )
    restore.back_up()
    tenant.set_policy(
        networks=["10.1.0.0/16", "192.168.0.0/16"],
        dns_suffixes=["eu.corp.example"],
        caller_issuers=[],
        approvals=2,
        auto_approve_cards=True,
    )
    lost = [f"a change of the policy's {name}" for name in ("networks", "auto_approve_cards")]
    assert restore().lost == lost
    policy = tenant.admin.get("/v1/policy")
    assert sorted(policy["networks"]) == ["10.1.0.0/16", "192.168.1.0/24"]
    assert (policy["dns_suffixes"], policy["caller_issuers"]) == (["eu.corp.example"], [])
    assert (policy["approvals"], policy["auto_approve_cards"]) == (2, False)


def test_a_key_is_narrowed_again_and_none_is_added(restore, tenant):
    tenant.admin.post("/v1/keys", {"jwk": tenant.key.public_key.jwk, "names": ["*"]})
    restore.back_up()
    tenant.admin.post("/v1/keys", {"jwk": tenant.key.public_key.jwk, "names": ["trip-*"]})
    added = tenant.new_key().public_key
    assert restore().lost == [f"the publisher key {added.id}"]
    assert [key["names"] for key in tenant.admin.get("/v1/keys")["items"]] == [["trip-*"]]


def test_a_name_that_an_approved_card_needs_again_is_listed(restore, tenant):
    tenant.admin.post("/v1/keys", {"jwk": tenant.key.public_key.jwk, "names": ["*"]})
    tenant.approve(tenant.publish("pay"))
    restore.back_up()
    tenant.publish("pay", key=tenant.new_key())
    tenant.admin.post("/v1/keys", {"jwk": tenant.key.public_key.jwk, "names": ["trip-*"]})
    assert restore().lost[0].endswith("now *, and last trip-*")
    assert tenant.states("pay") == {"1.0.0": "approved"}
    assert tenant.admin.get("/v1/agents")["items"][0]["signers"] == [tenant.key.public_key.id]


def test_a_gateway_has_its_last_address_and_selector(restore, tenant):
    tenant.new_gateway("main")
    restore.back_up()
    moved = {"name": "main", "url": "https://eu.example.com", "selector": {"region": "eu"}}
    tenant.admin.call("PUT", "/v1/gateways/main", moved)
    assert restore().lost == []
    assert tenant.served("runtime")["gateway@main"] == moved


def test_a_gateway_that_needs_a_lost_policy_can_be_added_again(restore, tenant):
    restore.back_up()
    gateway = {"name": "inner", "url": "http://10.0.0.1"}
    tenant.set_policy(networks=["10.0.0.0/8"])
    tenant.admin.post("/v1/gateways", gateway)
    assert restore().lost == ["a change of the policy's networks", "the gateway inner"]
    tenant.set_policy(networks=["10.0.0.0/8"])
    tenant.admin.post("/v1/gateways", gateway)


def test_a_revoked_version_that_was_lost_cannot_return_with_other_content(restore, tenant):
    restore.back_up()
    tenant.approver.decide("revoke", tenant.approve(tenant.publish()))
    restore()
    tenant.publisher.refused("/v1/agents", tenant.card(description="Other."), status=410)


def test_an_agent_stays_tied_to_a_route_that_was_lost(restore, tenant):
    tenant.approve(tenant.publish())
    restore.back_up()
    route = {"name": "trips", "upstream": "https://agents.example.com/", "protocol": "a2a"}
    tenant.approve(tenant.publisher.post("/v1/routes", route | {"agent": "trip-planner"}))
    assert restore().lost == ["route/trips@1"]
    assert "carrier/trip-planner@trips" in tenant.served("runtime")


@pytest.mark.parametrize("restore", ["events"], indirect=True)
def test_an_event_that_does_not_give_its_signed_hash_grants_nothing(restore, tenant):
    restore.back_up()
    tenant.approve(tenant.publish())
    planner = tenant.new_token("planner", "runtime")
    restore.restore()
    del restore.evidence.events[-2]
    assert restore.recover().lost == ["the token planner"]
    planner.get("/v1/identity", status=401)
