"""The production set-up, with a link that can fail between each two of its parts."""

import asyncio
from contextlib import AsyncExitStack, asynccontextmanager

from tests.chaos.faults import LINKS
from tests.chaos.links import Link
from tests.support import free_port
from tests.support.deployments import (
    PINFOLD,
    Gateway,
    Service,
    Tenant,
    read_env,
    run_pinfold,
    start_together,
)
from tests.support.mcp_servers import McpServer
from tests.support.servers import Nats, Postgres


class Rig(Tenant):
    """`parts` and `links` have the names that faults use. `api` goes round the links."""

    def __init__(self, stack, program):
        self._stack, self._program = stack, program
        self.parts, self.links = {}, {}
        self._harmed = set()

    @classmethod
    @asynccontextmanager
    async def running(cls, program=PINFOLD):
        async with AsyncExitStack() as stack:
            rig = cls(stack, program)
            await rig._start()
            yield rig

    @property
    def gateways(self):
        return {name: part for name, part in self.parts.items() if isinstance(part, Gateway)}

    @property
    def url(self):
        """The registry, as writers and agents reach it."""
        return f"http://127.0.0.1:{self.links['clients-registry'].port}"

    async def inflict(self, fault):
        if fault.target in self.links:
            getattr(self.links[fault.target], fault.kind)()
        else:
            self._harmed.add(fault.target)
            await asyncio.to_thread(getattr(self.parts[fault.target], fault.kind))

    async def heal(self, fault):
        if fault.target in self.links:
            self.links[fault.target].mend()
            return
        part = self.parts[fault.target]
        part.thaw()
        # Only a gateway can be ready while other faults last.
        await asyncio.to_thread(part.start, wait=fault.target in self.gateways)
        self._harmed.remove(fault.target)

    def revive(self):
        """Restarts the parts that ended by themselves, and returns their last words."""
        dead = {n: p for n, p in self.parts.items() if not p.running and n not in self._harmed}
        words = [f"{name} ended: {part.output[-1500:]}" for name, part in dead.items()]
        for part in dead.values():
            part.start(wait=False)
        return words

    def tracebacks(self):
        lines = ((n, line) for n, part in self.parts.items() for line in part.output.splitlines())
        return [f"{name} logged {line}" for name, line in lines if "Traceback" in line]

    async def _start(self):
        self.upstream = self._stack.enter_context(McpServer(json_response=True))
        postgres = self._add("postgres", await asyncio.to_thread(Postgres))
        nats = self._add("nats", Nats())
        ports = {"postgres": postgres.port, "nats": nats.port, "registry": free_port()}
        for name in LINKS:
            link = Link(ports[name.partition("-")[2]])
            self.links[name] = await self._stack.enter_async_context(link)
        await asyncio.to_thread(self._set_up, postgres, nats, ports["registry"])

    def _set_up(self, postgres, nats, port):
        start_together([postgres, nats])

        def through(link, url, server):
            return url.replace(f":{server}", f":{self.links[link].port}")

        def settings(name):
            database = through(f"{name}-postgres", postgres.url(), postgres.port)
            return {"PINFOLD_DATABASE_URL": database, "PINFOLD_KEY_DIR": str(nats.folder / "keys")}

        url, out = f"http://127.0.0.1:{port}", nats.folder / "out"
        init = ("init", "--tenant", "acme", "--out", out, "--url", url)
        run_pinfold(*init, "--allow-network", "127.0.0.0/8", env=settings("registry"))
        self.admin = read_env(out / "admin.env")
        bus = {"PINFOLD_NATS_URL": through("reconciler-nats", nats.url, nats.port)}
        self._add("registry", Service("serve", env=settings("registry"), port=port))
        self._add("reconciler", Service("reconcile", env=settings("reconciler") | bus))
        start_together(self.parts.values())

        ports = [free_port(), free_port()]
        gateway = self.new_gateway("main", f"http://127.0.0.1:{ports[0]}") | {
            "PINFOLD_URL": through("gateways-registry", url, port),
            "PINFOLD_NATS_URL": through("gateways-nats", nats.url, nats.port),
        }
        for number, own_port in enumerate(ports):
            self._add(f"gateway-{number}", Gateway(gateway, port=own_port))
        _ = self.key, self.approver, self.runtime  # made now, while nothing fails
        start_together(self.parts.values())

    def _add(self, name, part):
        if isinstance(part, Service):
            part.command[: len(PINFOLD)] = self._program
        self._stack.callback(part.close)
        self.parts[name] = part
        return part
