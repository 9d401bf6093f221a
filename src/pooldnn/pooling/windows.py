"""Which inputs a window holds, and which windows hold an input, as the kernel runs."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from pooldnn.codegen.builder import Builder
from pooldnn.codegen.loops import steps_below
from pooldnn.codegen.values import I64, Int, Value
from pooldnn.core.checks import LIMIT
from pooldnn.core.window import Axis, ceil_div


@dataclass(frozen=True)
class LongAxis(Axis):
    """An axis whose size and outputs are `RunTime` numbers, as is an adaptive one's kernel.

    Sliding windows fit into it twice, and none lies wholly in the padding.
    """

    most_overhang: int = 0  # of the last window past the end, whatever the size

    @property
    def is_clipped(self) -> bool:
        return bool(self.adaptive or self.before or self.most_overhang)


def is_long(axis: Axis) -> bool:
    return isinstance(axis, LongAxis)


def overhang(axis: Axis) -> int:
    """How far the last window reaches past the end. On a long axis, only while planning."""
    return int(axis.start(axis.out - 1) + axis.extent - axis.size)


def most_overhang(axis: Axis) -> int:
    return axis.most_overhang if isinstance(axis, LongAxis) else overhang(axis)


class Span(NamedTuple):
    """One output's window on one axis, clipped to the input. Lanes may differ."""

    real: Int  # how many taps are real
    padded: Int  # how many are real or in the padding
    first: Int = 0  # the position of the first real tap
    first_tap: Int = 0


def most_taps(axis: Axis) -> int:
    """The most inputs that one window can hold."""
    if is_long(axis):
        return LIMIT if axis.adaptive else axis.kernel
    return min(axis.kernel, ceil_div(axis.size, axis.dilation))


def usual_taps(*axes: Axis) -> float:
    """About how many inputs the average window holds, from a few of them."""
    return math.prod(
        max(1, sum(axis.real_taps(axis.out * i // 8) for i in (1, 3, 5, 7)) / 4)
        for axis in axes
        if axis.kernel > 1
    )


def most_windows(axis: Axis) -> int:
    """The most windows that can reach over one input."""
    if axis.out == 1:
        return 1
    if axis.adaptive:
        return ceil_div(axis.out, axis.size) + 1
    reaching = ceil_div(axis.extent, axis.stride)
    return reaching if is_long(axis) else min(axis.out, reaching)


def clip(b: Builder, axis: Axis, o: Int) -> Span:
    if axis.adaptive and axis.out == 1:
        return Span(axis.size, axis.size)
    start: Int = axis.start(o)
    if axis.adaptive:
        count = ((o + 1) * axis.size + (axis.out - 1)) // axis.out - start
        return Span(count, count, start)

    def taps_below(limit: Int) -> Int:
        if isinstance(limit, Value) and isinstance(start, Value):
            limit = limit.to(start.type.element)  # lanes may be narrow
        return steps_below(b, start, axis.dilation, axis.kernel, limit)  # type: ignore[arg-type]

    skipped = taps_below(0) if axis.before else 0
    inside, padded = (
        taps_below(axis.size + room) if most_overhang(axis) > room else axis.kernel
        for room in (0, axis.after)
    )
    real = inside - skipped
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
    if axis.out == 1 and (axis.adaptive or axis.extent >= axis.size + axis.before):
        return 0, 1
    if axis.adaptive:
        return x * axis.out // axis.size, ((x + 1) * axis.out + (axis.size - 1)) // axis.size
    first = b.max(x + (axis.before - axis.extent + axis.stride), 0) // axis.stride
    return first, b.min((x + axis.before) // axis.stride + 1, axis.out)


@contextmanager
def windows_holding(b: Builder, axis: Axis, extent: int, x: Int) -> Iterator[tuple[Int, Int]]:
    """Loop over the windows that hold input `x`: the output, and which of its taps `x` is."""
    first, stop = windows_over(b, axis, x)
    if is_long(axis) or extent > axis.size:
        stop = b.select(b.value(x, I64) < axis.size, stop, 0)
    with b.loop(first, stop) as o:
        distance = x - axis.start(o)
        with b.when(axis.dilation == 1 or b.compare("eq", distance % axis.dilation, 0)):
            yield o, distance // axis.dilation
