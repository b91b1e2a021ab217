"""The gateway's copy of the runtime view."""

import asyncio
import time

import msgspec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from pinfold.formats.salvage import salvage_token
from pinfold.formats.snapshot import ALL_VIEWS, Poll, Update
from pinfold.runtime.cache import DiskCache
from pinfold.runtime.following.follower import Follower
from tests.support import eventually_async, free_port

UPSTREAM = "https://hidden.test/mcp"


def poll(rig, token=None, via=None, **members):
    return rig.send("/v1/sync", msgspec.json.encode(Poll(**members)), token=token, via=via)


async def long_poll(rig, **options):
    """A task that is waiting for news."""
    held = rig.follower.snapshot
    task = asyncio.create_task(poll(rig, head=held.envelope, roots=1, wait=60, **options))
    await poll(rig, via=options.get("via"), have=[])  # it arrives no later than this one
    assert not task.done()
    return task


async def test_an_sdk_with_an_empty_disk_starts_from_the_gateway_and_follows_it(rig, tmp_path):
    await rig.publish(runtime={"agent/a@1": {"name": "a"}})
    async with Follower(
        urls=[f"http://127.0.0.1:{free_port()}", rig.proxy.url],
        token=rig.token,
        trust_root=rig.publisher.trust_root,
        cache=DiskCache(tmp_path / "empty"),
    ) as sdk:
        assert sdk.snapshot.views["runtime"].get("agent/a@1")
        await rig.publish(runtime={"agent/b@1": {"name": "b"}})
        await eventually_async(lambda: sdk.snapshot.views["runtime"].get("agent/b@1"))


async def test_a_caller_never_gets_the_gateway_view(rig):
    before = rig.follower.snapshot
    await poll(rig)
    await rig.add_route("r", UPSTREAM)
    for way in ({"have": []}, {"head": before.envelope}, {"at": rig.follower.snapshot.id}):
        reply = await poll(rig, **way)
        assert reply.status == 200 and UPSTREAM not in reply.text
        for views in (ALL_VIEWS, ("gateway",)):
            assert (await poll(rig, views=views, **way)).status == 403
    assert (await poll(rig, token="stranger")).status == 401
    assert (await rig.send("/v1/sync", b"{")).status == 400
    assert (await rig.send("/v1/sync", method="GET")).status == 400


async def test_a_client_with_a_cache_is_refused_only_for_a_token_that_is_known_to_be_bad(rig):
    revoked = await rig.add_caller("revoked")
    await rig.revoke_token(revoked)
    head = rig.publisher.snapshot.envelope
    assert (await poll(rig, "an admin's, or a new one", head=head)).status == 503
    assert (await poll(rig, revoked, head=head)).status == 401


async def test_only_the_root_key_salvages_both_views(rig):
    await rig.add_route("r", UPSTREAM)
    token = salvage_token(rig.publisher.root_key, "test", time.time())
    assert UPSTREAM in (await poll(rig, token, views=ALL_VIEWS, have=[])).text
    forged = salvage_token(Ed25519PrivateKey.generate(), "test", time.time())
    assert (await poll(rig, forged, views=ALL_VIEWS, have=[])).status == 401


async def test_a_long_poll_is_answered_by_a_change_unless_that_revokes_its_token(rig):
    token = await rig.add_caller("revoked")
    kept, revoked = await long_poll(rig), await long_poll(rig, token=token)
    base = rig.follower.snapshot.id
    await rig.revoke_token(token)
    assert Update.parse((await kept).body).base == base
    assert (await revoked).status == 401


async def test_a_long_poll_does_not_hold_up_a_shutdown(rig):
    async with rig.replica(grace=600) as proxy:
        waiting = await long_poll(rig, via=proxy)
    assert (await waiting).status == 200
