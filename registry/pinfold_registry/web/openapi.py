"""The OpenAPI file, from the same types that check requests and encode answers."""

import re
from functools import cache
from importlib.metadata import version
from inspect import getdoc
from typing import Any

import msgspec

from pinfold.formats.api import Problem
from pinfold.formats.canonical import Json
from pinfold.formats.problems import MEDIA_TYPE
from pinfold_registry.access.roles import ROLES, Permission
from pinfold_registry.web.api import GROUPS
from pinfold_registry.web.catalogue import ENDPOINTS
from pinfold_registry.web.catalogue.endpoints import PERMISSION, Endpoint, Missing
from pinfold_registry.web.operations import Operation


class Schemas:
    def __init__(self) -> None:
        self.components: Json = {}

    def of(self, shape: Any) -> Json:
        [schema], components = msgspec.json.schema_components(
            [shape], ref_template="#/components/schemas/{name}"
        )
        self.components |= components
        return schema

    def content(self, shape: Any, media_type: str = "application/json") -> Json:
        return {media_type: {"schema": self.of(shape)}}


@cache
def openapi() -> Json:
    schemas, paths = Schemas(), dict[str, Json]()
    for group, operations in GROUPS.items():
        for operation in operations:
            described = _describe(operation, operation.method, operation.permission, schemas)
            methods = paths.setdefault(operation.path.replace(":path", ""), {})
            methods[operation.method.lower()] = {"tags": [group]} | described
    for endpoint in ENDPOINTS:
        paths[endpoint.path.replace(":path", "")] = {"get": _describe_listing(endpoint, schemas)}
    problem = {"description": "An error", "content": schemas.content(Problem, MEDIA_TYPE)}
    return {
        "openapi": "3.1.0",
        "info": {"title": "Pinfold registry", "version": version("pinfold")},
        "security": [{"bearer": []}],
        "paths": paths,
        "components": {
            "securitySchemes": {"bearer": {"type": "http", "scheme": "bearer"}},
            "responses": {"Problem": problem},
            "schemas": dict(sorted(schemas.components.items())),
        },
    }


def _describe_listing(endpoint: Endpoint, schemas: Schemas) -> Json:
    described = _describe(endpoint, "GET", PERMISSION, schemas)
    described["tags"] = ["catalogue"]
    if endpoint.is_public:
        described["operationId"] += "_of_tenant"
        described["description"] = "Needs no token where the policy has `anonymous_catalogue`."
        described["security"] = [{"bearer": []}, {}]
    if endpoint.is_mcp and "{name" in endpoint.path:
        content = schemas.content(Missing) | schemas.content(Problem, MEDIA_TYPE)
        described["responses"]["404"] = {"description": "No such server", "content": content}
    return described


def _describe(
    operation: Operation | Endpoint, method: str, permission: Permission, schemas: Schemas
) -> Json:
    hints = operation.hints
    summary, _, description = (getdoc(operation.function) or "").partition("\n\n")
    parameters = [
        {"name": name, "in": "path", "required": True, "schema": schemas.of(hints[name])}
        for name in re.findall(r"{(\w+)", operation.path)
    ]
    for field in msgspec.structs.fields(hints["query"]) if "query" in hints else ():
        schema = schemas.of(field.type)
        given = schema.get("anyOf", [schema])[0]  # a parameter is left out, not null
        parameters.append({"name": field.name, "in": "query", "schema": given})

    responses: Json = {"204": {"description": "Done"}}
    if (answer := operation.answer or hints["return"]) is not type(None):
        responses = {"200": {"description": "The answer", "content": schemas.content(answer)}}
    if method == "GET":
        responses["304"] = {"description": "The ETag in `If-None-Match` still holds"}
    described = {
        "operationId": operation.function.__name__,
        "summary": summary,
        "description": description,
        "x-roles": list(ROLES[permission]),
        "parameters": parameters,
        "responses": responses
        | {status: {"$ref": "#/components/responses/Problem"} for status in ("4XX", "503")},
    }
    if body := hints.get("body"):
        is_struct = isinstance(body, type) and issubclass(body, msgspec.Struct)
        required = not is_struct or any(field.required for field in msgspec.structs.fields(body))
        described["requestBody"] = {"required": required, "content": schemas.content(body)}
    return {name: value for name, value in described.items() if value}
