"""IBM ContextForge, from the environment that `make bench-peer` makes."""

import secrets
from functools import cached_property

from tests.bench.load import request
from tests.support.deployments import http_get
from tests.support.ports import free_port
from tests.support.processes import Process
from tests.support.programs import ROOT

NAME = "ContextForge"
PYTHON = ROOT / ".peer" / "bin" / "python"

ADMIN = "admin@example.com"
SETTINGS = {
    "CACHE_TYPE": "memory",
    "RATE_LIMITING_ENABLED": "false",
    "RATE_LIMITING_REDIS_ENABLED": "false",
    "SSRF_ALLOW_LOCALHOST": "true",
    "DISABLE_ACCESS_LOG": "true",
    "LOG_LEVEL": "ERROR",
    "PLATFORM_ADMIN_EMAIL": ADMIN,
    # Whatever could call out.
    "HEALTH_CHECK_INTERVAL": "86400",
    "MCPGATEWAY_CATALOG_ENABLED": "false",
    "MCPGATEWAY_CATALOG_AUTO_HEALTH_CHECK": "false",
    "OTEL_ENABLE_OBSERVABILITY": "false",
}
SECRETS = (
    "JWT_SECRET_KEY",
    "AUTH_ENCRYPTION_SECRET",
    "CSRF_SECRET_KEY",
    "BASIC_AUTH_PASSWORD",
    "PLATFORM_ADMIN_PASSWORD",
    "DEFAULT_USER_PASSWORD",
)


class Peer(Process):
    """One worker, on SQLite unless it is given PostgreSQL's URL."""

    def __init__(self, postgres_url=None):
        port = free_port()
        server = ["uvicorn", "mcpgateway.main:app", "--host", "127.0.0.1", "--port", port]
        env = SETTINGS | {name: f"Aa1!{secrets.token_urlsafe(32)}" for name in SECRETS}
        super().__init__([PYTHON, "-m", *server, "--no-access-log"], port=port, env=env)
        self.url = f"http://127.0.0.1:{port}"
        self.env["DATABASE_URL"] = (
            postgres_url.replace("://", "+psycopg://")
            if postgres_url
            else f"sqlite:///{self.folder / 'peer.db'}"
        )

    def is_ready(self):
        return http_get(f"{self.url}/ready").status == 200

    @cached_property
    def token(self):
        module = "mcpgateway.utils.create_jwt_token"
        command = [PYTHON, "-m", module, "--admin", "--username", ADMIN, "--exp", "120"]
        with Process(command, env=self.env) as maker:
            assert maker.wait() == 0, maker.output
            return maker.output.split()[-1]

    def registration(self, card):
        """It has no place for skills or signatures, so it stores less of a card than we do."""
        agent = {
            "name": card["name"],
            "description": card["description"],
            # It looks host names up when an agent is registered.
            "endpoint_url": f"{self.url}/{card['name']}",
            "capabilities": card["capabilities"],
            "tags": card["skills"][0]["tags"],
        }
        return request("/v1/a2a", self.token, {"agent": agent})
