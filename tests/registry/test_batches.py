import pytest

from pinfold.errors import InvalidInputError
from pinfold.formats.api import Batch, Identity, Resource
from pinfold.formats.keys import generate_key
from pinfold_registry.entries.batch import prepare_batch
from tests.support.embedded import route


def resource(kind, body, source=""):
    return {"kind": kind, "body": body, "source": source}


def apply(caller, *resources, **options):
    plan = caller.post("/v1/batches", {"resources": resources, **options})["items"]
    return [(item["action"], item["kind"], item["version"]) for item in plan]


def approve_all(tenant):
    waiting = tenant.admin.get("/v1/entries", state="pending")["items"]
    targets = [{"ref": entry["digest"]} for entry in waiting]
    tenant.approver.post("/v1/decisions", {"action": "approve", "targets": targets})


def test_a_batch_submits_never_approves_and_is_idempotent(tenant):
    key = generate_key()
    batch = [
        resource("agent", tenant.card(key=key)),
        resource("key", {"jwk": key.public_key.jwk, "names": ["trip-*"]}),
        resource("route", route()),
    ]
    plan = [("submit", "agent", "1.0.0"), ("add", "key", None), ("submit", "route", "1")]
    assert apply(tenant.admin, *batch, dry_run=True) == plan
    assert tenant.admin.get("/v1/entries")["items"] == []

    assert apply(tenant.admin, *batch) == plan
    assert {entry["state"] for entry in tenant.admin.get("/v1/entries")["items"]} == {"pending"}
    assert {action for action, *_ in apply(tenant.publisher, *batch)} == {"unchanged"}


def test_one_error_lists_every_problem_by_its_place_and_nothing_is_submitted(tenant):
    batch = [
        resource("agent", tenant.card(), "good.json"),
        resource("agent", tenant.card("b", key=generate_key()), "stranger.json"),
        resource("route", route(tools=["refund"]), "routes.yaml:3"),
        resource("route", route("twice"), "routes.yaml:9"),
        resource("route", route("twice", timeout=5), "routes.yaml:15"),
        resource("key", {"jwk": generate_key().public_key.jwk, "names": ["*"]}, "keys.yaml"),
    ]
    problems = tenant.publisher.post("/v1/batches", {"resources": batch}, 400)["problems"]

    places = [problem.partition(": ")[0] for problem in problems]
    assert places == ["stranger.json", "routes.yaml:3", "routes.yaml:15", "keys.yaml"]
    assert tenant.admin.get("/v1/entries")["items"] == []


def test_prune_withdraws_what_is_gone_but_not_what_a_pending_version_will_replace(tenant):
    apply(
        tenant.publisher, *(resource("route", route(name)) for name in ("kept", "changed", "gone"))
    )
    approve_all(tenant)
    apply(
        tenant.publisher,
        resource("route", route("kept")),
        resource("route", route("changed", timeout=5)),
        prune=True,
    )

    assert tenant.states("kept") == {"1": "approved"}
    assert tenant.states("changed") == {"1": "approved", "2": "pending"}
    assert tenant.states("gone") == {"1": "withdrawn"}


def test_a_publisher_prunes_only_what_it_submitted(tenant):
    tenant.approve(tenant.publish())
    assert apply(tenant.new_token("other-team", "publisher"), prune=True) == []
    assert apply(tenant.admin, prune=True) == [("withdraw", "agent", "1.0.0")]


def test_a_key_that_is_revoked_while_a_batch_waits_for_the_lock_signs_nothing(registry, tenant):
    actor, store = Identity(tenant.name, "publisher", "publisher"), registry.store
    batch = Batch([Resource("agent", tenant.card())])
    prepared = registry.run(prepare_batch(store, registry.outbound, actor, batch))
    tenant.admin.post(f"/v1/keys/{tenant.key.public_key.id}/revoke")
    with pytest.raises(InvalidInputError, match="no publisher key"), store.commit(actor) as commit:
        prepared.apply(commit)


def test_export_leaves_out_a_waiting_card_whose_key_was_revoked(tenant):
    leaked = tenant.new_key()
    tenant.publish(key=leaked)
    tenant.admin.post(f"/v1/keys/{leaked.public_key.id}/revoke")
    exported = tenant.admin.get("/v1/resources")["items"]
    assert apply(tenant.admin, *exported) == [("unchanged", "key", None)]


def test_what_export_gives_applies_unchanged_here_and_whole_elsewhere(registry, tenant):
    tenant.publish()
    tenant.add_route(
        tools=["echo", {"name": "get_booking", "description": "Ours.", "scopes": ["r"]}]
    )
    peer = {"url": "https://vendor.example.com/card.json", "card": tenant.card("vendor")}
    tenant.publisher.post("/v1/peers", peer)
    approve_all(tenant)
    exported = tenant.admin.get("/v1/resources")["items"]

    assert {action for action, *_ in apply(tenant.admin, *exported, prune=True)} == {"unchanged"}
    other = registry.new_tenant()
    apply(other.admin, *exported)
    here, there = (
        {e["digest"] for e in t.admin.get("/v1/entries")["items"]} for t in (tenant, other)
    )
    assert len(here) == 3
    assert here == there
