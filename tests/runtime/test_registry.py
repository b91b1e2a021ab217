import asyncio
import subprocess
import sys
import time
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

import pinfold
from pinfold import (
    InvalidInputError,
    NotFoundError,
    NotPermittedError,
    PinExpiredError,
    Registry,
    RevokedError,
    TokenRefusedError,
    UnavailableError,
    VerificationError,
    errors,
)
from pinfold.formats import source
from pinfold.runtime.cache import INDEX
from pinfold.runtime.exported import Exported
from pinfold.runtime.following import follower, poller
from tests.support import eventually_async, free_port
from tests.support.loopback import answering
from tests.support.snapshots import Tenant


@pytest.fixture(autouse=True)
def _quick_retries(monkeypatch):
    monkeypatch.setattr(poller, "BACKOFF_FIRST", 0.01)
    monkeypatch.setattr(poller, "BACKOFF_MOST", 0.05)
    monkeypatch.setattr(follower, "START_GRACE", 60)  # however busy this machine is


@pytest.fixture
def tenant():
    tenant = Tenant()
    tenant.planner = tenant.add()
    return tenant


@pytest.fixture
def nowhere():
    return f"http://127.0.0.1:{free_port()}"


@pytest.fixture
def env(tenant, nowhere, monkeypatch):
    def set_(**values):
        for name, value in values.items():
            monkeypatch.setenv(f"PINFOLD_{name}", value)

    set_(URL=nowhere, TOKEN=tenant.token, TRUST_ROOT=tenant.trust_root)
    return set_


async def fill_cache(tenant):
    async with tenant.serve() as url, tenant.registry(url) as registry:
        return registry.pin().export()


def test_importing_the_package_loads_only_its_errors():
    code = "import sys; a = set(sys.modules); import pinfold; print(*set(sys.modules) - a)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert {m for m in loaded if m.split(".")[0] not in sys.stdlib_module_names} == {
        "pinfold",
        "pinfold.errors",
    }


def test_every_error_and_public_name_can_be_imported():
    assert {name for name in vars(errors) if name.endswith("Error")} <= set(pinfold.__all__)
    assert all(getattr(pinfold, name).__name__ == name for name in pinfold.__all__)
    assert not hasattr(pinfold, "Nothing")


async def test_settings_as_people_paste_them_work(tenant, nowhere, env):
    async with tenant.serve() as url:
        env(URL=f" {url}/ , {nowhere},", TOKEN=tenant.token + "\r\n", MAX_STALE="1.5h", TENANT="")
        env(TRUST_ROOT=tenant.trust_root.upper())
        async with Registry.from_env() as registry:
            assert (await registry.resolve("planner")).name == "planner"
            status = registry.status()
    assert (status.ready, status.stale, status.revision, status.error) == (True, False, 3, None)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("URL", ""),
        ("URL", "registry.example"),
        ("URL", "https://user:secret@registry.example"),
        ("URL", "https://registry.example:secret"),
        ("URL", "http://[secret"),
        ("TOKEN", "secret.jwt.without-a-tenant"),
        ("TOKEN", "Bearer secret"),
        ("TRUST_ROOT", "secret"),
        ("TENANT", "another"),
        ("MAX_STALE", "soon"),
        ("MAX_STALE", "-1"),
        ("MAX_STALE", "nan"),
    ],
)
def test_a_bad_setting_is_named_and_not_repeated(env, name, value):
    env(**{name: value})
    with pytest.raises(InvalidInputError, match=f"PINFOLD_{name}") as error:
        Registry.from_env()
    assert "secret" not in str(error.value)


async def test_a_jwt_works_with_a_named_tenant_and_no_other_tenants_snapshot_does(tenant):
    async with tenant.serve() as url:
        async with tenant.registry(url, token="a.b.c", tenant="test") as registry:
            assert registry.pin().attributes["pinfold.tenant"] == "test"
        with pytest.raises(VerificationError, match="another tenant"):
            await tenant.registry(url, token="a.b.c", tenant="other").__aenter__()


async def test_it_must_be_open(tenant):
    async with tenant.serve() as url:
        registry = tenant.registry(url)
        with pytest.raises(InvalidInputError, match="async with"):
            await registry.resolve("planner")
        async with registry:
            run = registry.pin()
    with pytest.raises(InvalidInputError, match="async with"):
        registry.pin()
    assert await run.resolve("planner")


async def test_an_outage_with_no_cache_is_not_an_empty_registry(tenant, nowhere):
    with pytest.raises(UnavailableError, match="connection refused, and the cache has no"):
        await tenant.registry(nowhere).__aenter__()


async def test_once_open_on_an_empty_cache_another_process_could_start_from_it(tenant, tmp_path):
    async with tenant.serve() as url, tenant.registry(url, cache=tmp_path):
        assert list(tmp_path.rglob(INDEX))


async def test_a_hanging_registry_is_given_up_on(tenant):
    async with answering(lambda request: asyncio.Event().wait()) as url:
        with pytest.raises(UnavailableError, match="in time"):
            await tenant.registry(url, timeout=0.1).__aenter__()


async def test_a_start_in_an_outage_serves_from_the_cache_and_says_so(tenant, nowhere):
    await fill_cache(tenant)
    async with tenant.registry(nowhere) as registry:
        assert registry.pin().find(skill="plan").stale
        await eventually_async(lambda: "refused" in (registry.status().error or ""))
        assert registry.status().ready
        with pytest.raises(UnavailableError):
            await registry.refresh()


async def test_past_max_stale_new_pins_stop_and_running_ones_go_on(tenant, nowhere, monkeypatch):
    await fill_cache(tenant)
    async with tenant.registry(nowhere) as registry:
        run, tomorrow = registry.pin(), time.time() + 86_401
        monkeypatch.setattr(time, "time", lambda: tomorrow)
        with pytest.raises(UnavailableError, match="max_stale"):
            registry.pin()
        assert not registry.status().ready
        assert await run.resolve("planner")
    with pytest.raises(UnavailableError, match="max_stale"):
        await tenant.registry(nowhere).__aenter__()
    tenant.clock = time.time
    async with tenant.serve() as url, tenant.registry(url) as registry:
        assert not registry.pin().stale


async def test_a_client_in_touch_asks_for_a_fresh_head_well_within_max_stale(tenant):
    async with tenant.serve() as url, tenant.registry(url, max_stale=30):
        assert await eventually_async(lambda: tenant.polls[-1].wait) == 10


@pytest.mark.parametrize("skew", [-3600, 3600])
async def test_a_skewed_clock_follows_changes_and_is_named_once_it_passes_max_stale(tenant, skew):
    tenant.clock = lambda: time.time() + skew
    tenant.publish()
    async with tenant.serve() as url:
        async with tenant.registry(url) as registry:
            run = registry.pin()
            tenant.revoke(tenant.planner)
            await registry.refresh()
            with pytest.raises(RevokedError):
                await run.resolve("planner")
        with pytest.raises(UnavailableError, match="clocks"):
            await tenant.registry(url, max_stale="10m").__aenter__()


async def test_a_refused_token_is_no_outage(tenant):
    async with tenant.serve() as url:
        async with tenant.registry(url) as registry:
            run = registry.pin()
            tenant.refused.add(tenant.token)
            for attempt in (registry.refresh, lambda: registry.restore(run.export())):
                with pytest.raises(TokenRefusedError):
                    await attempt()
            with pytest.raises(TokenRefusedError):
                registry.pin()
            assert await run.resolve("planner")
        with pytest.raises(TokenRefusedError):
            await tenant.registry(url).__aenter__()


async def test_a_restored_database_brings_nothing_back_even_after_a_restart(tenant):
    backup = tenant.snapshot
    tenant.revoke(tenant.planner)
    await fill_cache(tenant)
    tenant.rotate(restore=backup)
    for _ in range(2):
        async with tenant.serve() as url, tenant.registry(url) as registry:
            await registry.refresh()
            assert registry.pin().attributes["pinfold.epoch"] == 2
            with pytest.raises(RevokedError):
                await registry.resolve("planner")


@pytest.mark.parametrize("source_of", ["the cache", "the registry"])
async def test_a_restored_pin_gives_the_same_answers(tenant, nowhere, tmp_path, source_of):
    tenant.add("other")
    async with tenant.serve() as url:
        async with tenant.registry(url) as registry:
            saved = registry.pin().narrow(agents=["planner"]).export()
            for minor in range(20):
                tenant.add(version=f"2.{minor}.0")
                await registry.refresh()
        offline = source_of == "the cache"
        later = tenant.registry(nowhere) if offline else tenant.registry(url, cache=tmp_path)
        async with later:
            run = await later.restore(f" {saved}\n")
            assert (await later.resolve("planner")).version == "2.19.0"
    assert len(saved) < 100
    assert (await run.resolve("planner")).version == "1.0.0"
    assert run.export() == saved
    with pytest.raises(NotPermittedError):
        await run.resolve("other")


async def test_a_restored_pin_is_under_todays_revocations_and_does_not_fall_back(tenant, nowhere):
    newest = tenant.add(version="2.0.0")
    saved = await fill_cache(tenant)
    tenant.revoke(newest)
    await fill_cache(tenant)
    async with tenant.registry(nowhere) as registry:
        with pytest.raises(RevokedError):
            await (await registry.restore(saved)).resolve("planner")


async def test_a_pin_from_before_a_restored_database_brings_its_revocations_along(tenant, tmp_path):
    backup = tenant.snapshot
    tenant.revoke(tenant.planner)
    saved = await fill_cache(tenant)
    tenant.rotate(restore=backup)
    async with tenant.serve() as url, tenant.registry(url, cache=tmp_path) as registry:
        assert await registry.resolve("planner")
        await registry.restore(saved)
        with pytest.raises(RevokedError):
            await registry.resolve("planner")


async def test_a_pin_from_before_a_key_rotation_is_restored_through_the_registry(tenant):
    saved = await fill_cache(tenant)
    tenant.add(version="2.0.0")
    tenant.rotate(root=True)
    async with tenant.serve() as url, tenant.registry(url) as registry:
        assert (await (await registry.restore(saved)).resolve("planner")).version == "1.0.0"
        assert registry.status().cache_error is None


async def test_restoring_raises_rather_than_substitute_a_newer_view(tenant, nowhere, tmp_path):
    saved = await fill_cache(tenant)
    for _ in range(source.RECENT + 1):
        tenant.publish()
    async with tenant.serve() as url, tenant.registry(url, cache=tmp_path) as registry:
        with pytest.raises(PinExpiredError):
            await registry.restore(saved)
    async with tenant.registry(nowhere, cache=tmp_path) as registry:
        with pytest.raises(UnavailableError):
            await registry.restore(saved)


async def test_an_exported_string_cannot_widen_what_the_registry_permits(tenant, nowhere):
    tenant.add("payments")
    tenant.add("lapsed", expires=time.time() - 8 * 86_400)
    saved = Exported.parse(await fill_cache(tenant))
    forged = str(replace(saved, agents=["payments", "lapsed", "planner"], pinned_at=1.0))
    async with tenant.registry(nowhere, agents=["planner", "lapsed"]) as registry:
        run = await registry.restore(forged)
    assert [match.name for match in run.find_all()] == ["planner"]


async def test_another_threads_loop_can_pin_refresh_and_restore(tenant):
    async def elsewhere():
        saved = registry.pin().export()
        tenant.add("later")
        await registry.refresh()
        assert await registry.resolve("later")
        with pytest.raises(NotFoundError):
            await (await registry.restore(saved)).resolve("later")

    async with tenant.serve() as url, tenant.registry(url) as registry:
        await asyncio.to_thread(asyncio.run, elsewhere())


SAVED = Exported(bytes(range(32)), 1.5, ["planner"], None)


@settings(max_examples=300)
@given(st.integers(0, len(str(SAVED))), st.integers(0, 99), st.text(max_size=2))
def test_a_damaged_export_is_the_same_pin_or_our_own_error(at, cut, insert):
    text = str(SAVED)
    with suppress(InvalidInputError):
        assert Exported.parse(text[:at] + insert + text[at + cut :]) == SAVED


@pytest.mark.parametrize(
    "text",
    [None, b"pin1_", "", "pin1_", "pin1_" + "A" * 2**23]
    + [str(replace(SAVED, **bad)) for bad in ({"pinned_at": float("nan")}, {"agents": [1]})],
    ids=range(7),
)
def test_what_is_no_export_is_our_own_error(text):
    with pytest.raises(InvalidInputError):
        Exported.parse(text)
