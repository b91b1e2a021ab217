"""A proxy that follows real signed snapshots, and the means to call it."""

import json
from contextlib import asynccontextmanager
from typing import NamedTuple

import httpx2
import msgspec
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from prometheus_client.parser import text_string_to_metric_families
from yarl import URL

from pinfold.formats import records
from pinfold.formats.cards import read_card
from pinfold.formats.entries import RouteSpec, Tool, entry_digest
from pinfold.formats.mcp import CAPABILITIES_META, REVISION_META, STATELESS_REVISION, EventParser
from pinfold.formats.policy import Policy
from pinfold.formats.records import (
    CallerRecord,
    CardRecord,
    GatewayRecord,
    Revocation,
)
from pinfold.formats.tokens import new_token, token_hash
from pinfold.testing.records import backend_record
from pinfold_reconciler.gateway.builtin import Proxy
from tests.support.mcp_servers import ECHO, GET_BOOKING, WAIT

LOOPBACK = Policy(networks=("127.0.0.0/8",))
TOOLS = (Tool(ECHO), Tool(GET_BOOKING), Tool(WAIT))
HEADERS = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}


def rpc(method, params=None, id=1):
    message = {"jsonrpc": "2.0", "method": method, "params": params or {}}
    return message if id is None else message | {"id": id}


def call(name="echo", arguments=None, id=1):
    arguments = {"text": "hi"} if arguments is None and name == "echo" else arguments or {}
    return rpc("tools/call", {"name": name, "arguments": arguments}, id)


def initialize(revision="2025-11-25", **capabilities):
    client = {"name": "test", "version": "1"}
    params = {"protocolVersion": revision, "capabilities": capabilities, "clientInfo": client}
    return rpc("initialize", params, id=0)


def stateless(message, **capabilities):
    """The message and its headers in the newest revision."""
    meta = {REVISION_META: STATELESS_REVISION, CAPABILITIES_META: capabilities}
    headers = {"MCP-Protocol-Version": STATELESS_REVISION, "Mcp-Method": message["method"]}
    if name := message["params"].get("name"):
        headers["Mcp-Name"] = name
    return message | {"params": message["params"] | {"_meta": meta}}, headers


def backend(name, upstream, version="1", *, suspended=(), drains_until=None, **options):
    spec = RouteSpec(upstream=upstream, **{"tools": TOOLS} | options)
    return backend_record(name, spec, version, suspended=suspended, drains_until=drains_until)


class Reply(NamedTuple):
    status: int
    headers: dict
    body: bytes

    @property
    def events(self):
        return list(EventParser(len(self.body)).feed(self.body))

    @property
    def messages(self):
        if self.headers.get("Content-Type") == "text/event-stream":
            return [json.loads(event.data) for event in self.events if event.is_message]
        return [json.loads(self.body)] if self.body else []

    @property
    def result(self):
        return self.messages[-1]["result"]

    @property
    def error(self):
        return self.messages[-1]["error"]

    @property
    def reason(self):
        """Why the gateway refused, or None."""
        error = self.messages[-1].get("error", {}) if self.messages else {}
        return (error.get("data") or {}).get("reason")

    @property
    def text(self):
        return f"{list(self.headers.items())} {self.body.decode()}"


async def finish(response):
    return Reply(response.status, response.headers, await response.read())


class Rig:
    def __init__(self, publisher, follower, outbound, http, folder):
        self.publisher, self.follower, self.outbound, self.http = (
            publisher,
            follower,
            outbound,
            http,
        )
        self.folder = folder
        self.deny_file = folder / "deny.yaml"
        self.proxy = self.token = None

    def replica(self, **options):
        defaults = {"token": self.publisher.token, "deny_file": self.deny_file}
        return Proxy(
            self.follower,
            self.outbound,
            host="127.0.0.1",
            port=0,
            cache_dir=self.folder,
            **defaults | options,
        )

    async def publish(self, gateway=None, runtime=None):
        await self.follower.offer(self.publisher.publish(runtime, gateway))
        assert await self.follower.reach(self.publisher.snapshot.head.revision, 60)

    async def register(self, policy=LOOPBACK, url=None, **selector):
        record = GatewayRecord("main", url or self.proxy.url, selector)
        own = records.own_gateway_key(token_hash(self.publisher.token))
        await self.publish({own: record, records.POLICY: policy})

    async def add_caller(self, name="agent", token=None, **options):
        token = token or new_token("test")
        record = CallerRecord(hash=token_hash(token), name=name, **options)
        await self.publish({records.caller_key(record.hash): record})
        return token

    async def add_route(self, name, upstream, version="1", **options):
        record = backend(name, upstream, version, **options)
        await self.publish({records.route_key(name, version): record})
        return record

    async def revoke_route(self, route):
        revocation = Revocation(
            kind="route", name=route.name, version=route.version, digest=route.digest
        )
        key = records.route_key(route.name, route.version)
        await self.publish({key: None, revocation.key: revocation})

    async def revoke_token(self, token):
        revocation = Revocation(kind="token", name=token_hash(token))
        await self.publish({records.caller_key(revocation.name): None, revocation.key: revocation})

    def open(self, path, message=None, headers=None, *, method="POST", token=None, via=None):
        """An awaitable response, or a context manager of one. A header set to None is left out."""
        headers = HEADERS | {"Authorization": f"Bearer {token or self.token}"} | (headers or {})
        return self.http.request(
            method,
            URL((via or self.proxy).url + path, encoded=True),
            data=json.dumps(message).encode() if isinstance(message, dict | list) else message,
            headers={name: value for name, value in headers.items() if value is not None},
            allow_redirects=False,
        )

    async def send(self, *args, **options):
        async with self.open(*args, **options) as response:
            return await finish(response)

    async def metric(self, name, **labels):
        text = (await self.send("/metrics", method="GET")).body.decode()
        samples = [s for family in text_string_to_metric_families(text) for s in family.samples]
        return sum(s.value for s in samples if s.name == name and s.labels == labels)

    async def count(self, protocol, outcome):
        name = "pinfold_gateway_requests_total"
        return await self.metric(name, protocol=protocol, outcome=outcome)

    async def add_agent(self, document, upstream, name="trips"):
        """Approves the card and a route that carries it."""
        card = read_card(document)
        record = CardRecord(
            kind="agent",
            name=card.name,
            version=card.version,
            card_version=card.version,
            digest=entry_digest("agent", card.name, card.version, card.fingerprint),
            fingerprint=card.fingerprint,
            signers=(),
            skills=card.skills,
            tags=card.tags,
            card=msgspec.Raw(msgspec.json.encode(document)),
        )
        await self.publish(runtime={records.card_key(card.name, card.version): record})
        await self.add_route(name, upstream, protocol="a2a", agent=card.name, tools=())
        return record

    async def begin_session(self, path, **options):
        """The headers that continue it."""
        reply = await self.send(path, initialize(), **options)
        session = {
            "Mcp-Session-Id": reply.headers["Mcp-Session-Id"],
            "MCP-Protocol-Version": reply.result["protocolVersion"],
        }
        await self.send(path, rpc("notifications/initialized", id=None), session, **options)
        return session

    @asynccontextmanager
    async def client(self, path, token=None, **options):
        """The official Python client."""
        headers = {"Authorization": f"Bearer {token or self.token}"}
        async with (
            httpx2.AsyncClient(headers=headers, timeout=60, verify=False) as http,
            Client(streamable_http_client(self.proxy.url + path, http_client=http), **options) as c,
        ):
            yield c
