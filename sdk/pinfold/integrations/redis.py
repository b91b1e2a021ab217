"""Redis as a snapshot cache, for agents that have no disk of their own."""

from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from typing import Any

from pinfold.errors import InvalidInputError
from pinfold.integrations import needing
from pinfold.runtime.cache import INDEX

with needing("redis"):
    import redis

TIMEOUT = 5
BATCH = 32  # blobs in one reply, so that a start never holds the whole snapshot twice


class RedisCache:
    """Takes a URL such as `rediss://host/0`, or a synchronous client that returns bytes.

    A scope is one hash and one set. Redis need not be trusted with what is served, but it must
    persist and evict nothing if revocations are to outlast its restart.
    """

    def __init__(self, server: "str | redis.Redis", *, prefix: str = "pinfold") -> None:
        self._client: Any = _connect(server) if isinstance(server, str) else server
        if not isinstance(self._client, redis.Redis) or self._client.get_encoder().decode_responses:
            raise InvalidInputError("RedisCache needs a redis.Redis without decode_responses")
        self._prefix = prefix

    def names(self, scope: str) -> set[str]:
        return _texts(self._client.hkeys(self._key(scope, "blobs")))

    def read(self, scope: str, names: Iterable[str]) -> Iterator[bytes | None]:
        remaining = iter(names)
        while batch := list(islice(remaining, BATCH)):
            yield from self._client.hmget(self._key(scope, "blobs"), batch)

    def commit(
        self,
        scope: str,
        *,
        expected: bytes | None,
        index: bytes,
        add: Iterable[tuple[str, bytes]],
        keep: Collection[str],
    ) -> bool:
        key = self._key(scope, "blobs")
        with self._client.pipeline() as transaction:
            transaction.watch(key)
            if transaction.hget(key, INDEX) != expected:
                return False
            kept = {name.encode() for name in (*keep, INDEX)}
            dropped = set(transaction.hkeys(key)) - kept
            transaction.multi()
            transaction.hset(key, mapping={**dict(add), INDEX: index})
            if dropped:
                transaction.hdel(key, *dropped)
            try:
                transaction.execute()
            except redis.WatchError:
                return False
        return True

    def remember(self, scope: str, revocations: Collection[str]) -> None:
        if revocations:
            self._client.sadd(self._key(scope, "revocations"), *revocations)

    def revocations(self, scope: str) -> set[str]:
        return _texts(self._client.smembers(self._key(scope, "revocations")))

    def _key(self, scope: str, part: str) -> str:
        return f"{self._prefix}:{scope}:{part}"


def _connect(url: str) -> redis.Redis:
    try:
        return redis.Redis.from_url(url, socket_timeout=TIMEOUT, socket_connect_timeout=TIMEOUT)
    except ValueError:
        raise InvalidInputError("a Redis URL looks like rediss://host:6379/0") from None


def _texts(members: Iterable[bytes]) -> set[str]:
    return {member.decode(errors="replace") for member in members}
