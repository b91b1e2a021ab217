"""Every error that Pinfold raises on purpose."""

from collections.abc import Iterable


class PinfoldError(Exception):
    """The base of all our errors. `retryable` says whether trying again can help."""

    retryable = False


class InvalidInputError(PinfoldError):
    """A card, key, file, setting or request is malformed. `problems` lists each cause."""

    def __init__(self, message: str, problems: Iterable[str] = ()) -> None:
        self.summary = message
        self.problems = list(problems)
        super().__init__("\n  ".join([message, *self.problems]))


class LimitError(InvalidInputError):
    """The input is past a stated limit of size or number."""


class ConflictError(PinfoldError):
    """The request contradicts the registry's present state."""


class NotFoundError(PinfoldError):
    """Nothing of that name is served, or the caller may not know of it."""


class RevokedError(PinfoldError):
    """The entry, or every key that vouched for it, was revoked."""


class NotPermittedError(PinfoldError):
    """The credential, the pin or the tenant's policy does not allow this."""


class TokenRefusedError(NotPermittedError):
    """The credential is missing, unknown, expired or revoked."""


class UnavailableError(PinfoldError):
    """Something that we need cannot be reached now."""

    retryable = True


class RateLimitError(UnavailableError):
    """The caller has made too many requests."""


class UpstreamError(UnavailableError):
    """Somebody else's server, such as an MCP server or a peer, gave no usable answer."""


class VerificationError(PinfoldError):
    """A signature, hash or revision is not what it must be."""


class FingerprintMismatchError(VerificationError):
    """A card is not the one whose fingerprint was pinned."""


class PinExpiredError(PinfoldError):
    """The view that a pin names is no longer kept or served."""


class ToolCallError(PinfoldError):
    """A tool call failed. It is `retryable` only when the tool certainly did not run."""

    def __init__(self, message: str, *, retryable: bool = False) -> None:
        super().__init__(message)
        self.retryable = retryable


class MissingExtraError(PinfoldError, ImportError):
    """A feature needs packages that are not installed."""

    def __init__(self, extra: str) -> None:
        super().__init__(f"this needs the '{extra}' extra: pip install 'pinfold[{extra}]'")
        self.extra = extra
