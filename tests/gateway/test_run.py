import asyncio
import dataclasses
import json
import sys
import threading
from pathlib import Path

import aiohttp
import pytest

from pinfold.cli.app import main
from pinfold.errors import InvalidInputError
from pinfold.formats import records
from pinfold.formats.entries import BearerAuth
from pinfold.formats.plan import Plan
from pinfold.formats.policy import Policy
from pinfold.formats.records import Revocation, StopRecord, stop_key
from pinfold.formats.tokens import token_hash
from pinfold.runtime.cache import DiskCache
from pinfold.testing import GatewaySuite
from pinfold_reconciler.bus import MemoryBus
from pinfold_reconciler.gateway import converge, reports, vetting
from pinfold_reconciler.gateway.embedded import Builtin
from pinfold_reconciler.nats_bus import NatsBus
from tests.gateway.stage import call_tool
from tests.support import eventually_async, free_port
from tests.support.processes import Process

LOOPBACK = ("127.0.0.0/8",)


@pytest.fixture(autouse=True)
def _quick_checks(monkeypatch):
    monkeypatch.setattr(converge, "CHECK_EVERY", 0.05)
    monkeypatch.setattr(converge, "RETRY_AFTER", 0.05)


class TestBuiltin(GatewaySuite):
    test_tampering_is_seen_and_repaired = None  # it holds no configuration to tamper with

    @pytest.fixture
    def gateway(self):
        return Builtin()

    @pytest.fixture
    async def call(self, registry):
        async with registry.up(), registry.gateway() as instance:

            async def call(token, route, tool):
                await registry.reported()
                return (await call_tool(instance.url, token, route, tool))[1]

            yield call


class Recording(Builtin):
    """A gateway of a user's, which serves what it is told unless a test breaks it."""

    kind = "recording"

    def __init__(self):
        self.applied, self.problems, self.failure = [], [], None
        self.go_on = asyncio.Event()
        self.go_on.set()

    async def apply(self, plan):
        if self.failure:
            raise self.failure
        self.applied.append(plan)
        await self.go_on.wait()
        return {}

    async def drift(self):
        return self.problems


async def test_it_starts_before_the_registry_and_waits(scene, registry):
    scene.add_route("a@1")
    async with registry.gateway() as instance:
        assert await call_tool(instance.url, scene.token, "a") == (503, False)
        async with registry.up():
            await instance.ready()
            assert await call_tool(instance.url, scene.token, "a") == (200, True)


async def test_it_serves_a_cache_of_any_age_in_an_outage(scene, registry):
    scene.publisher.clock = lambda: 1_000_000_000
    scene.add_route("a@1")
    async with registry.up(), registry.gateway():
        await registry.reported()
    async with registry.gateway(start_timeout=60) as instance:
        assert await call_tool(instance.url, scene.token, "a") == (200, True)
        await eventually_async(lambda: instance.describe().revision == registry.revision)
        await eventually_async(lambda: "cannot reach" in (instance.describe().error or ""))


async def test_a_revision_is_reported_only_once_it_is_on_disk(scene, registry, monkeypatch):
    commit, disk_is_free = DiskCache.commit, threading.Event()

    def slow_commit(*args, **options):
        assert disk_is_free.wait(60)
        return commit(*args, **options)

    monkeypatch.setattr(reports, "HEARTBEAT", 0.01)
    async with registry.up(), registry.gateway() as instance:
        before = await registry.reported()
        monkeypatch.setattr(DiskCache, "commit", slow_commit)
        scene.add_route("a@1")
        await instance.follower.reach(registry.revision, 60)
        heard = len(registry.reports)
        await eventually_async(lambda: len(registry.reports) > heard + 3)
        assert registry.reports[-1] == before
        disk_is_free.set()
        await registry.reported()


async def test_a_cache_that_cannot_be_written_is_reported_and_stops_nothing(scene, registry):
    registry.cache_dir.write_text("a file, where a folder should be")
    scene.add_route("a@1")
    async with registry.up(), registry.gateway() as instance:
        await registry.reported(lambda report: "cache" in (report.error or ""))
        assert await call_tool(instance.url, scene.token, "a") == (200, True)


async def test_refused_routes_follow_the_policy_and_the_secrets(scene, registry, monkeypatch):
    scene.add_route("good@1")
    scene.add_route("keyed@1", auth=BearerAuth("key"))
    scene.put({records.route_key("garbled", "1"): b"{}"})
    async with registry.up(), registry.gateway() as instance:
        refused = (await registry.reported()).refused
        assert refused.keys() == {"keyed@1", "garbled@1"}
        assert "policy allow --secret key=" in refused["keyed@1"]
        assert await call_tool(instance.url, scene.token, "good") == (200, True)

        bound = Policy(networks=LOOPBACK, secrets={"key": (scene.upstream,)})
        scene.put({records.POLICY: bound, records.route_key("garbled", "1"): None})
        [why] = (await registry.reported()).refused.values()
        assert "$PINFOLD_SECRET_TEST__KEY" in why

        monkeypatch.setenv("PINFOLD_SECRET_TEST__KEY", "value")
        await registry.reported(lambda report: not report.refused)

        scene.put({records.POLICY: Policy()})
        assert (await registry.reported()).refused.keys() == {"good@1", "keyed@1"}
        scene.select({"region": "eu"})
        assert (await registry.reported()).refused == {}


async def test_a_change_reads_only_the_route_that_changed(scene, registry, monkeypatch):
    scene.put({k: v for n in range(300) for k, v in scene.route(f"r{n}@1").items()})
    async with registry.up(), registry.gateway():
        await registry.reported()
        read, keys = records.read, []
        monkeypatch.setattr(vetting.records, "read", lambda r, s: keys.append(r.key) or read(r, s))
        scene.add_route("new@1")
        await registry.reported()
    assert [key for key in keys if key.startswith("route/")] == ["route/new@1"]


async def test_with_a_bus_a_change_needs_no_poll(scene, registry):
    bus = MemoryBus()
    async with registry.up(), registry.gateway(bus=bus) as instance:
        await registry.reported()
        await instance.follower.refresh(60)
        polls = len(scene.publisher.polls)
        await bus.publish("test", "1", scene.put(scene.route("a@1")))
        await registry.reported()
        assert len(scene.publisher.polls) == polls
        assert not any(poll.wait for poll in scene.publisher.polls)


async def test_it_long_polls_while_nats_is_down_and_only_then(scene, registry, nats):
    nats.kill()
    async with (
        registry.up(),
        NatsBus(nats.url, tenant="test") as bus,
        registry.gateway(bus=bus) as instance,
    ):
        await eventually_async(lambda: any(poll.wait for poll in scene.publisher.polls))
        scene.add_route("a@1")
        await registry.reported()
        await asyncio.to_thread(nats.start)
        await eventually_async(lambda: instance.follower.pushed)
        nats.kill()
        scene.add_route("b@1")
        await registry.reported()
        await eventually_async(lambda: not instance.follower.pushed)


async def test_changes_during_a_round_are_applied_as_one(scene, registry):
    gateway = Recording()
    async with registry.up(), registry.gateway(gateway=gateway) as instance:
        await registry.reported()
        gateway.go_on.clear()
        for number in range(10):
            scene.add_route(f"r{number}@1")
            await instance.follower.reach(registry.revision, 60)
        gateway.go_on.set()
        assert (await registry.reported()).kind == "recording"
    assert len(gateway.applied) <= 3
    assert len(gateway.applied[-1].routes) == 10


@pytest.mark.parametrize(
    ("breakage", "error"),
    [
        ({"problems": ["a@1 is not served"]}, "a@1 is not served"),
        ({"failure": OSError("disk full")}, "disk full"),
        ({"failure": KeyError("private detail")}, "KeyError: see the gateway's log"),
    ],
)
async def test_a_failure_is_reported_with_the_last_good_revision(
    scene, registry, monkeypatch, breakage, error
):
    monkeypatch.setattr(converge, "PATIENCE", 0)
    gateway = Recording()
    async with registry.up(), registry.gateway(gateway=gateway):
        good = await registry.reported()
        vars(gateway).update(breakage)
        scene.add_route("a@1")
        await eventually_async(lambda: registry.reports[-1].error == error)
        assert registry.reports[-1].revision == good.revision
        gateway.problems, gateway.failure = [], None
        await registry.reported()


async def test_a_gateway_that_is_removed_serves_nothing(scene, registry):
    gateway = Recording()
    scene.add_route("a@1")
    async with registry.up(), registry.gateway(gateway=gateway):
        await registry.reported()
        scene.revoke(Revocation(kind="token", name=token_hash(scene.publisher.token)))
        await eventually_async(lambda: "registered gateway" in (registry.reports[-1].error or ""))
    assert (gateway.applied[-1].routes, gateway.applied[-1].callers) == ({}, [])


def test_a_plan_leaves_out_the_route_of_a_revoked_agent(scene):
    scene.add_route("a@1", protocol="a2a", agent="planner", tools=())
    assert list(scene.plan().routes) == ["a@1"]
    revocation = Revocation(kind="agent", name="planner", version="1", digest="sha256:0")
    scene.put({revocation.key: revocation, stop_key("planner"): StopRecord("planner")})
    assert scene.plan().routes == {}

    scene.put({revocation.key: None, stop_key("planner"): None})  # as a restored database would
    restored = scene.plan()
    snapshot = dataclasses.replace(restored.snapshot, remembered=frozenset([revocation.key]))
    assert Plan(snapshot, restored.gateway, restored.now).routes == {}


async def test_an_incomplete_gateway_is_refused_when_it_is_wired_in(registry):
    with pytest.raises(InvalidInputError, match="lacks apply, drift, kind"):
        async with registry.gateway(gateway=object()):
            pass


async def test_the_command_serves_and_says_that_it_is_leaving_on_sigterm(scene, registry):
    scene.add_route("a@1")
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    command = [Path(sys.executable).with_name("pinfold"), "gateway", "run", "--port", port]
    env = {
        "PINFOLD_URL": registry.url,
        "PINFOLD_TOKEN": scene.publisher.token,
        "PINFOLD_TRUST_ROOT": scene.publisher.trust_root,
        "PINFOLD_NATS_URL": f"nats://127.0.0.1:{free_port()}",  # ours, and nobody listens
    }
    with Process([*command, "--instance", "one"], port=port, env=env) as process:
        async with registry.up():
            assert (await registry.reported()).instance == "one"
            assert await call_tool(url, scene.token, "a") == (200, True)
            async with aiohttp.request("GET", f"{url}/metrics") as response:
                assert f"pinfold_gateway_revision {registry.revision}.0" in await response.text()
            assert await asyncio.to_thread(process.stop) == 0
        assert registry.reports[-1].leaving
        events = [json.loads(line)["event"] for line in process.output.splitlines()]
        assert "revision applied" in events
        assert scene.token not in process.output
        assert scene.publisher.token not in process.output


@pytest.mark.parametrize(
    ("options", "status", "cause"),
    [
        ("", 1, "PINFOLD_URL is not set"),
        ("--port 70000", 2, "port"),
        ("--config-file a.yaml", 2, "need another --kind"),
        ("--kind traefik", 2, "needs --config-file"),
        ("--kind traefik --config-file a.yaml", 2, "needs --entry-point"),
        ("--kind agentgateway --config-file a.json --deny-file d", 2, "cannot enforce"),
    ],
)
def test_wrong_usage_names_its_cause(capsys, options, status, cause):
    assert main(["gateway", "run", *options.split()]) == status
    assert cause in capsys.readouterr().err
