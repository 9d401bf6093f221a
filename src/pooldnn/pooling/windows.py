"""Which inputs a window holds, and which windows hold an input, as the kernel runs."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from pooldnn.codegen.builder import Builder
from pooldnn.codegen.loops import steps_below
from pooldnn.codegen.values import I64, Int
from pooldnn.core.window import Axis, ceil_div


class Span(NamedTuple):
    """One output's window on one axis, clipped to the input. Lanes may differ."""

    real: Int  # how many taps are real
    padded: Int  # how many are real or in the padding
    first: Int = 0  # the position of the first real tap
    first_tap: Int = 0


def most_taps(axis: Axis) -> int:
    """The most inputs that one window can hold."""
    return min(axis.kernel, ceil_div(axis.size, axis.dilation))


def usual_taps(*axes: Axis) -> float:
    """About how many inputs the average window holds, from a few of them."""
    samples = ([len(axis.taps(axis.out * i // 8)) for i in (1, 3, 5, 7)] for axis in axes)
    return math.prod(max(1, sum(counts) / len(counts)) for counts in samples)


def most_windows(axis: Axis) -> int:
    """The most windows that can reach over one input."""
    if axis.adaptive:
        return ceil_div(axis.out, axis.size) + 1
    return min(axis.out, ceil_div(axis.extent, axis.stride))


def clip(b: Builder, axis: Axis, o: Int) -> Span:
    start: Int = axis.start(o)
    if axis.adaptive:
        count = ((o + 1) * axis.size + (axis.out - 1)) // axis.out - start
        return Span(count, count, start)

    def taps_below(limit: int) -> Int:
        if axis.start(axis.out - 1) + axis.extent <= limit:
            return axis.kernel
        if axis.start(0) >= limit:
            return 0
        return steps_below(b, start, axis.dilation, axis.kernel, limit)

    skipped = taps_below(0)
    real, padded = taps_below(axis.size) - skipped, taps_below(axis.size + axis.after)
    return Span(real, padded, start + skipped * axis.dilation, skipped)


@contextmanager
def real_rows(
    b: Builder, axes: Sequence[Axis], depth: Span, height: Span
) -> Iterator[tuple[Int, Int, Int]]:
    """Loop over a window's rows: their d and h, and the window offset of their tap 0."""
    with b.loop(0, depth.real) as i, b.loop(0, height.real) as j:
        offset = ((depth.first_tap + i) * axes[1].kernel + height.first_tap + j) * axes[2].kernel
        yield depth.first + i * axes[0].dilation, height.first + j * axes[1].dilation, offset


def windows_over(b: Builder, axis: Axis, x: Int) -> tuple[Int, Int]:
    """The range of outputs whose windows reach over input `x`, which is below the axis's size."""
    if axis.adaptive:
        return x * axis.out // axis.size, ((x + 1) * axis.out + (axis.size - 1)) // axis.size
    if axis.out == 1 and axis.extent >= axis.size + axis.before:
        return 0, 1
    first = b.max(x + (axis.before - axis.extent + axis.stride), 0) // axis.stride
    return first, b.min((x + axis.before) // axis.stride + 1, axis.out)


@contextmanager
def windows_holding(b: Builder, axis: Axis, extent: int, x: Int) -> Iterator[tuple[Int, Int]]:
    """Loop over the windows that hold input `x`: the output, and which of its taps `x` is."""
    first, stop = windows_over(b, axis, x)
    if extent > axis.size:
        stop = b.select(b.value(x, I64) < axis.size, stop, 0)
    with b.loop(first, stop) as o:
        distance = x - axis.start(o)
        with b.when(axis.dilation == 1 or b.compare("eq", distance % axis.dilation, 0)):
            yield o, distance // axis.dilation
