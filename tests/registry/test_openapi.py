"""The API against its own description. A new endpoint is in that file, and so in these tests."""

import json

import jsonschema
import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi import checks

from pinfold_registry.storage.outbox import next_events
from pinfold_registry.web.openapi import openapi
from tests import schemas
from tests.support.embedded import Caller

OPERATIONS = [(m.upper(), path) for path, methods in openapi()["paths"].items() for m in methods]
# These would make the registry connect to whatever address was generated.
FETCHING = {"/v1/routes": ("definitions", []), "/v1/peers": ("card", {"name": "peer"})}


def test_the_schemas_folder_is_current():
    found = {path: path.read_text() for path in schemas.FOLDER.rglob("*.json")}
    assert found == schemas.generate(), "run `python -m tests.schemas`"


def test_real_events_and_records_fit_their_schemas(registry, tenant):
    def check(name, document):
        jsonschema.validate(document, json.loads((schemas.FOLDER / f"{name}.json").read_text()))

    tenant.approve(tenant.publish())
    tenant.approve(tenant.add_route())
    with registry.store.database.reading() as connection:
        for event in next_events(connection, tenant.name):
            check("update", json.loads(event.payload))
    check("records/card", tenant.served("runtime")["agent/trip-planner@1.0.0"])
    check("records/route", tenant.served("runtime")["route/bookings@1"])
    check("records/backend", tenant.served("gateway")["route/bookings@1"])


@pytest.fixture(scope="module")
def described(registry):
    return schemathesis.openapi.from_dict(Caller(registry.http, None).get("/openapi.json"))


@pytest.mark.parametrize("registry", ["postgresql"], indirect=True)  # the stricter of the two
@pytest.mark.parametrize(("method", "path"), OPERATIONS)
def test_no_request_gets_a_5xx_or_an_answer_outside_the_schema(registry, described, method, path):
    tenant = registry.new_tenant(networks=())
    known = {"digest": tenant.approve(tenant.add_route())["digest"], "id": tenant.key.public_key.id}
    tenant.approve(tenant.publish())
    caller = tenant.new_gateway() if path == "/v1/reports" else tenant.admin
    operation, modes = described[path][method], schemathesis.GenerationMode

    @given(operation.as_strategy(modes.POSITIVE) | operation.as_strategy(modes.NEGATIVE))
    @settings(max_examples=12, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
    def try_out(case):
        for name in known.keys() & (case.path_parameters or {}).keys():
            if str(case.path_parameters[name]).startswith("sha256"):
                case.path_parameters[name] = known[name]
        if isinstance(case.body, dict):
            keep_local(path, case.body)
        case.call_and_validate(
            base_url=registry.url,
            headers={"Authorization": f"Bearer {caller.token}"},
            checks=[
                not_a_server_error,
                checks.status_code_conformance,
                checks.content_type_conformance,
                checks.response_schema_conformance,
            ],
        )

    try_out()


def keep_local(path, body):
    if path in FETCHING:
        member, value = FETCHING[path]
        body[member] = body.get(member) or value
    if path == "/v1/sync":
        body.pop("wait", None)
    if path == "/v1/batches" and isinstance(body.get("resources"), list):
        for resource in body["resources"]:
            if isinstance(resource, dict) and isinstance(resource.get("body"), dict):
                keep_local(f"/v1/{resource.get('kind')}s", resource["body"])
