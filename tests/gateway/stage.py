"""What the tests of `gateway run` and of its adapters share."""

from contextlib import asynccontextmanager

import aiohttp
import msgspec
from aiohttp import web

from pinfold.formats.api import Report
from pinfold.formats.mcp import CAPABILITIES_META, REVISION_META, STATELESS_REVISION
from pinfold_reconciler.gateway.embedded import run_gateway
from tests.support import eventually_async, free_port
from tests.support.loopback import serving


class Registry:
    """A scene's snapshots on a port of their own, and the reports that gateways send there."""

    def __init__(self, scene, cache_dir):
        self.scene, self.cache_dir = scene, cache_dir
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.reports = []

    @property
    def revision(self):
        return self.scene.publisher.snapshot.head.revision

    @asynccontextmanager
    async def up(self):
        routes = [web.post("/v1/sync", self.scene.publisher.handle_sync)]
        async with serving(*routes, web.post("/v1/reports", self._report), port=self.port):
            yield self

    def gateway(self, **options):
        publisher = self.scene.publisher
        return run_gateway(
            urls=[self.url],
            token=publisher.token,
            trust_root=publisher.trust_root,
            cache_dir=self.cache_dir,
            **{"port": 0} | options,
        )

    async def reported(self, check=lambda report: report.error is None):
        """The last report, once it is of the present revision and passes the check."""
        return await eventually_async(
            lambda: next(
                (r for r in self.reports[-1:] if r.revision == self.revision and check(r)), None
            )
        )

    async def _report(self, request):
        assert request.headers["Authorization"] == f"Bearer {self.scene.publisher.token}"
        report = msgspec.json.decode(await request.read(), type=Report)
        self.reports.append(report)
        return web.Response(status=204)


async def call_tool(url, token, route, tool="read", **headers):
    """The HTTP status, and whether the tool ran."""
    meta = {REVISION_META: STATELESS_REVISION, CAPABILITIES_META: {}}
    params = {"name": tool, "arguments": {}, "_meta": meta}
    headers |= {
        "Accept": "application/json, text/event-stream",
        "MCP-Protocol-Version": STATELESS_REVISION,
        "Mcp-Method": "tools/call",
        "Mcp-Name": tool,
    }
    if token:
        headers["Authorization"] = f"Bearer {token}"
    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    target = f"{url}/mcp/{route}"
    async with aiohttp.request("POST", target, json=message, headers=headers) as response:
        return response.status, '"result"' in await response.text()
