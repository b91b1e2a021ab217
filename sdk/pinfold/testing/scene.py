"""A tenant whose routes and callers a test of a gateway sets, one revision at a time."""

import asyncio
import time
from collections.abc import Mapping
from typing import Any

from pinfold.formats import records
from pinfold.formats.entries import RouteSpec, Tool
from pinfold.formats.plan import Gateway, Plan
from pinfold.formats.policy import Policy
from pinfold.formats.records import BackendRecord, CallerRecord, GatewayRecord, Revocation
from pinfold.formats.served import own_gateway
from pinfold.formats.tokens import new_token, token_hash
from pinfold.testing.publisher import Publisher
from pinfold.testing.records import backend_record

PATIENCE = 60


def tool(name: str, *scopes: str) -> Tool:
    return Tool({"name": name, "inputSchema": {"type": "object"}}, scopes)


class Scene:
    """A tenant with one gateway, whose token is the publisher's. Each step is a revision."""

    def __init__(self, upstream: str = "http://127.0.0.1:9000/mcp") -> None:
        self.upstream = upstream
        self.publisher = Publisher()
        self.select({})
        self.put({records.POLICY: Policy(networks=("127.0.0.0/8",))})
        self.token = self.add_caller()

    def put(self, changes: Mapping[str, Any]) -> bytes:
        return self.publisher.publish(gateway=changes)

    def select(self, selector: dict[str, str]) -> None:
        own = records.own_gateway_key(token_hash(self.publisher.token))
        self.put({own: GatewayRecord("main", "http://127.0.0.1", selector)})

    def add_caller(self, **fields: Any) -> str:
        token = new_token(self.publisher.tenant)
        caller = CallerRecord(hash=token_hash(token), name="agent", **fields)
        self.put({records.caller_key(caller.hash): caller})
        return token

    def route(self, ref: str, **fields: Any) -> dict[str, BackendRecord]:
        """The change that adds a route. `fields` are those of its record and of its spec."""
        name, _, version = ref.partition("@")
        state = {k: fields.pop(k) for k in fields.keys() & BackendRecord.__struct_fields__}
        spec = RouteSpec(**{"upstream": self.upstream, "tools": (tool("read"),), **fields})
        return {records.route_key(name, version): backend_record(name, spec, version, **state)}

    def add_route(self, ref: str, **fields: Any) -> BackendRecord:
        change = self.route(ref, **fields)
        self.put(change)
        return change.popitem()[1]

    def revoke(self, revocation: Revocation) -> None:
        """It leaves the revoked record in the view, as a restored database would."""
        self.put({revocation.key: revocation})

    def plan(self) -> Plan:
        snapshot = self.publisher.snapshot
        return Plan(snapshot, own_gateway(snapshot, token_hash(self.publisher.token)), time.time())

    async def converge(self, gateway: Gateway) -> Mapping[str, str]:
        refused = await gateway.apply(self.plan())
        deadline = time.monotonic() + PATIENCE
        while drift := await gateway.drift():
            assert time.monotonic() < deadline, drift
            await asyncio.sleep(0.01)
        return refused
