"""Redoing drowned pixels by direct sums, from the plain taps that packed weights also hold."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from pooldnn.codegen.strips import Strip, overlapping_strips
from pooldnn.codegen.values import I32, I64, U64, Int, Value
from pooldnn.convolution.blocked import BlockedTensor
from pooldnn.convolution.image import Image
from pooldnn.convolution.panels import Panel, Panels
from pooldnn.convolution.problem import Problem
from pooldnn.convolution.staging import StagedSums
from pooldnn.convolution.windows import Taps
from pooldnn.convolution.winograd.tiling import AxisTiles
from pooldnn.kernel import borders
from pooldnn.kernel.view import CHANNELS

_MOST_AT_ONCE = 4  # enough to hide the latency of a multiply-add


class Share(NamedTuple):
    """One phase and one group of a work item."""

    corner: tuple[Int, Int, Int]  # of the item, in dst
    phase: tuple[Int, Int]
    depth_taps: Taps
    groups: Int  # the item's place in `Panels.grid`
    panels: Int
    group: Int  # within the item


@dataclass(frozen=True)
class Redo:
    """Lists pixels, and then multiplies a few at a time: their windows are a matrix tile's rows.

    Its scratch follows the staged sums. It holds the windows as (pixel, row, column, depth, dealt
    inputs), and then the list.
    """

    problem: Problem
    panels: Panels
    down: AxisTiles
    right: AxisTiles
    staged: StagedSums

    @property
    def nbytes(self) -> int:
        return self._windows_bytes + self.staged.rows * self.staged.columns * 2 * I32.size

    @property
    def taps(self) -> int:
        """How many plain matrices packed weights hold."""
        return self.down.dealt_kernel * self.right.dealt_kernel

    @property
    def weights_bytes(self) -> int:
        """The bytes of all the plain matrices."""
        panels = math.prod(self.panels.grid) * self.panels.per_item * self.taps
        return panels * self._steps * self.panels.tile.step_bytes

    def emit(
        self, image: Image, sums: Value, share: Share, pixels: Iterable[tuple[Int, Int]]
    ) -> None:
        """Replace the staged sums at each row and column that `pixels` emits a body for."""
        b, (d, top, left), at_once = image.b, share.corner, self._at_once
        windows = sums.at(self.staged.nbytes)
        listed, count = windows.at(self._windows_bytes), b.var(0)
        for pixel in pixels:
            for axis, place in enumerate(pixel):
                b.store(listed.at(count.value * 2 + axis, I32), b.value(place, I64).to(I32))
            count.value = count.value + 1

        def entry(index: Int) -> list[Value]:
            """A listed pixel. The last one fills a tile's spare rows."""
            first = listed.at(b.min(index, count.value - 1) * 2, I32)
            return [b.load(first.at(axis, I32), I32).to(I64) for axis in (0, 1)]

        with b.when(count.value > 0, rarely=True), b.loop(0, count.value, at_once) as first:
            inputs = self.panels.item_inputs(b, share.groups).first
            inputs += share.group * self.problem.inputs
            with b.loop(0, at_once) as i:
                (h, w), window = entry(first + i), windows.at(i * self._window, self.problem.real)
                self._gather(image, window, inputs, (d, top + h, left + w))
            to = [self.staged.at(sums, *entry(first + i)) for i in range(at_once)]
            group = share.groups, share.panels, share.group
            for panel in self.panels.of_group(b, *group, 0, self.taps):
                self._multiply(image, windows, share.phase, panel, to)

    def _gather(self, image: Image, window: Value, first_input: Int, pixel: Sequence[Int]) -> None:
        b, problem, down, right = image.b, self.problem, self.down, self.right
        real = problem.real
        b.zero_bytes(window, self._window * real.size)
        shape = problem.shape() if problem.src.is_channels_last else problem.shape().vector(1)
        with _each_real_tap(image, pixel) as ((kd, kh, kw), source):
            tap = kh // down.axis.stride * right.taps + kw // right.axis.stride
            run = kh % down.runs * right.runs + kw % right.runs
            to = window.at((tap * problem.kernel[0] + kd) * self._inputs, real)
            to = to.at(run * problem.inputs, real)
            for c, strip in overlapping_strips(b, shape, 0, problem.inputs):
                src = image.src.shifted(first_input + c, *source)
                if isinstance(src, BlockedTensor):
                    x = image.as_input(src.load_channels(strip), real)
                else:
                    x = image.load(strip, src.address, problem.src.strides[CHANNELS], real)
                strip.store(to.at(c, real), x)

    def _multiply(
        self,
        image: Image,
        windows: Value,
        phase: tuple[Int, Int],
        panel: Panel,
        to: Sequence[Value],
    ) -> None:
        """Store one panel's sums for each window, and touch no other group's."""
        b, tile, real = image.b, self.panels.tile, self.problem.real
        down, right, inputs = self.down, self.right, self.problem.kernel[0] * self._inputs
        steps = self._steps
        for sums in tile.zeros(b, self._at_once, self.panels.outputs_of(b, panel)):
            with b.loop(phase[0], down.dealt_kernel, down.phases) as kh:
                with b.loop(phase[1], right.dealt_kernel, right.phases) as kw:
                    number = panel.number + (kh * right.dealt_kernel + kw) * self.panels.per_item
                    weights = image.filters.at(number * (steps * tile.step_bytes))
                    tap = kh // down.phases * right.taps + kw // right.phases
                    first = windows.at(tap * inputs, real)
                    rows = [first.at(i * self._window, real) for i in range(self._at_once)]
                    tile.accumulate(sums, rows, weights, steps)
            for vector, length in self.panels.real_vectors(sums, panel):
                for row, pixel in zip(sums.rows, to, strict=True):
                    x = tile.total(b, row[vector])
                    at = panel.first_output + sums.first + vector * tile.lanes
                    Strip(b, x.type, length).store(pixel.at(at, real), x)

    @property
    def _steps(self) -> int:
        """The matrix tile's steps for one tap."""
        return self.problem.kernel[0] * self.panels.tile.steps(self._inputs)

    @property
    def _at_once(self) -> int:
        return min(_MOST_AT_ONCE, self.panels.tile.rows)

    @property
    def _windows_bytes(self) -> int:
        return self._at_once * self._window * self.problem.real.size

    @property
    def _inputs(self) -> int:
        return self.down.runs * self.right.runs * self.problem.inputs

    @property
    def _window(self) -> int:
        """The elements of one pixel's window."""
        return self.down.taps * self.right.taps * self.problem.kernel[0] * self._inputs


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
                lands = (spread >= 0) & (spread % axis.stride).eq(0)
                at = b.select(lands, spread / axis.stride, -1)
            else:
                position = axis.start(output) + tap * axis.dilation
                at = borders.source(b, problem.border, position, size)
            loops.enter_context(b.when(at.view(U64) < size))
            taps.append(tap)
            source.append(at)
        yield taps, source
