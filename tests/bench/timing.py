"""Timing that a busy moment does not skew."""

import inspect
import math
import statistics
import time


async def in_turn(rounds, *measures):
    """The median of each measure. They take turns, after one round that warms them up."""
    results = [[await measure() for measure in measures] for _ in range(1 + rounds)]
    return [statistics.median(column) for column in zip(*results[1:], strict=True)]


def timed(work, count=1):
    """A measure: the seconds that `work`, awaited if need be, takes for each of `count` items."""

    async def measure():
        started = time.perf_counter()
        if inspect.isawaitable(result := work()):
            await result
        return (time.perf_counter() - started) / count

    return measure


def percentile(samples, percent):
    return sorted(samples)[math.ceil(len(samples) * percent / 100) - 1]
