"""`pinfold dev`: the registry, the reconciler and a gateway in one process, on loopback."""
