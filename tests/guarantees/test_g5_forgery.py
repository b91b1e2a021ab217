"""G5: only the tenant's genuine and newest snapshot is taken, however the others arrive."""

import asyncio

import msgspec
import pytest
from aiohttp import web
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from msgspec.structs import replace

from pinfold import NotFoundError, UnavailableError, VerificationError
from pinfold.formats.envelope import Envelope
from pinfold.formats.snapshot import Head, Poll, Update
from pinfold_reconciler.nats_bus import NatsBus
from tests.support import eventually, free_port
from tests.support.calls import listed_tools
from tests.support.loopback import answering


def whole_snapshot(tenant):
    return tenant.api.send("POST", "/v1/sync", Poll(have=[])).body


def signed_by_a_stranger(data):
    update = Update.parse(data)
    head = Envelope.seal(update.head.claims(Head), Ed25519PrivateKey.generate())
    return msgspec.json.encode(replace(update, head=head))


async def test_an_agent_refuses_what_a_server_forges_alters_replays_or_borrows(cluster, tmp_path):
    card = cluster.publish("g5-card")
    cluster.approve(card)
    old = whole_snapshot(cluster)
    revision = cluster.decide("withdraw", card)
    cluster.approve(cluster.publish("g5-kept"))
    genuine = whole_snapshot(cluster)
    lies = {
        "not signed": signed_by_a_stranger(genuine),
        "not part of the signed view": genuine.replace(b"agents.example.com", b"thief.example"),
        "another tenant": whole_snapshot(cluster.add_tenant("g5-other")),
    }

    async def say(_):
        return web.Response(body=answer)

    async with answering(say) as url:
        for cause in lies:
            answer = lies[cause]
            with pytest.raises(VerificationError, match=cause):
                await cluster.sdk(url, cache=tmp_path).__aenter__()
        answer = genuine
        async with cluster.sdk(url, cache=tmp_path):
            pass
        answer = old
        async with cluster.sdk(url, cache=tmp_path) as registry:
            with pytest.raises(VerificationError, match="older"):
                await registry.refresh()
            assert registry.pin().revision > revision
            with pytest.raises(NotFoundError):
                await registry.resolve("g5-card")


async def test_an_agent_refuses_an_altered_cache(cluster, tmp_path):
    cluster.approve(cluster.publish("g5-cached"))
    nobody = f"http://127.0.0.1:{free_port()}"
    for url in (None, nobody):
        async with cluster.sdk(url, cache=tmp_path) as registry:
            assert await registry.resolve("g5-cached")

    for blob in tmp_path.glob("*/blobs/*"):
        blob.write_bytes(blob.read_bytes().replace(b"agents.example.com", b"thieves.example.io"))
    with pytest.raises(UnavailableError, match="cached snapshot is refused"):
        await cluster.sdk(nobody, cache=tmp_path).__aenter__()


async def test_a_gateway_refuses_what_is_forged_altered_or_replayed_on_nats(cluster, upstream):
    token = cluster.runtime["PINFOLD_TOKEN"]
    first = cluster.add_route("g5-first", upstream.url)
    cluster.gateway.wait_for(cluster.approve(first))
    eventually(lambda: cluster.status().outbox == 0)

    # The next change stays in the outbox, so the gateway can learn of it only from us.
    cluster.gateway.kill()
    cluster.reconciler.freeze()
    revision = cluster.approve(cluster.add_route("g5-next", upstream.url))
    cluster.registry.freeze()
    cluster.gateway.start()
    query = "SELECT payload FROM outbox WHERE tenant = 'acme' ORDER BY id DESC LIMIT 1"
    [(genuine,)] = cluster.postgres.execute(query, cluster.database)
    assert cluster.gateway.revision < revision

    async with NatsBus(cluster.nats.url) as bus:
        old = await bus.history("acme")
        altered = genuine.replace(b'"echo"', b'"evil"')
        for number, event in enumerate([signed_by_a_stranger(altered), altered, genuine, *old]):
            await bus.publish("acme", f"g5-{number}", event)
    await asyncio.to_thread(cluster.gateway.wait_for, revision)
    assert listed_tools(cluster.gateway_url, "g5-next", token) == ["echo"]
    assert cluster.gateway.revision == revision
