"""Resolve approved agents and tools from signed, pinned snapshots."""

from importlib import import_module
from typing import TYPE_CHECKING

from pinfold.errors import (
    ConflictError,
    FingerprintMismatchError,
    InvalidInputError,
    LimitError,
    MissingExtraError,
    NotFoundError,
    NotPermittedError,
    PinExpiredError,
    PinfoldError,
    RateLimitError,
    RevokedError,
    TokenRefusedError,
    ToolCallError,
    UnavailableError,
    UpstreamError,
    VerificationError,
)

if TYPE_CHECKING:
    from pinfold.runtime.blocking import Blocking
    from pinfold.runtime.cache import DiskCache, SnapshotCache
    from pinfold.runtime.pin import Match, Pin
    from pinfold.runtime.registry import Registry, Status
    from pinfold.runtime.route import Route
    from pinfold.runtime.toolset import ToolResult, Toolset

__all__ = [
    "Blocking",
    "ConflictError",
    "DiskCache",
    "FingerprintMismatchError",
    "InvalidInputError",
    "LimitError",
    "Match",
    "MissingExtraError",
    "NotFoundError",
    "NotPermittedError",
    "Pin",
    "PinExpiredError",
    "PinfoldError",
    "RateLimitError",
    "Registry",
    "RevokedError",
    "Route",
    "SnapshotCache",
    "Status",
    "TokenRefusedError",
    "ToolCallError",
    "ToolResult",
    "Toolset",
    "UnavailableError",
    "UpstreamError",
    "VerificationError",
]

# Loaded on first use: the CLI and the servers import this package too, and need none of them.
_MODULES = {
    "Blocking": "blocking",
    "DiskCache": "cache",
    "Match": "pin",
    "Pin": "pin",
    "Registry": "registry",
    "Route": "route",
    "SnapshotCache": "cache",
    "Status": "registry",
    "ToolResult": "toolset",
    "Toolset": "toolset",
}

if not TYPE_CHECKING:  # or type checkers would accept any name

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"pinfold.runtime.{_MODULES[name]}"), name)

    def __dir__():
        return __all__
