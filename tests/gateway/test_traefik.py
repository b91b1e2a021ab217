import asyncio
import json
import os
import time

import aiohttp
import pytest

from pinfold.errors import InvalidInputError
from pinfold.formats.mcp import PIN_REVISION_HEADER
from pinfold.formats.records import Revocation
from pinfold.testing import GatewaySuite
from pinfold_reconciler.gateway import converge, external
from pinfold_reconciler.gateway.traefik import Traefik
from tests.gateway.stage import call_tool
from tests.support import eventually_async, free_port, programs
from tests.support.processes import Process

OPERATORS_FILE = {
    "http": {
        "middlewares": {
            "tag": {"headers": {"customResponseHeaders": {"X-Tag": "yes"}}},
        }
    }
}


@pytest.fixture(scope="module")
def traefik():
    web, admin = free_port(), free_port()
    server = Process(port=admin)
    server.url, server.admin_url = f"http://127.0.0.1:{web}", f"http://127.0.0.1:{admin}"
    server.file = server.folder / "dynamic" / "routes.yaml"
    server.file.parent.mkdir()
    server.file.with_name("own.yaml").write_text(json.dumps(OPERATORS_FILE))
    server.command = [
        programs.find("traefik"),
        "--global.checkNewVersion=false",
        "--global.sendAnonymousUsage=false",
        f"--entryPoints.web.address=127.0.0.1:{web}",
        f"--entryPoints.traefik.address=127.0.0.1:{admin}",
        "--api.insecure=true",
        f"--providers.file.directory={server.file.parent}",
        "--providers.providersThrottleDuration=0s",
    ]
    with server:
        # Its ports open before its API has a router.
        asyncio.run(eventually_async(lambda: status_of(f"{server.admin_url}/api/rawdata", 200)))
        yield server


@pytest.fixture
def port():
    return free_port()


@pytest.fixture
def adapter(traefik, port):
    def adapter(entry_points=("web",), middlewares=()):
        proxy_url = f"http://127.0.0.1:{port}"
        return Traefik(traefik.file, traefik.admin_url, proxy_url, entry_points, middlewares)

    return adapter


async def status_of(url, expected):
    async with aiohttp.request("GET", url) as response:
        return response.status == expected


def edit_by_hand(file):
    draft = file.with_suffix(".swp")
    draft.write_text(file.read_text().replace("^/mcp/a(", "^/mcp/elsewhere("))
    os.replace(draft, file)  # noqa: PTH105


class TestTraefik(GatewaySuite):
    @pytest.fixture
    def gateway(self, adapter):
        return adapter()

    @pytest.fixture
    async def call(self, traefik, registry, port):
        async with registry.up(), registry.gateway(port=port):

            async def call(token, route, tool):
                await registry.reported()
                return (await call_tool(traefik.url, token, route, tool))[1]

            yield call

    @pytest.fixture
    def tamper(self, traefik, scene, call):
        async def stopped():
            return not await call(scene.token, "a", "read")

        async def tamper():
            edit_by_hand(traefik.file)
            await eventually_async(stopped)

        return tamper


async def test_a_hand_edit_is_repaired_with_no_new_revision(
    traefik, adapter, scene, registry, port, monkeypatch
):
    monkeypatch.setattr(converge, "CHECK_EVERY", 0.05)
    scene.add_route("a@1")
    gateway = adapter()
    async with registry.up(), registry.gateway(port=port, gateway=gateway):
        assert (await registry.reported()).kind == "traefik"
        written = traefik.file.read_text()
        for damage in (edit_by_hand, os.remove):
            damage(traefik.file)
            await eventually_async(lambda: traefik.file.read_text() == written, ignoring=OSError)

        async def serves():
            return await call_tool(traefik.url, scene.token, "a") == (200, True)

        await eventually_async(serves)


async def test_a_router_that_only_traefik_knows_of_is_drift(traefik, adapter, scene):
    gateway = adapter()
    await scene.converge(gateway)
    router = {"rule": "Path(`/x`)", "service": "pinfold-routes", "entryPoints": ["web"]}
    stray = traefik.file.with_name("stray.yaml")
    stray.write_text(json.dumps({"http": {"routers": {"pinfold-routes_x": router}}}))
    try:
        assert await eventually_async(gateway.drift) == ["pinfold-routes_x is still served"]
    finally:
        stray.unlink()


async def test_a_burst_is_folded_and_other_changes_cause_no_reload(
    traefik, adapter, scene, registry, port, monkeypatch
):
    write, writes = external.write_atomically, []
    async with registry.up(), registry.gateway(port=port, gateway=adapter()) as instance:
        await registry.reported()
        monkeypatch.setattr(
            external, "write_atomically", lambda *a, **k: writes.append(write(*a, **k))
        )
        traefik.freeze()  # as good as a reload that is slower than the changes
        try:
            for number in range(30):
                scene.add_route(f"r{number}@1")
                await instance.follower.reach(registry.revision, 60)
        finally:
            traefik.thaw()
        await registry.reported()
        assert await call_tool(traefik.url, scene.token, "r29") == (200, True)
        assert 1 <= len(writes) <= 3
        writes.clear()
        scene.add_caller()
        await registry.reported()
        assert writes == []


async def test_only_routes_and_the_mirror_are_public_and_sdks_meet_no_bare_404(
    traefik, adapter, scene, registry, port
):
    revoked = scene.add_route("a@1")
    scene.add_route("old@1", drains_until=time.time() + 3_600)
    scene.revoke(Revocation(kind="route", name="a", version="1", digest=revoked.digest))
    gateway = adapter(middlewares=["tag"])
    async with registry.up(), registry.gateway(port=port, gateway=gateway):
        await registry.reported()
        pinned = {PIN_REVISION_HEADER: "1"}
        assert await call_tool(traefik.url, scene.token, "a@1") == (404, False)
        assert await call_tool(traefik.url, scene.token, "a@1", **pinned) == (410, False)
        assert await call_tool(traefik.url, scene.token, "old@1") == (200, True)
        assert await status_of(f"{traefik.url}/metrics", 404)
        headers = {"Authorization": f"Bearer {scene.token}"}
        # Where a session on the draining version may be, so the proxy must be the one to refuse.
        async with aiohttp.request("POST", f"{traefik.url}/mcp/old", headers=headers) as response:
            assert (response.status, response.headers["X-Tag"]) == (404, "yes")
        mirror = f"{traefik.url}/v1/sync"
        async with aiohttp.request("POST", mirror, json={}, headers=headers) as response:
            assert (response.status, response.headers["X-Tag"]) == (200, "yes")


async def test_braces_stay_text_and_traefiks_refusal_is_passed_on(adapter, scene):
    gateway = adapter(middlewares=['{{{ env "HOME" }}'])
    await gateway.apply(scene.plan())

    async def refused():
        return any(
            '"{{{ env \\"HOME\\" }}@file" does not exist' in d for d in await gateway.drift()
        )

    await eventually_async(refused)


async def test_a_traefik_that_is_down_is_reported_and_its_file_is_written(
    scene, registry, tmp_path
):
    scene.add_route("a@1")
    file, nobody = tmp_path / "routes.yaml", f"http://127.0.0.1:{free_port()}"
    async with registry.up(), registry.gateway(gateway=Traefik(file, nobody, nobody, ["web"])):
        await eventually_async(
            lambda: "read back" in (registry.reports[-1].error or ""), ignoring=IndexError
        )
    assert registry.reports[-1].revision == 0
    assert "/mcp/a" in file.read_text()
    assert scene.upstream not in file.read_text()


def test_a_file_that_traefik_would_ignore_is_refused(tmp_path):
    with pytest.raises(InvalidInputError, match=r"\*\.yaml"):
        Traefik(tmp_path / "routes.conf", None, "http://127.0.0.1:8701", ["web"])
