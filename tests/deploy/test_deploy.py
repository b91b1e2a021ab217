"""The files in docs/deploy, against the programs that they are for."""

import asyncio
import json
import os
import re
import subprocess
import sys
from contextlib import aclosing
from pathlib import Path

import nats
import pytest
from aiohttp import web
from ruamel.yaml import YAML

from pinfold.errors import UnavailableError
from pinfold.formats.api import Entry, PublisherKey
from pinfold.formats.keys import generate_key
from pinfold_reconciler.demo.cards import trip_planner
from pinfold_reconciler.gateway.builtin.core.refusals import Reason
from pinfold_reconciler.nats_bus import NatsBus
from tests.support import eventually_async, free_port, programs
from tests.support.deployments import Service, Tenant, http_get, read_env, run_pinfold
from tests.support.issuers import Provider
from tests.support.loopback import serving
from tests.support.processes import Process

DEPLOY = programs.ROOT / "docs" / "deploy"


def load(name):
    return YAML(typ="safe").load(DEPLOY / name)


async def test_the_nats_permissions_keep_a_gateway_to_reading_its_tenant():
    port = free_port()
    command = [programs.find("nats-server"), "--config", DEPLOY / "nats.conf", "--store_dir", "."]
    passwords = {"RECONCILER_PASSWORD": '"1e2"', "GATEWAY_PROD_PASSWORD": '"3b4"'}
    gateway_url = f"nats://gateway-prod:3b4@127.0.0.1:{port}"
    with Process([*command, "--addr", "127.0.0.1", "--port", port], port=port, env=passwords):
        async with (
            NatsBus(f"nats://reconciler:1e2@127.0.0.1:{port}") as reconciler,
            NatsBus(gateway_url, tenant="prod") as gateway,
            aclosing(gateway.subscribe("prod")) as events,
        ):
            await reconciler.wait_until_connected()
            await reconciler.publish("staging", "1", b"theirs")
            for event in (b"stored", b"live"):
                await reconciler.publish("prod", event.decode(), event)
                while await anext(events) != event:
                    pass
            assert await reconciler.history("staging") == [b"theirs"]
            with pytest.raises(UnavailableError):
                await gateway.history("staging")

        refusals = []

        async def refused(error):
            refusals.append(str(error))

        async with await nats.connect(gateway_url, error_cb=refused) as client:
            for subject in ("pinfold.staging.events", "pinfold.*.events", "_INBOX.>"):
                await client.subscribe(subject)
            for subject in ("pinfold.prod.outbox", "$JS.API.STREAM.PURGE.PINFOLD_prod"):
                await client.publish(subject)
            await eventually_async(lambda: len(refusals) == 5)
        assert all("permissions violation" in refusal for refusal in refusals)


def test_every_metric_and_outcome_in_an_alert_exists(dev):
    rules = [rule for group in load("alerts.yaml")["groups"] for rule in group["rules"]]
    expressions = " ".join(rule["expr"] for rule in rules)
    pages = "".join(http_get(f"{url}/metrics").text for url in (dev.url, dev.gateway_url))
    used = set(re.findall(r"pinfold_\w+", expressions))
    assert len(used) > 10
    assert used <= set(re.findall(r"^# TYPE (\w+)", pages, re.MULTILINE))
    assert set(re.findall(r"upstream_\w+", expressions)) <= Reason.__members__.keys()


async def test_the_ci_job_signs_and_publishes_with_no_stored_token(tmp_path):
    provider, key = Provider(), generate_key()
    provider.publish("one")

    async def issue(request):
        assert request.headers["Authorization"] == "Bearer of-the-runner"
        claims = {"repository": "example/trip-planner", "environment": "pinfold"}
        return web.json_response({"value": provider.token(aud=request.query["audience"], **claims)})

    def run_job():
        oidc = load("oidc.yaml") | {"networks": ["127.0.0.0/8"]}
        oidc["providers"][0] |= {"issuer": provider.url, "jwks_url": f"{provider.url}/keys"}
        (tmp_path / "oidc.json").write_text(json.dumps(oidc))
        (tmp_path / "card.json").write_text(json.dumps(trip_planner("https://agents.example/")))
        settings = {
            "PINFOLD_DATABASE_URL": f"sqlite:///{tmp_path / 'pinfold.db'}",
            "PINFOLD_KEY_DIR": str(tmp_path / "keys"),
            "PINFOLD_OIDC_FILE": str(tmp_path / "oidc.json"),
        }
        run_pinfold("init", "--tenant", "prod", "--out", tmp_path / "out", env=settings)
        with Service("serve", env=settings) as registry:
            tenant = Tenant()
            tenant.admin = read_env(tmp_path / "out" / "admin.env") | {"PINFOLD_URL": registry.url}
            tenant.api.post("/v1/keys", {"jwk": key.public_key.jwk, "names": ["*"]}, PublisherKey)
            runner = os.environ | {
                "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
                "GITHUB_REF_NAME": "v1.4.0",
                "ACTIONS_ID_TOKEN_REQUEST_URL": f"{provider.url}/token?run=1",
                "ACTIONS_ID_TOKEN_REQUEST_TOKEN": "of-the-runner",
            }
            given = {"PINFOLD_URL": registry.url, "PINFOLD_SIGNING_KEY": key.pem().decode()}
            for step in load("publish-card.yaml")["jobs"]["publish"]["steps"][-2:]:
                env = runner | {name: given[name] for name in step["env"]}
                command = ["bash", "-eo", "pipefail", "-c", step["run"]]
                subprocess.run(command, env=env, cwd=tmp_path, check=True)
            return list(tenant.api.items("/v1/agents", Entry))

    programs.find("curl")
    async with serving(
        web.get("/token", issue), web.get("/keys", provider.key_set)
    ) as provider.url:
        [entry] = await asyncio.to_thread(run_job)
    assert (entry.version, entry.state) == ("1.4.0", "pending")
    assert entry.submitted_by == f"{provider.url}#ci"
