"""agentgateway, through its standalone configuration file. Written for its release 1.4."""

from pinfold_reconciler.gateway.agentgateway.adapter import Agentgateway

__all__ = ["Agentgateway"]
