"""The disk cache, and the layout of snapshots in it."""

import os
import stat
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from copy import copy

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from pinfold import DiskCache, InvalidInputError, RevokedError, VerificationError
from pinfold.formats.envelope import Envelope
from pinfold.formats.verifier import Verifier
from pinfold.formats.views import SHARDS
from pinfold.runtime import disk
from pinfold.runtime.following import archive as archiving
from pinfold.runtime.following.archive import Archive, Index, Kept
from pinfold.testing import CacheSuite
from tests.support import eventually_async, free_port
from tests.support.processes import Process
from tests.support.snapshots import Tenant, catch_up


class TestDiskCache(CacheSuite):
    def make_cache(self):
        return DiskCache()


class Client:
    """One process's hold on the cache."""

    def __init__(self, tenant, cache=None):
        self.tenant, self.verifier = tenant, tenant.verifier()
        self.archive = Archive(cache or DiskCache(), self.verifier)

    def save(self, now=None, **options):
        snapshot = catch_up(self.verifier, self.tenant)
        self.archive.save(snapshot, now or time.time(), **options)
        return snapshot

    def load(self):
        self.archive.load(self.verifier, time.time())
        return self.verifier.snapshot

    def recall(self, snapshot, now=None):
        self.load()
        return self.archive.recall(self.verifier, snapshot.id, now or time.time())


@pytest.fixture
def tenant():
    return Tenant()


@pytest.fixture
def _no_fsync(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)


def blobs(cache=None):
    return sorted((cache or DiskCache()).directory.glob("*/blobs/*"))


def index_path():
    [path] = DiskCache().directory.glob("*/blobs/index")
    return path


def test_a_snapshot_comes_back_whole_and_only_for_its_own_root_tenant_and_views(tenant):
    tenant.add()
    saved = Client(tenant).save()
    loaded = Client(tenant).load()
    assert loaded.envelope == saved.envelope
    assert loaded.views["runtime"].hash == saved.views["runtime"].hash
    root = tenant.trust_root
    for other in (
        Tenant().verifier(),
        Verifier(root, "other"),
        Verifier(root, "test", ("gateway",)),
    ):
        Archive(DiskCache(), other).load(other, time.time())
        assert other.snapshot is None


def test_everything_is_private(tenant):
    client = Client(tenant)
    client.save()
    client.archive.remember(["revoked/a@"])
    folder = DiskCache().directory
    assert {stat.S_IMODE(p.stat().st_mode) for p in [folder, *folder.rglob("*")]} == {0o600, 0o700}


@pytest.mark.usefixtures("_no_fsync")
def test_a_change_writes_one_shard_and_a_fresh_signature_none(tenant):
    tenant.publish({f"{n}@1": n for n in range(1000)})
    client, written = Client(tenant), lambda: {(p, p.stat().st_ino) for p in blobs()}
    client.save()
    before = written()
    client.save()
    assert [path.name for path, _ in written() - before] == ["index"]
    before = written()
    tenant.publish({"7@1": "new"})
    client.save()
    assert len(written() - before) == 3  # the shard, the revision and the index


def test_a_writer_with_older_state_moves_nothing_back_and_forgets_nothing(tenant):
    behind, ahead = Client(tenant), Client(tenant)
    old = catch_up(behind.verifier, tenant)
    tenant.publish({"a@1": 1})
    new = ahead.save()
    ahead.archive.remember(["revoked/a@"])
    behind.archive.remember(["revoked/b@"])
    behind.archive.save(old, time.time())
    assert Client(tenant).load().id == new.id
    assert Client(tenant).archive.revocations() == {"revoked/a@", "revoked/b@"}


def test_rotated_roots_are_saved_and_an_old_writer_cannot_bring_back_the_retired_key(tenant):
    behind = Client(tenant)
    old = behind.save()
    tenant.rotate(root=True)
    Client(tenant).save()
    behind.archive.save(old, time.time(), exported=True)
    assert Client(tenant).load().roots == tenant.roots


@pytest.mark.usefixtures("_no_fsync")
def test_writers_that_race_leave_the_newest_and_readers_see_no_mixture(tenant):
    verifier, snapshots = tenant.verifier(), []
    for n in range(12):
        tenant.publish({f"{n % 3}@1": n})
        snapshots.append(catch_up(verifier, tenant))

    def write_and_read(snapshot):
        Client(tenant).archive.save(snapshot, time.time())
        return Client(tenant).load().head.revision >= snapshot.head.revision

    with ThreadPoolExecutor(3) as pool:
        assert all(pool.map(write_and_read, snapshots))
    assert Client(tenant).load().id == tenant.snapshot.id


@pytest.mark.usefixtures("_no_fsync")
def test_an_exported_revision_outlasts_the_others_for_seven_days(tenant):
    client = Client(tenant)
    unexported = client.save()
    tenant.publish({"a@1": "exported"})
    exported = catch_up(client.verifier, tenant)  # overtaken before it was ever written
    for n in range(archiving.RECENT + 2):
        tenant.publish({"a@1": n})
        recent = client.save()
        if n == 0:
            client.archive.save(exported, time.time(), exported=True)
    tenant.publish()
    client.save()
    assert Client(tenant).recall(exported).views["runtime"].get("a@1").body == b'"exported"'
    assert Client(tenant).recall(recent).id == recent.id
    assert Client(tenant).recall(unexported) is None
    assert Client(tenant).recall(exported, time.time() + archiving.HISTORY) is None


@pytest.mark.usefixtures("_no_fsync")
def test_the_cache_stays_bounded_when_every_pin_is_exported(tenant, monkeypatch):
    monkeypatch.setattr(archiving, "GROWTH", 2)
    monkeypatch.setattr(archiving, "REVISIONS", 5)
    client = Client(tenant)
    for step in range(4):
        tenant.publish({f"{n}@1": step for n in range(600)})
        client.save(exported=True)
    assert len(blobs()) < 2 * SHARDS + 8
    for step in range(9):
        tenant.publish({"1@1": step})
        client.save(exported=True)
    assert sum(path.name.startswith("revision") for path in blobs()) == 1 + 5


DAMAGE = {
    "emptied": lambda data: b"",
    "truncated": lambda data: data[: len(data) // 2],
    "altered": lambda data: data.replace(b"planner", b"plunder").replace(b"pinfold", b"pinfall"),
    "junk": lambda data: b"\xdd\xff\xff\xff\xff" + data,
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("which", ["all", "shards"])
def test_a_damaged_cache_is_refused_and_the_next_save_mends_it(tenant, damage, which):
    tenant.add()
    Client(tenant).save()
    for path in blobs():
        if which == "all" or len(path.name) == 64:
            path.write_bytes(DAMAGE[damage](path.read_bytes()))
    client = Client(tenant)
    with pytest.raises(VerificationError, match="cached snapshot is refused"):
        client.load()
    client.save()
    assert Client(tenant).load().id == tenant.snapshot.id


def test_a_forged_index_that_claims_to_be_ahead_does_not_hold_off_writers(tenant):
    Client(tenant).save()
    index = msgspec.msgpack.decode(index_path().read_bytes(), type=Index)
    head = replace(tenant.snapshot.head, revision=10**9)
    forged = Index(index.roots, Envelope.seal(head, Tenant().online_key), [Kept(head.id, 0)], b"")
    index_path().write_bytes(msgspec.msgpack.encode(forged))
    Client(tenant).save()
    assert Client(tenant).load().id == tenant.snapshot.id


def test_a_line_cut_short_costs_no_other_revocation(tenant):
    archive = Client(tenant).archive
    archive.remember(["revoked/a@"])
    [path] = DiskCache().directory.glob("*/revocations")
    path.write_bytes(path.read_bytes() + b"\nrevoked/\xff%")
    archive.remember(["revoked/b@"])
    assert archive.revocations() > {"revoked/a@", "revoked/b@"}


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    tenant, cache = Tenant(), DiskCache(tmp_path_factory.mktemp("fuzzed"))
    tenant.add()
    Client(tenant, cache).save()
    return tenant, cache


@settings(max_examples=200)
@given(st.integers(0), st.integers(0, 1500), st.integers(0, 2), st.binary(max_size=2))
def test_any_damage_gives_the_true_snapshot_or_our_own_error(filled, which, at, cut, insert):
    tenant, cache = filled
    path = blobs(cache)[which % len(blobs(cache))]
    data = path.read_bytes()
    at %= len(data)
    path.write_bytes(data[:at] + insert + data[at + cut :])
    try:
        with suppress(VerificationError):
            if snapshot := Client(tenant, cache).load():
                true = tenant.snapshot.views["runtime"]
                assert {r.body for r in snapshot.views["runtime"]} == {r.body for r in true}
    finally:
        path.write_bytes(data)


WRITER = """
import os, signal, sys, time
from pinfold import DiskCache
from pinfold.formats.snapshot import Update
from pinfold.formats.verifier import Verifier
from pinfold.runtime.following.archive import Archive

verifier = Verifier(sys.argv[1], "test")
archive = Archive(DiskCache(), verifier)
archive.load(verifier, time.time())
snapshot = verifier.accept(Update.parse(sys.argv[2].encode()), time.time())
save, step = lambda: archive.save(snapshot, time.time()), 0
import filelock
for kill_at in range(1, 99):
    if os.fork() == 0:
        def fsync(descriptor):
            global step
            if (step := step + 1) == kill_at:
                os.kill(os.getpid(), signal.SIGKILL)
        os.fsync = fsync
        save()
        os._exit(0)
    killed = os.WIFSIGNALED(os.wait()[1])
    reader = Verifier(sys.argv[1], "test")
    archive.load(reader, time.time())
    print("killed" if killed else "done", reader.snapshot.head.revision)
    if not killed:
        break
"""


def test_a_kill_at_any_step_of_a_write_leaves_the_old_snapshot_or_the_new(tenant):
    Client(tenant).save()
    event = tenant.publish({f"{n}@1": n for n in range(9)}).decode()
    with Process([sys.executable, "-c", WRITER, tenant.trust_root, event]) as writer:
        assert writer.wait() == 0, writer.output
        steps = writer.output.splitlines()
    assert steps.count("killed 2") > 2
    assert steps == sorted(steps, key=["killed 2", "killed 3", "done 3"].index)
    assert steps[-1] == "done 3"
    tenant.publish()
    Client(tenant).save()
    assert not [path for path in blobs() if path.suffix == ".tmp"]


REVOKED_AND_KILLED = """
import asyncio, os, signal
from pinfold import Registry, RevokedError
from pinfold.runtime.following import keeper
keeper.REVOCATION_DELAY = 60  # however busy this machine is

async def main():
    async with Registry.from_env() as registry:
        await registry.resolve("planner")
        print("resolved", flush=True)
        try:
            while await registry.resolve("planner"):
                await asyncio.sleep(0.001)
        except RevokedError:
            os.kill(os.getpid(), signal.SIGKILL)

asyncio.run(main())
"""


async def test_a_process_killed_the_moment_it_sees_a_revocation_has_not_forgotten_it(tenant):
    served = tenant.add()
    backup = copy(tenant)
    async with tenant.serve() as url:
        env = {
            "PINFOLD_URL": url,
            "PINFOLD_TOKEN": tenant.token,
            "PINFOLD_TRUST_ROOT": tenant.trust_root,
        }
        with Process([sys.executable, "-c", REVOKED_AND_KILLED], env=env) as agent:
            await eventually_async(lambda: "resolved" in agent.output)
            tenant.revoke(served)
            await eventually_async(lambda: not agent.running)
            assert agent.wait() == -9, agent.output
    async with backup.serve() as url, tenant.registry(url) as registry:
        with pytest.raises(RevokedError):
            await registry.resolve("planner")


async def test_a_full_disk_stops_nothing_spoils_nothing_and_is_caught_up_later(tenant, monkeypatch):
    monkeypatch.setattr("pinfold.runtime.following.keeper.RETRY", 0.02)
    served, write = tenant.add(), disk._write

    def write_to_a_full_disk(descriptor, data):
        write(descriptor, data[:20])
        raise OSError(28, "No space left on device")

    before = Client(tenant).save()
    async with tenant.serve() as url, tenant.registry(url) as registry:
        run = registry.pin()
        monkeypatch.setattr(disk, "_write", write_to_a_full_disk)
        tenant.revoke(served)
        await registry.refresh()
        with pytest.raises(RevokedError):
            await run.resolve("planner")
        await eventually_async(lambda: "No space left" in (registry.status().cache_error or ""))
        assert Client(tenant).load().id == before.id
        monkeypatch.setattr(disk, "_write", write)
        await eventually_async(lambda: registry.status().cache_error is None)
        assert Client(tenant).load().id == tenant.snapshot.id


async def test_a_cache_that_can_only_be_read_serves_an_outage(tenant):
    class ReadOnly(DiskCache):
        def _make(self, scope):
            raise OSError(30, "Read-only file system")

    tenant.add()
    Client(tenant).save()
    async with tenant.registry(f"http://127.0.0.1:{free_port()}", cache=ReadOnly()) as registry:
        assert (await registry.resolve("planner")).name == "planner"


async def test_a_folder_that_cannot_be_made_is_reported_and_stops_nothing(tenant, tmp_path):
    tenant.add()
    (tmp_path / "file").touch()
    async with tenant.serve() as url, tenant.registry(url, cache=tmp_path / "file") as registry:
        assert (await registry.resolve("planner")).name == "planner"
        assert "Not a directory" in registry.status().cache_error


def test_a_cache_that_lacks_members_is_refused_when_it_is_wired_in(tenant):
    with pytest.raises(InvalidInputError, match="commit, names, read, remember, revocations"):
        tenant.registry("https://registry.example", cache=object())


def test_a_url_is_not_taken_for_a_folder():
    with pytest.raises(InvalidInputError, match="RedisCache") as caught:
        DiskCache("redis://:secret@127.0.0.1/0")
    assert "secret" not in str(caught.value)
