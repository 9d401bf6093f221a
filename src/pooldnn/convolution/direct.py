"""Direct convolution: a patch of inputs stays in the cache while panels of weights pass over it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pooldnn.codegen.builder import Var
from pooldnn.codegen.loops import blocks
from pooldnn.codegen.program import KernelBuilder
from pooldnn.codegen.values import Int, Value
from pooldnn.convolution.geometry import Split, Sweep, Taps, each_tap
from pooldnn.convolution.layer import CHANNELS, ROW, Layer, Place
from pooldnn.convolution.output import Image
from pooldnn.convolution.plan import Plan
from pooldnn.convolution.product import Product
from pooldnn.convolution.staging import Channels, Patch, Sums, pitch_for, staging_cycles
from pooldnn.core.dtypes import Array
from pooldnn.core.lazy import cached_property

_PATCH_BYTES = 192 << 10  # leaves room for a panel in the second-level cache
_FEWEST_STEPS_SKIPPED = 32
_MOST_INPUTS_JOINED = 128
_MOST_OUTPUTS = 256  # pixels of an item
_FEWEST_POSITIONS = 48  # fewer do not repay fetching the weights


class _Tile(NamedTuple):
    """Positions within an item."""

    row: Int
    column: Int
    height: int
    width: int

    @property
    def pixels(self) -> list[tuple[int, int]]:
        return [(i, j) for i in range(self.height) for j in range(self.width)]


@dataclass(frozen=True)
class Direct(Plan):
    """An item is `rows` by `columns` positions of one plane, for some output channels.

    Tiles lie along a row. The columns that are left over get tiles of several rows.
    """

    product: Product
    rows: Split
    columns: Split

    @classmethod
    def of(cls, layer: Layer) -> Direct:
        return min(map(cls._with, Product.choices(layer)), key=lambda plan: plan.cycles)

    @classmethod
    def _with(cls, product: Product) -> Direct:
        layer, (height, width) = product.layer, (product.layer.sweep(axis) for axis in (1, 2))
        reach = layer.sweep(0).band.total * math.prod(
            layer.sweep(axis, 8).band.total / 8 for axis in (1, 2)
        )
        position_bytes = reach * layer.inputs * product.groups.size * product.input.size
        most = min(
            int(_PATCH_BYTES / position_bytes), _MOST_OUTPUTS // height.phases // width.phases
        )
        most = max(most, _FEWEST_POSITIONS)
        columns = Split.evenly(width.positions, most * 5 // 4, product.pixels)
        stack = product.pixels // (width.positions % product.pixels or product.pixels)
        rows = max(1, most // columns.size)
        return cls(layer, product, Split.evenly(height.positions, rows, min(stack, rows)), columns)

    def _stack(self, width: int) -> int:
        """The rows of a tile that is `width` columns wide."""
        whole = width == self.product.pixels
        return 1 if whole else Split.evenly(self.rows.size, self.product.pixels // width).size

    @property
    def cycles(self) -> float:
        """An estimate for one image."""
        layer, product = self.layer, self.product
        phases = math.prod(sweep.phases for sweep in self._sweeps)
        steps = math.prod(layer.kernel) * product.steps(layer.inputs) / phases
        if product.steps(layer.inputs) >= _FEWEST_STEPS_SKIPPED:
            steps *= layer.sweep(0).real_share * layer.sweep(1).real_share
        plane = sum(
            across * items * down * product.cycles(height * width, steps)
            for width, across in Split(self.columns.total, product.pixels).extents
            for rows, items in self.rows.extents
            for height, down in Split(rows, self._stack(width)).extents
        )
        return plane * phases * layer.groups * layer.sweep(0).positions + staging_cycles(layer)

    @cached_property
    def _sweeps(self) -> tuple[Sweep, ...]:
        return self.layer.sweeps(self.rows.size, self.columns.size)

    @cached_property
    def _reads_in_place(self) -> bool:
        is_pointwise = all(sweep.is_pointwise for sweep in self._sweeps)
        return is_pointwise and self.layer.is_readable(CHANNELS) and not self.layer.collides(ROW)

    @cached_property
    def _writes_in_place(self) -> bool:
        """Whether tiles go from their registers to dst, with no stop in `Sums`."""
        layer = self.layer
        sizes = zip(layer.dst_sizes, self._sweeps, strict=True)
        has_every_phase = all(size % sweep.phases == 0 for size, sweep in sizes)
        return layer.finishes_in_registers and layer.dst.is_channels_last and has_every_phase

    @cached_property
    def _strides(self) -> tuple[int, ...]:
        """Between the elements of the bands, wherever they are read."""
        return self.layer.src_steps(self._sweeps) if self._reads_in_place else self._patch.strides

    @cached_property
    def _patch(self) -> Patch:
        element = self.product.input
        pitch = pitch_for(self.product.groups.size * self.layer.inputs, element)
        return Patch(tuple(sweep.band for sweep in self._sweeps), pitch, element)

    @cached_property
    def _sums(self) -> Sums:
        _, down, right = self._sweeps
        shape = self.rows.size * down.phases, right.count * right.phases, self.product.sums_pitch
        return Sums(*shape, self.product.sum)

    @property
    def _joined_taps(self) -> int:
        """How many taps of a row read one run of adjacent inputs, which helps few channels."""
        axis, layer = self.layer.axes[2], self.layer
        adjacent = self._patch.pitch == layer.inputs and self._patch.bands[2].gap == 0
        adjacent &= axis.dilation == 1 and not layer.transposed
        return axis.kernel if adjacent and layer.inputs < _MOST_INPUTS_JOINED else 1

    @property
    def _run_steps(self) -> int:
        return self.product.steps(self._joined_taps * self.layer.inputs)

    @property
    def grid(self) -> tuple[int, ...]:
        pieces = self.rows, self.columns, self.product.groups, self.product.panels
        return self._sweeps[0].positions, *(split.count for split in pieces)

    @property
    def scratch_bytes(self) -> int:
        return self._patch_bytes + (0 if self._writes_in_place else self._sums.nbytes)

    @property
    def _patch_bytes(self) -> int:
        return 0 if self._reads_in_place else self._patch.nbytes

    def pack(self, filters: Array) -> Array:
        runs = *filters.shape[:2], 1, -1, self._joined_taps * self.layer.inputs
        return self.product.pack(filters.transpose(0, 1, 3, 4, 5, 2).reshape(runs))

    def emit(self, b: KernelBuilder) -> None:
        layer, product, sweeps = self.layer, self.product, self._sweeps
        sums = b.scratch.at(self._patch_bytes)
        runs = math.prod(layer.kernel) // self._joined_taps
        panel_bytes = runs * self._run_steps * product.step_bytes
        for image, (plane, rows, columns, groups, panels), moved in self.each_item(b):
            corner = plane, rows * self.rows.size, columns * self.columns.size
            inputs = self._inputs(image, corner, product.item_inputs(b, groups), moved)
            h, w = corner[1] * sweeps[1].phases, corner[2] * sweeps[2].phases
            extents = self.rows.extent(b, rows), self.columns.extent(b, columns)
            outputs = product.item_outputs(b, groups, panels)
            for d, depth_taps in sweeps[0].each_output(b, plane):
                for panel in product.each_panel(b, groups, panels):
                    x = inputs.at(panel.first_input, product.input)
                    weights = image.filters.at(panel.number * panel_bytes)
                    with b.loop(0, sweeps[1].phases) as down, b.loop(0, sweeps[2].phases) as right:
                        taps = depth_taps, sweeps[1].taps(b, down), sweeps[2].taps(b, right)
                        for tile in self._each_tile(b, *extents):
                            row = tile.row * sweeps[1].phases + down
                            column = tile.column * sweeps[2].phases + right
                            if self._writes_in_place:
                                c = outputs.first + panel.first_output
                                place = c, d, h + row, w + column
                                image.prefetch(place, self._spots(tile), product.width)
                            totals = self._multiply(
                                b, x, weights, self._needed(b, taps, corner, tile), tile
                            )
                            if self._writes_in_place:
                                self._finish(image, totals, tile, place, panel.is_last)
                            else:
                                to = self._sums.at(sums, row, column, panel.first_output)
                                offsets = [self._sums.offset(*spot) for spot in self._spots(tile)]
                                product.store(b, totals, to, offsets)
                if not self._writes_in_place:
                    self._sums.scatter(image, sums, (d, h, w), outputs)

    def _inputs(
        self, image: Image, corner: Sequence[Int], channels: Channels, moved: Value
    ) -> Value:
        d, h, w = (sweep.origin(at) for sweep, at in zip(self._sweeps, corner, strict=True))
        if self._reads_in_place:
            return self.layer.src.at(image.src, (channels.first, d, h, w))
        with image.b.when(moved):
            self._patch.gather(image, image.b.scratch, (d, h, w), channels)
        return image.b.scratch

    def _each_tile(self, b: KernelBuilder, rows: Int, columns: Int) -> Iterator[_Tile]:
        pixels, heights = self.product.pixels, (self.rows.size, self.rows.last)
        whole = columns // pixels * pixels
        if self.columns.size >= pixels:
            with b.loop(0, rows) as row, b.loop(0, whole, pixels) as column:
                yield _Tile(row, column, 1, pixels)
        if width := self.columns.total % pixels:
            with b.when(whole < columns):
                for row, height in blocks(b, rows, self._stack(width), heights):
                    yield _Tile(row, whole, height, width)

    def _spots(self, tile: _Tile) -> list[tuple[int, int]]:
        """The outputs of a tile, as rows and columns from its first."""
        _, down, right = self._sweeps
        return [(i * down.phases, j * right.phases) for i, j in tile.pixels]

    def _needed(
        self, b: KernelBuilder, taps: Sequence[Taps], corner: Sequence[Int], tile: _Tile
    ) -> list[Taps]:
        """The taps that a tile loops over. Skipping padding pays where a tap is a long run."""
        needed, starts = list(taps), (corner[0], corner[1] + tile.row, corner[2] + tile.column)
        for axis, count in enumerate((1, tile.height, tile.width)):
            sweep = self._sweeps[axis]
            if axis == 2 and self._joined_taps > 1:
                needed[axis] = taps[axis].within(0, 1)
            elif self._run_steps >= _FEWEST_STEPS_SKIPPED and sweep.axis.kernel > sweep.phases:
                needed[axis] = sweep.real_taps(b, taps[axis], starts[axis], count)
        return needed

    def _multiply(
        self, b: KernelBuilder, x: Value, w: Value, taps: Sequence[Taps], tile: _Tile
    ) -> list[list[Var]]:
        product, (_, down, right), strides = self.product, self._sweeps, self._strides
        joined, run_bytes = self._joined_taps, self._run_steps * product.step_bytes
        _, kernel_rows, kernel_columns = self.layer.kernel
        run_strides = kernel_rows * kernel_columns // joined, kernel_columns // joined, 1
        row, column = down.advance * strides[1], right.advance * strides[2]
        totals = product.zeros(b, len(tile.pixels))
        x = x.at(tile.row * row + tile.column * column, product.input)
        with each_tap(b, taps, strides, run_strides) as (element, run):
            offsets = [i * row + j * column for i, j in tile.pixels]
            addresses = x.at(element, product.input), offsets, w.at(run * run_bytes)
            product.accumulate(b, totals, *addresses, self._run_steps)
        return totals

    def _finish(
        self, image: Image, totals: list[list[Var]], tile: _Tile, place: Place, is_last: Value
    ) -> None:
        product, spots = self.product, self._spots(tile)
        for channels in product.panel_channels(image.b, is_last):
            for first in range(0, channels, product.lanes):
                vectors = [product.total(image.b, sums[first // product.lanes]) for sums in totals]
                shifts = [(first, 0, *spot) for spot in spots]
                image.store_each(
                    vectors, place, shifts, CHANNELS, min(product.lanes, channels - first)
                )
