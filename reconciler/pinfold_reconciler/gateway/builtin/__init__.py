"""The built-in gateway: an enforcing reverse proxy for MCP and A2A.

`decision` is the pure core, over `rules` (who may call what), `mcp` and `a2a` (what each
protocol passes). `proxy` is the server around it, and `relay` talks to upstreams.
"""

from pinfold_reconciler.gateway.builtin.proxy import Proxy

__all__ = ["Proxy"]
