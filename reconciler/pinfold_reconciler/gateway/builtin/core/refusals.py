"""Every way in which the gateway says no."""

# ruff: noqa: PIE796

from enum import Enum

from pinfold import errors
from pinfold.formats import mcp
from pinfold.formats.canonical import Json

RequestId = int | str | None


class Reason(Enum):
    """An HTTP status, and the JSON-RPC code of an error of ours or of MCP's.

    Logs and metrics show the name. A refusal of one tool has status 200, the only one whose body
    every MCP client shows.
    """

    status: int
    code: int

    def __new__(cls, status: int, error: type[errors.PinfoldError] | int) -> "Reason":
        reason = object.__new__(cls)
        reason._value_ = len(cls.__members__)  # equal rows must not become aliases
        reason.status = status
        reason.code = error if isinstance(error, int) else mcp.REFUSAL_CODES[error]
        return reason

    not_ready = 503, errors.UnavailableError
    behind = 503, errors.UnavailableError
    not_mirrored = 503, errors.UnavailableError
    malformed_record = 503, errors.UnavailableError
    no_token = 401, errors.TokenRefusedError
    unknown_token = 401, errors.TokenRefusedError
    invalid_jwt = 401, errors.TokenRefusedError
    expired_token = 401, errors.TokenRefusedError
    revoked_token = 401, errors.TokenRefusedError
    foreign_origin = 403, errors.NotPermittedError
    denied = 403, errors.NotPermittedError
    route_not_permitted = 403, errors.NotPermittedError
    route_scope = 403, errors.NotPermittedError
    unknown_path = 404, errors.NotFoundError
    unknown_route = 404, errors.NotFoundError
    unknown_session = 404, errors.NotFoundError
    http_method = 405, mcp.INVALID_REQUEST
    slow_body = 408, mcp.INVALID_REQUEST
    digest_mismatch = 409, errors.FingerprintMismatchError
    drained = 410, errors.PinExpiredError
    revoked_route = 410, errors.RevokedError
    too_large = 413, errors.LimitError
    media_type = 415, mcp.INVALID_REQUEST
    rate_limit = 429, errors.RateLimitError
    not_json = 400, mcp.PARSE_ERROR
    bad_message = 400, mcp.INVALID_REQUEST
    header_mismatch = 400, mcp.HEADER_MISMATCH
    unknown_revision = 400, mcp.UNSUPPORTED_REVISION
    method = 200, mcp.METHOD_NOT_FOUND
    unknown_tool = 200, errors.NotPermittedError
    suspended_tool = 200, errors.NotPermittedError
    tool_scope = 200, errors.NotPermittedError
    arguments = 200, errors.InvalidInputError
    upstream_unreachable = 502, errors.UnavailableError  # so the tool certainly did not run
    upstream_declined = 400, errors.UpstreamError  # with the upstream's own status
    upstream_failed = 502, errors.UpstreamError
    upstream_silent = 504, errors.UpstreamError
    interrupted = 503, errors.UpstreamError


class Refusal(Exception):
    def __init__(
        self,
        reason: Reason,
        message: str,
        *,
        status: int | None = None,
        data: Json | None = None,
        headers: dict[str, str] | None = None,
    ) -> None:
        super().__init__(message)
        self.reason = reason
        self.status = status or reason.status
        self.data = data or {}
        self.headers = headers or {}
        self.request_id: RequestId = None
        # For the log, as far as they are known: never text of the caller's choosing.
        self.route: str | None = None
        self.operation: str | None = None
        self.tool: str | None = None

    def as_error(self) -> errors.PinfoldError:
        if self.reason.code == mcp.INVALID_REQUEST:
            return errors.InvalidInputError(str(self))
        return mcp.from_refusal(self.reason.code, str(self))

    def encode(self) -> bytes:
        message = str(self).encode(errors="replace").decode()  # it may quote the caller
        data = self.data | {"reason": self.reason.name}
        return mcp.error_message(self.request_id, self.reason.code, message, data)


def quoted(text: object) -> str:
    """A caller's text, short enough to repeat."""
    return repr(text)[:140]
