"""Window geometry seen from the input: which outputs hold an element."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from pooldnn.codegen.builder import Builder
from pooldnn.codegen.values import I64, Int
from pooldnn.core.window import Axis, ceil_div


def holders_of(b: Builder, axis: Axis, x: Int) -> tuple[Int, Int]:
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
    first, stop = holders_of(b, axis, x)
    if extent > axis.size:
        stop = b.select(b.value(x, I64) < axis.size, stop, 0)
    with b.loop(first, stop) as o:
        distance = x - axis.start(o)
        if axis.dilation == 1:
            yield o, distance
            return
        with b.when(b.value(distance % axis.dilation, I64).eq(0)):
            yield o, distance // axis.dilation


def most_holders(axis: Axis) -> int:
    """The most windows that can hold one input."""
    if axis.adaptive:
        return ceil_div(axis.out, axis.size) + 1
    return min(axis.out, ceil_div(axis.extent, axis.stride))
