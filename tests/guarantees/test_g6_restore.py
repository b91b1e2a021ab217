"""G6: a revocation is never forgotten, not even by a database that is restored from a backup."""

import asyncio
import json
import subprocess

import pytest

from pinfold import NotFoundError, Registry, RevokedError, UnavailableError
from pinfold.errors import TokenRefusedError
from pinfold.formats.api import Entry, Identity, KeyRevoked, Token
from tests.support import eventually, eventually_async, programs
from tests.support.calls import echo, listed_tools
from tests.support.deployments import Client, Cluster


def postgres_tool(cluster, tool, *arguments):
    database = f"--dbname={cluster.postgres.url(cluster.database)}"
    subprocess.run([programs.postgres_tool(tool), database, *arguments], check=True, timeout=60)


def back_up(cluster):
    postgres_tool(cluster, "pg_dump", "--format=custom", f"--file={cluster.folder / 'backup'}")


def restore(cluster):
    for process in (cluster.registry, cluster.reconciler):
        process.stop()
    postgres_tool(
        cluster, "pg_restore", "--clean", "--single-transaction", cluster.folder / "backup"
    )


def recover(cluster, *options, **how):
    return cluster.operate("recover", "--root-key", "acme/root.pem", "--json", *options, **how)


def sdk(settings, cache):
    url, token, root = (settings[f"PINFOLD_{name}"] for name in ("URL", "TOKEN", "TRUST_ROOT"))
    return Registry(url, token=token, trust_root=root, cache=cache)


@pytest.fixture
def cluster(postgres):
    with Cluster(postgres=postgres) as running:
        yield running


async def test_a_fork_is_noticed_and_recover_returns_every_client_to_service(
    cluster, upstream, tmp_path
):
    kept, bad, retired = (cluster.publish(name) for name in ("kept", "bad", "retired"))
    routes = [cluster.add_route(name, upstream.url) for name in ("tools", "bad-tools")]
    cluster.approve(kept, bad, retired, *routes)
    leaked, old = cluster.new_token("leaked", "admin"), cluster.runtime
    back_up(cluster)

    late = cluster.publish("late")
    cluster.approve(late, cluster.add_route("new-tools", upstream.url))
    cluster.decide("revoke", bad, late, routes[1])
    cluster.decide("withdraw", retired)
    cluster.api.post("/v1/tokens/leaked/revoke", {}, Token)
    new = cluster.new_token("new-agent", "runtime")
    cluster.gateway.wait_for(cluster.status().revision)

    async with sdk(old, tmp_path / "old") as running:
        run = running.pin()
        await asyncio.to_thread(restore, cluster)
        await asyncio.to_thread(cluster.heal)
        await eventually_async(lambda: cluster.status().forked)
        with pytest.raises(UnavailableError, match="pinfold recover"):
            cluster.approve(cluster.publish("during"))
        with pytest.raises(UnavailableError):
            async with sdk(old, tmp_path / "empty"):
                pass
        assert await echo(run, "tools", "still here") == "still here"

        [report] = json.loads((await asyncio.to_thread(recover, cluster)).stdout)["tenants"]
        assert (
            {"route/new-tools@1", "agent/late@1.0.0"}
            >= set(report["lost"])
            >= {"route/new-tools@1"}
        )
        again = cluster.add_route("new-tools", upstream.url)
        assert again.version == "2"
        revision = cluster.approve(again)
        await eventually_async(lambda: running.status().revision >= revision)

        async with sdk(new, tmp_path / "empty") as fresh:
            for registry in (running, fresh):
                assert (await registry.resolve("kept")).name == "kept"
                assert await echo(registry.pin(), "new-tools", "back") == "back"
                with pytest.raises(NotFoundError):
                    await registry.resolve("retired")
                for name in ("bad", "late"):
                    with pytest.raises(RevokedError):
                        await registry.resolve(name)

    assert listed_tools(cluster.gateway_url, "bad-tools", new["PINFOLD_TOKEN"]) == 410
    with pytest.raises(TokenRefusedError):
        Client(cluster.registry.url, leaked["PINFOLD_TOKEN"]).get("/v1/identity", Identity)
    with pytest.raises(RevokedError):
        cluster.publish("late")
    assert json.loads(cluster.cli("audit", "verify", "--json").stdout)["problem"] is None


async def test_nats_alone_brings_back_revocations_from_after_a_key_rotation(cluster, tmp_path):
    cluster.approve(cluster.publish("signed"))
    settings = cluster.runtime
    back_up(cluster)
    cluster.operate("root", "rotate", "--root-key", "acme/root.pem")
    cluster.api.post(f"/v1/keys/{cluster.key.public_key.id}/revoke", {}, KeyRevoked)
    eventually(lambda: cluster.status().outbox == 0)
    cluster.gateway.kill()
    restore(cluster)

    refused = recover(cluster, check=False)
    assert (refused.returncode, cluster.gateway_url in refused.stderr) == (1, True)
    cluster.operate("keygen", "--out", "other.pem", "--alg", "EdDSA")
    wrong = cluster.operate("recover", "--root-key", "other.pem", check=False)
    assert "is not the root key" in wrong.stderr
    outcome = json.loads(recover(cluster, "--skip-unreachable").stdout)
    assert (outcome["asked"], list(outcome["skipped"])) == (["NATS"], [cluster.gateway_url])
    cluster.heal()

    [entry] = cluster.api.items("/v1/agents", Entry)
    assert (entry.state, entry.signers) == ("withdrawn", [])
    async with sdk(settings, tmp_path) as fresh:
        with pytest.raises((NotFoundError, RevokedError)):
            await fresh.resolve("signed")
    cluster.gateway.wait_for(cluster.status().revision)


def test_an_event_that_a_retired_online_key_signed_grants_nothing(cluster):
    back_up(cluster)
    late = cluster.new_token("late", "runtime")
    eventually(lambda: cluster.status().outbox == 0)
    cluster.reconciler.stop()  # so that NATS has nothing under the next key
    cluster.gateway.kill()
    cluster.operate("root", "rotate", "--root-key", "acme/root.pem")
    restore(cluster)

    [report] = json.loads(recover(cluster, "--skip-unreachable").stdout)["tenants"]
    assert "the token late" in report["lost"]
    cluster.heal()
    with pytest.raises(TokenRefusedError):
        Client(cluster.registry.url, late["PINFOLD_TOKEN"]).get("/v1/identity", Identity)
