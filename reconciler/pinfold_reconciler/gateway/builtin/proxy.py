"""The gateway's HTTP server: its paths, its start and its stop."""

import asyncio
import time
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Self

from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from yarl import URL

from pinfold.formats.limits import KIB
from pinfold.formats.mcp import REFUSAL_HEADER
from pinfold.formats.snapshot import Snapshot
from pinfold.formats.tokens import token_hash
from pinfold.runtime.following.follower import Follower
from pinfold.runtime.waiting import running
from pinfold_reconciler.gateway.builtin.calls import Calls
from pinfold_reconciler.gateway.builtin.core import oauth
from pinfold_reconciler.gateway.builtin.core.decision import parse_target
from pinfold_reconciler.gateway.builtin.core.refusals import Reason, Refusal
from pinfold_reconciler.gateway.builtin.core.seals import Seals
from pinfold_reconciler.gateway.builtin.core.verdicts import check_http_method, trace_id
from pinfold_reconciler.gateway.builtin.deny_file import DenyFile
from pinfold_reconciler.gateway.builtin.mirror import Mirror
from pinfold_reconciler.gateway.builtin.telemetry import Telemetry, Visit, server_log
from pinfold_reconciler.gateway.builtin.warden import Warden
from pinfold_registry.outbound.client import Outbound
from pinfold_registry.outbound.jwts import JwtVerifier

REVIEW_SECONDS = 1  # tokens expire and routes drain by the clock, with no snapshot to say so


class Proxy:
    """Serves while it is entered. On leaving, calls under way get `grace` seconds to finish."""

    def __init__(
        self,
        follower: Follower,
        outbound: Outbound,
        *,
        token: str,
        host: str,
        port: int,
        cache_dir: Path | None,
        deny_file: Path | None = None,
        grace: float = 20,
    ) -> None:
        self.host, self.port = host, port
        self._follower, self._grace = follower, grace
        self._deny_file = DenyFile(deny_file) if deny_file else None
        self._jwts = JwtVerifier(outbound, cache_dir)
        self._warden = Warden(follower, token_hash(token))
        self._calls = Calls(follower, outbound, self._warden, Seals(token), self._jwts)
        self._mirror = Mirror(self._warden, self._jwts)
        self._telemetry = Telemetry(lambda: len(self._warden.relays))

    @property
    def url(self) -> str:
        return str(URL.build(scheme="http", host=self.host, port=self.port))

    @property
    def error(self) -> str | None:
        """Why the deny file's latest content is not in force."""
        return self._deny_file.error if self._deny_file else None

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            stack.push_async_callback(self._jwts.close)
            if self._deny_file:
                self._warden.deny(denials := await self._deny_file.read())
                watching = self._deny_file.watch(denials, self._warden.deny)
                await stack.enter_async_context(running(watching))
            await stack.enter_async_context(running(self._keep_time()))
            self._follower.subscribe(self._advance)
            server = web.Server(
                self._handle,
                handler_cancellation=True,  # hanging up is how the newest MCP cancels a call
                access_log=None,
                logger=server_log,
                keepalive_timeout=620,  # past that of any load balancer in front
                auto_decompress=False,
                max_field_size=20 * KIB,  # for a JWT that lists many groups
            )
            runner = web.ServerRunner(server, shutdown_timeout=self._grace + 2)
            await runner.setup()
            stack.push_async_callback(self._drain, runner)
            await web.TCPSite(runner, self.host, self.port, backlog=1024).start()
            self.port = runner.addresses[0][1]
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self._stack.aclose()

    async def _drain(self, runner: web.ServerRunner) -> None:
        self._mirror.close()
        self._warden.dismiss(calls=False)
        loop = asyncio.get_running_loop()
        deadline = loop.call_later(self._grace, lambda: self._warden.dismiss(calls=True))
        await runner.cleanup()
        deadline.cancel()

    def _advance(self, snapshot: Snapshot) -> None:
        self._warden.review()
        self._mirror.advance(snapshot)

    async def _keep_time(self) -> None:
        while True:
            await asyncio.sleep(REVIEW_SECONDS)
            self._warden.review()
            self._calls.rates.forget_idle(time.monotonic())

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        path = request.rel_url.raw_path
        target = parse_target(path)
        if target is None and path != "/v1/sync":
            try:
                return self._serve_anyone(request.method, path)
            except Refusal as refusal:
                return _respond(refusal)
        visit = Visit(time.monotonic(), "sync", trace_id=trace_id(request.headers))
        try:
            if target is None:
                return await self._mirror.serve(request, visit)
            visit.protocol, visit.route = target.protocol, target.ref
            return await self._calls.serve(request, target, visit)
        except Refusal as refusal:
            visit.refused(refusal)
            return _respond(refusal)
        except ConnectionError:  # the caller hung up
            return web.Response(status=visit.status)
        except Exception:
            visit.status, visit.outcome = 500, "crashed"
            raise
        finally:
            self._telemetry.record(visit)

    def _serve_anyone(self, method: str, path: str) -> web.Response:
        if path in ("/healthz", "/readyz", "/metrics"):
            check_http_method(method, "GET", "HEAD")
            if path == "/metrics":
                headers = {"Content-Type": CONTENT_TYPE_PLAIN_0_0_4}
                return web.Response(body=self._telemetry.exposition(), headers=headers)
            if path == "/readyz":
                _ = self._warden.rules().gateway  # refuses unless we could serve
            return web.json_response({"status": "ok"})
        resource = path.removeprefix(oauth.METADATA_PATH)
        target = parse_target(resource)
        if resource != path and (target or not resource):
            check_http_method(method, "GET", "HEAD")
            return web.json_response(oauth.metadata(self._warden.rules(), target))
        raise Refusal(Reason.unknown_path, "routes are served at /mcp/NAME and /a2a/NAME")


def _respond(refusal: Refusal) -> web.Response:
    return web.Response(
        status=refusal.status,
        body=refusal.encode(),
        content_type="application/json",
        headers=refusal.headers | {REFUSAL_HEADER: "1"},
    )
