"""Calls what a pin resolved: tools through a `channel`, and agents through `a2a_client`."""
