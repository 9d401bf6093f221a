"""Borders as a property of the load. `PaddingMode.source` is the model of the mapping."""

from __future__ import annotations

from collections.abc import Iterator

from pooldnn.codegen.builder import Builder
from pooldnn.codegen.values import I64, U64, Int, Value
from pooldnn.core.window import PaddingMode


def source(b: Builder, mode: PaddingMode, position: Int, size: Int) -> Value:
    """The element that a position reads, however far out it lies. Constant padding reads none."""
    at, size = b.value(position, I64), b.value(size, I64)
    if mode == "constant":
        return at
    if mode == "edge":
        return b.min(b.max(at, 0), size - 1)
    found = b.var(at)
    with b.when(at.view(U64) >= size):
        if mode == "wrap":
            found.value = b.select(at < 0, size - 1 - ~at % size, at % size)
        else:
            repeats_end = int(mode == "symmetric")
            period = b.max((size - (1 - repeats_end)) * 2, 1)
            phase = b.select(at < 0, -repeats_end - at, at) % period
            found.value = b.min(phase, period - repeats_end - phase)
    return found.value


def runs(b: Builder, real: tuple[Int, Int], count: Int) -> Iterator[tuple[Value, Value]]:
    """Emit one body for ranges that cover `count` places: the real ones, and each other alone."""
    first, stop = real
    place = b.var(0)
    with b.when(b.compare("gt", count, 0)), b.repeat() as again:
        start = place.value
        end = b.select(start.eq(first), b.max(start + 1, stop), start + 1)
        yield start, end
        place.value, again.value = end, end < count
