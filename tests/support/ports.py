"""Loopback ports that stay a test's own, even while its server is down."""

import random
import socket

# Below the range from which kernels number outgoing connections and binds to port 0.
_PORTS = range(20_000, 32_000)
_claims = []


def free_port():
    """A TCP port that no other test process is given for as long as this one lives.

    The claim is a UDP socket with the same number, which leaves the TCP port free to bind.
    """
    for port in random.SystemRandom().sample(_PORTS, 200):
        claim = socket.socket(type=socket.SOCK_DGRAM)
        try:
            claim.bind(("127.0.0.1", port))
            with socket.socket() as probe:
                probe.bind(("127.0.0.1", port))
        except OSError:
            claim.close()
        else:
            _claims.append(claim)
            return port
    raise RuntimeError("no free port on loopback")


def is_listening(port):
    with socket.socket() as probe:
        probe.settimeout(1)
        return probe.connect_ex(("127.0.0.1", port)) == 0
