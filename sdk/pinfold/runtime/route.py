"""A route as a pin resolves it."""

from dataclasses import dataclass

from pinfold.formats.entries import Protocol, Tool
from pinfold.formats.mcp import PIN_DIGEST_HEADER, PIN_REVISION_HEADER


@dataclass(frozen=True, kw_only=True)
class Route:
    """One version of a route. `url` is at the gateway: callers never learn the upstream."""

    name: str
    version: str
    digest: str
    revision: int
    url: str
    protocol: Protocol = "mcp"
    tools: tuple[Tool, ...] = ()
    instructions: str | None = None
    description: str | None = None

    @property
    def headers(self) -> dict[str, str]:
        """Sent beside the token, these make the gateway serve this very version or refuse."""
        return {PIN_DIGEST_HEADER: self.digest, PIN_REVISION_HEADER: str(self.revision)}
