"""Real signed snapshots from memory, with no database behind them."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any

import msgspec
from aiohttp import web
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from msgspec.structs import replace

from pinfold.errors import PinfoldError, TokenRefusedError
from pinfold.formats import problems
from pinfold.formats.builder import first_root, next_head, next_root
from pinfold.formats.envelope import Envelope
from pinfold.formats.snapshot import ALL_VIEWS, Head, Poll, Root, Snapshot, Update, fingerprint
from pinfold.formats.source import Source
from pinfold.formats.tokens import new_token
from pinfold.formats.views import View

# A record for each key: anything that msgspec encodes, or its bytes, or None to remove it.
Records = Mapping[str, Any]


class Publisher:
    """Signs whatever records it is given, as a registry would, and answers polls for them."""

    def __init__(self, tenant: str = "test", *, clock: Callable[[], float] = time.time) -> None:
        self.tenant = tenant
        self.clock = clock
        self.token = new_token(tenant)
        self.refused: set[str] = set()  # `serve` accepts every other token
        self.polls: list[Poll] = []  # those that `serve` received
        self.root_key = Ed25519PrivateKey.generate()
        self.online_key = Ed25519PrivateKey.generate()
        self.roots: tuple[Envelope, ...] = (first_root(self.root_key, self.online_key),)
        self.trust_root = fingerprint(self.roots[0])
        self.source = Source(self._next(None, {name: View() for name in ALL_VIEWS}))
        self._listeners: set[Callable[[], object]] = set()

    @property
    def snapshot(self) -> Snapshot:
        return self.source.snapshot

    def publish(self, runtime: Records | None = None, gateway: Records | None = None) -> bytes:
        """Make the next revision, and return the event that a bus would carry for it."""
        old = self.snapshot
        changes = {"runtime": runtime or {}, "gateway": gateway or {}}
        views = {name: view.apply(_bodies(changes[name])) for name, view in old.views.items()}
        self._advance(self._next(old.head, views))
        return self.source.answer(Poll(ALL_VIEWS, old.envelope, len(old.roots)))

    def rotate(self, *, root: bool = False, restore: Snapshot | None = None) -> None:
        """Replace the online key, and the root key too. `restore` starts a new epoch from there."""
        root_key = Ed25519PrivateKey.generate() if root else None
        self.online_key = Ed25519PrivateKey.generate()
        latest = next_root(
            self.roots,
            self.root_key,
            new_root_key=root_key,
            new_online_key=self.online_key,
            new_epoch=restore is not None,
        )
        self.roots += (latest,)
        self.root_key = root_key or self.root_key
        if restore:
            self._advance(self._next(restore.head, restore.views))
        else:
            self._advance(self._signed_afresh())

    def answer(self, poll: Poll) -> bytes:
        self.source = self.source.advanced(self._signed_afresh())
        answer = self.source.answer(poll)
        if poll.at is None:
            return answer
        past = Update.parse(answer)  # the key that signed it then may have been retired since
        head = Envelope.seal(past.head.claims(Head), self.online_key)
        return msgspec.json.encode(replace(past, head=head))

    @asynccontextmanager
    async def serve(self, port: int = 0) -> AsyncIterator[str]:
        """Serve `POST /v1/sync` on loopback, and yield the URL. Leaving cuts every connection."""
        app = web.Application()
        app.router.add_post("/v1/sync", self.handle_sync)
        runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.001)
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", port).start()
            yield f"http://127.0.0.1:{runner.addresses[0][1]}"
        finally:
            await runner.cleanup()

    async def handle_sync(self, request: web.Request) -> web.Response:
        poll = msgspec.json.decode(await request.read(), type=Poll)
        self.polls.append(poll)
        try:
            if request.headers["Authorization"].removeprefix("Bearer ") in self.refused:
                raise TokenRefusedError("the token is unknown, expired or revoked")
            await self._news(poll)
            return web.Response(body=self.answer(poll), content_type="application/json")
        except PinfoldError as error:
            problem = problems.to_problem(error)
            body = msgspec.json.encode(problem)
            return web.Response(status=problem.status, body=body, content_type=problems.MEDIA_TYPE)

    async def _news(self, poll: Poll) -> None:
        loop, changed = asyncio.get_running_loop(), asyncio.Event()

        def listener() -> None:
            loop.call_soon_threadsafe(changed.set)

        self._listeners.add(listener)
        try:
            if not self.source.has_news(poll):
                with suppress(TimeoutError):
                    await asyncio.wait_for(changed.wait(), poll.wait)
        finally:
            self._listeners.discard(listener)

    def _advance(self, snapshot: Snapshot) -> None:
        self.source = self.source.advanced(snapshot)
        for listener in list(self._listeners):
            listener()

    def _next(self, previous: Head | None, views: Mapping[str, View]) -> Snapshot:
        hashes = {name: view.hash for name, view in views.items()}
        head = next_head(self.roots[-1].claims(Root), self.tenant, previous, hashes, self.clock())
        return Snapshot(self.roots, Envelope.seal(head, self.online_key), views)

    def _signed_afresh(self) -> Snapshot:
        head = replace(self.snapshot.head, issued_at=self.clock())
        return Snapshot(self.roots, Envelope.seal(head, self.online_key), self.snapshot.views)


def _bodies(records: Records) -> dict[str, bytes | None]:
    return {
        key: record if record is None or isinstance(record, bytes) else msgspec.json.encode(record)
        for key, record in records.items()
    }
