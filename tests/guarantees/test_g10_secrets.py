"""G10: no secret is in the database, an event, a snapshot, a log or an error."""

import base64
import subprocess

import pytest

from pinfold import PinfoldError
from pinfold.formats.api import Token
from pinfold_reconciler.nats_bus import NatsBus
from tests.support import programs
from tests.support.calls import echo, listed_tools
from tests.support.deployments import Cluster
from tests.support.mcp_servers import McpServer

SECRET = "planted-4f9c1d7e5b"


async def test_a_planted_secret_and_every_token_are_nowhere(postgres, tmp_path):
    env = {"PINFOLD_SECRET_ACME__CRM": SECRET, "PINFOLD_LOG_LEVEL": "debug"}
    with (
        McpServer(require_header=("authorization", f"Bearer {SECRET}")) as server,
        Cluster(postgres=postgres, env=env) as cluster,
    ):
        cluster.cli("policy", "allow", "--secret", f"crm={server.url.removesuffix('/mcp')}")
        auth = {"type": "bearer", "secret": "crm"}
        cluster.approve(cluster.add_route("crm", server.url, auth=auth), cluster.publish("agent"))
        revoked = cluster.new_token("revoked", "runtime")
        cluster.api.post("/v1/tokens/revoked/revoke", {}, Token)

        said = []
        async with cluster.sdk(cache=tmp_path) as registry:
            assert await echo(registry.pin(), "crm", "in") == "in"
            server.require_header = ("authorization", "Bearer rotated")
            with pytest.raises(PinfoldError) as refused_call:
                await echo(registry.pin(), "crm", "out")
            with pytest.raises(PinfoldError) as refused_discovery:
                cluster.add_route("crm-2", server.url, auth=auth)
            said += [repr(refused_call.value), repr(refused_discovery.value), repr(registry)]
        assert listed_tools(cluster.gateway_url, "crm", revoked["PINFOLD_TOKEN"]) == 401
        said.append(cluster.cli("status", env=revoked, check=False).stderr)

        dump = [programs.postgres_tool("pg_dump"), cluster.postgres.url(cluster.database)]
        async with NatsBus(cluster.nats.url) as bus:
            stream = b"".join(await bus.history("acme"))
        files = (f for d in (tmp_path, cluster.gateway.cache) for f in d.rglob("*") if f.is_file())
        places = {
            "database": subprocess.check_output(dump),  # noqa: ASYNC221
            "stream": stream,
            "caches": b"".join(file.read_bytes() for file in files),
            "logs": "".join(service.output for service in cluster.services).encode(),
            "errors": "".join(said).encode(),
        }
        holders = (cluster.admin, cluster.approver, cluster.runtime, revoked, cluster.gateway.env)
        secrets = [SECRET, *(settings["PINFOLD_TOKEN"][-64:] for settings in holders)]
        keys = (*cluster.folder.glob("keys/*.pem"), cluster.folder / "acme" / "root.pem")
        secrets += [key.read_text().splitlines()[1] for key in keys]

    for place, content in places.items():
        assert b"crm" in content, f"the {place} should at least name the route"
        for secret in map(str.encode, secrets):
            for spelling in (secret, secret.hex().encode(), base64.b64encode(secret)[:-4]):
                assert spelling not in content, place
