"""Redoing outputs directly. The transforms spread a NaN or an infinity over its whole tile."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from pooldnn.codegen.strips import Strip, padded_strips
from pooldnn.codegen.values import I64, U64, Int, Value
from pooldnn.convolution.image import Image
from pooldnn.convolution.panels import Panel, Panels
from pooldnn.convolution.winograd.tiling import Tiling
from pooldnn.kernel import borders
from pooldnn.kernel.plan import KernelBuilder


def not_finite(b: KernelBuilder, x: Value) -> Value:
    return ~(b.intrinsic("fabs", x) < math.inf)


def redo_pixel(
    image: Image, panels: Panels, panel: Panel, sums: Value, pixel: Sequence[Int]
) -> None:
    """Replace those of one pixel's sums that are not finite, from a panel of plain taps."""
    b, problem, tile = image.b, image.problem, panels.tile
    real = tile.sum
    kind = real.like(tile.shape) if tile.shape.scalable else real.vector(tile.lanes)
    down, right = (Tiling.of(problem, axis, 0) for axis in (1, 2))
    steps = tile.steps(problem.inputs * down.runs * right.runs)
    outputs = panels.outputs_of(b, panel)
    for c, strip in padded_strips(b, kind, outputs):
        old = strip.load(sums.at(c, real), real)
        own = Strip(b, kind, b.min(strip.length, outputs - c)).over(old, b.constant(kind, 0))
        with b.when(b.any(not_finite(b, own))):
            total = b.var(0, kind)
            with _each_real_tap(image, pixel) as (taps, source), b.loop(0, problem.inputs) as i:
                stored = b.load(image.src.at(panel.first_input + i, *source), problem.src.element)
                kd, kh, kw = taps
                tap = kh // down.runs * right.dealt_kernel + kw // right.runs
                i += (kh % down.runs * right.runs + kw % right.runs) * problem.inputs
                run = (panel.number + tap * panels.per_item) * problem.kernel[0] + kd
                step = run * steps + i // tile.depth
                weights = image.filters.at(step * tile.step_bytes)
                first = weights.at(c * tile.depth + i % tile.depth, real)
                w = strip.load(first, real, tile.depth)
                total.value = b.fma(b.value(image.as_input(stored, real), kind), w, total.value)
            strip.store(sums.at(c, real), b.select(not_finite(b, own), total.value, old))


@contextmanager
def _each_real_tap(image: Image, pixel: Sequence[Int]) -> Iterator[tuple[list[Int], list[Int]]]:
    """Loop over the taps that meet src: the coordinates of each, and of its input."""
    b, problem = image.b, image.problem
    taps: list[Int] = []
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
                position = axis.start(output) + tap * axis.dilation
                at = borders.source(b, problem.border, position, size)
            loops.enter_context(b.when(at.view(U64) < size))
            taps.append(tap)
            source.append(at)
        yield taps, source
