"""The conformance suite for a `SnapshotCache`."""

import secrets
from abc import ABC, abstractmethod
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

from pinfold.formats.seams import check_seam
from pinfold.runtime.cache import INDEX, SnapshotCache


class CacheSuite(ABC):
    """Inherit it in a pytest module, as a class named `Test...`, and write `make_cache`."""

    @abstractmethod
    def make_cache(self) -> SnapshotCache:
        """A new handle on the same storage, as another process would have."""

    def setup_method(self) -> None:
        self.scope = secrets.token_hex(16)

    def test_has_every_member(self) -> None:
        check_seam(self.make_cache(), SnapshotCache)

    def test_an_unknown_scope_is_empty(self) -> None:
        cache = self.make_cache()
        assert not cache.names(self.scope)
        assert not cache.revocations(self.scope)
        assert self._read(INDEX, "a") == [None, None]
        assert self._read() == []

    def test_gives_back_any_bytes_in_the_order_asked(self) -> None:
        blobs = {f"blob-{n}": bytes(range(256)) * n for n in range(300)}
        assert self._commit(None, b"\0\xff", blobs)
        assert self._read("absent", *reversed(blobs)) == [None, *reversed(blobs.values())]
        assert self._read(INDEX) == [b"\0\xff"]
        assert set(self.make_cache().names(self.scope)) == {INDEX, *blobs}

    def test_a_commit_on_an_outdated_index_changes_nothing(self) -> None:
        assert not self._commit(b"never", b"0", {})
        assert self._commit(None, b"1", {"a": b"first"})
        for outdated in (None, b"", b"0"):
            assert not self._commit(outdated, b"2", {"b": b"second"})
        assert self._read(INDEX, "a", "b") == [b"1", b"first", None]

    def test_a_commit_drops_exactly_what_it_does_not_keep(self) -> None:
        self._commit(None, b"1", {"a": b"old", "b": b"old", "c": b"old"})
        assert self._commit(b"1", b"2", {"c": b"new", "d": b"new"}, "b")
        assert self._read("a", "b", "c", "d") == [None, b"old", b"new", b"new"]

    def test_scopes_are_apart(self) -> None:
        self._commit(None, b"1", {"a": b"ours"})
        cache, other = self.make_cache(), secrets.token_hex(16)
        assert cache.commit(other, expected=None, index=b"2", add=[], keep=[])
        cache.remember(other, ["revoked/theirs@"])
        assert self._read(INDEX, "a") == [b"1", b"ours"]
        assert not cache.revocations(self.scope)

    def test_writers_that_race_lose_no_commit(self) -> None:
        def increment(_: int) -> None:
            while True:
                [seen] = self._read(INDEX)
                if self._commit(seen, b"%d" % (int(seen or 0) + 1), {}):
                    return

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(increment, range(20)))
        assert self._read(INDEX) == [b"20"]

    def test_revocations_of_any_text_only_accumulate(self) -> None:
        keys = [f"revoked/agent/旅 %20\n{n}@sha256:0" for n in range(20)]
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda key: self.make_cache().remember(self.scope, [key]), keys))
        self.make_cache().remember(self.scope, [])
        self._commit(None, b"1", {})
        assert set(self.make_cache().revocations(self.scope)) == set(keys)

    def _read(self, *names: str) -> list[bytes | None]:
        return list(self.make_cache().read(self.scope, iter(names)))

    def _commit(
        self, expected: bytes | None, index: bytes, add: Mapping[str, bytes], *keep: str
    ) -> bool:
        return self.make_cache().commit(
            self.scope, expected=expected, index=index, add=iter(add.items()), keep={*add, *keep}
        )
