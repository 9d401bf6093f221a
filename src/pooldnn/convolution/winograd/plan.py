"""Winograd convolution: transform tiles of inputs, multiply point by point, and transform back.

On one axis, a tile of 4 inputs gives 2 outputs of 3 taps with 4 products instead of 6:

    inputs   1 2 3 4   →    2   5  1  2
    taps     1 2 3     →   -1   3  1  3     when the weights are packed
    products               -2  15  1  6  →  -2 + 15 + 1 = 14 and 15 - 1 + 6 = 20

With channels, each point's product is one of matrices: tiles × inputs, by inputs × outputs. The
phases of a deconvolution share one transformed input. Depth is summed directly.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from pooldnn.codegen.caches import spread
from pooldnn.codegen.strips import Strip, padded_strips
from pooldnn.codegen.values import Int, Type, Value
from pooldnn.convolution.desc import WINOGRAD_UNITS
from pooldnn.convolution.image import Image
from pooldnn.convolution.panels import Panel, Panels
from pooldnn.convolution.plan import ConvolutionPlan
from pooldnn.convolution.problem import Problem
from pooldnn.convolution.staging import (
    Patch,
    StagedSums,
    pitch_for,
    scatters_once,
)
from pooldnn.convolution.tables import Derived, Part
from pooldnn.convolution.windows import Band, Taps
from pooldnn.convolution.winograd.cost import winograd_cycles
from pooldnn.convolution.winograd.drowning import Energy, GroupOfChannels, floor_at
from pooldnn.convolution.winograd.redo import Redo, Share
from pooldnn.convolution.winograd.tiling import AxisTiles, dealt, transform_weights
from pooldnn.convolution.winograd.transforms import transform_inputs, transform_products
from pooldnn.core.dtypes import Array
from pooldnn.core.symbols import greatest
from pooldnn.core.window import round_up
from pooldnn.kernel.plan import KernelBuilder, Refusal
from pooldnn.kernel.sizes import RunTime
from pooldnn.kernel.split import Split
from pooldnn.kernel.tile import MatrixTile, WeightsShape
from pooldnn.kernel.view import WIDTH

_TRANSFORMED_BYTES = 192 << 10
_MOST_GROWTH, _LARGE_BYTES = 8, 16 << 20  # of transformed weights; the smallest tile grows less
_WIDE_PIXEL = 32  # channels
_NEAREST_PREFETCH = 4096
_FEWEST_TILES, _MOST_TILES = 24, 36  # of an item; fewer do not repay fetching the weights


def _at_any_pitch(problem: Problem) -> Problem:
    """The problem with run-time strides between pixels, so slices of any buffer share a kernel."""
    views = list(problem.views)
    # Narrow pixels of src are copied as one run, if they are known to be adjacent.
    for index in range(problem.inputs < _WIDE_PIXEL, len(views) - 1):
        if views[index].is_channels_last:
            views[index] = views[index].with_run_time_strides([WIDTH])
    return replace(problem, views=tuple(views))


def dealt_inputs(problem: Problem) -> int:
    """The channels of one group, once its inputs are dealt."""
    return problem.inputs * math.prod(AxisTiles.of(problem, axis, 0).runs for axis in (1, 2))


@dataclass(frozen=True)
class Winograd(ConvolutionPlan):
    """An item is `rows` by `columns` tiles at one depth, for some output channels."""

    name = "winograd"
    takes_scalable_vectors = True
    idle_steps: ClassVar[int] = 3  # what it costs to start and to store a matrix tile

    panels: Panels
    down: AxisTiles
    right: AxisTiles
    rows: Split
    columns: Split
    capacity: int  # the tiles that scratch has room for

    @classmethod
    def variants(cls, problem: Problem) -> Iterable[Self] | Refusal:
        shape = WeightsShape(problem.outputs, 1, dealt_inputs(problem))
        tile = MatrixTile.best(problem.isa, problem.real, shape)
        return cls.around(problem, tile, WINOGRAD_UNITS)

    @classmethod
    def around(cls, problem: Problem, tile: MatrixTile, units: Sequence[int]) -> Iterator[Self]:
        problem, inputs = _at_any_pitch(problem.at_any_size()), dealt_inputs(problem)
        panels = Panels.of(problem, tile)
        channels = problem.windows(0).band.total * panels.groups.size * inputs
        for unit in [problem.winograd_unit] if problem.winograd_unit else units:
            down, right = (
                AxisTiles.of(problem, axis, unit, is_careful=cls.rounds_inputs) for axis in (1, 2)
            )
            if unit <= right.taps:
                continue
            growth = down.side * right.side / (down.taps * right.taps)
            taps = problem.kernel[0] * down.dealt_kernel * right.dealt_kernel
            weights = taps * problem.groups * inputs * problem.outputs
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
        deep, matrices = problem.windows(0), down.phases * right.phases * self.points
        with self.work_items(b) as item:
            image, (depth, rows, columns, *channels) = Image(b, problem, item), item.coordinates
            top = rows * (self.rows.size * down.step)
            left = columns * (self.columns.size * right.step)
            tiles = self.rows.length(b, rows), self.columns.length(b, columns)
            with b.when(item.is_fresh):
                inputs = panels.item_inputs(b, channels[0])
                origin = deep.origin(depth), down.input(top), right.input(left)
                self.patch.gather(image, self._products(b), origin, inputs)
                self._transform_inputs(b, tiles, inputs.number)
            outputs = panels.item_outputs(b, *channels)
            for d, depth_taps in deep.each_output(b, depth):
                corner = d, down.output(top), right.output(left)
                with b.loop(0, down.phases * right.phases) as phase:
                    with b.loop(0, self.points) as point:
                        matrix = phase * self.points + point
                        for panel in panels.each(b, channels[0], channels[1], matrix, matrices):
                            self._multiply(image, point, panel, depth_taps, tiles[0] * tiles[1])
                    offsets = phase // right.phases, phase % right.phases
                    self._transform_products(b, offsets, tiles, outputs.number)
                    with b.loop(0, panels.groups.length(b, channels[0])) as group:
                        share = Share(corner, offsets, depth_taps, channels[0], channels[1], group)
                        drowned = self._each_drowned(image, share, tiles)
                        self._redo.emit(image, self._sums(b), share, drowned)
                self._staged.scatter(image, self._sums(b), corner, outputs)

    @property
    def cycles(self) -> float:
        return winograd_cycles(self)

    @property
    def grid(self) -> tuple[int, ...]:
        depth = self.problem.windows(0).positions
        return depth, self.rows.count, self.columns.count, *self.panels.grid

    @property
    def scratch_bytes(self) -> int:
        later = self.points * self._point_bytes(self._staged.pitch) + self._staged.nbytes
        later += self._redo.nbytes
        return self.points * self._input_point_bytes + greatest(self.patch.nbytes, later)

    @property
    def writes_once(self) -> bool:
        return scatters_once(self.problem)

    @property
    def winograd_unit(self) -> int:
        return self.right.side

    @property
    def packing(self) -> Hashable:
        return self.panels, self.down.side, self.right.side

    def pack(self, filters: Array) -> list[Part]:
        """The taps themselves, for outputs that are redone, and then their transforms."""
        filters = dealt(filters, self.down, self.right)
        *channels, depth, _, _ = filters.shape
        by_tap = filters.reshape(*channels, depth, -1).transpose(0, 1, 4, 3, 2)
        taps, down, right = self._redo.panels.pack(by_tap), self.down, self.right
        matrices = down.phases * right.phases * self.points

        def transform(packed: Array, out: Array) -> None:
            for item in np.ndindex(out.shape[:2]):
                grid = packed[item].reshape(down.dealt_kernel, right.dealt_kernel, -1)
                self._write(transform_weights(down, right, grid), out[item])

        shape = *taps.shape[:2], matrices, self.panels.per_item * self.panel_bytes
        return [taps, Derived(shape, np.dtype(np.uint8), transform)]

    def _write(self, transformed: Array, out: Array) -> None:
        """Write one item's weights, which are in the order of the plain taps, as bytes."""
        out[...] = transformed.view(np.uint8)

    @property
    def points(self) -> int:
        return self.down.side * self.right.side

    @property
    def runs(self) -> int:
        return self.down.runs * self.right.runs

    @property
    def inputs(self) -> int:
        return dealt_inputs(self.problem)

    # Scratch holds the transformed inputs as (points, depth, tiles, channels), their products with
    # the weights as (points, tiles, channels), the sums, and room to redo some. The patch lies over
    # all but the first.

    @property
    def patch(self) -> Patch:
        sides = (self.down, self.rows), (self.right, self.columns)
        bands = (Band((split.size * t.step + t.taps - 1) * t.runs) for t, split in sides)
        pitch = pitch_for(self.panels.groups.size * self.problem.inputs, self.problem.real)
        return Patch((self.problem.windows(0).band, *bands), pitch, self.problem.real)

    @property
    def _staged(self) -> StagedSums:
        sides = (self.down, self.rows), (self.right, self.columns)
        rows, columns = (split.size * tiling.step * tiling.phases for tiling, split in sides)
        pitch = self.panels.sums_pitch(self.problem.lanes)
        return StagedSums(rows, columns, pitch, self.problem.real)

    @property
    def _redo(self) -> Redo:
        return Redo(self.problem, self.panels, self.down, self.right, self._staged)

    @property
    def _input_pitch(self) -> int:
        return round_up(self.runs * self.patch.pitch, self.problem.lanes)

    @property
    def _slab_stride(self) -> int:
        return self.capacity * self._input_pitch

    def _point_bytes(self, pitch: int) -> int:
        return spread(self.capacity * pitch * self.problem.real.size)

    @property
    def _input_point_bytes(self) -> int:
        return self._point_bytes(self.problem.windows(0).band.total * self._input_pitch)

    def _products(self, b: KernelBuilder) -> Value:
        return b.scratch.at(self.points * self._input_point_bytes)

    def _sums(self, b: KernelBuilder) -> Value:
        return self._products(b).at(self.points * self._point_bytes(self._staged.pitch))

    # The steps of `emit`

    @property
    def _vector(self) -> Type:
        """The transforms' vector. They hold a tile's worth, so a scalable one is one register."""
        return self.problem.real.like(self.problem.shape(grouped=1))

    def _transform_inputs(self, b: KernelBuilder, tiles: tuple[Int, Int], channels: Int) -> None:
        real, down, right = self.problem.real, self.down, self.right
        slab, line, pixel = self.patch.strides
        matrices = down.transforms.input, right.transforms.input
        line, pixel = line * down.runs, pixel * right.runs

        def load(i: int, j: int) -> Value:
            return strip.load(source.at(i * line + j * pixel, real), real)

        with b.loop(0, self.patch.bands[0].total) as d, b.loop(0, tiles[0]) as row:
            with b.loop(0, tiles[1]) as column:
                corner = d * slab + row * (down.step * line) + column * (right.step * pixel)
                tile = d * self._slab_stride + (row * tiles[1] + column) * self._input_pitch
                for in_patch, in_tile, strip in self._each_input_vector(b, channels):
                    source = self._products(b).at(corner + in_patch, real)
                    to = b.scratch.at(tile + in_tile, real)
                    for i, j, x in transform_inputs(b, matrices, load):
                        strip.store(to.at((i * right.side + j) * self._input_point_bytes), x)

    def _each_input_vector(
        self, b: KernelBuilder, channels: Int
    ) -> Iterator[tuple[Int, Int, Strip]]:
        """Each vector's offsets in the patch and in a tile. The next one replaces its excess."""
        inputs, (_, line, pixel) = self.problem.inputs, self.patch.strides
        if self.runs == 1:
            for c, strip in padded_strips(b, self._vector, channels):
                yield c, c, strip
            return
        joined = self.right.runs if pixel == inputs else 1  # runs that are adjacent in the patch
        with b.loop(0, channels, inputs) as first, b.loop(0, self.down.runs) as i:
            with b.loop(0, self.right.runs, joined) as j:
                in_tile = first * self.runs + (i * self.right.runs + j) * inputs
                for c, strip in padded_strips(b, self._vector, joined * inputs):
                    yield first + i * line + j * pixel + c, in_tile + c, strip

    def _multiply(self, image: Image, point: Int, panel: Panel, taps: Taps, tiles: Int) -> None:
        b, tile, real, pitch = image.b, self.panels.tile, self.problem.real, self._staged.pitch
        steps = tile.steps(self.inputs)
        matrix = b.scratch.at(point * self._input_point_bytes)
        inputs = matrix.at(panel.first_input * self.runs, real)
        weights = image.filters.at(self._redo.weights_bytes + panel.number * self.panel_bytes)
        to = self._products(b).at(point * self._point_bytes(pitch)).at(panel.first_output, real)
        ahead = tile.following(b, weights.at(max(self.panel_bytes, _NEAREST_PREFETCH)), tiles)
        for first, count in tile.each(b, tiles):
            x, corner = inputs.at(first * self._input_pitch, real), to.at(first * pitch, real)
            for sums in tile.zeros(b, count, self.panels.outputs_of(b, panel)):
                with b.loop(0, taps.number) as j:
                    slab = x.at((taps.offset + j * taps.spacing) * self._slab_stride, real)
                    rows = [slab.at(i * self._input_pitch, real) for i in range(count)]
                    run = weights.at((taps.first + j * taps.step) * (steps * tile.step_bytes))
                    tile.accumulate(sums, rows, run, steps, ahead)
                tile.store(sums, [corner.at(i * pitch, real) for i in range(count)])

    @property
    def panel_bytes(self) -> int:
        tile = self.panels.tile
        return self.problem.kernel[0] * tile.steps(self.inputs) * tile.step_bytes

    def _transform_products(
        self, b: KernelBuilder, phase: tuple[Int, Int], tiles: tuple[Int, Int], channels: Int
    ) -> None:
        """Transform products into sums. Each tile's energies replace its first products."""
        real, down, right, staged = self.problem.real, self.down, self.right, self._staged
        point = self._point_bytes(staged.pitch)
        sums = staged.at(self._sums(b), *phase)
        matrices = down.transforms.output, right.transforms.output

        def load(i: int, j: int) -> Value:
            product = strip.load(source.at((i * right.side + j) * point), real)
            energy.add(i, j, product)
            return product

        with b.loop(0, tiles[0]) as row, b.loop(0, tiles[1]) as column:
            for c, strip in padded_strips(b, self._vector, channels):
                source = self._products(b).at((row * tiles[1] + column) * staged.pitch + c, real)
                h, w = row * (down.step * down.phases), column * (right.step * right.phases)
                to, energy = staged.at(sums, h, w, c), Energy(b, matrices)
                for i, j, x in transform_products(b, matrices, load):
                    # Every product is loaded by now, and the registers are needed.
                    if i == j == 0 and not self.rounds_inputs:
                        strip.store(source, energy.total)
                    strip.store(staged.at(to, i * down.phases, j * right.phases), x)

    def _noise_floor(
        self, image: Image, share: Share, channels: GroupOfChannels, tile: Int
    ) -> Value:
        first = tile * self._staged.pitch + share.group * self.problem.outputs
        return channels.noise_floor(self._products(image.b).at(first, self.problem.real))

    def _each_drowned(
        self, image: Image, share: Share, tiles: tuple[Int, Int]
    ) -> Iterator[tuple[Int, Int]]:
        """Emit the body for the row and column of each staged sum that must be redone."""
        problem, staged, (_, top, left) = self.problem, self._staged, share.corner
        b, first = image.b, share.group * problem.outputs
        of_item = self.panels.item_outputs(b, share.groups, share.panels).number
        outputs = of_item if self.panels.groups.size == 1 else problem.outputs
        channels = GroupOfChannels(b, problem.real, outputs, problem.kernel[0] * self.inputs)
        with b.loop(0, tiles[0]) as row:
            rows = self.down.real_outputs(b, top, row, share.phase[0])
            with b.loop(0, tiles[1]) as column:
                columns = self.right.real_outputs(b, left, column, share.phase[1])
                floor = self._noise_floor(image, share, channels, row * tiles[1] + column)
                with b.loop(*rows) as h, b.loop(*columns) as w:
                    own = floor
                    for along, at in (self.down, h), (self.right, w):
                        own = floor_at(b, own, along.transforms.output, along.in_tile(at))
                    with channels.when_below(own, staged.at(self._sums(b), h, w, first)):
                        yield h, w
