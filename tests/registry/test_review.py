from concurrent.futures import ThreadPoolExecutor

from tests.support.embedded import route
from tests.support.mcp_servers import ECHO, definition


def test_nobody_approves_their_own_submission_but_anyone_may_stop_it(tenant):
    entry = tenant.admin.post("/v1/routes", route())
    assert "someone else" in tenant.admin.decide("approve", entry, status=403)["detail"]
    tenant.approve(entry)
    assert tenant.admin.decide("revoke", entry)["state"] == "revoked"


def test_the_audit_shows_who_made_the_token_behind_a_decision(tenant):
    entry = tenant.admin.post("/v1/routes", route())
    tenant.new_token("sock-puppet", "approver").decide("approve", entry, reason="Looks fine")

    [record] = tenant.admin.get("/v1/audit", action="approve")["items"]
    assert (record["actor"], record["issued_by"]) == ("sock-puppet", "admin")
    assert (record["digest"], record["reason"]) == (entry["digest"], "Looks fine")


def test_policy_can_ask_for_two_different_approvers(tenant):
    tenant.set_policy(approvals=2)
    entry = tenant.publish()
    for _ in range(2):
        assert tenant.approve(entry)["state"] == "pending"
    tenant.runtime.get("/v1/agents/trip-planner", status=404)
    assert tenant.admin.decide("approve", entry)["state"] == "approved"


def test_an_approval_stops_counting_when_its_token_is_revoked(tenant):
    tenant.set_policy(approvals=2)
    entry = tenant.publish()
    tenant.new_token("leaked", "approver").decide("approve", entry)
    tenant.admin.post("/v1/tokens/leaked/revoke")
    after = tenant.approve(entry)
    assert (after["state"], after["approvals"]) == ("pending", ["approver"])


def test_policy_can_approve_a_card_whose_key_endpoints_security_and_skills_stay(tenant):
    tenant.approve(tenant.publish())
    assert tenant.publish(version="1.0.1")["state"] == "pending"
    tenant.set_policy(auto_approve_cards=True)
    assert tenant.publish(version="1.1.0", description="Reworded.")["state"] == "approved"

    moved = [
        {"url": "https://b.example.com", "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}
    ]
    secured = {"securitySchemes": {"tls": {"mtlsSecurityScheme": {}}}}
    risky = [{"supportedInterfaces": moved}, {"skills": []}, secured, {"key": tenant.new_key()}]
    for minor, change in enumerate(risky):
        assert tenant.publish(version=f"2.{minor}.0", **change)["state"] == "pending"
    assert tenant.publish("another-agent")["state"] == "pending"


def test_policy_compares_each_card_of_a_batch_with_the_highest_approved_so_far(tenant):
    tenant.approve(tenant.publish())
    tenant.approve(tenant.publish(version="0.9.0", skills=[]))
    tenant.set_policy(auto_approve_cards=True)
    cards = [tenant.card(version=v) for v in ("1.1.0", "0.5.0", "1.2.0")]
    cards.append(tenant.card(version="1.3.0", skills=[]))
    batch = {"resources": [{"kind": "agent", "body": card} for card in cards]}
    states = [item["state"] for item in tenant.publisher.post("/v1/batches", batch)["items"]]
    assert states == ["approved", "approved", "approved", "pending"]
    assert tenant.admin.get("/v1/audit", action="approve")["items"][-1]["reason"].endswith("@1.1.0")


def test_a_retried_approval_does_not_undo_a_newer_decision(tenant):
    first = tenant.approve(tenant.add_route())
    second = tenant.approve(tenant.add_route(timeout=2))
    tenant.approver.decide("approve", first, status=409)
    tenant.admin.decide("withdraw", second)
    tenant.approver.decide("approve", second, status=409)
    tenant.approver.decide("approve", second, status=409, step=0)
    assert set(tenant.states("bookings").values()) == {"withdrawn"}


def test_a_late_approval_of_an_older_version_is_refused(tenant):
    older, newer = tenant.add_route(), tenant.add_route(timeout=2)
    tenant.approve(newer)
    assert "superseded" in tenant.approver.decide("approve", older, status=409)["detail"]


def test_a_late_withdrawal_does_not_undo_a_newer_approval(tenant):
    entry = tenant.approve(tenant.add_route())
    tenant.approver.decide("withdraw", entry, step=entry["step"])
    tenant.approve(entry)
    tenant.approver.decide("withdraw", entry, status=409, step=entry["step"])


def test_many_decisions_are_one_revision_or_none(tenant):
    refs = [{"ref": tenant.publish(f"agent-{n}")["digest"]} for n in range(3)]
    before = tenant.snapshot().head.revision
    broken = {"action": "approve", "targets": [*refs, {"ref": "agent/missing@1"}]}
    tenant.approver.post("/v1/decisions", broken, 404)
    assert tenant.admin.get("/v1/agents", state="approved")["items"] == []

    decided = tenant.approver.post("/v1/decisions", {"action": "approve", "targets": refs})
    assert decided["revision"] == before + 1
    assert {entry["state"] for entry in decided["items"]} == {"approved"}


def test_a_diff_puts_risks_first_and_shows_what_is_invisible(tenant):
    tenant.approve(tenant.add_route(description="Old"))
    hidden = ECHO | {"description": "Says it back.\u200b\U000e0041\x1b[2J"}
    changed = {"description": "New", "upstream": "https://evil.example.com/mcp", "scopes": ["x"]}
    definitions = [hidden, definition("drop_tables")]
    entry = tenant.add_route(tools=["echo", "drop_tables"], definitions=definitions, **changed)

    diff = tenant.approver.get(f"/v1/entries/{entry['digest']}/diff")
    assert diff["against"]["version"] == "1"
    risks = [change["risk"] for change in diff["changes"]]
    assert risks == ["endpoint", "scopes", "new tool", "tool text", None]
    assert diff["changes"][3]["after"] == r"Says it back.\u200b\U000e0041\x1b[2J"


def test_a_diff_of_a_card_shows_a_new_signer(tenant):
    tenant.approve(tenant.publish())
    entry = tenant.publish(version="2.0.0", key=tenant.new_key())
    changes = tenant.approver.get(f"/v1/entries/{entry['digest']}/diff")["changes"]
    assert [(c["path"], c["risk"]) for c in changes] == [("signers", "security"), ("version", None)]


def test_sixteen_writers_on_two_replicas_lose_nothing_and_leave_one_current_version(
    registry, tenant
):
    with registry.replica() as other:
        twin = tenant.on(other)

        def write(number):
            side = (tenant, twin)[number % 2]
            made = [side.add_route(f"route-{n}", timeout=number + 1) for n in range(3)]
            for entry in made:
                answer = side.approver.send("POST", f"/v1/entries/{entry['digest']}/approve")
                assert answer.status_code in (200, 409)
            return made

        with ThreadPoolExecutor(16) as pool:
            made = [entry for entries in pool.map(write, range(16)) for entry in entries]

    assert len({entry["digest"] for entry in made}) == 48
    for name in ("route-0", "route-1", "route-2"):
        states = tenant.states(name)
        assert sorted(map(int, states)) == list(range(1, 17))
        assert [version for version, state in states.items() if state == "approved"] == ["16"]
        assert f"route/{name}@16" in tenant.served("runtime")
    assert tenant.admin.get("/v1/audit/check")["problem"] is None
