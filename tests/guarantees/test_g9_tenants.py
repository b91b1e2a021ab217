"""G9: no credential reads or changes another tenant's data, or learns that it exists.

The cases come from the OpenAPI file, so a new endpoint cannot escape them.
"""

import re
from urllib.parse import quote

import pytest
from sqlalchemy import select

from pinfold.formats.keys import generate_key
from pinfold_registry.storage.tables import metadata
from pinfold_registry.web.app import create_app
from pinfold_registry.web.openapi import openapi
from tests.support.embedded import ROLES, Caller, route

OPERATIONS = {
    operation["operationId"]: (method.upper(), path, operation)
    for path, methods in openapi()["paths"].items()
    for method, operation in methods.items()
}
MARK = "zebra"  # in the tenant's name, and in all that it stores


class Victim:
    """A tenant with one of everything, and for each operation a request that works there."""

    def __init__(self, registry):
        tenant = self.tenant = registry.new_tenant(f"{MARK}-{next(registry.numbers)}")
        self.callers = {role: getattr(tenant, role) for role in ROLES}
        self.callers["gateway"] = tenant.new_gateway(MARK)
        tenant.new_token(MARK, "runtime")
        tenant.approve(tenant.publish(MARK, description=f"{MARK} agent"))
        self.approved = tenant.approve(tenant.add_route(MARK, description=f"{MARK} route"))
        self.pending = tenant.publish(MARK, "2.0.0")

    def request(self, name):
        method, path, operation = OPERATIONS[name]
        entry = self.pending if name in ("approve", "reject") else self.approved
        values = {"digest": entry["digest"], "id": self.tenant.key.public_key.id, "name": MARK}
        values |= {"tenant": self.tenant.name, "version": "latest"}
        if "/servers/" in path:
            values["name"] = f"pinfold.{self.tenant.name}/{MARK}"
        url = re.sub(r"{(\w+)}", lambda match: quote(values[match[1]], safe=""), path)
        required = operation.get("requestBody", {}).get("required")
        return method, url, self._bodies()[name] if required else None

    def _bodies(self):
        card, gateway = self.tenant.card(MARK, "3.0.0"), {"url": "https://g.example.com"}
        return {
            "submit_agent": card,
            "submit_route": route("new"),
            "submit_peer": {
                "url": "https://p.example.com/card.json",
                "card": self.tenant.card("p"),
            },
            "apply": {"resources": [{"kind": "agent", "body": card}], "prune": True},
            "look_up": {"refs": [self.approved["digest"], f"agent/{MARK}"]},
            "decide_many": {"action": "revoke", "targets": [{"ref": self.approved["digest"]}]},
            "add_key": {"jwk": generate_key().public_key.jwk, "names": ["*"]},
            "create_token": {"name": "new", "role": "admin"},
            "add_gateway": gateway | {"name": "new"},
            "update_gateway": gateway | {"name": MARK},
            "report": {"instance": "one", "kind": "builtin", "revision": 1},
        }

    def rows(self):
        name, found = self.tenant.name, {}
        with self.tenant.registry.store.database.reading() as connection:
            for table in metadata.sorted_tables:
                owner = table.c.name if table.name == "tenants" else table.c.get("tenant")
                if owner is not None:
                    rows = connection.execute(select(table).where(owner == name))
                    found[table.name] = sorted(map(str, rows))
        return found


@pytest.mark.parametrize("name", OPERATIONS)
def test_only_the_right_role_of_the_right_tenant_gets_anything(registry, name):
    victim, stranger = Victim(registry), registry.new_tenant()
    method, url, body = victim.request(name)
    roles = OPERATIONS[name][2]["x-roles"]
    before = victim.rows()

    forged = victim.tenant.admin.token[:-64] + stranger.admin.token[-64:]
    for token in (None, "nonsense", forged):
        answer = Caller(registry.http, token).send(method, url, body)
        assert answer.status_code == 401
        assert MARK not in answer.text
    for role, caller in victim.callers.items():
        if role not in roles:
            assert caller.send(method, url, body).status_code == 403, role

    strangers = [*(getattr(stranger, role) for role in ROLES), stranger.new_gateway()]
    for caller in strangers:
        answer = caller.send(method, url, body)
        if answer.is_success:
            assert MARK not in answer.text
            assert victim.approved["digest"] not in answer.text
        else:
            assert answer.status_code < 500
    assert victim.rows() == before

    # Or else the refusals above could be those of a request that is merely wrong.
    assert victim.callers[roles[0]].send(method, url, body).is_success


def test_a_missing_entry_and_another_tenants_look_the_same(registry):
    victim, stranger = Victim(registry), registry.new_tenant()
    theirs, missing = victim.approved["digest"], f"sha256:{'0' * 64}"
    one, other = (stranger.admin.send("GET", f"/v1/entries/{d}").text for d in (theirs, missing))
    assert one.replace(theirs, missing) == other


def test_a_poll_with_another_tenants_head_or_revision_gets_nothing_of_theirs(registry):
    victim, stranger = Victim(registry), registry.new_tenant()
    theirs = victim.tenant.runtime.post("/v1/sync", {"have": []})
    assert MARK in str(theirs)

    assert MARK not in str(stranger.runtime.post("/v1/sync", {"head": theirs["head"], "have": []}))
    stranger.runtime.post("/v1/sync", {"at": victim.tenant.snapshot().id}, 410)
    assert not stranger.admin.get("/v1/status")["forked"]


def test_only_a_gateway_follows_the_gateway_view(registry):
    for role, caller in Victim(registry).callers.items():
        caller.post(
            "/v1/sync", {"views": ["gateway"], "have": []}, 200 if role == "gateway" else 403
        )


def test_what_needs_no_token_names_no_tenant(registry):
    Victim(registry)
    for path in ("/healthz", "/readyz", "/metrics", "/openapi.json", "/"):
        assert MARK not in registry.http.get(path, follow_redirects=True).raise_for_status().text


def test_every_endpoint_of_the_api_is_in_the_openapi_file():
    def plain(path):
        return re.sub(r"{.*", "{", path) + path.rpartition("}")[2] * ("{" in path)

    routed = {plain(r.path) for r in create_app(None).routes if r.path.startswith("/v1")}
    assert routed <= {plain(path) for _, path, _ in OPERATIONS.values()}
