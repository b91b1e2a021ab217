"""Rate limits, counted by each replica for itself."""

import math

MINUTE = 60.0


class Rates:
    """A bucket for each key, which holds a minute's allowance and refills evenly."""

    def __init__(self) -> None:
        self._buckets: dict[object, tuple[float, float]] = {}  # what is spent, and as of when

    def wait(self, key: object, per_minute: int, now: float) -> int:
        """Whole seconds until there is one to spend."""
        excess = self._spent(key, per_minute, now) + 1 - per_minute
        return max(0, math.ceil(excess * MINUTE / per_minute))

    def spend(self, key: object, per_minute: int, now: float) -> None:
        self._buckets[key] = self._spent(key, per_minute, now) + 1, now

    def forget_idle(self, now: float) -> None:
        self._buckets = {key: b for key, b in self._buckets.items() if now - b[1] < MINUTE}

    def _spent(self, key: object, per_minute: int, now: float) -> float:
        spent, then = self._buckets.get(key, (0.0, now))
        return max(0.0, min(spent, per_minute) - (now - then) * per_minute / MINUTE)
