"""A route as a pin resolves it."""

from dataclasses import dataclass

from pinfold.formats.entries import Protocol, Tool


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
        return {"Pinfold-Digest": self.digest, "Pinfold-Revision": str(self.revision)}
