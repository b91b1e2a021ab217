import io
import json
import time
from pathlib import Path

import pytest

from pinfold.cli.app import main
from pinfold.formats.cards.forms import sdk_form
from pinfold.formats.limits import CARD_BYTES
from tests.formats.cards.samples import foreign_signature, full, header_of, minimal, signer

SIGN = ("sign", "card.json", "--key", "key.pem")


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command in a folder that holds card.json, key.pem and key.pub.pem."""
    monkeypatch.chdir(tmp_path)
    Path("card.json").write_text(json.dumps(minimal(pricing="free")))
    Path("key.pem").write_bytes(signer().pem())
    Path("key.pub.pem").write_bytes(signer().public_key.pem())

    def run(*arguments, status=0, stdin=b""):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        result = main(arguments)
        printed = capsys.readouterr()
        assert result == status, printed.err
        return printed

    return run


@pytest.mark.parametrize(
    ("algorithm", "ending"), [("ES256", "pem"), ("EdDSA", "jwk"), ("PS256", "pem")]
)
def test_a_new_key_signs_a_card_that_verifies(run, algorithm, ending):
    made = json.loads(run("keygen", "--out", f"new.{ending}", "--alg", algorithm, "--json").out)
    assert Path(made["private"]).stat().st_mode & 0o777 == 0o600
    run("sign", "card.json", "--key", made["private"], "--out", "signed.json")
    [signature] = json.loads(Path("signed.json").read_bytes())["signatures"]
    assert header_of(signature)["alg"] == algorithm
    verified = json.loads(run("verify", "signed.json", "--key", f"new.pub.{ending}", "--json").out)
    assert (verified["name"], verified["signers"]) == ("planner", [made["id"]])


def test_no_command_overwrites_a_key(run):
    run("keygen", "--out", "key.pem", status=1)
    for key in ("key.pem", "key.pub.pem"):
        assert "never overwritten" in run(*SIGN, "--out", key, status=1).err
    assert Path("key.pem").read_bytes() == signer().pem()

    Path("key.pem").unlink()
    assert "key.pub.pem exists" in run("keygen", "--out", "key.pem", status=1).err
    assert not Path("key.pem").exists()
    assert Path("key.pub.pem").read_bytes() == signer().public_key.pem()


def test_ci_signs_yaml_from_a_pipe_with_an_encrypted_key_from_the_environment(run, monkeypatch):
    monkeypatch.setenv("PINFOLD_KEY_PASSWORD", "pässword")
    run("keygen", "--out", "ci.pem", "--encrypt")
    monkeypatch.setenv("PINFOLD_SIGNING_KEY", Path("ci.pem").read_text())
    card = "name: no\r\nurl: https://a.example\r\n".encode("utf-16")
    signed = run("sign", "-", "--set-version", "1.10", "--expires", "1d", stdin=card).out
    verified = json.loads(run("verify", "--key", "ci.pub.pem", "--json", stdin=signed.encode()).out)
    assert (verified["name"], verified["version"]) == ("no", "1.10")
    assert header_of(json.loads(signed)["signatures"][0])["exp"] == pytest.approx(
        time.time() + 86_400, abs=600
    )

    monkeypatch.delenv("PINFOLD_KEY_PASSWORD")
    assert "set PINFOLD_KEY_PASSWORD" in run("sign", "card.json", status=1).err


def test_changes_are_reported_apart_from_the_card(run):
    printed = run(*SIGN)
    assert "pricing" not in json.loads(printed.out)
    assert "pricing: dropped" in printed.err


def test_a_bad_card_gets_one_error_and_the_last_result_stays(run):
    Path("card.yaml").write_text("name: planner\nversion: 1.10\n")
    Path("signed.json").write_text("the last result")
    error = run("sign", "card.yaml", "--key", "key.pem", "--out", "signed.json", status=1).err
    assert all(part in error for part in ("card.yaml", "version: must be text", "url"))
    assert Path("signed.json").read_text() == "the last result"


def test_a_key_given_in_place_of_its_file_is_not_printed(run):
    text = signer().pem().decode()
    assert text.splitlines()[1] not in run("sign", "card.json", f"--key={text}", status=2).err


@pytest.mark.parametrize("expires", ["30", "0d", "2001-01-01", "2030-13-01", "soon", "999999999w"])
def test_an_unclear_or_past_expiry_is_wrong_usage(run, expires):
    assert "--expires" in run(*SIGN, "--expires", expires, status=2).err


def test_an_altered_card_fails(run):
    altered = json.dumps(json.loads(run(*SIGN).out) | {"url": "https://evil.example"}).encode()
    assert "changed after" in run("verify", "--key", "key.pub.pem", stdin=altered, status=1).err


def test_verify_says_what_a_foreign_signature_leaves_uncovered(run):
    card = full() | {"url": "https://evil.example"}
    card["signatures"] = [foreign_signature(sdk_form(card))]
    printed = run("verify", "--key", "key.pub.pem", "--json", stdin=json.dumps(card).encode())
    uncovered = {"url", "securitySchemes.mtls", "part of securityRequirements"}
    assert uncovered <= set(json.loads(printed.out)["uncovered"])


def test_a_card_near_the_limit_is_written_so_that_it_can_be_read(run):
    skills = [{"id": "a", "tags": ["x"] * (CARD_BYTES // 6)}]
    Path("card.json").write_text(json.dumps(minimal(skills=skills)))
    run(*SIGN, "--out", "signed.json")
    run("verify", "signed.json", "--key", "key.pub.pem")
