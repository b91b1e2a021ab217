"""What a caller is told of an error."""

import time
from http import HTTPStatus

import msgspec
import structlog
from litestar import Response
from litestar.exceptions import HTTPException

from pinfold.errors import PinfoldError, UnavailableError
from pinfold.formats.api import Problem
from pinfold.formats.problems import MEDIA_TYPE, to_problem
from pinfold_registry.storage.database import DatabaseDownError
from pinfold_registry.web.services import AnyRequest

log = structlog.get_logger()


def answer_problem(request: AnyRequest, error: Exception) -> Response[bytes]:
    problem, headers = as_problem(error), {}
    if isinstance(error, HTTPException):
        headers = error.headers or {}
    elif problem.status == 401:
        headers = {"www-authenticate": "Bearer"}
    elif problem.status == 429:
        headers = {"retry-after": str(60 - int(time.time()) % 60)}
    body = msgspec.json.encode(problem)
    return Response(body, status_code=problem.status, media_type=MEDIA_TYPE, headers=headers)


def as_problem(error: Exception) -> Problem:
    """What a caller may be told of an error. The rest goes to the log."""
    if isinstance(error, DatabaseDownError):
        log.warning("database_unavailable", cause=str(error))
        return to_problem(UnavailableError("the registry's database is unavailable"))
    if isinstance(error, PinfoldError):
        return to_problem(error)
    if isinstance(error, HTTPException):
        status, detail = error.status_code, error.detail
    else:
        log.error("request_failed", exc_info=error)
        status, detail = 500, "the registry failed; its log has the cause"
    return Problem("about:blank", HTTPStatus(status).phrase, status, detail)
