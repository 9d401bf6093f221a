"""Redoing outputs directly. The transforms spread a NaN or an infinity over its whole tile."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from pooldnn.codegen.strips import Strip
from pooldnn.codegen.values import I64, U64, Int, Value
from pooldnn.convolution.image import Image
from pooldnn.convolution.staging import Channels
from pooldnn.core.dtypes import Array
from pooldnn.kernel.plan import KernelBuilder


def plain_filters(filters: Array) -> Array:
    """What `redo_pixel` reads: (D, H, W, inputs, groups, outputs)."""
    return filters.transpose(3, 4, 5, 2, 0, 1)


def not_finite(b: KernelBuilder, x: Value) -> Value:
    return ~(b.intrinsic("fabs", x) < math.inf)


def redo_pixel(
    image: Image, filters: Value, sums: Value, pixel: Sequence[Int], channels: Channels
) -> None:
    """Replace those of one pixel's sums that are not finite."""
    b, problem, real = image.b, image.problem, image.problem.real
    kind, done = real.vector(problem.lanes), b.var(0)
    with b.repeat() as again:
        c, address = channels.first + done.value, sums.at(done.value, real)
        in_group = problem.outputs - c % problem.outputs
        length = b.min(b.min(in_group, channels.number - done.value), problem.lanes)
        old = b.load(address, kind)
        spoiled = not_finite(b, Strip(b, kind, length).over(old, b.constant(kind, 0)))
        with b.when(b.any(spoiled)):
            total = b.var(0, kind)
            with _each_real_tap(image, pixel) as (tap, source), b.loop(0, problem.inputs) as i:
                place = c // problem.outputs * problem.inputs + i, *source
                x = image.as_input(b.load(image.src.at(*place), problem.src.element), real)
                row = (tap * problem.inputs + i) * (problem.groups * problem.outputs)
                w = b.load(filters.at(row + c, real), kind)
                total.value = b.fma(b.value(x, kind), w, total.value)
            b.store(address, b.select(spoiled, total.value, old))
        done.value += length
        again.value = done.value < channels.number


@contextmanager
def _each_real_tap(image: Image, pixel: Sequence[Int]) -> Iterator[tuple[Int, list[Int]]]:
    """Loop over the taps that meet src: each one's number, and its input's coordinates."""
    b, problem = image.b, image.problem
    number: Int = 0
    source: list[Int] = []
    with ExitStack() as loops:
        for axis, size, output in zip(problem.axes, problem.src_sizes, pixel, strict=True):
            tap = loops.enter_context(b.loop(0, axis.kernel))
            if problem.transposed:
                spread = b.value(output + axis.before - tap * axis.dilation, I64)
                at = b.select(
                    (spread >= 0) & (spread % axis.stride).eq(0), spread / axis.stride, -1
                )
            else:
                at = b.value(axis.start(output) + tap * axis.dilation, I64)
            loops.enter_context(b.when(at.view(U64) < size))
            number = number * axis.kernel + tap
            source.append(at)
        yield number, source
