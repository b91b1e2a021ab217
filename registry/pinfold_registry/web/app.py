"""The Litestar application."""

import msgspec
from litestar import Litestar, Response, get
from litestar.datastructures import State

from pinfold_registry.web import catalogue, console, health
from pinfold_registry.web.api import GROUPS
from pinfold_registry.web.openapi import openapi
from pinfold_registry.web.operations import tagged
from pinfold_registry.web.problems import answer_problem
from pinfold_registry.web.services import AnyRequest, Services


def create_app(services: Services) -> Litestar:
    api = [operation.handler() for group in GROUPS.values() for operation in group]
    probes = [health.healthz, health.readyz, health.metrics]
    return Litestar(
        [*api, *probes, openapi_file, catalogue.HANDLER, *console.HANDLERS],
        state=State({"services": services}),
        exception_handlers={Exception: answer_problem},
        openapi_config=None,
        logging_config=None,
    )


@get("/openapi.json")
async def openapi_file(request: AnyRequest) -> Response[bytes]:
    return tagged(request, msgspec.json.encode(openapi()), cache="no-cache")
