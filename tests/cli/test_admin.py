"""Keys, tokens, gateways, policy, audit and doctor, against a running `pinfold dev`."""

import json
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import pytest

from pinfold.cli.client import Client
from pinfold.errors import RevokedError, UnavailableError
from pinfold.formats.cards import verify_card
from pinfold.formats.keys import generate_key
from tests.support import eventually, free_port
from tests.support.deployments import Dev
from tests.support.mcp_servers import ECHO


@pytest.fixture
def keys(cli, request):
    """`old.pem` is trusted for the names that start with `.prefix`, and `new.pem` not yet."""

    class Keys:
        old, new, prefix = generate_key(), generate_key("EdDSA"), request.node.name[-30:]

        def approved(self, suffix, **options):
            [entry] = cli.json("publish", cli.card_file(self.old, self.prefix + suffix, **options))
            return cli.json("approve", entry["digest"])[0]

    for name in ("old", "new"):
        Path(f"{name}.pem").write_bytes(getattr(Keys, name).pem())
        Path(f"{name}.pub.pem").write_bytes(getattr(Keys, name).public_key.pem())
    cli("key", "add", "old.pub.pem", "--names", f"{Keys.prefix}*")
    return Keys()


@pytest.fixture
def policy(cli):
    """The policy as it was, which is put back afterwards."""
    Path("policy.json").write_text(cli("policy", "--json").out)
    before = json.loads(Path("policy.json").read_text())
    yield before
    assert cli.json("policy", "set", "-f", "policy.json") == before


def key_states(cli, keys):
    listed = {key["id"]: key["state"] for key in cli.json("key", "list")}
    return listed[keys.old.public_key.id], listed.get(keys.new.public_key.id)


async def test_rotation_keeps_a_pinned_run_and_the_cards_expiry(cli, dev, keys):
    until = int(time.time()) + 30 * 86_400
    entry = keys.approved("a", expires=until)
    async with dev.sdk() as registry:
        run = registry.pin()
        rotated = cli.json("key", "rotate", "old.pub.pem", "--key", "new.pem")
        assert rotated["signed"] == [f"agent/{entry['name']}@1.0.0"]
        assert rotated["new"]["names"] == rotated["old"]["names"]
        assert key_states(cli, keys) == ("retired", "active")
        assert "retired" in cli.fails("publish", cli.card_file(keys.old, entry["name"], "2.0.0"))

        assert cli.json("key", "revoke", "old.pub.pem")["stopped"] == []
        await registry.refresh()
        for pin in (run, registry.pin()):
            assert (await pin.resolve(entry["name"])).version == "1.0.0"
    stored = cli.json("show", entry["digest"])["content"]
    assert verify_card(stored, [keys.new.public_key], now=0).expires_at == until


@pytest.mark.parametrize("broken", ["/v1/batches", "/retire"])
def test_a_rotation_that_was_cut_short_can_be_run_again(broken, cli, keys, monkeypatch):
    entries = [keys.approved(suffix) for suffix in "ab"]
    rotate, post = ("key", "rotate", "old.pub.pem", "--key", "new.pem"), Client.post

    def cut_short(client, path, *rest):
        if path.endswith(broken):
            raise UnavailableError("the network is down")
        return post(client, path, *rest)

    with monkeypatch.context() as patch:
        patch.setattr(Client, "post", cut_short)
        cli.fails(*rotate)
    assert key_states(cli, keys) == ("active", "active")
    cli(*rotate)
    assert cli.json(*rotate)["signed"] == []
    for entry in entries:
        assert keys.new.public_key.id in cli.json("show", entry["digest"])["signers"]


def test_rotation_signs_nothing_that_the_old_key_did_not(cli, dev, keys):
    entry = keys.approved("a", description="honest")
    with closing(sqlite3.connect(next(dev.state.glob("*.db")))) as database, database:
        forge = "UPDATE contents SET body = CAST(replace(body, 'honest', 'forged') AS BLOB)"
        database.execute(f"{forge} WHERE digest = ?", [entry["digest"]])
    out, err = cli("key", "rotate", "old.pub.pem", "--key", "new.pem")
    assert "signed 0 approved cards" in out
    assert "changed after signing" in err


def test_rotation_refuses_a_key_that_could_not_take_over(cli, keys):
    assert "the same" in cli.fails("key", "rotate", "old.pub.pem", "--key", "old.pem")
    cli("key", "rotate", "old.pub.pem", "--key", "new.pem")
    assert "is retired" in cli.fails("key", "rotate", "new.pub.pem", "--key", "old.pem")
    assert key_states(cli, keys) == ("retired", "active")


async def test_a_dry_run_shows_what_revoking_a_key_then_stops(cli, dev, keys):
    entry, short = keys.approved("a"), keys.old.public_key.id[:19]
    assert short in cli("key", "list").out
    assert "too short" in cli.fails("key", "revoke", short[:9])
    assert f"agent/{entry['name']}@1.0.0" in cli("key", "revoke", short, "--dry-run").out
    assert key_states(cli, keys) == ("active", None)

    async with dev.sdk() as registry:
        run = registry.pin()
        assert "stopped 1 approved card" in cli("key", "revoke", short, "--reason", "lost").out
        await registry.refresh()
        with pytest.raises(RevokedError):
            await run.resolve(entry["name"])


def test_a_token_has_its_grants_until_it_is_revoked(cli, dev):
    grants = "--names", "mine-*", "--names", "ours", "--expires", "1h"
    holder = cli.as_new("ci", "publisher", *grants)
    [token] = [token for token in cli.json("token", "list") if token["name"] == "ci"]
    assert token["names"] == ["mine-*", "ours"]
    scoped = cli.json("token", "create", "agent", "--role", "runtime", "--scope", "a:read")
    assert scoped["scopes"] == ["a:read"]
    assert token["expires_at"] > token["created_at"]
    assert holder["PINFOLD_TOKEN"].strip() not in cli("token", "list").out

    cli("publish", cli.card_file(dev.key, "mine-1"), env=holder)
    assert "limited to" in cli.fails("publish", cli.card_file(dev.key, "theirs"), env=holder)
    assert "role" in cli.fails("approve", "agent/mine-1", env=holder)
    assert cli("token", "revoke", "ci").out == cli("token", "revoke", "ci").out
    assert "token" in cli.fails("list", env=holder)


@pytest.mark.parametrize("name", ["dev/", "../tokens/admin", "\udcff", ""])
def test_an_odd_name_is_not_taken_for_a_path(name, cli):
    for command in ("token revoke", "gateway remove"):
        assert "name" in cli.fails(*command.split(), name)


def test_a_gateway_is_added_changed_and_removed(cli):
    made = cli.json("gateway", "add", "eu", "--url", "https://a.example", "--select", "region=eu")
    holder = {"PINFOLD_TOKEN": made["token"]}
    assert cli.json("gateway", "set", "eu", "--url", "https://b.example")["selector"] == {
        "region": "eu"
    }
    assert cli.json("gateway", "set", "eu", "--all-routes")["url"] == "https://b.example"
    assert "all routes" in cli("gateway", "list").out.splitlines()[-1]
    assert "no instance is reporting" in cli("status").out
    assert findings(cli, status=1)["gateway eu"] == "fault"
    assert findings(cli, env=holder)["token"] == "ok"

    cli("gateway", "remove", "eu")
    assert [gateway["name"] for gateway in cli.json("gateway", "list")] == ["dev"]
    assert findings(cli, env=holder, status=1)["token"] == "fault"


def test_what_policy_allows_it_can_take_back(cli, policy):
    grants = (
        "--network",
        "10.2.0.0/16",
        "--dns-suffix",
        ".Corp.Example",
        "--issuer",
        "https://id.example",
    )
    allow = "policy", "allow", *grants, "--audience", "us", "--secret", "crm=https://crm.example/"
    allowed = cli.json(*allow)
    assert allowed["networks"] == [*policy["networks"], "10.2.0.0/16"]
    assert allowed["dns_suffixes"] == ["corp.example"]
    assert allowed["secrets"] == {"crm": ["https://crm.example"]}
    assert "https://id.example for us" in cli("policy", "show").out
    assert cli(*allow).err == "Nothing changed.\n"

    assert cli.json("policy", "remove", *grants, "--secret", "crm") == policy
    assert "does not name 10.3.0.0/16" in cli("policy", "remove", "--network", "10.3.0.0/16").err


def test_a_colleague_s_change_to_policy_is_not_lost(cli, dev, policy, monkeypatch):
    send, rivals = Client.send, [policy | {"dns_suffixes": ["rival.example"]}]

    def racing(client, method, path, *body, **options):
        if method == "PUT" and rivals:
            send(client, method, path, rivals.pop(), **options)
        return send(client, method, path, *body, **options)

    monkeypatch.setattr(Client, "send", racing)
    changed = cli.json("policy", "allow", "--dns-suffix", "mine.example")
    assert changed["dns_suffixes"] == ["rival.example", "mine.example"]


def test_an_approval_that_is_not_the_last_says_so(cli, dev, policy):
    rules = cli.json("policy", "set", "--approvals", "2", "--no-self-approval")
    assert rules == policy | {"approvals": 2, "self_approval": False}
    cli("publish", cli.card_file(dev.key, "reviewed"))
    assert "someone else" in cli.fails("approve", "agent/reviewed")

    ann, bob = cli.as_new("ann", "approver"), cli.as_new("bob", "approver")
    out, err = cli("approve", "agent/reviewed", env=ann)
    assert "pending  approved so far by ann" in out
    assert "needs another approver" in err
    assert "nothing is served yet" in cli.fails("approve", "agent/reviewed", "--wait", env=ann)
    assert cli.json("approve", "agent/reviewed", env=bob)[0]["state"] == "approved"


def test_the_audit_is_filtered_and_exported(cli, dev):
    auditor = cli.as_new("auditor", "approver")
    cli("reject", dev.publish("audited").digest, "--reason", "too\nbroad", env=auditor)
    [record] = cli.json("audit", "--actor", "auditor", "--action", "reject", "--since", "1h")
    assert (record["issued_by"], record["reason"]) == ("admin", "too\nbroad")
    assert cli.json("audit", "--until", "2020-01-01") == []

    exported = list(map(json.loads, cli("audit", "--jsonl").out.splitlines()))
    assert [each["number"] for each in exported] == list(range(1, record["number"] + 1))
    assert cli.json("audit", "--limit", "2") == exported[-2:]


def test_audit_verify_finds_an_edited_record_and_a_rebuilt_chain(cli, dev):
    last = cli.json("audit", "verify")["hash"]
    assert "intact" in cli("audit", "verify", "--includes", last).out
    assert "no record has" in cli.fails("audit", "verify", "--includes", f"sha256:{'0' * 64}")

    def set_reason(reason):
        with closing(sqlite3.connect(next(dev.state.glob("*.db")))) as database, database:
            database.execute("UPDATE audit SET reason = ? WHERE number = 2", [reason])

    set_reason("edited")
    error = cli.fails("audit", "verify")
    set_reason(None)
    assert "record 2 was altered" in error


def findings(cli, **options):
    return {finding["check"]: finding["state"] for finding in cli.json("doctor", **options)}


def test_doctor_finds_no_fault_in_a_sound_set_up(cli, dev):
    eventually(lambda: set(findings(cli).values()) == {"ok"})
    mirrored = dev.runtime | {"PINFOLD_URL": f"{dev.url},{dev.gateway_url}"}
    found = findings(cli, env=mirrored)
    assert (found["mirror"], found["trust root"], found["gateways"]) == ("ok", "ok", "skipped")


@pytest.mark.parametrize(
    ("check", "name", "value"),
    [
        ("settings", "PINFOLD_URL", ""),
        ("registry", "PINFOLD_URL", "http://127.0.0.1:{port}"),
        ("token", "PINFOLD_TOKEN", f"pf_dev_{'0' * 64}"),
        ("trust root", "PINFOLD_TRUST_ROOT", f"sha256:{'0' * 64}"),
        ("cache", "PINFOLD_CACHE_DIR", "/dev/null/cache"),
        ("keys", "PINFOLD_KEY_DIR", "."),
        ("database", "PINFOLD_DATABASE_URL", "postgresql://me:hunter2@127.0.0.1:{port}/pinfold"),
        ("NATS", "PINFOLD_NATS_URL", "nats://me:hunter2@127.0.0.1:{port}"),
    ],
)
def test_doctor_finds_a_wrong_setting_and_says_how_to_mend_it(check, name, value, cli):
    out, err = cli("doctor", "--json", status=1, env={name: value.format(port=free_port())})
    [fault] = [finding for finding in json.loads(out) if finding["state"] == "fault"]
    assert (fault["check"], "hunter2" in out + err) == (check, False)
    assert name in fault["mend"] + fault["detail"]


def test_doctor_notices_a_wrong_clock(cli, monkeypatch):
    monkeypatch.setattr(time, "time", lambda now=time.time: now() + 630)
    assert "10 min ahead of the registry's" in cli("doctor", status=1).out


def test_a_permission_is_removed_in_any_spelling_that_means_the_same(cli):
    before = cli.json("policy")
    spelled = before | {
        "dns_suffixes": ["*.Corp.example"],
        "secrets": {"s": ["https://X.example:443"]},
    }
    Path("policy.json").write_text(json.dumps(spelled))
    cli("policy", "set", "-f", "policy.json")
    after = cli.json(
        "policy", "remove", "--dns-suffix", "corp.example", "--secret", "s=https://x.example"
    )
    assert (after["dns_suffixes"], after["secrets"]) == ([], {})


def test_doctor_names_the_routes_that_no_gateway_selects(shell):
    with Dev() as dev:
        shell.env = dev.admin
        dev.approve(dev.add_route("stray", "https://a.example.com", definitions=[ECHO]))
        [gateway] = shell.json("gateway", "list")
        shell("gateway", "set", gateway["name"], "--select", "region=eu")
        assert "no gateway selects route/stray@1" in shell("doctor", status=1).out
