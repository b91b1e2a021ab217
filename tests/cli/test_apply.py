import json
from pathlib import Path

import pytest
from a2a.utils.signing import create_signature_verifier

from pinfold.cli.app import main
from pinfold.formats.cards import sign_card
from pinfold.runtime.disk import write_atomically
from tests.formats.cards.samples import foreign_signature, full, minimal, signer
from tests.support.mcp_servers import McpServer


@pytest.fixture
def run(dev, tmp_path, monkeypatch, capsys):
    """Runs a command as the admin: its JSON, or for a refusal its error."""
    monkeypatch.chdir(tmp_path)
    for name, value in dev.admin.items():
        monkeypatch.setenv(name, value)

    def run(*arguments, status=0):
        result = main([*map(str, arguments), "--json"])
        printed = capsys.readouterr()
        assert status in (None, result), printed.err
        return printed.err if result else json.loads(printed.out)

    return run


@pytest.fixture(scope="module")
def upstream():
    with McpServer() as server:
        yield server.url


def actions(plan):
    return {item["name"]: item["action"] for item in plan if item["kind"] != "key"}


def route(name, upstream, tool="echo"):
    return f"---\nkind: route\nname: {name}\nupstream: {upstream}\ntools: [{tool}]\n"


def test_files_are_planned_applied_once_and_pruned(run, dev, upstream):
    Path("key.pub.pem").write_bytes(signer().public_key.pem())
    Path("card.json").write_text(json.dumps(sign_card(minimal(name="kept"), signer())))
    Path("keys.yaml").write_text("kind: key\nfile: key.pub.pem\nnames: ['*']")
    Path("routes.yaml").write_text(route("gone", upstream))
    revision, listed = dev.status().revision, run("list")

    assert actions(run("apply", "-f", ".", "--dry-run")) == {"kept": "submit", "gone": "submit"}
    assert (dev.status().revision, run("list")) == (revision, listed)
    applied = run("apply", "-f", "card.json", "keys.yaml", "-f", "routes.yaml")
    assert [item["state"] for item in applied] == ["pending", "active", "pending"]
    assert {item["action"] for item in run("apply", "-f", ".")} == {"unchanged"}

    dev.approve("agent/kept", "route/gone")
    Path("routes.yaml").unlink()
    pruned = actions(run("apply", "-f", ".", "--prune"))
    assert (pruned["kept"], pruned["gone"]) == ("unchanged", "withdraw")


def test_one_bad_resource_stops_all_and_is_named_by_its_place(run, upstream):
    Path("routes.yaml").write_text(route("good", upstream) + route("bad", upstream, "absent"))
    assert "routes.yaml:7: the server has no tool" in run("apply", "-f", "routes.yaml", status=1)
    assert "good" not in {entry["name"] for entry in run("list")}


def test_pruning_by_files_that_declare_nothing_is_refused(run):
    Path("none.json").write_text("[]")
    assert run("apply", "-f", ".") == []
    assert "nothing is declared" in run("apply", "-f", ".", "--prune", status=1)


def test_a_server_json_allows_only_the_tools_that_are_named(run, upstream):
    remotes = [{"type": "streamable-http", "url": upstream}]
    Path("server.json").write_text(json.dumps({"name": "com.example/imported", "remotes": remotes}))
    refusal = run("apply", "-f", "server.json", status=1)
    assert "--tool" in refusal
    assert "get_booking" in refusal
    [entry] = run("apply", "-f", "server.json", "--tool", "get_booking")
    tools = run("show", entry["digest"])["content"]["tools"]
    assert [tool["definition"]["name"] for tool in tools] == ["get_booking"]


@pytest.mark.parametrize("file", ["all.yaml", "all.json"])
def test_an_export_applies_without_a_change(run, dev, upstream, file):
    dev.publish(full())
    dev.add_route("exported", upstream, labels={"version": "1.10", "on": "no"})
    foreign = minimal(name="foreign", kind="agent", remotes=[])
    peers = [minimal(name="unsigned peer"), sign_card(minimal(name="signed peer"), signer())]
    declared = [
        foreign | {"signatures": [foreign_signature(foreign, dev.key)]},
        *({"kind": "peer", "url": f"{dev.url}/card.json", "card": card} for card in peers),
    ]
    Path("declared.json").write_text(json.dumps(declared))
    run("apply", "-f", "declared.json")

    run("export", "--out", file)
    plan = run("apply", "-f", file)
    assert {item["action"] for item in plan} == {"unchanged"}
    assert {item["kind"] for item in plan} == {"key", "agent", "route", "peer"}


async def test_each_real_card_signs_publishes_and_resolves_or_is_told_why(run, dev, test_data):
    write_atomically(Path("key.pem"), dev.key.pem())
    files, published = sorted((test_data / "cards").glob("*.json")), []
    for number, file in enumerate(files):
        signed = run("sign", file, "--key", "key.pem", "--out", "signed.json", status=None)
        if isinstance(signed, str):
            assert f"{file}: the card is not usable:\n  " in signed
            continue
        # Some of the cards share a name and a version.
        version = f"--set-version={signed['version']}+{number}"
        run("sign", "signed.json", "--key", "key.pem", "--out", "signed.json", version)
        published += run("publish", "signed.json")
    assert len(published) >= 0.85 * len(files)

    dev.approve(*(entry["digest"] for entry in published))
    verify = create_signature_verifier(lambda kid, jku: dev.key.public_key.pem(), ["ES256"])
    async with dev.sdk() as registry:
        for entry in published:
            card = await registry.resolve(entry["name"], version=entry["version"])
            assert (card.name, card.version) == (entry["name"], entry["version"])
            verify(card)


def test_each_wrong_field_of_a_resource_is_named(run):
    fields = "labels: {tier: 1, team: a}\ntimeout: 5m\nrate_limt: 4\n"
    Path("a.yaml").write_text(route("a", "https://a.example.com") + fields)
    error = run("apply", "-f", "a.yaml", status=1)
    assert all(f"`{field}`" in error for field in ("labels.tier", "timeout", "rate_limt"))
    assert "team" not in error and error.count("put text in quotes") == 1
