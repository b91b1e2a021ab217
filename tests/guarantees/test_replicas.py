"""Two of each process, behind PgBouncer, on three NATS nodes that demand TLS and a password."""

import pytest

from tests.support import eventually
from tests.support.calls import echo, listed_tools
from tests.support.deployments import Cluster, http_get, start_together
from tests.support.servers import PASSWORD, NatsCluster, PgBouncer, Postgres


@pytest.fixture(scope="module")
def replicated():
    with (
        Postgres() as postgres,
        PgBouncer(postgres) as pooler,
        NatsCluster() as nats,
        Cluster(replicas=2, postgres=postgres, pooler=pooler, nats=nats) as cluster,
    ):
        yield cluster


@pytest.fixture
def cluster(replicated):
    replicated.heal()
    return replicated


def approve_and_see_it_pushed(cluster, upstream, name):
    """The second registry is frozen meanwhile, so only NATS can tell the second gateway."""
    token = cluster.runtime["PINFOLD_TOKEN"]
    route = cluster.add_route(name, upstream.url)
    for gateway in cluster.gateways:
        gateway.wait_for(cluster.status().revision)
    cluster.registries[1].freeze()
    revision = cluster.approve(route)
    for gateway in cluster.gateways:
        gateway.wait_for(revision)
        assert listed_tools(gateway.url, name, token) == ["echo"]
    cluster.registries[1].thaw()


async def test_what_one_registry_takes_the_other_serves(cluster, upstream):
    other = cluster.admin | {"PINFOLD_URL": cluster.registries[1].url}
    cluster.add_route("shared", upstream.url)
    async with cluster.sdk() as registry:
        approver = other | {"PINFOLD_TOKEN": cluster.approver["PINFOLD_TOKEN"]}
        done = cluster.cli("approve", "route/shared@1", "--wait", env=approver)
        assert "2 gateway instances" in done.stderr
        await registry.refresh()
        assert await echo(registry.pin(), "shared", "hello") == "hello"


@pytest.mark.parametrize(("fault", "victim"), [("freeze", 0), ("kill", 1)])
def test_either_reconciler_delivers_alone(cluster, upstream, fault, victim):
    getattr(cluster.reconcilers[victim], fault)()
    approve_and_see_it_pushed(cluster, upstream, f"despite-{fault}")
    eventually(lambda: cluster.status().outbox == 0)


def test_delivery_goes_on_without_the_node_that_led_the_stream(cluster, upstream):
    eventually(lambda: cluster.nats.leader_of("PINFOLD_acme")).kill()
    approve_and_see_it_pushed(cluster, upstream, "despite-a-node")


def test_every_process_starts_before_what_it_needs_and_waits(cluster, upstream):
    servers = [cluster.postgres, cluster.pooler, *cluster.nats.nodes]
    for process in (*cluster.services, *servers):
        process.kill()
    early = [cluster.registry, cluster.reconciler, cluster.gateway]
    said = [len(process.output) for process in early]
    for process in early:
        process.start(wait=False)

    for process, before in zip(early, said, strict=True):
        eventually(lambda p=process, n=before: "waiting" in p.output[n:])
    assert http_get(f"{cluster.reconciler.url}/healthz").status == 200
    assert http_get(f"{cluster.reconciler.url}/readyz").status == 503
    pids = [process.pid for process in early]

    start_together([*servers, *early])
    assert [process.pid for process in early] == pids
    token = cluster.runtime["PINFOLD_TOKEN"]
    cluster.gateway.wait_for(cluster.approve(cluster.add_route("late", upstream.url)))
    assert listed_tools(cluster.gateway_url, "late", token) == ["echo"]
    eventually(lambda: cluster.status().outbox == 0)

    logs = "".join(process.output for process in cluster.services)
    assert "connected to NATS" in logs
    assert PASSWORD not in logs and token not in logs
