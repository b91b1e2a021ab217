"""Our errors over HTTP, in both directions."""

from http import HTTPStatus

import msgspec

from pinfold import errors
from pinfold.formats.api import Problem

MEDIA_TYPE = "application/problem+json"

_STATUSES: dict[type[errors.PinfoldError], int] = {
    errors.InvalidInputError: 400,
    errors.TokenRefusedError: 401,
    errors.NotPermittedError: 403,
    errors.NotFoundError: 404,
    errors.ConflictError: 409,
    errors.RevokedError: 410,
    errors.PinExpiredError: 410,
    errors.LimitError: 413,
    errors.VerificationError: 422,
    errors.FingerprintMismatchError: 422,
    errors.UpstreamError: 424,
    errors.RateLimitError: 429,
    errors.UnavailableError: 503,
}
_BY_TYPE = {f"urn:pinfold:{kind.__name__}": kind for kind in _STATUSES}


def to_problem(error: errors.PinfoldError) -> Problem:
    kind = next((k for k in type(error).__mro__ if k in _STATUSES), errors.UnavailableError)
    status = _STATUSES[kind]
    detail, problems = str(error), []
    if isinstance(error, errors.InvalidInputError):
        detail, problems = error.summary, error.problems
    title = HTTPStatus(status).phrase
    return Problem(f"urn:pinfold:{kind.__name__}", title, status, detail, problems)


def from_response(status: int, body: bytes) -> errors.PinfoldError:
    """The error that an answer stands for. One that is not ours, a proxy's say, is an outage."""
    try:
        problem = msgspec.json.decode(body, type=Problem)
        kind = _BY_TYPE[problem.type]
    except (ValueError, KeyError, RecursionError):
        return errors.UnavailableError(f"the server answered HTTP {status}")
    if issubclass(kind, errors.InvalidInputError):
        return kind(problem.detail, problem.problems)
    return kind(problem.detail)
