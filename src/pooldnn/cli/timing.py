"""Repeating a run for as long as `--seconds` says."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator

from pooldnn.core.errors import invalid

_FEWEST_RUNS = 3
_MOST_SECONDS = 3600


def require_duration(seconds: float) -> None:
    if not 0 <= seconds <= _MOST_SECONDS:
        raise invalid("--seconds", seconds, f"must be between 0 and {_MOST_SECONDS}")


def repeats(seconds: float) -> Iterator[None]:
    deadline = time.perf_counter() + seconds
    yield from [None] * _FEWEST_RUNS
    while time.perf_counter() < deadline:
        yield None


def durations(run: Callable[[], object], seconds: float) -> Iterator[float]:
    for _ in repeats(seconds):
        started = time.perf_counter()
        run()
        yield time.perf_counter() - started
