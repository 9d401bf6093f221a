"""The loops of a Winograd convolution.

The phases of a deconvolution share one transformed input. Depth is summed directly.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass

import numpy as np

from pooldnn.codegen.builder import Var
from pooldnn.codegen.caches import spread
from pooldnn.codegen.values import Int, Value
from pooldnn.convolution.desc import WINOGRAD_UNITS, BaseConvolutionDesc, DeconvolutionDesc
from pooldnn.convolution.image import Image
from pooldnn.convolution.panels import Panel, Panels
from pooldnn.convolution.plan import ConvolutionPlan
from pooldnn.convolution.problem import Problem
from pooldnn.convolution.staging import (
    Patch,
    StagedSums,
    pitch_for,
    scatters_once,
    staging_cycles,
)
from pooldnn.convolution.tables import Derived, Part
from pooldnn.convolution.windows import Band, Taps
from pooldnn.convolution.winograd.cook_toom import Transforms, transforms
from pooldnn.convolution.winograd.redo import not_finite, redo_pixel
from pooldnn.convolution.winograd.transforms import transform_inputs, transform_products
from pooldnn.core.dtypes import Array
from pooldnn.core.window import Axis, ceil_div, round_up
from pooldnn.kernel.plan import KernelBuilder
from pooldnn.kernel.sizes import RunTime
from pooldnn.kernel.split import Split
from pooldnn.kernel.tile import MatrixTile, Shape

_LEAST_GAIN = 1.1  # over a direct kernel, which is more accurate
_OVERFLOW_MARGIN = 2.0**16  # more than any output of a tile can exceed its corners by
_TRANSFORMED_BYTES = 192 << 10
_CYCLES_A_POINT = {4: 2.6, 6: 3.4, 8: 5.2}  # to transform a vector; large tiles spill
_NEAR_BYTES, _WAIT_A_BYTE = 512 << 10, 1 / 60  # each item fetches larger weights anew
_MEMORY_BYTES_A_CYCLE = 10
_MOST_GROWTH, _LARGE_BYTES = 8, 16 << 20  # of transformed weights; the smallest tile grows less
_NEAREST_PREFETCH = 4096
_FEWEST_TILES, _MOST_TILES = 24, 36  # of an item; fewer do not repay fetching the weights


def why_no_winograd(desc: BaseConvolutionDesc) -> str | None:
    transposed = isinstance(desc, DeconvolutionDesc)
    taps = tuple(map(ceil_div, desc.kernel, desc.stride))[-2:]
    what = "phases" if transposed else "a kernel"
    if not desc.src.dtype.is_float:
        return f"Winograd's transforms are not exact, so they take no {desc.src.dtype}."
    if max(desc.stride[-2:]) > 1 and not transposed:
        return f"Winograd needs stride 1, and this problem has {desc.stride}."
    if max(desc.dilation[-2:]) > 1:
        return f"Winograd needs dilation 1, and this problem has {desc.dilation}."
    if taps[0] != taps[-1] or taps[0] == 1:
        return f"Winograd needs {what} of square shape and at least 2 taps a side, not {taps}."
    if (unit := desc.winograd_unit or max(WINOGRAD_UNITS)) <= taps[0]:
        return f"A Winograd tile of {unit} is too small for {what} of {taps[0]} taps a side."
    return None


@dataclass(frozen=True)
class Tiling:
    """One axis in tiles of `side` inputs. A position has one output for each phase."""

    axis: Axis
    transposed: bool
    side: int

    @classmethod
    def of(cls, problem: Problem, index: int, unit: int) -> Tiling:
        axis = problem.axes[index]
        return cls(axis, problem.transposed, unit if axis.kernel > axis.stride else 1)

    @property
    def phases(self) -> int:
        return self.axis.stride

    @property
    def taps(self) -> int:
        """Of one phase."""
        return ceil_div(self.axis.kernel, self.phases)

    @property
    def _cropped(self) -> int:
        """A deconvolution's first position may begin in the cropped margin."""
        return self.axis.before % self.phases if self.transposed else 0

    @property
    def positions(self) -> int:
        axis = self.axis
        return ceil_div(axis.size + self._cropped, self.phases) if self.transposed else axis.out

    def input(self, position: Int) -> Int:
        """The first that a position reads."""
        if self.transposed:
            return position + (self.axis.before // self.phases - self.taps + 1)
        return position - self.axis.before

    @property
    def step(self) -> int:
        """The positions of a tile."""
        return self.side - self.taps + 1

    @property
    def tiles(self) -> int:
        return ceil_div(self.positions, self.step)

    def output(self, position: Int) -> Int:
        """The first of a position's outputs."""
        return position * self.phases - self._cropped

    @property
    def transforms(self) -> Transforms:
        return transforms(self.side, self.taps)

    def weights_matrix(self) -> Array:
        """(phases, side, kernel). A deconvolution's phase has every stride-th tap, reversed."""
        matrix = np.zeros((self.phases, self.side, self.taps * self.phases))
        one = np.array(self.transforms.weights, float)
        for phase in range(self.phases):
            matrix[phase, :, phase :: self.phases] = one[:, ::-1] if self.transposed else one
        return matrix[..., : self.axis.kernel]


@dataclass(frozen=True)
class Winograd(ConvolutionPlan):
    """An item is `rows` by `columns` tiles at one depth, for some output channels."""

    name = "winograd"

    panels: Panels
    down: Tiling
    right: Tiling
    rows: Split
    columns: Split
    capacity: int  # the tiles that scratch has room for

    @classmethod
    def variants(cls, problem: Problem) -> Iterator[Winograd]:
        problem = problem.at_any_size()
        tile = MatrixTile.best(problem.isa, problem.real, Shape(problem.outputs, 1, problem.inputs))
        panels = Panels.of(problem, tile)
        channels = problem.windows(0).band.total * panels.groups.size * problem.inputs
        for unit in [problem.winograd_unit] if problem.winograd_unit else WINOGRAD_UNITS:
            down, right = (Tiling.of(problem, axis, unit) for axis in (1, 2))
            if unit <= right.taps:
                continue
            growth = down.side * right.side / (down.taps * right.taps)
            weights = math.prod(problem.kernel) * problem.groups * problem.inputs * problem.outputs
            explodes = growth > _MOST_GROWTH and weights * growth * problem.real.size > _LARGE_BYTES
            if explodes and not problem.winograd_unit:
                continue
            most = _TRANSFORMED_BYTES // (down.side * right.side * channels * problem.real.size)
            most = round_up(min(max(most, _FEWEST_TILES), _MOST_TILES), tile.rows)
            shapes = (Split.evenly(right.tiles, most // rows).size for rows in range(1, 5))
            for columns in dict.fromkeys(shapes):
                rows = Split.evenly(down.tiles, most // columns).size
                sides = (down.tiles, rows), (right.tiles, columns)
                splits = [Split(RunTime(total), RunTime(size)) for total, size in sides]
                yield cls(problem, panels, down, right, splits[0], splits[1], most + tile.rows)

    def emit(self, b: KernelBuilder) -> None:
        problem, panels, down, right = self.problem, self.panels, self.down, self.right
        deep, matrices = problem.windows(0), down.phases * right.phases * self._points
        with self.work_items(b) as item:
            image, (depth, rows, columns, *channels) = Image(b, problem, item), item.coordinates
            top = rows * (self.rows.size * down.step)
            left = columns * (self.columns.size * right.step)
            tiles = self.rows.length(b, rows), self.columns.length(b, columns)
            with b.when(item.is_fresh):
                inputs = panels.item_inputs(b, channels[0])
                origin = deep.origin(depth), down.input(top), right.input(left)
                self._patch.gather(image, self._products(b), origin, inputs)
                self._transform_inputs(b, tiles, inputs.number)
            outputs = panels.item_outputs(b, *channels)
            for d, depth_taps in deep.each_output(b, depth):
                watch = b.var(0, problem.real.vector(problem.lanes))
                with b.loop(0, down.phases * right.phases) as phase:
                    with b.loop(0, self._points) as point:
                        matrix = phase * self._points + point
                        for panel in panels.each(b, channels[0], channels[1], matrix, matrices):
                            self._multiply(image, point, panel, depth_taps, tiles[0] * tiles[1])
                    self._transform_products(b, phase, tiles, outputs.number, watch)
                corner = d, down.output(top), right.output(left)
                with b.when(b.any(not_finite(b, watch.value)), rarely=True):
                    self._redo(image, corner, channels[0], channels[1])
                self._staged.scatter(image, self._sums(b), corner, outputs)

    @property
    def cycles(self) -> float:
        problem, tile, depth = self.problem, self.panels.tile, self.problem.windows(0)
        phases = self.down.phases * self.right.phases
        matrices = self._points * phases * problem.groups
        inputs = problem.kernel[0] * problem.inputs
        steps = tile.steps(inputs) + 4  # starting and storing a tile cost about four
        items = [(h * w, i * j) for h, i in self.rows.lengths for w, j in self.columns.lengths]
        multiplying = matrices * sum(n * self.panels.cycles(tiles, steps) for tiles, n in items)
        # The first item fetches the weights from main memory, and the others from a cache.
        weights_bytes = (
            matrices * inputs * round_up(problem.outputs, tile.width) * problem.real.size
        )
        count = self.rows.count * self.columns.count
        multiplying += max(0, weights_bytes / _MEMORY_BYTES_A_CYCLE - multiplying / count)
        if weights_bytes > _NEAR_BYTES:
            multiplying += count * weights_bytes * _WAIT_A_BYTE
        channels = depth.band.total * problem.inputs, depth.phases * phases * problem.outputs
        vectors = sum(ceil_div(count * problem.groups, problem.lanes) for count in channels)
        transforming = self.down.tiles * self.right.tiles * vectors * self._points
        _, rows, columns = self._patch.bands
        copying = count * rows.total * columns.total * ceil_div(channels[0], problem.lanes)
        slab = multiplying + transforming * _CYCLES_A_POINT[self.right.side] + copying / 2
        return (depth.positions * slab + staging_cycles(problem)) * _LEAST_GAIN

    @property
    def grid(self) -> tuple[int, ...]:
        depth = self.problem.windows(0).positions
        return depth, self.rows.count, self.columns.count, *self.panels.grid

    @property
    def scratch_bytes(self) -> int:
        later = self._points * self._point_bytes(self._staged.pitch) + self._staged.nbytes
        return self._points * self._input_point_bytes + max(self._patch.nbytes, later)

    @property
    def writes_once(self) -> bool:
        return scatters_once(self.problem)

    @property
    def packing(self) -> Hashable:
        return self.panels, self.down.side, self.right.side

    def pack(self, filters: Array) -> list[Part]:
        """The taps themselves, for outputs that are redone, and then their transforms."""
        *channels, depth, height, width = filters.shape
        down, right = self.down.weights_matrix(), self.right.weights_matrix()
        both = np.einsum("pah,qbw->pqabhw", down, right).reshape(-1, height * width)
        taps = self.panels.pack(filters.reshape(*channels, depth, -1).transpose(0, 1, 4, 3, 2))

        def transform(packed: Array, out: Array) -> None:
            with np.errstate(all="ignore"):
                np.matmul(
                    both.astype(out.dtype), packed.reshape(*out.shape[:2], height * width, -1), out
                )

        shape = *taps.shape[:2], len(both), math.prod(taps.shape[3:])
        return [taps, Derived(shape, taps.dtype, transform)]

    @property
    def _points(self) -> int:
        return self.down.side * self.right.side

    # Scratch holds the transformed inputs as (points, depth, tiles, channels), their products with
    # the weights as (points, tiles, channels), and the sums. The patch lies over the last two.

    @property
    def _patch(self) -> Patch:
        sides = (self.down, self.rows), (self.right, self.columns)
        bands = (Band(split.size * tiling.step + tiling.taps - 1) for tiling, split in sides)
        pitch = pitch_for(self.panels.groups.size * self.problem.inputs, self.problem.real)
        return Patch((self.problem.windows(0).band, *bands), pitch, self.problem.real)

    @property
    def _staged(self) -> StagedSums:
        sides = (self.down, self.rows), (self.right, self.columns)
        rows, columns = (split.size * tiling.step * tiling.phases for tiling, split in sides)
        pitch = self.panels.sums_pitch(self.problem.lanes)
        return StagedSums(rows, columns, pitch, self.problem.real)

    @property
    def _input_pitch(self) -> int:
        return round_up(self._patch.pitch, self.problem.lanes)

    @property
    def _slab_stride(self) -> int:
        return self.capacity * self._input_pitch

    def _point_bytes(self, pitch: int) -> int:
        return spread(self.capacity * pitch * self.problem.real.size)

    @property
    def _input_point_bytes(self) -> int:
        return self._point_bytes(self.problem.windows(0).band.total * self._input_pitch)

    def _products(self, b: KernelBuilder) -> Value:
        return b.scratch.at(self._points * self._input_point_bytes)

    def _sums(self, b: KernelBuilder) -> Value:
        return self._products(b).at(self._points * self._point_bytes(self._staged.pitch))

    # The steps of `emit`

    def _transform_inputs(self, b: KernelBuilder, tiles: tuple[Int, Int], channels: Int) -> None:
        real, down, right = self.problem.real, self.down, self.right
        kind, (slab, line, pixel) = real.vector(self.problem.lanes), self._patch.strides
        matrices = down.transforms.input, right.transforms.input

        def load(i: int, j: int) -> Value:
            return b.load(source.at(i * line + j * pixel, real), kind)

        with b.loop(0, self._patch.bands[0].total) as d, b.loop(0, tiles[0]) as row:
            with b.loop(0, tiles[1]) as column, b.loop(0, channels, kind.lanes) as c:
                corner = d * slab + row * (down.step * line) + column * (right.step * pixel)
                source = self._products(b).at(corner + c, real)
                tile = (row * tiles[1] + column) * self._input_pitch
                to = b.scratch.at(d * self._slab_stride + tile + c, real)
                for i, j, x in transform_inputs(b, matrices, load):
                    b.store(to.at((i * right.side + j) * self._input_point_bytes), x)

    def _multiply(self, image: Image, point: Int, panel: Panel, taps: Taps, tiles: Int) -> None:
        b, tile, real, pitch = image.b, self.panels.tile, self.problem.real, self._staged.pitch
        steps = tile.steps(self.problem.inputs)
        inputs = b.scratch.at(point * self._input_point_bytes).at(panel.first_input, real)
        plain = (
            math.prod(self.panels.grid) * self.panels.an_item * math.prod(self.problem.kernel[1:])
        )
        weights = image.filters.at((plain + panel.number) * self._panel_bytes)
        to = self._products(b).at(point * self._point_bytes(pitch)).at(panel.first_output, real)
        ahead = tile.following(b, weights.at(max(self._panel_bytes, _NEAREST_PREFETCH)), tiles)
        for first, count in tile.each(b, tiles):
            sums, x = tile.zeros(b, count), inputs.at(first * self._input_pitch, real)
            with b.loop(0, taps.number) as j:
                slab = x.at((taps.offset + j * taps.spacing) * self._slab_stride, real)
                rows = [slab.at(i * self._input_pitch, real) for i in range(count)]
                run = weights.at((taps.first + j * taps.step) * (steps * tile.step_bytes))
                tile.accumulate(sums, rows, run, steps, ahead)
            corner = to.at(first * pitch, real)
            tile.store(b, sums, [corner.at(i * pitch, real) for i in range(count)])

    @property
    def _panel_bytes(self) -> int:
        tile = self.panels.tile
        return self.problem.kernel[0] * tile.steps(self.problem.inputs) * tile.step_bytes

    def _transform_products(
        self, b: KernelBuilder, phase: Int, tiles: tuple[Int, Int], channels: Int, watch: Var
    ) -> None:
        """`watch` stops being finite if an output does. Every product reaches a tile's corners."""
        real, down, right, staged = self.problem.real, self.down, self.right, self._staged
        kind, point = real.vector(self.problem.lanes), self._point_bytes(staged.pitch)
        sums = staged.at(self._sums(b), phase // right.phases, phase % right.phases)
        matrices = down.transforms.output, right.transforms.output

        def load(i: int, j: int) -> Value:
            return b.load(source.at((i * right.side + j) * point), kind)

        with b.loop(0, tiles[0]) as row, b.loop(0, tiles[1]) as column:
            with b.loop(0, channels, kind.lanes) as c:
                source = self._products(b).at((row * tiles[1] + column) * staged.pitch + c, real)
                h, w = row * (down.step * down.phases), column * (right.step * right.phases)
                to = staged.at(sums, h, w, c)
                for i, j, x in transform_products(b, matrices, load):
                    b.store(staged.at(to, i * down.phases, j * right.phases), x)
                    if i in (0, down.step - 1) and j in (0, right.step - 1):
                        watch.value = b.fma(x, b.constant(kind, _OVERFLOW_MARGIN), watch.value)

    def _redo(self, image: Image, corner: tuple[Int, Int, Int], groups: Int, panels: Int) -> None:
        b, (d, top, left) = image.b, corner
        rows, columns = self._staged.within_dst(image, corner)
        first_input = self.panels.item_inputs(b, groups).first
        for panel in self.panels.each(b, groups, panels, 0, math.prod(self.problem.kernel[1:])):
            own = panel._replace(first_input=first_input + panel.first_input)
            with b.loop(*rows) as h, b.loop(*columns) as w:
                sums = self._staged.at(self._sums(b), h, w, panel.first_output)
                redo_pixel(image, self.panels, own, sums, (d, top + h, left + w))
