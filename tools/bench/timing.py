"""The one way that the benchmarks take a time."""

import statistics
import time
from collections.abc import Callable

ROUNDS = 3
_ROUND_SECONDS = 0.02


def median_seconds(run: Callable[[], object]) -> float:
    """One round: the median of at least three calls, with warm caches."""
    samples: list[float] = []
    run()
    deadline = time.perf_counter() + _ROUND_SECONDS
    while len(samples) < 3 or time.perf_counter() < deadline:
        start = time.perf_counter()
        run()
        samples.append(time.perf_counter() - start)
    return statistics.median(samples)


def best_seconds(*runs: Callable[[], object]) -> list[float]:
    """Each call's best round. They take turns, so that a noisy machine slows all alike."""
    rounds = [[median_seconds(run) for run in runs] for _ in range(ROUNDS)]
    return [min(times) for times in zip(*rounds, strict=True)]
