"""A circuit breaker: fails calls at once while their destination keeps failing."""

import time
from collections.abc import Callable

FAILURES = 5
PAUSE_SECONDS = 5.0


class Breaker:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._failures = 0
        self._next_trial = 0.0

    def admits(self) -> bool:
        """After too many failures in a row, one call in each pause goes through as a trial."""
        if self._failures < FAILURES:
            return True
        if self._clock() < self._next_trial:
            return False
        self._next_trial = self._clock() + PAUSE_SECONDS
        return True

    def succeeded(self) -> None:
        self._failures = 0

    def failed(self) -> None:
        self._failures += 1
        self._next_trial = self._clock() + PAUSE_SECONDS
