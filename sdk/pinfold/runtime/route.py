"""A route as a pin resolves it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from pinfold.formats.entries import Protocol, Tool

if TYPE_CHECKING:
    from a2a.types import AgentCard

HTTP_BINDINGS = ("JSONRPC", "HTTP+JSON")  # the A2A bindings that a gateway carries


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


@dataclass(frozen=True)
class A2aTarget:
    """How to call an agent. With a `route`, every interface of `card` points at the gateway.

    Call `admit` before each request: it raises after a revocation, and otherwise gives the
    headers to send. They hold the Pinfold token only if there is a route.
    """

    card: "AgentCard"
    route: Route | None
    admit: Callable[[], dict[str, str]]
