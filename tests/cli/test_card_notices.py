"""What publishers and approvers are told of cards that will not be served as they expect."""

import json
import time
from pathlib import Path

import pytest

from pinfold.formats.cards.forms import sdk_form
from pinfold_reconciler.demo.cards import trip_planner
from tests.formats.cards.samples import foreign_signature, signer
from tests.support import eventually

BEARER = {
    "securitySchemes": {"bearer": {"httpAuthSecurityScheme": {"scheme": "Bearer"}}},
    "securityRequirements": [{"schemes": {"bearer": {"list": []}}}],
}


def signed_by_an_sdk(name, version, **members):
    card = trip_planner("https://a.example.com/", name=name, version=version) | members
    card["signatures"] = [foreign_signature(sdk_form(card))]
    Path("foreign.json").write_text(json.dumps(card))
    return "foreign.json"


@pytest.fixture
def trusting(cli):
    Path("key.pub.pem").write_bytes(signer().public_key.pem())
    cli("key", "add", "key.pub.pem", "--names", "*")
    cli("policy", "set", "--auto-approve-cards")
    yield cli
    cli("policy", "set", "--no-auto-approve-cards")


def test_security_that_a_signature_leaves_out_is_shown_and_needs_a_person(trusting):
    cli, schemes = trusting, {"securitySchemes": BEARER["securitySchemes"]}
    assert "will not get" not in cli("publish", signed_by_an_sdk("lossy", "1", **schemes)).err
    cli("approve", "agent/lossy")
    [routine] = cli.json("publish", signed_by_an_sdk("lossy", "2", **schemes, url="legacy"))
    assert routine["state"] == "approved"

    file = signed_by_an_sdk("lossy", "3", **BEARER)
    assert "pinfold approve" not in cli("apply", "--dry-run", "-f", file).err
    for command in (["apply", "--dry-run", "-f"], ["publish"]):
        assert "will not get securityRequirements" in cli(*command, file).err
    diff = cli.json("diff", "agent/lossy")
    assert diff["entry"]["state"] == "pending"
    assert (diff["changes"][0]["path"], diff["changes"][0]["risk"]) == (
        "securityRequirements",
        "security",
    )


def test_an_expired_card_is_marked_and_cannot_be_approved_until_it_is_signed_again(cli, dev):
    until = int(time.time()) + 5
    cli("publish", *(cli.card_file(dev.key, "brief", v, expires=until) for v in ("1", "2")))
    cli("approve", "agent/brief@1")
    assert "expires 20" in cli("list", "--name", "brief").out
    eventually(lambda: dev.status().expired == 1)

    assert "EXPIRED" in cli("show", "agent/brief@1").out
    assert "1 expired" in cli("doctor", status=1).out
    assert "expired: sign and publish it again" in cli.fails("approve", "agent/brief@2")
    assert "Left out 1 expired card" in cli("export", "--out", "all.yaml").err
    cli("apply", "-f", "all.yaml")

    cli("publish", *(cli.card_file(dev.key, "brief", v) for v in ("1", "2")))
    assert cli.json("approve", "agent/brief@2")[0]["expires_at"] is None
    assert dev.status().expired == 0


def test_a_declared_card_that_is_not_served_is_named_with_the_next_step(cli, dev):
    file = cli.card_file(dev.key, "returning")
    cli("publish", file)
    cli("approve", "agent/returning")
    cli("withdraw", "agent/returning")
    assert "until `pinfold approve agent/returning@1.0.0`" in cli("apply", "-f", file).err
    assert "approve agent/returning@1.0.0" in cli.fails("approve", "agent/returning")
    cli("revoke", "agent/returning")
    assert "is revoked, which is final" in cli("apply", "-f", file).err
