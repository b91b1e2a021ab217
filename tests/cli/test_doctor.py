"""`doctor` on a server's host, and on the statuses that are hard to bring about."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from pinfold.cli.findings import of_status
from pinfold.formats.api import Gateway, Instance, Status

NOW = datetime.now(UTC)


def gateway(lag=0, error=None):
    instance = Instance("a", "builtin", 1, lag, error, {}, NOW)
    return Gateway("main", "https://gateway.example", {}, [instance])


@pytest.mark.parametrize(
    ("change", "state", "advice"),
    [
        ({"forked": True}, "fault", "pinfold recover"),
        ({"outbox": 3, "oldest_event_at": NOW - timedelta(minutes=5)}, "fault", "reconcile"),
        ({"drifted": 1}, "warning", "pinfold list"),
        ({"gateways": []}, "warning", "gateway add"),
        ({"gateways": [gateway(lag=2)]}, "warning", "NATS"),
        ({"gateways": [gateway(error="the disk is full")]}, "fault", "log"),
    ],
)
def test_each_trouble_in_a_status_comes_with_advice(change, state, advice):
    sound = dict.fromkeys(Status.__struct_fields__, 0)
    sound |= {"now": NOW, "oldest_event_at": NOW, "outbox": 1, "gateways": [gateway()]}
    [found] = [finding for finding in of_status(Status(**sound | change)) if finding.state != "ok"]
    assert found.state == state
    assert advice in found.mend


def test_a_server_is_checked_before_and_after_init(shell, database_url, nats_url):
    shell.env = {"PINFOLD_DATABASE_URL": database_url, "PINFOLD_KEY_DIR": "keys"}
    assert "run `pinfold init`" in shell("doctor", status=1).out
    assert list(Path().iterdir()) == []

    shell("init", "--tenant", "acme", "--out", "acme")
    found = shell.json("doctor", env={"PINFOLD_NATS_URL": nats_url})
    assert {finding["check"]: finding["state"] for finding in found} == {
        "registry": "skipped",
        "cache": "ok",
        "database": "ok",
        "keys": "ok",
        "NATS": "ok",
    }

    [key] = Path("keys").glob("*.pem")
    key.chmod(0o644)
    assert "chmod" in shell("doctor").out
    key.rename("keys/online-other.pem")
    assert f"{key.name} is not in PINFOLD_KEY_DIR" in shell("doctor", status=1).out
