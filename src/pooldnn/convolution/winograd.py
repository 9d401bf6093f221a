"""Winograd convolution: tiles are transformed, multiplied point by point, and transformed back.

The phases of a deconvolution share one transformed input. Depth is summed directly.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from pooldnn.codegen.caches import spread
from pooldnn.codegen.loops import blocks
from pooldnn.codegen.program import KernelBuilder
from pooldnn.codegen.values import Int, Value
from pooldnn.convolution.cook_toom import Matrix, Transforms, transforms
from pooldnn.convolution.geometry import Band, Split, Taps
from pooldnn.convolution.layer import Layer
from pooldnn.convolution.plan import Plan
from pooldnn.convolution.product import FAR_BYTES_A_CYCLE, Product
from pooldnn.convolution.staging import Patch, Sums, pitch_for, staging_cycles
from pooldnn.core.dtypes import Array
from pooldnn.core.lazy import cached_property
from pooldnn.core.window import ceil_div, round_up

_TRANSFORMED_BYTES = 192 << 10
_CYCLES_A_POINT = {4: 2.6, 6: 3.4, 8: 5.2}  # to transform a vector; large tiles spill
_NEAR_BYTES, _WAIT_A_BYTE = 256 << 10, 1 / 40  # each item fetches larger weights anew
_FAR_BYTES = 8 << 20  # large tiles make large weights, which then come in too slowly to hide
_FEWEST_TILES, _MOST_TILES = 24, 36  # of an item; fewer do not repay fetching the weights


@dataclass(frozen=True)
class Tiling:
    """One axis in tiles of `side` inputs. A position has one output for each phase."""

    side: int
    taps: int  # of one phase
    phases: int
    positions: int
    first_input: int
    first_output: int  # a deconvolution's first position may begin in the cropped margin

    @classmethod
    def of(cls, layer: Layer, index: int, unit: int) -> Tiling:
        axis = layer.axes[index]
        taps = ceil_div(axis.kernel, axis.stride)
        side = unit if taps > 1 else 1
        if not layer.transposed:
            return cls(side, taps, 1, axis.out, -axis.before, 0)
        skipped, cropped = divmod(axis.before, axis.stride)
        positions = ceil_div(axis.size + cropped, axis.stride)
        return cls(side, taps, axis.stride, positions, skipped - taps + 1, -cropped)

    @property
    def step(self) -> int:
        """The positions of a tile."""
        return self.side - self.taps + 1

    @property
    def tiles(self) -> int:
        return ceil_div(self.positions, self.step)

    @property
    def transforms(self) -> Transforms:
        return transforms(self.side, self.taps)

    def weights_matrix(self, kernel: int, transposed: bool) -> Array:
        """(phases, side, kernel). A deconvolution's phase has every stride-th tap, reversed."""
        matrix = np.zeros((self.phases, self.side, self.taps * self.phases))
        one = np.array(self.transforms.weights, float)
        for phase in range(self.phases):
            matrix[phase, :, phase :: self.phases] = one[:, ::-1] if transposed else one
        return matrix[..., :kernel]


@dataclass(frozen=True)
class Winograd(Plan):
    """An item is `rows` by `columns` tiles of one plane, for some output channels."""

    product: Product
    down: Tiling
    right: Tiling
    rows: Split
    columns: Split

    @classmethod
    def of(cls, layer: Layer, units: Sequence[int]) -> Winograd:
        plans = (cls._with(product, unit) for unit in units for product in Product.choices(layer))
        return min(plans, key=lambda plan: plan.cycles)

    @classmethod
    def _with(cls, product: Product, unit: int) -> Winograd:
        layer = product.layer
        down, right = (Tiling.of(layer, axis, unit) for axis in (1, 2))
        channels = layer.sweep(0).band.total * product.groups.size * layer.inputs
        most = _TRANSFORMED_BYTES // (down.side * right.side * channels * layer.real.size)
        most = min(max(most, _FEWEST_TILES), _MOST_TILES)
        columns = Split.evenly(right.tiles, most * 5 // 4, product.pixels)
        rows = Split.evenly(down.tiles, ceil_div(most, columns.size))
        return cls(layer, product, down, right, rows, columns)

    @property
    def _points(self) -> int:
        return self.down.side * self.right.side

    @property
    def _tile_counts(self) -> list[tuple[int, int]]:
        """The tiles of an item, and how many items of a plane have that many."""
        return [(h * w, i * j) for h, i in self.rows.extents for w, j in self.columns.extents]

    @property
    def cycles(self) -> float:
        """An estimate for one image, in the units of `Direct.cycles`."""
        layer, product, depth = self.layer, self.product, self.layer.sweep(0)
        phases = self.down.phases * self.right.phases
        matrices, inputs = self._points * phases * layer.groups, layer.kernel[0] * layer.inputs
        steps = product.steps(inputs) + 4  # starting and storing a tile cost about four
        multiplying = matrices * sum(
            items * number * product.cycles(pixels, steps)
            for tiles, items in self._tile_counts
            for pixels, number in Split(tiles, product.pixels).extents
        )
        weights_bytes = matrices * inputs * layer.outputs * layer.real.size
        fetched = self.rows.count * self.columns.count * weights_bytes
        if weights_bytes > _NEAR_BYTES:
            multiplying += fetched * _WAIT_A_BYTE
        if weights_bytes > _FAR_BYTES:
            multiplying = max(multiplying, fetched / FAR_BYTES_A_CYCLE)
        channels = depth.band.total * layer.inputs, depth.phases * phases * layer.outputs
        vectors = sum(ceil_div(count * layer.groups, self.layer.lanes) for count in channels)
        transforming = self.down.tiles * self.right.tiles * vectors * self._points
        plane = multiplying + transforming * _CYCLES_A_POINT[self.right.side]
        return depth.positions * plane + staging_cycles(layer)

    @cached_property
    def _patch(self) -> Patch:
        sides = (self.down, self.rows), (self.right, self.columns)
        bands = (Band(split.size * tiling.step + tiling.taps - 1) for tiling, split in sides)
        pitch = pitch_for(self.product.groups.size * self.layer.inputs, self.layer.real)
        return Patch((self.layer.sweep(0).band, *bands), pitch, self.layer.real)

    @cached_property
    def _sums(self) -> Sums:
        sides = (self.down, self.rows), (self.right, self.columns)
        rows, columns = (split.size * tiling.step * tiling.phases for tiling, split in sides)
        return Sums(rows, columns, self.product.sums_pitch, self.layer.real)

    # The transformed inputs are (points, planes, tiles, channels), and their products with the
    # weights (points, tiles, channels). Points lie an odd number of cache lines apart.

    @property
    def _input_pitch(self) -> int:
        return round_up(self._patch.pitch, self.layer.lanes)

    def _point_bytes(self, pitch: int) -> int:
        tiles = self.rows.size * self.columns.size
        return spread(tiles * pitch * self.layer.real.size)

    @property
    def _input_point_bytes(self) -> int:
        return self._point_bytes(self._patch.bands[0].total * self._input_pitch)

    @property
    def _plane_stride(self) -> int:
        return self.rows.size * self.columns.size * self._input_pitch

    @property
    def _regions(self) -> tuple[int, int, int]:
        """The bytes of the transformed inputs, the products and the sums."""
        products = self._points * self._point_bytes(self._sums.pitch)
        return self._points * self._input_point_bytes, products, self._sums.nbytes

    @property
    def scratch_bytes(self) -> int:
        inputs, products, sums = self._regions
        return inputs + max(self._patch.nbytes, products + sums)

    @property
    def grid(self) -> tuple[int, ...]:
        pieces = self.rows, self.columns, self.product.groups, self.product.panels
        return self.layer.sweep(0).positions, *(split.count for split in pieces)

    def pack(self, filters: Array) -> Array:
        *channels, depth, height, width = filters.shape
        down = self.down.weights_matrix(height, self.layer.transposed)
        right = self.right.weights_matrix(width, self.layer.transposed)
        both = np.einsum("pah,qbw->pqabhw", down, right).reshape(-1, height * width)
        taps = self.product.pack(filters.reshape(*channels, depth, -1).transpose(0, 1, 4, 3, 2))
        taps = taps.reshape(*taps.shape[:2], height * width, -1)
        with np.errstate(all="ignore"):
            return np.asarray(both.astype(taps.dtype) @ taps)

    def emit(self, b: KernelBuilder) -> None:
        layer, product, down, right = self.layer, self.product, self.down, self.right
        depth, inputs = layer.sweep(0), b.scratch
        patch = products = inputs.at(self._regions[0])  # the patch is spent before the products
        sums = products.at(self._regions[1])
        for image, (plane, rows, columns, groups, panels), moved in self.each_item(b):
            top, left = (
                rows * (self.rows.size * down.step),
                columns * (self.columns.size * right.step),
            )
            extents = self.rows.extent(b, rows), self.columns.extent(b, columns)
            with b.when(moved):
                channels = product.item_inputs(b, groups)
                origin = depth.origin(plane), top + down.first_input, left + right.first_input
                self._patch.gather(image, patch, origin, channels)
                self._transform_inputs(b, patch, inputs, *extents, channels.number)
            outputs = product.item_outputs(b, groups, panels)
            for d, depth_taps in depth.each_output(b, plane):
                with b.loop(0, down.phases * right.phases) as phase:
                    item = groups, panels, depth_taps, phase, extents[0] * extents[1]
                    self._multiply(b, inputs, image.filters, products, *item)
                    to = self._sums.at(sums, phase // right.phases, phase % right.phases)
                    self._transform_outputs(b, products, to, *extents, outputs.number)
                h, w = (
                    top * down.phases + down.first_output,
                    left * right.phases + right.first_output,
                )
                self._sums.scatter(image, sums, (d, h, w), outputs)

    def _transform_inputs(
        self, b: KernelBuilder, patch: Value, inputs: Value, rows: Int, columns: Int, channels: Int
    ) -> None:
        real, down, right, strides = self.layer.real, self.down, self.right, self._patch.strides
        with b.loop(0, self._patch.bands[0].total) as plane, b.loop(0, rows) as row:
            with b.loop(0, columns) as column, b.loop(0, channels, self.layer.lanes) as c:
                pixel = row * (down.step * strides[1]) + column * (right.step * strides[2])
                corner = patch.at(plane * strides[0] + pixel + c, real)
                tile = (row * columns + column) * self._input_pitch
                to = inputs.at(plane * self._plane_stride + tile + c, real)
                self._transform(
                    b, (down.transforms.input, right.transforms.input), _by_parity,
                    corner, (strides[1] * real.size, strides[2] * real.size),
                    to, (right.side * self._input_point_bytes, self._input_point_bytes),
                )  # fmt: skip

    def _transform_outputs(
        self, b: KernelBuilder, products: Value, sums: Value, rows: Int, columns: Int, channels: Int
    ) -> None:
        real, down, right, pitch = self.layer.real, self.down, self.right, self._sums.pitch
        point, pixel = self._point_bytes(pitch), pitch * real.size
        with b.loop(0, rows) as row, b.loop(0, columns) as column:
            with b.loop(0, channels, self.layer.lanes) as c:
                h, w = row * (down.step * down.phases), column * (right.step * right.phases)
                self._transform(
                    b, (down.transforms.output, right.transforms.output), _by_pairs,
                    products.at((row * columns + column) * pitch + c, real),
                    (right.side * point, point), self._sums.at(sums, h, w, c),
                    (down.phases * self._sums.columns * pixel, right.phases * pixel),
                )  # fmt: skip

    def _transform(
        self, b: KernelBuilder, matrices: tuple[Matrix, Matrix], dot: _Dot,
        source: Value, source_steps: tuple[int, int], to: Value, steps: tuple[int, int],
    ) -> None:  # fmt: skip
        """One matrix down the columns of a tile, then the other along its rows. Steps are bytes."""
        kind, halfway = self.layer.real.vector(self.layer.lanes), []
        for j in range(self.right.side):
            offsets = (i * source_steps[0] + j * source_steps[1] for i in range(self.down.side))
            column = [b.load(source.at(offset), kind) for offset in offsets]
            halfway.append([dot(b, factors, column) for factors in matrices[0]])
        for i, row in enumerate(zip(*halfway, strict=True)):
            for j, factors in enumerate(matrices[1]):
                b.store(to.at(i * steps[0] + j * steps[1]), dot(b, factors, row))

    def _multiply(
        self, b: KernelBuilder, inputs: Value, filters: Value, products: Value,
        groups: Int, panels: Int, taps: Taps, phase: Int, tiles: Int,
    ) -> None:  # fmt: skip
        layer, product, real = self.layer, self.product, self.layer.real
        steps = product.steps(layer.inputs)
        run_bytes = steps * product.step_bytes
        matrices, pitch = self.down.phases * self.right.phases * self._points, self._sums.pitch

        def tile(x: Value, panel: Value, to: Value, first: Int, pixels: int) -> None:
            totals, x = product.zeros(b, pixels), x.at(first * self._input_pitch, real)
            with b.loop(0, taps.number) as j:
                product.accumulate(
                    b, totals, x.at((taps.offset + j * taps.spacing) * self._plane_stride, real),
                    [i * self._input_pitch for i in range(pixels)],
                    panel.at((taps.first + j * taps.step) * run_bytes), steps,
                )  # fmt: skip
            product.store(b, totals, to.at(first * pitch, real), [i * pitch for i in range(pixels)])

        counts = [count for count, _ in self._tile_counts]
        with b.loop(0, self._points) as point:
            each = product.each_panel(b, groups, panels, phase * self._points + point, matrices)
            for panel in each:
                addresses = (
                    inputs.at(point * self._input_point_bytes).at(panel.first_input, real),
                    filters.at(panel.number * (layer.kernel[0] * run_bytes)),
                    products.at(point * self._point_bytes(pitch)).at(panel.first_output, real),
                )
                for first, pixels in blocks(b, tiles, product.pixels, counts):
                    tile(*addresses, first, pixels)


_Terms = Sequence[tuple[Fraction, Value]]
_Dot = Callable[[KernelBuilder, Sequence[Fraction], Sequence[Value]], Value]


def _sum(b: KernelBuilder, terms: _Terms) -> Value:
    """Starting from a term with factor 1, if there is one, saves a multiplication."""
    (factor, total), *rest = sorted((t for t in terms if t[0]), key=lambda term: term[0] != 1)
    total = total * float(factor)
    for factor, x in rest:
        if abs(factor) == 1:
            total = total + x if factor > 0 else total - x
        else:
            total = b.fma(x, b.constant(x.type, float(factor)), total)
    return total


def _by_parity(b: KernelBuilder, factors: Sequence[Fraction], values: Sequence[Value]) -> Value:
    """The rows of points p and −p are the sum and the difference of the same two halves."""
    terms, halves = list(zip(factors, values, strict=True)), []
    for half in terms[::2], terms[1::2]:
        if scale := next((factor for factor, _ in reversed(half) if factor), None):
            halves.append((scale, _sum(b, [(factor / scale, x) for factor, x in half])))
    return _sum(b, halves)


def _by_pairs(b: KernelBuilder, factors: Sequence[Fraction], values: Sequence[Value]) -> Value:
    """Every output uses either the sum or the difference of the products at p and −p."""
    terms = [(factors[i], values[i]) for i in {0, len(values) - 1}]
    for i in range(1, len(values) - 1, 2):
        x, y = values[i : i + 2]
        terms.append((factors[i], x + y if factors[i] == factors[i + 1] else x - y))
    return _sum(b, terms)
