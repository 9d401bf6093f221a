"""Direct convolution: a patch of inputs stays in the cache while panels of weights pass over it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from pooldnn.codegen.program import KernelBuilder
from pooldnn.codegen.values import Int, Value
from pooldnn.convolution.geometry import Split, Sweep, Taps, round_up
from pooldnn.convolution.layer import Layer
from pooldnn.convolution.plan import Plan
from pooldnn.convolution.product import Product
from pooldnn.convolution.staging import Patch, Sums, pitch_for
from pooldnn.core.dtypes import Array
from pooldnn.core.lazy import cached_property
from pooldnn.core.window import ceil_div

_PATCH_BYTES = 192 << 10  # leaves room for a panel in the second-level cache
_MOST_OUTPUTS = 256  # pixels of an item
_FEWEST_POSITIONS = 48  # fewer do not repay fetching the weights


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

    @property
    def _leftover(self) -> tuple[int, int]:
        """The rows and columns of a tile at the end of the rows."""
        columns = self.columns.total % self.product.pixels
        return Split.evenly(self.rows.size, self.product.pixels // (columns or 1)).size, columns

    @property
    def cycles(self) -> float:
        """An estimate for one image."""
        product, rows, (height, width) = self.product, self.rows, self._leftover
        step = rows.total * (self.columns.total // product.pixels) * product.cycles(product.pixels)
        if width:
            stacks = (rows.count - 1) * ceil_div(rows.size, height) + ceil_div(rows.last, height)
            step += stacks * product.cycles(height * width)
        steps = math.prod(self.layer.kernel) * product.steps(self.layer.inputs)
        return step * steps * self.layer.groups * self._sweeps[0].positions

    @cached_property
    def _sweeps(self) -> tuple[Sweep, ...]:
        height, width = self._leftover
        counts = 1, round_up(self.rows.size, height if width else 1), self.columns.size
        return tuple(map(self.layer.sweep, range(3), counts))

    @cached_property
    def _patch(self) -> Patch:
        element = self.product.input
        pitch = pitch_for(self.product.groups.size * self.layer.inputs, element)
        return Patch(tuple(sweep.band for sweep in self._sweeps), pitch, element)

    @cached_property
    def _sums(self) -> Sums:
        _, down, right = self._sweeps
        shape = self.rows.size * down.phases, right.count * right.phases, self.product.sums_pitch
        return Sums(*shape, self.product.sum, (down.count - self.rows.size) * down.phases)

    @property
    def _joined_taps(self) -> int:
        """How many taps of a row read one run of adjacent inputs, which helps few channels."""
        axis, layer = self.layer.axes[2], self.layer
        adjacent = self._patch.pitch == layer.inputs and self._patch.bands[2].gap == 0
        return axis.kernel if adjacent and axis.dilation == 1 and not layer.transposed else 1

    @property
    def _run_steps(self) -> int:
        return self.product.steps(self._joined_taps * self.layer.inputs)

    @property
    def grid(self) -> tuple[int, ...]:
        pieces = self.rows, self.columns, self.product.groups, self.product.panels
        return self._sweeps[0].positions, *(split.count for split in pieces)

    @property
    def scratch_bytes(self) -> int:
        return self._patch.nbytes + self._sums.nbytes

    def pack(self, filters: Array) -> Array:
        runs = *filters.shape[:2], 1, -1, self._joined_taps * self.layer.inputs
        return self.product.pack(filters.transpose(0, 1, 3, 4, 5, 2).reshape(runs))

    def emit(self, b: KernelBuilder) -> None:
        product, sweeps = self.product, self._sweeps
        patch, sums = b.scratch, b.scratch.at(self._patch.nbytes)
        runs = math.prod(self.layer.kernel) // self._joined_taps
        panel_bytes = runs * self._run_steps * product.step_bytes
        for image, (plane, rows, columns, groups, panels), moved in self.each_item(b):
            corner = plane, rows * self.rows.size, columns * self.columns.size
            with b.when(moved):
                origin = [sweep.origin(at) for sweep, at in zip(sweeps, corner, strict=True)]
                self._patch.gather(image, patch, origin, product.item_inputs(b, groups))
            d, h, w = (at * sweep.phases for sweep, at in zip(sweeps, corner, strict=True))
            extents = self.rows.extent(b, rows), self.columns.extent(b, columns)
            with b.loop(0, b.min(sweeps[0].phases, self.layer.dst_sizes[0] - d)) as deep:
                for first_input, first_output, panel in product.each_panel(b, groups, panels):
                    with b.loop(0, sweeps[1].phases) as down, b.loop(0, sweeps[2].phases) as right:
                        self._tiles(
                            b, patch.at(first_input, product.input),
                            image.filters.at(panel * panel_bytes),
                            self._sums.at(sums, down, right, first_output),
                            [s.taps(b, p) for s, p in zip(sweeps, (deep, down, right), strict=True)],
                            *extents,
                        )  # fmt: skip
                outputs = product.item_outputs(b, groups, panels)
                self._sums.scatter(image, sums, (d + deep, h, w), outputs)

    def _tiles(
        self, b: KernelBuilder, patch: Value, panel: Value, sums: Value, taps: Sequence[Taps],
        rows: Int, columns: Int,
    ) -> None:  # fmt: skip
        product, (_, down, right), strides = self.product, self._sweeps, self._patch.strides
        joined, run_bytes = self._joined_taps, self._run_steps * product.step_bytes
        _, kernel_rows, kernel_columns = self.layer.kernel
        run_strides = kernel_rows * kernel_columns // joined, kernel_columns // joined, 1

        def input_offset(row: Int, column: Int) -> Int:
            return row * (down.advance * strides[1]) + column * (right.advance * strides[2])

        def sum_offset(row: Int, column: Int) -> Int:
            pixel = row * (down.phases * self._sums.columns) + column * right.phases
            return pixel * self._sums.pitch

        def tile(row: Int, column: Int, height: int, width: int) -> None:
            pixels = [(i, j) for i in range(height) for j in range(width)]
            totals = product.zeros(b, len(pixels))
            x, w = patch.at(input_offset(row, column), product.input), panel
            with ExitStack() as loops:
                for axis, each in enumerate(taps):
                    j = loops.enter_context(
                        b.loop(0, 1 if axis == 2 and joined > 1 else each.number)
                    )
                    x = x.at((each.offset + j * each.spacing) * strides[axis], product.input)
                    w = w.at((each.first + j * each.step) * (run_strides[axis] * run_bytes))
                offsets = [input_offset(*pixel) for pixel in pixels]
                product.accumulate(b, totals, x, offsets, w, self._run_steps)
            to = sums.at(sum_offset(row, column), product.sum)
            product.store(b, totals, to, [sum_offset(*pixel) for pixel in pixels])

        height, width = self._leftover
        whole = columns // product.pixels * product.pixels
        if self.columns.size >= product.pixels:
            with b.loop(0, rows) as row, b.loop(0, whole, product.pixels) as column:
                tile(row, column, 1, product.pixels)
        if width:
            with b.when(whole < columns), b.loop(0, rows, height) as row:
                tile(row, whole, height, width)
