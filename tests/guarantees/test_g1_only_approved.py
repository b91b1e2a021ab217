"""G1: nothing is resolved or routed unless that exact digest was approved."""

import json

import pytest

from pinfold import InvalidInputError, NotFoundError, PinfoldError
from pinfold.formats.api import AuditCheck, Entry
from pinfold.formats.cards import sign_card
from pinfold.formats.keys import generate_key
from pinfold_reconciler.demo.cards import trip_planner
from tests.support.calls import listed_tools


def card(name, url="https://agents.example.com/"):
    return trip_planner(url, name=name)


async def test_a_pending_or_rejected_card_never_resolves(cluster):
    cluster.publish("g1-pending")
    cluster.decide("reject", cluster.publish("g1-rejected"))
    cluster.approve(cluster.publish("g1-approved"))

    async with cluster.sdk() as registry:
        assert (await registry.resolve("g1-approved")).name == "g1-approved"
        for name in ("g1-pending", "g1-rejected"):
            with pytest.raises(NotFoundError):
                await registry.resolve(name)


async def test_an_altered_card_never_resolves(cluster):
    signed = sign_card(card("g1-altered"), cluster.key)
    cluster.approve(cluster.api.post("/v1/agents", signed, Entry))
    moved = card("g1-altered", "https://elsewhere.example.com/")

    attempts = {
        "signature": moved | {"version": "1.0.1", "signatures": signed["signatures"]},
        "version": sign_card(moved, cluster.key),
        "key": sign_card(moved | {"version": "1.0.2"}, generate_key()),
    }
    for cause, attempt in attempts.items():
        with pytest.raises(PinfoldError, match=cause):
            cluster.api.post("/v1/agents", attempt, Entry)

    async with cluster.sdk() as registry:
        resolved = await registry.resolve("g1-altered")
    assert resolved.supported_interfaces[0].url == "https://agents.example.com/"


def test_a_gateway_serves_only_the_approved_version_of_a_route(cluster, upstream):
    token = cluster.runtime["PINFOLD_TOKEN"]
    cluster.add_route("g1-pending", upstream.url)
    cluster.decide("reject", cluster.add_route("g1-rejected", upstream.url))
    cluster.approve(cluster.add_route("g1-grown", upstream.url))
    cluster.add_route("g1-grown", upstream.url, ["echo", "cancel_booking"])
    cluster.gateway.wait_for(cluster.status().revision)

    assert listed_tools(cluster.gateway_url, "g1-grown", token) == ["echo"]
    for route in ("g1-pending", "g1-pending@1", "g1-rejected@1", "g1-grown@2"):
        assert listed_tools(cluster.gateway_url, route, token) == 404


@pytest.mark.parametrize(
    ("path", "body", "cause"),
    [
        ("/v1/agents", {"version": "1.0.0", "url": "https://a.example.com/"}, "name"),
        ("/v1/agents", ["not", "a", "card"], "object"),
        ("/v1/keys", {"jwk": {"kty": "oct", "k": "c2VjcmV0"}, "names": ["*"]}, "symmetric"),
        ("/v1/keys", {"jwk": {}, "name": ["*"]}, "name"),
        ("/v1/routes", {"name": "no good", "upstream": "https://a.example.com/"}, "name"),
        ("/v1/decisions", {"action": "bless", "targets": [{"ref": "agent/a"}]}, "bless"),
    ],
)
def test_a_malformed_request_is_told_why_and_changes_nothing(cluster, path, body, cause):
    before = state_of(cluster)
    with pytest.raises(InvalidInputError, match=cause):
        cluster.api.post(path, body, Entry)
    assert state_of(cluster) == before


def test_a_malformed_file_is_named_and_stops_the_whole_command(cluster, tmp_path):
    signed = json.dumps(sign_card(card("g1-beside-a-bad-one"), cluster.key))
    (tmp_path / "whole.json").write_text(signed)
    (tmp_path / "cut.json").write_text(signed[:-40])
    (tmp_path / "cut.pem").write_text("-----BEGIN PUBLIC KEY-----\nMFkw")
    before = state_of(cluster)

    for command in ("publish whole.json cut.json", "key add --names * cut.pem"):
        done = cluster.cli(*command.split(), cwd=tmp_path, check=False)
        assert done.returncode == 1
        assert command.split()[-1] in done.stderr
        assert "unexpected" not in done.stderr and "Traceback" not in done.stderr
    assert state_of(cluster) == before


def state_of(cluster):
    return cluster.status().revision, cluster.api.get("/v1/audit/check", AuditCheck)
