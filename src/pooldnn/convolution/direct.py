"""Direct convolution: a patch of inputs stays in the cache while panels of weights pass over it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pooldnn.codegen.loops import blocks
from pooldnn.codegen.values import Int, Value
from pooldnn.convolution.image import Image, Outputs
from pooldnn.convolution.panels import Panel, Panels
from pooldnn.convolution.plan import ConvolutionPlan
from pooldnn.convolution.problem import Problem
from pooldnn.convolution.staging import Channels, Patch, StagedSums, pitch_for, staging_cycles
from pooldnn.convolution.windows import Taps, Windows, each_tap
from pooldnn.core.dtypes import Array
from pooldnn.core.lazy import cached_property
from pooldnn.kernel.plan import KernelBuilder
from pooldnn.kernel.split import Split
from pooldnn.kernel.tile import Sums
from pooldnn.kernel.view import CHANNELS, WIDTH, Place

_PATCH_BYTES = 192 << 10  # leaves room for a panel in the second-level cache
_FEWEST_STEPS_SKIPPED = 32
_MOST_INPUTS_JOINED = 128
_MOST_OUTPUTS = 256  # pixels of an item
_FEWEST_POSITIONS = 48  # fewer do not repay fetching the weights


class _Block(NamedTuple):
    """The positions of one matrix tile, within an item."""

    row: Int
    column: Int
    height: int
    width: int

    @property
    def positions(self) -> list[tuple[int, int]]:
        return [(i, j) for i in range(self.height) for j in range(self.width)]


@dataclass(frozen=True)
class Direct(ConvolutionPlan):
    """An item is `rows` by `columns` positions at one depth, for some output channels.

    Tiles lie along a row. The columns that are left over get tiles of several rows.
    """

    name = "direct"

    panels: Panels
    rows: Split
    columns: Split

    @classmethod
    def variants(cls, problem: Problem) -> Iterator[Direct]:
        down, right = problem.windows(1), problem.windows(2)
        reach = problem.windows(0).band.total * math.prod(
            problem.windows(axis, 8).band.total / 8 for axis in (1, 2)
        )
        for panels in Panels.choices(problem):
            tile = panels.tile
            position_bytes = reach * problem.inputs * panels.groups.size * tile.input.size
            most = min(_PATCH_BYTES // position_bytes, _MOST_OUTPUTS // down.phases // right.phases)
            most = max(int(most), _FEWEST_POSITIONS)
            columns = Split.evenly(right.positions, most * 5 // 4, tile.rows)
            stack = tile.rows // (right.positions % tile.rows or tile.rows)
            rows = max(1, most // columns.size)
            yield cls(
                problem, panels, Split.evenly(down.positions, rows, min(stack, rows)), columns
            )

    def emit(self, b: KernelBuilder) -> None:
        panels, (deep, down, right) = self.panels, self._windows
        staged = b.scratch.at(self._patch_bytes)
        with self.work_items(b) as item:
            image, (depth, rows, columns, *channels) = (
                Image(b, self.problem, item),
                item.coordinates,
            )
            corner = depth, rows * self.rows.size, columns * self.columns.size
            inputs = self._inputs(image, corner, panels.item_inputs(b, channels[0]), item.is_fresh)
            top, left = corner[1] * down.phases, corner[2] * right.phases
            extents = self.rows.length(b, rows), self.columns.length(b, columns)
            outputs = panels.item_outputs(b, *channels)
            for d, depth_taps in deep.each_output(b, depth):
                for panel in panels.each(b, *channels):
                    x = inputs.at(panel.first_input, panels.tile.input)
                    weights = image.filters.at(panel.number * self._panel_bytes)
                    with b.loop(0, down.phases) as i, b.loop(0, right.phases) as j:
                        taps = depth_taps, down.taps(b, i), right.taps(b, j)
                        for block in self._each_block(b, *extents):
                            h, w = block.row * down.phases + i, block.column * right.phases + j
                            place = outputs.first + panel.first_output, d, top + h, left + w
                            if self._writes_in_place:
                                image.prefetch(place, self._pixels(block), panels.tile.width)
                            needed = self._needed(b, taps, corner, block)
                            sums = self._multiply(b, x, weights, needed, block)
                            if self._writes_in_place:
                                self._finish(image, sums, block, place, panel)
                            else:
                                to = self._staged.at(staged, h, w, panel.first_output)
                                offsets = [self._staged.offset(*at) for at in self._pixels(block)]
                                panels.tile.store(b, sums, to, offsets)
                if not self._writes_in_place:
                    self._staged.scatter(image, staged, (d, top, left), outputs)

    @property
    def cycles(self) -> float:
        problem, tile = self.problem, self.panels.tile
        phases = math.prod(along.phases for along in self._windows)
        steps = math.prod(problem.kernel) * tile.steps(problem.inputs) / phases
        if tile.steps(problem.inputs) >= _FEWEST_STEPS_SKIPPED:
            steps *= problem.windows(0).real_share * problem.windows(1).real_share
        slab = sum(
            across * items * down * self.panels.cycles(height * width, steps)
            for width, across in Split(self.columns.total, tile.rows).lengths
            for rows, items in self.rows.lengths
            for height, down in Split(rows, self._stack(width)).lengths
        )
        slabs = phases * problem.groups * problem.windows(0).positions
        return slab * slabs + staging_cycles(problem)

    @property
    def grid(self) -> tuple[int, ...]:
        return self._windows[0].positions, self.rows.count, self.columns.count, *self.panels.grid

    @property
    def scratch_bytes(self) -> int:
        return self._patch_bytes + (0 if self._writes_in_place else self._staged.nbytes)

    def pack(self, filters: Array) -> list[Array]:
        runs = *filters.shape[:2], 1, -1, self._joined_taps * self.problem.inputs
        return [self.panels.pack(filters.transpose(0, 1, 3, 4, 5, 2).reshape(runs))]

    # Where inputs and sums lie

    @cached_property
    def _windows(self) -> tuple[Windows, ...]:
        return self.problem.plane_windows(self.rows.size, self.columns.size)

    @cached_property
    def _reads_in_place(self) -> bool:
        problem, is_pointwise = self.problem, all(along.is_pointwise for along in self._windows)
        return is_pointwise and problem.is_readable(CHANNELS) and not problem.collides(WIDTH)

    @cached_property
    def _writes_in_place(self) -> bool:
        """Whether sums go from their registers to dst, with no stop in scratch."""
        problem = self.problem
        sizes = zip(problem.dst_sizes, self._windows, strict=True)
        has_every_phase = all(size % along.phases == 0 for size, along in sizes)
        return problem.finishes_in_registers and problem.dst.is_channels_last and has_every_phase

    @cached_property
    def _patch(self) -> Patch:
        element = self.panels.tile.input
        pitch = pitch_for(self.panels.groups.size * self.problem.inputs, element)
        return Patch(tuple(along.band for along in self._windows), pitch, element)

    @property
    def _patch_bytes(self) -> int:
        return 0 if self._reads_in_place else self._patch.nbytes

    @cached_property
    def _staged(self) -> StagedSums:
        (_, down, right), element = self._windows, self.panels.tile.sum
        pitch = self.panels.sums_pitch(self.problem.isa.vector_bytes // element.size)
        return StagedSums(down.count * down.phases, right.count * right.phases, pitch, element)

    @property
    def _joined_taps(self) -> int:
        """How many taps of a row read one run of adjacent inputs, which helps few channels."""
        axis, problem = self.problem.axes[2], self.problem
        adjacent = self._patch.pitch == problem.inputs and self._patch.bands[2].gap == 0
        adjacent &= axis.dilation == 1 and not problem.transposed
        return axis.kernel if adjacent and problem.inputs < _MOST_INPUTS_JOINED else 1

    @property
    def _run_steps(self) -> int:
        return self.panels.tile.steps(self._joined_taps * self.problem.inputs)

    @property
    def _panel_bytes(self) -> int:
        runs = math.prod(self.problem.kernel) // self._joined_taps
        return runs * self._run_steps * self.panels.tile.step_bytes

    # The steps of `emit`

    def _inputs(
        self, image: Image, corner: Sequence[Int], channels: Channels, is_fresh: Value
    ) -> Value:
        origin = [along.origin(at) for along, at in zip(self._windows, corner, strict=True)]
        if self._reads_in_place:
            return image.src.at(channels.first, *origin)
        with image.b.when(is_fresh):
            self._patch.gather(image, image.b.scratch, origin, channels)
        return image.b.scratch

    def _stack(self, width: int) -> int:
        """The rows of a block that is `width` columns wide."""
        most = self.panels.tile.rows
        return 1 if width == most else Split.evenly(self.rows.size, most // width).size

    def _each_block(self, b: KernelBuilder, rows: Int, columns: Int) -> Iterator[_Block]:
        most, heights = self.panels.tile.rows, (self.rows.size, self.rows.last)
        whole = columns // most * most
        if self.columns.size >= most:
            with b.loop(0, rows) as row, b.loop(0, whole, most) as column:
                yield _Block(row, column, 1, most)
        if width := self.columns.total % most:
            with b.when(whole < columns):
                for row, height in blocks(b, rows, self._stack(width), heights):
                    yield _Block(row, whole, height, width)

    def _pixels(self, block: _Block) -> list[tuple[int, int]]:
        """The outputs of a block, as rows and columns from its first."""
        _, down, right = self._windows
        return [(i * down.phases, j * right.phases) for i, j in block.positions]

    def _needed(
        self, b: KernelBuilder, taps: Sequence[Taps], corner: Sequence[Int], block: _Block
    ) -> list[Taps]:
        """The taps that a block loops over. Skipping padding pays where a tap is a long run."""
        needed, starts = list(taps), (corner[0], corner[1] + block.row, corner[2] + block.column)
        for axis, count in enumerate((1, block.height, block.width)):
            along = self._windows[axis]
            if axis == 2 and self._joined_taps > 1:
                needed[axis] = taps[axis].within(0, 1)
            elif self._run_steps >= _FEWEST_STEPS_SKIPPED and along.axis.kernel > along.phases:
                needed[axis] = along.real_taps(b, taps[axis], starts[axis], count)
        return needed

    def _multiply(
        self, b: KernelBuilder, x: Value, w: Value, taps: Sequence[Taps], block: _Block
    ) -> Sums:
        tile, (_, down, right), joined = self.panels.tile, self._windows, self._joined_taps
        in_src = self.problem.src_steps(self._windows)
        strides = in_src if self._reads_in_place else self._patch.strides
        _, kernel_rows, kernel_columns = self.problem.kernel
        run_strides = kernel_rows * kernel_columns // joined, kernel_columns // joined, 1
        row, column = down.advance * strides[1], right.advance * strides[2]
        offsets = [i * row + j * column for i, j in block.positions]
        sums = tile.zeros(b, len(offsets))
        x = x.at(block.row * row + block.column * column, tile.input)
        with each_tap(b, taps, strides, run_strides) as (element, run):
            panel = w.at(run * (self._run_steps * tile.step_bytes))
            tile.accumulate(sums, x.at(element, tile.input), offsets, panel, self._run_steps)
        return sums

    def _finish(self, image: Image, sums: Sums, block: _Block, place: Place, panel: Panel) -> None:
        tile, rows = self.panels.tile, list(zip(self._pixels(block), sums, strict=True))
        for width in self.panels.widths(image.b, panel):
            for vector, c in enumerate(range(0, width, tile.lanes)):
                totals = {(c, 0, *at): tile.total(image.b, row[vector]) for at, row in rows}
                image.store(totals, Outputs(place, CHANNELS, min(tile.lanes, width - c)))
