"""Submitting, deciding and looking, against a running `pinfold dev`."""

import io
import json
import os
import pty
import shlex
import subprocess
from pathlib import Path

import pytest
import trustme

from pinfold.cli import client
from tests.support import free_port
from tests.support.agents import Agent
from tests.support.deployments import PINFOLD
from tests.support.mcp_servers import McpServer, definition

TOOLS = [definition("add", a="integer"), definition("delete", a="integer")]


@pytest.fixture
def add_route(cli):
    """Submits a route whose tools come from a file, so that no server is needed."""
    upstream = f"http://127.0.0.1:{free_port()}/mcp"
    Path("tools.json").write_text(json.dumps({"tools": TOOLS}))

    def add(name, *options, file="tools.json", **how):
        words = "route", "add", name, "--upstream", upstream, "--tools-file", file, *options
        return cli.fails(*words) if how.get("fails") else cli.json(*words)

    add.upstream = upstream
    return add


def content(cli, entry):
    return cli.json("show", entry["digest"])["content"]


def states(entries):
    return {entry["version"]: entry["state"] for entry in entries}


@pytest.mark.parametrize(
    "name",
    ["Trip Planner", "@acme/trip@eu", "旅行 プランナー", "a%2Fb?c=#d&e", "[red]$(x)'", '["a"]'],
)
def test_any_name_goes_from_publish_to_resolve_by_the_printed_hint(name, cli, dev):
    hint = cli("publish", cli.card_file(dev.key, name)).err
    _, diff, _, approve, _ = hint.split("`")
    assert f"agent/{name}@1.0.0 (pending) is new" in cli(*shlex.split(diff)[1:]).out
    assert cli(*shlex.split(approve)[1:]).out == f"agent/{name}@1.0.0  approved\n"

    assert cli.json("resolve", name)["card"]["name"] == name
    assert cli.json("show", f"agent/{name}")["state"] == "approved"
    assert [entry["name"] for entry in cli.json("list", "--name", name)] == [name]
    assert len(cli.json("audit", "--subject", f"agent/{name}")) == 2


def test_a_publisher_s_text_cannot_act_on_the_terminal(cli, dev):
    text = "\x1b[2J\u202e[blink]x"
    skills = [{"id": "a", "name": "a", "description": text, "tags": ["a"]}]
    cli("publish", cli.card_file(dev.key, "loud", description=text, skills=skills))
    cli("approve", "agent/loud", "--reason", text)
    for line in ["list", "show agent/loud", "diff agent/loud", "resolve loud", "audit"]:
        out = cli(*line.split()).out
        assert r"\u202e[blink]x" in out
        assert out.replace("\n", "").isprintable()


def test_many_cards_are_published_together_or_not_at_all(cli, dev):
    files = [cli.card_file(dev.key, "together", version) for version in ("1.0.0", "1.1.0")]
    Path("altered.json").write_text(files[0].read_text().replace("1.0.0", "2.0.0"))
    assert "altered.json" in cli.fails("publish", *files, "altered.json")
    assert cli.json("list", "--name", "together") == []

    first = cli.json("publish", *files)
    assert states(first) == {"1.0.0": "pending", "1.1.0": "pending"}
    assert [e["digest"] for e in cli.json("publish", *files)] == [e["digest"] for e in first]


def test_a_large_batch_that_is_refused_unread_still_gets_its_reason(cli, dev):
    Path("large.json").write_text(json.dumps({"name": "x" * 250_000}))
    assert "yours is runtime" in cli.fails("publish", *["large.json"] * 80, env=dev.runtime)
    assert "limit of 64 MiB" in cli.fails("publish", *["large.json"] * 270)


def test_many_decisions_are_one_transaction(cli, dev, monkeypatch):
    files = [cli.card_file(dev.key, "many", f"1.{minor}.0") for minor in range(5)]
    cli("publish", *files)
    cli("reject", "agent/many@1.4.0")
    assert "is rejected" in cli.fails("approve", "agent/many@1.0.0", "agent/many@1.4.0")
    assert "several pending" in cli.fails("approve", "agent/many")

    monkeypatch.setattr(client, "PAGE", 2)
    digests = cli("list", "--name", "many", "--state", "pending", "--digests").out
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(digests.encode())))
    before = cli.json("status")["revision"]
    assert list(states(cli.json("approve", "-")).values()) == ["approved"] * 4
    assert cli.json("status")["revision"] == before + 1
    assert cli.json("resolve", "many", "--version", "1.1")["version"] == "1.1.0"


def test_an_entry_goes_through_its_life_and_each_repeat_is_already_so(cli, dev):
    cli("publish", cli.card_file(dev.key, "life"))
    colleague = cli.as_new("colleague", "approver")
    for action, state, env in [
        ("approve", "approved", None),
        ("withdraw", "withdrawn", None),
        ("approve", "approved", colleague),
        ("revoke", "revoked", None),
    ]:
        for _ in range(2):
            assert states(cli.json(action, "agent/life@1.0.0", env=env)) == {"1.0.0": state}
    assert "revoked" in cli.fails("approve", "agent/life@1.0.0")
    assert "revoked" in cli.fails("resolve", "life")


@pytest.mark.parametrize(("answer", "state"), [(b"\n", "pending"), (b"y\n", "revoked")])
def test_on_a_terminal_revoking_every_version_asks_first(answer, state, cli, dev):
    name = f"asked-{state}"
    cli("publish", *(cli.card_file(dev.key, name, version) for version in "12"))
    ours, theirs = pty.openpty()
    os.write(ours, answer)
    command = [*PINFOLD, "revoke", f"agent/{name}"]
    subprocess.run(command, stdin=theirs, stderr=theirs, env=os.environ | dev.admin)
    assert f"agent/{name}@2, agent/{name}@1 for good?".encode() in os.read(ours, 10_000)
    assert states(cli.json("list", "--name", name)) == {"1": state, "2": state}
    os.close(ours)
    os.close(theirs)


def test_resolve_answers_from_the_cache_in_an_outage_and_says_so(cli, dev):
    dev.approve(dev.publish("cached"))
    assert cli.json("resolve", "cached")["stale"] is False
    out, err = cli("resolve", "cached", env={"PINFOLD_URL": f"http://127.0.0.1:{free_port()}"})
    assert "plan-trip" in out
    assert "may be out of date" in err


def test_a_route_is_discovered_served_replaced_and_rolled_back(cli, dev):
    with McpServer() as server:
        add = "route", "add", "bookings", "--upstream", server.url
        assert "get_booking" in cli.fails(*add)
        assert "no tool 'absent'" in cli.fails(*add, "--tool", "absent")
        cli(*add, "--tool", "get_booking")
        assert "1 gateway instance" in cli("approve", "route/bookings@1", "--wait").err
        status = cli.json("status")
        assert status["gateways"][0]["instances"][0]["revision"] == status["revision"]

        cli(*add, "--tool", "get_booking", "--tool", "echo", "--description", "Bookings")
    diff = cli("diff", "route/bookings").out
    assert diff.index("! new tool: tools.echo") < diff.index("+ Bookings")
    cli("approve", "route/bookings")
    assert "drains until" in cli("list", "--name", "bookings", "--state", "withdrawn").out
    back = cli.json("rollback", "route/bookings", "--wait")
    assert states(back) == {"2": "withdrawn", "1": "approved"}


def test_every_option_of_a_route_reaches_its_entry(cli, add_route):
    options = """--all-tools --describe 'add=a=b, plainly' --tool-scope delete=write
        --tool-scope delete=admin --scope read --label team=maths --rate-limit 60 --timeout 2m
        --instructions 'Add first.' --description Sums --resources --prompts"""
    entry = add_route("full", *shlex.split(options))
    route = content(cli, entry)
    add, delete = route.pop("tools")
    assert (add["definition"]["description"], delete["scopes"]) == (
        "a=b, plainly",
        ["write", "admin"],
    )
    assert route == {
        "upstream": add_route.upstream,
        "description": "Sums",
        "labels": {"team": "maths"},
        "scopes": ["read"],
        "rate_limit": 60,
        "timeout": 120,
        "instructions": "Add first.",
        "own_instructions": True,
        "resources": True,
        "prompts": True,
    }
    assert "delete(a)  needs write, admin" in cli("show", "route/full").out
    assert cli.json("list", "plainly", "--label", "team=maths", "--kind", "route") == [entry]


@pytest.mark.parametrize(
    ("options", "shown"),
    [
        ("", "the secret key, as a bearer token"),
        ("--header X-Key", "the secret key, in X-Key"),
        ("--token-url {0}/token --client-id me --oauth-scope a", "client me at {0}/token, for a"),
    ],
)
def test_a_route_signs_in_with_a_secret_that_policy_binds(options, shown, cli, add_route):
    origin = add_route.upstream.removesuffix("/mcp")
    words = "signed-in", "--tool", "add", "--secret", "key", *options.format(origin).split()
    advice = add_route(*words, fails=True).split("`")[-2]
    cli(*shlex.split(advice)[1:])
    assert shown.format(origin) in cli("show", add_route(*words)["digest"]).out


def test_only_the_certificates_of_a_ca_bundle_are_sent(cli, add_route):
    ca = trustme.CA()
    Path("ca.pem").write_bytes(ca.private_key_pem.bytes() + ca.cert_pem.bytes())
    entry = add_route("private", "--tool", "add", "--ca", "ca.pem")
    assert content(cli, entry)["ca"] == ca.cert_pem.bytes().decode()
    assert "no readable PEM" in add_route("private", "--ca", "tools.json", fails=True)


def test_a_tools_file_gives_one_route_however_it_was_saved(add_route):
    digest = add_route("saved", "--all-tools")["digest"]
    for document in (TOOLS, {"jsonrpc": "2.0", "id": 1, "result": {"tools": TOOLS}}):
        for encoding in ("utf-8-sig", "utf-16"):
            Path("other.json").write_text(json.dumps(document), encoding)
            assert add_route("saved", "--all-tools", file="other.json")["digest"] == digest


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        ({"tools": TOOLS, "nextCursor": "2"}, "one page of a longer list"),
        ({"jsonrpc": "2.0", "id": 1, "error": {}}, "not a tools/list result"),
        ({"tools": [3]}, "definitions"),
        ("text", "not a tools/list result"),
    ],
)
def test_a_tools_file_that_is_not_a_whole_list_is_refused(document, cause, add_route):
    Path("other.json").write_text(json.dumps(document))
    assert cause in add_route("broken", "--all-tools", file="other.json", fails=True)


def test_real_servers_tool_lists_are_accepted(test_data, cli, add_route):
    files = sorted((test_data / "tool-lists").glob("*.json"))
    assert files
    for file in files:
        entry = add_route(file.stem, "--all-tools", file=file)
        shown = cli("show", entry["digest"]).out
        assert all(f"  {tool['name']}(" in shown for tool in json.loads(file.read_text())["tools"])


def test_a_peer_is_fetched_checked_and_carried_by_a_route(cli):
    with Agent() as agent:
        wrong = f"sha256:{'0' * 64}"
        assert "fingerprint is" in cli.fails("peer", "add", agent.url, "--fingerprint", wrong)
        peer = cli.json("peer", "add", agent.url)
    route = cli.json("route", "add", "planner", "--upstream", agent.url, "--agent", peer["name"])
    assert content(cli, route)["protocol"] == "a2a"
    cli("approve", peer["digest"], route["digest"])
    fingerprint = cli.json("resolve", peer["name"])["fingerprint"]
    assert fingerprint in cli("show", f"peer/{peer['name']}").out


def test_a_peer_s_card_must_be_signed_by_the_key_given(cli, dev):
    cli("keygen", "--out", "other.pem")
    Path("theirs.pem").write_bytes(dev.key.public_key.pem())
    add = "peer", "add", "https://partner.example", "--card", cli.card_file(dev.key, "partner")
    assert "no valid signature" in cli.fails(*add, "--key", "other.pub.pem")
    entry = cli.json(*add, "--key", "theirs.pem")
    assert content(cli, entry)["key_fingerprint"] == dev.key.public_key.id


def test_wait_names_the_instance_that_is_behind_or_refuses(cli, dev, add_route):
    token = cli("gateway", "add", "edge", "--url", "https://edge.example").out.strip()

    def report(**said):
        edge = client.Client(dev.url, token)
        edge.send("POST", "/v1/reports", {"instance": "one", "kind": "traefik", **said})

    add_route("awaited", "--tool", "add")
    approve = "approve", "route/awaited@1", "--wait", "--timeout"
    try:
        report(revision=1, error="the disk is full")
        out, err = cli(*approve, "0s", "--json", status=1)
        assert states(json.loads(out)) == {"1": "approved"}
        assert "edge/one is at revision 1: the disk is full" in err
        assert "the disk is full" in cli("status").out

        revision = dev.status().revision
        report(revision=revision, refused={"awaited@1": "no such secret"})
        assert "edge/one refused route/awaited@1: no such secret" in cli.fails(*approve, "1h")

        report(revision=revision, leaving=True)
        assert "No instance of edge is reporting" in cli(*approve, "1m").err
    finally:
        cli("gateway", "remove", "edge")
