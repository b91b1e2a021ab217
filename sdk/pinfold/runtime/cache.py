"""Where snapshots outlast a process: the seam, and its implementation on disk."""

import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Protocol
from urllib.parse import quote, unquote

from pinfold.errors import InvalidInputError
from pinfold.formats.limits import UPDATE_BYTES
from pinfold.runtime.disk import append_durably, replace_file, sync_folder, write_atomically

INDEX = "index"
LOCK_TIMEOUT = 10


class SnapshotCache(Protocol):
    """Storage that processes share. It is not trusted: whatever is read from it is verified.

    A scope holds named blobs, one of which is the "index", and a set of revocations. Scopes and
    names consist of ASCII letters, digits and `-`. The methods may block, are called from
    several threads, and report a failure by raising.
    """

    def names(self, scope: str) -> Collection[str]:
        """The names of the blobs that are stored."""

    def read(self, scope: str, names: Iterable[str]) -> Iterable[bytes | None]:
        """Each blob in turn, or None for one that is not stored."""

    def commit(
        self,
        scope: str,
        *,
        expected: bytes | None,
        index: bytes,
        add: Iterable[tuple[str, bytes]],
        keep: Collection[str],
    ) -> bool:
        """If the index is still `expected`: store `add`, replace the index, drop all but `keep`.

        Otherwise change nothing and return False. Nobody may ever read part of a blob, or the
        new index before its blobs.
        """

    def remember(self, scope: str, revocations: Collection[str]) -> None:
        """Add to the set, durably. Nothing is ever taken out of it."""

    def revocations(self, scope: str) -> Collection[str]:
        """All that was ever remembered."""


class DiskCache:
    """Private files under `directory`: by default PINFOLD_CACHE_DIR, or the platform's folder."""

    def __init__(self, directory: str | os.PathLike[str] | None = None) -> None:
        chosen = directory or os.environ.get("PINFOLD_CACHE_DIR")
        if "://" in str(chosen):  # which may hold a password, so it is not repeated
            raise InvalidInputError("a cache is a folder, not a URL: for Redis, give a RedisCache")
        if not chosen:
            from platformdirs import user_cache_dir

            chosen = user_cache_dir("pinfold", appauthor=False)
        self.directory = Path(os.path.expanduser(chosen)).absolute()  # noqa: PTH111 (never raises)

    def names(self, scope: str) -> set[str]:
        try:
            return set(os.listdir(self._blobs(scope)))  # noqa: PTH208 (Paths are slow to make)
        except FileNotFoundError:
            return set()

    def read(self, scope: str, names: Iterable[str]) -> Iterator[bytes | None]:
        blobs = self._blobs(scope)
        return (_read(blobs / name) for name in names)

    def commit(
        self,
        scope: str,
        *,
        expected: bytes | None,
        index: bytes,
        add: Iterable[tuple[str, bytes]],
        keep: Collection[str],
    ) -> bool:
        from filelock import FileLock  # slow to import, and a start only reads

        blobs = self._make(scope)
        with FileLock(blobs.with_name("lock"), timeout=LOCK_TIMEOUT, mode=0o600):
            if _read(blobs / INDEX) != expected:
                return False
            for name, data in add:
                replace_file(blobs / name, data)
            sync_folder(blobs)
            write_atomically(blobs / INDEX, index)
            for name in self.names(scope).difference(keep, [INDEX]):
                with suppress(OSError):  # the next commit tries again
                    (blobs / name).unlink()
        return True

    def remember(self, scope: str, revocations: Collection[str]) -> None:
        # Appending needs no lock, so a writer that is stuck cannot hold up a revocation.
        # The leading newline ends whatever line a crash or a full disk cut short.
        path = self._make(scope).with_name("revocations")
        append_durably(path, "".join(f"\n{quote(key, '/@:')}" for key in revocations).encode())

    def revocations(self, scope: str) -> set[str]:
        lines = _read(self._blobs(scope).with_name("revocations")) or b""
        return set(map(unquote, lines.split()))

    def _blobs(self, scope: str) -> Path:
        return self.directory / scope / "blobs"

    def _make(self, scope: str) -> Path:
        blobs = self._blobs(scope)
        for folder in (self.directory, blobs.parent, blobs):
            folder.mkdir(0o700, parents=True, exist_ok=True)
        return blobs


def _read(path: Path) -> bytes | None:
    try:
        with path.open("rb", buffering=0) as file:
            return file.read(min(os.fstat(file.fileno()).st_size, UPDATE_BYTES))
    except FileNotFoundError:
        return None
