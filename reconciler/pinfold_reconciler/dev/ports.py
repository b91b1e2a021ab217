"""Finds out that a port is taken before anything has been started."""

import os
import socket
from contextlib import ExitStack

from pinfold.errors import ConflictError

HOST = "127.0.0.1"


def available_ports(wanted: dict[str, int | None]) -> list[int]:
    """A port for each option. Asking for 0 gives any free one; asking for None gives 0."""
    with ExitStack() as probes:
        return [
            0 if port is None else probes.enter_context(_listen(option, port)).getsockname()[1]
            for option, port in wanted.items()
        ]


def _listen(option: str, port: int) -> socket.socket:
    try:
        return socket.create_server((HOST, port))
    except OSError as error:
        cause = os.strerror(error.errno or 0).lower()
        raise ConflictError(
            f"cannot listen on {HOST}:{port} ({cause}): choose another {option}"
        ) from None
