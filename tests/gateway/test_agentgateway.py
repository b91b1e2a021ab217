"""agentgateway's program does not run here. Its file is checked against its schema, and loaded by
a model that follows its source: a YAML parser, a CEL evaluator, and its unsafe defaults."""

import json
import re
import time
from datetime import UTC, datetime
from pathlib import Path

import cel
import jsonschema_rs
import pytest
import trustme
from aiohttp import web
from ruamel.yaml import YAML

from pinfold.formats import records
from pinfold.formats.entries import BearerAuth, HeaderAuth, OAuthAuth, Tool
from pinfold.formats.policy import Policy
from pinfold.formats.tokens import token_hash
from pinfold.testing import GatewaySuite
from pinfold.testing.scene import tool
from pinfold_reconciler.gateway.agentgateway import Agentgateway
from tests.support.loopback import serving

INTERNAL = "https://mcp.corp.example"


class Model:
    def __init__(self, file, schema):
        self.file, self.schema = file, schema
        self.watching = True
        self.config = {"routes": []}

    def load(self):
        text = self.file.read_text()
        assert "$" not in text, "it would be expanded from the environment"
        config = YAML(typ="safe", pure=True).load(text)
        self.schema.validate(config)
        for route in config["routes"]:
            for policy in ("authorization", "mcpAuthorization"):
                for expression in rules(route, policy):
                    cel.compile(expression)
            for target in route["backends"][0].get("mcp", {}).get("targets", ()):
                assert re.fullmatch("[a-z0-9]+([-.][a-z0-9]+)*", target["name"])
        self.config = config

    async def dump(self, request):
        if self.watching:
            self.load()
        routes = {f"gateway/pinfold/default/{r['name']}": dumped(r) for r in self.config["routes"]}
        return web.json_response(
            {"binds": [{"listeners": {"gateway/pinfold": {"routes": routes}}}]}
        )

    def route(self, name):
        wanted = {"path": {"exact": f"/mcp/{name}"}}
        return next((r for r in self.config["routes"] if wanted in r["matches"]), None)

    def target(self, name):
        return self.route(name)["backends"][0]["mcp"]["targets"][0]

    def allows(self, token, name, *, headers=None, at=None, **mcp):
        authentication = self.config["gateways"]["pinfold"]["apiKey"]
        keys = {key["keyHash"]: key["metadata"] for key in authentication["keys"]}
        known = token_hash(token) in keys
        if not known and (token or authentication.get("mode") == "strict"):
            return False
        request = {
            "headers": headers or {},
            "startTime": datetime.fromtimestamp(at or time.time(), UTC),
        }
        context = {"request": request, "mcp": mcp, "apiKey": keys.get(token_hash(token))}
        route = self.route(name)
        return route is not None and all(
            not rules(route, policy) or any(holds(rule, context) for rule in rules(route, policy))
            for policy in ("authorization", "mcpAuthorization")
        )


def rules(route, policy):
    return [rule["allow"] for rule in route["policies"].get(policy, {}).get("rules", ())]


def holds(expression, context):
    try:
        return cel.evaluate(expression, context) is True
    except (KeyError, TypeError, ValueError, RuntimeError):
        return False


def attached(path):
    """The content of a file that strangers cannot read, or None once it is gone."""
    file = Path(path)
    assert not file.exists() or file.stat().st_mode & 0o007 == 0
    return file.read_text() if file.exists() else None


def dumped(route):
    backend = {"backend": "/backend0", "weight": 1}
    if allow := rules(route, "mcpAuthorization"):
        backend["inlinePolicies"] = [{"mcpAuthorization": {"rules": {"allow": allow}}}]
    return {"name": route["name"], "namespace": "default", "backends": [backend]}


@pytest.fixture(scope="module")
def upstream():
    return "http://127.0.0.1:9000/mcp"  # nothing here connects to it


@pytest.fixture(scope="module")
def schema(test_data):
    return jsonschema_rs.validator_for(
        json.loads((test_data / "agentgateway" / "config.json").read_text())
    )


@pytest.fixture
def model(tmp_path, schema):
    return Model(tmp_path / "$HOME" / "config.json", schema)


@pytest.fixture
async def gateway(model):
    async with serving(web.get("/config_dump", model.dump)) as url:
        yield Agentgateway(model.file, url, "http://127.0.0.1:8701", 3000)


@pytest.fixture
def call(model):
    async def call(token, route, tool):
        return model.allows(token, route, tool={"name": tool, "target": "upstream"})

    return call


@pytest.fixture
def internal(scene, monkeypatch):
    monkeypatch.setenv("PINFOLD_SECRET_TEST__KEY", "planted-$ecret")
    policy = Policy(
        networks=("127.0.0.0/8",), dns_suffixes=("corp.example",), secrets={"key": (INTERNAL,)}
    )
    scene.put({records.POLICY: policy})


class TestAgentgateway(GatewaySuite):
    @pytest.fixture
    def tamper(self, model):
        async def tamper():
            model.file.write_text(model.file.read_text().replace("read", "write"))

        return tamper


class Forgetful(Agentgateway):
    async def apply(self, plan):
        self.first = getattr(self, "first", plan)
        return await super().apply(self.first)


async def test_the_suite_fails_a_gateway_that_keeps_old_routes(scene, gateway, call):
    gateway.__class__ = Forgetful
    suite = GatewaySuite()
    with pytest.raises(AssertionError):
        await suite.test_routes_that_are_removed_revoked_or_not_selected_stop(scene, gateway, call)


async def test_any_drift_removes_the_tool_and_no_tools_is_not_all_tools(scene, gateway, call):
    scene.add_route("a@1", tools=(tool("read"), tool("write")), reworded=("write",))
    scene.add_route("b@1", reworded=("read",))
    await scene.converge(gateway)
    assert await call(scene.token, "a", "read")
    assert not await call(scene.token, "a", "write")
    assert not await call(scene.token, "b", "read")
    assert not await call(scene.token, "b", "anything")


async def test_dollars_stay_text(scene, gateway, model, call):
    scene.add_route("a@1", upstream=f"{scene.upstream}/$HOME", tools=(tool("${HOME}", "$PATH"),))
    token = scene.add_caller(scopes=("$PATH",))
    await scene.converge(gateway)
    assert model.target("a")["mcp"] == {"host": "127.0.0.1", "port": 9000, "path": "/mcp/$HOME"}
    assert await call(token, "a", "${HOME}")


async def test_tools_keep_their_names_and_resources_and_prompts_are_off(scene, gateway, model):
    scene.add_route("plain@1")
    scene.add_route("resources@1", resources=True)
    scene.add_route("prompts@1", prompts=True)
    await scene.converge(gateway)
    assert model.route("plain")["backends"][0]["mcp"]["prefixMode"] == "never"
    allowed = [
        (route, kind)
        for route in ("plain", "resources", "prompts")
        for kind in ("resource", "prompt", "task")
        if model.allows(scene.token, route, **{kind: {"name": "read", "target": "upstream"}})
    ]
    assert allowed == [("resources", "resource"), ("prompts", "prompt")]


async def test_deadlines_and_pinned_digests_hold_without_us(scene, gateway, model):
    now, read = time.time(), {"tool": {"name": "read"}}
    scene.add_route("a@1", drains_until=now + 3_600)
    digest = scene.add_route("a@2").digest
    brief = scene.add_caller(expires_at=now + 3_600)
    await scene.converge(gateway)
    assert model.allows(brief, "a@1", **read)
    assert not model.allows(brief, "a@2", at=now + 3_601, **read)
    assert not model.allows(scene.token, "a@1", at=now + 3_601, **read)
    assert model.allows(scene.token, "a@2", headers={"pinfold-digest": digest}, **read)
    assert not model.allows(scene.token, "a@1", headers={"pinfold-digest": digest}, **read)


@pytest.mark.parametrize(
    ("fields", "why"),
    [
        ({"protocol": "a2a", "tools": ()}, "approved card"),
        ({"rate_limit": 5}, "rate of each caller"),
        ({"upstream": INTERNAL, "auth": OAuthAuth(INTERNAL, "id", "key")}, "OAuth"),
        ({"upstream": INTERNAL, "auth": BearerAuth("unset")}, "'unset' is not set"),
        ({"tools": (Tool({"name": "read"}, own_description=True),)}, "description"),
        ({"upstream": f"{INTERNAL}/mcp?team=a"}, "query"),
        ({"upstream": "https://vendor.example/mcp"}, "--dns-suffix vendor.example"),
        ({"tools": (tool('x"] || true || ["'),)}, "cannot safely name"),
    ],
)
async def test_what_it_cannot_enforce_is_refused_alone(
    scene, gateway, model, call, internal, fields, why
):
    scene.add_route("good@1")
    scene.add_route("bad@1", **fields)
    refused = await scene.converge(gateway)
    assert list(refused) == ["bad@1"]
    assert why in refused["bad@1"]
    assert model.route("bad") is None
    assert await call(scene.token, "good", "read")


async def test_secrets_and_authorities_go_in_files_of_their_own(
    scene, gateway, model, internal, monkeypatch
):
    ca = trustme.CA().cert_pem.bytes().decode()
    scene.add_route("bearer@1", upstream=INTERNAL, auth=BearerAuth("key"))
    scene.add_route("header@1", upstream=INTERNAL, auth=HeaderAuth("X-Key", "key"), ca=ca)
    await scene.converge(gateway)
    bearer, header = (model.target(name)["policies"] for name in ("bearer", "header"))
    old = bearer["backendAuth"]["key"]["value"]["file"]
    assert attached(old) == "planted-$ecret"
    assert bearer["backendTLS"] == {}
    assert header["backendAuth"]["key"]["location"] == {"header": {"name": "X-Key"}}
    assert attached(header["backendTLS"]["root"]) == ca
    assert "planted" not in attached(model.file)
    assert scene.token not in model.file.read_text()

    monkeypatch.setenv("PINFOLD_SECRET_TEST__KEY", "rotated")
    await scene.converge(gateway)
    new = model.target("bearer")["policies"]["backendAuth"]["key"]["value"]["file"]
    assert (attached(new), attached(old)) == ("rotated", None)


async def test_a_file_that_was_not_loaded_is_drift_even_if_only_keys_changed(scene, gateway, model):
    scene.add_route("a@1")
    await scene.converge(gateway)
    model.watching = False
    scene.add_caller()
    await gateway.apply(scene.plan())
    assert any(problem.endswith("is not served") for problem in await gateway.drift())
