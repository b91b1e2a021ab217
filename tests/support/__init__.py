"""Real servers and processes for tests to start, kill, freeze and restart."""

from tests.support.ports import free_port
from tests.support.waiting import eventually, eventually_async

__all__ = ["eventually", "eventually_async", "free_port"]
