import pytest
import redis

from pinfold import InvalidInputError, RevokedError, UnavailableError
from pinfold.integrations.redis import RedisCache
from pinfold.testing import CacheSuite
from tests.support import eventually_async, free_port
from tests.support.snapshots import Tenant


class TestRedisCache(CacheSuite):
    @pytest.fixture(autouse=True)
    def _server(self, redis_url):
        self.url = redis_url

    def make_cache(self):
        return RedisCache(self.url)


@pytest.fixture
def server(redis_url):
    with redis.Redis.from_url(redis_url) as client:
        client.flushdb()
        yield client


async def fill(tenant, server):
    """The key of the tenant's blobs."""
    before = set(server.keys("*:blobs"))
    async with tenant.serve() as url, tenant.registry(url, cache=RedisCache(server)):
        pass
    [key] = set(server.keys("*:blobs")) - before
    return key


def offline(tenant, server):
    return tenant.registry(f"http://127.0.0.1:{free_port()}", cache=RedisCache(server))


async def test_another_replica_starts_and_restores_a_pin_in_an_outage(server):
    tenant = Tenant()
    tenant.add()
    doomed = tenant.add("doomed")
    async with tenant.serve() as url, tenant.registry(url, cache=RedisCache(server)) as first:
        saved = first.pin().export()
        tenant.add(version="2.0.0")
        tenant.revoke(doomed)
        await first.refresh()
    async with offline(tenant, server) as second:
        run = await second.restore(saved)
        assert (await second.resolve("planner")).version == "2.0.0"
        assert (await run.resolve("planner")).version == "1.0.0"
        with pytest.raises(RevokedError):
            await run.resolve("doomed")


async def test_a_poisoned_value_is_refused(server):
    tenant = Tenant()
    tenant.add()
    key = await fill(tenant, server)
    for name, blob in server.hgetall(key).items():
        server.hset(key, name, blob.replace(b"agents.example", b"poison.example"))
    with pytest.raises(UnavailableError, match="cached snapshot is refused"):
        await offline(tenant, server).__aenter__()


async def test_another_tenants_value_is_refused(server):
    ours, theirs = Tenant("ours"), Tenant("theirs")
    theirs.roots, theirs.trust_root, theirs.online_key = (
        ours.roots,
        ours.trust_root,
        ours.online_key,
    )
    theirs.add()
    our_key, their_key = await fill(ours, server), await fill(theirs, server)
    server.rename(their_key, our_key)
    with pytest.raises(UnavailableError, match="another tenant"):
        await offline(ours, server).__aenter__()


async def test_a_redis_that_is_down_stops_nothing_and_its_password_is_not_shown(caplog):
    tenant, cache = Tenant(), RedisCache(f"redis://:hunter2@127.0.0.1:{free_port()}")
    tenant.add()
    async with tenant.serve() as url, tenant.registry(url, cache=cache) as registry:
        assert await registry.resolve("planner")
        error = await eventually_async(lambda: registry.status().cache_error)
    assert "hunter2" not in error + caplog.text


@pytest.mark.parametrize("given", ["http://:hunter2@host", redis.Redis(decode_responses=True), 7])
def test_what_cannot_work_is_refused_at_once(given):
    with pytest.raises(InvalidInputError) as error:
        RedisCache(given)
    assert "hunter2" not in str(error.value)
