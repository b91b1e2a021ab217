import socket

import pytest

from pinfold.cli.app import main
from tests.support import eventually
from tests.support.deployments import http_get, run_pinfold


def test_readiness_names_what_is_down_and_metrics_name_no_tenant(cluster):
    url = cluster.reconciler.url
    for server, cause in ((cluster.nats, "NATS"), (cluster.postgres, "database")):
        server.kill()
        eventually(lambda cause=cause: cause in http_get(f"{url}/readyz").text)
        assert http_get(f"{url}/readyz").status == 503
        assert http_get(f"{url}/healthz").status == 200
        cluster.heal()

    before = cluster.reconciler.metric("pinfold_relay_events_total")
    cluster.approve(cluster.publish("counted"))
    eventually(lambda: cluster.reconciler.metric("pinfold_relay_events_total") > before)
    assert "acme" not in http_get(f"{url}/metrics").text


def test_it_stops_cleanly_while_its_database_and_nats_are_frozen(cluster):
    cluster.nats.freeze()
    cluster.postgres.freeze()
    eventually(lambda: "database" in http_get(f"{cluster.reconciler.url}/readyz").text)
    assert cluster.reconciler.stop() == 0
    cluster.heal()


def test_an_empty_database_says_what_to_run(tmp_path):
    settings = {"PINFOLD_DATABASE_URL": f"sqlite:///{tmp_path / 'empty.db'}"}
    done = run_pinfold("reconcile", env=settings, check=False)
    assert done.returncode == 1
    assert "run `pinfold init`" in done.stderr


@pytest.mark.parametrize("interval", ["0", "soon", "-5"])
def test_a_bad_probe_interval_is_refused(interval, monkeypatch, capsys):
    monkeypatch.setenv("PINFOLD_PROBE_INTERVAL", interval)
    assert main(["reconcile"]) == 1
    assert "the probe interval must be a time above zero" in capsys.readouterr().err


def test_a_port_that_is_taken_ends_it_even_while_it_connects_to_nats(nats_url, tmp_path):
    env = {
        "PINFOLD_DATABASE_URL": f"sqlite:///{tmp_path / 'db'}",
        "PINFOLD_KEY_DIR": str(tmp_path),
        "PINFOLD_NATS_URL": nats_url,
    }
    with socket.create_server(("127.0.0.1", 0)) as taken:
        ended = run_pinfold("reconcile", "--port", taken.getsockname()[1], env=env, check=False)
    assert (ended.returncode, "in use" in ended.stderr) == (1, True)
