"""The built-in gateway: an enforcing reverse proxy for MCP and A2A.

`core` decides. Around it, `proxy` is the server, `calls` serves a request to a route, `relay`
talks to the upstream, and `warden` ends what is no longer allowed.
"""

from pinfold_reconciler.gateway.builtin.proxy import Proxy

__all__ = ["Proxy"]
