"""Winograd's products in 16-bit integers. Each point of each tile has its own scales.

Two points of one transformed tile, over four input channels, each scaled to a norm of 32700:

    point 0      3      0    -4  0   →   19620  0  -26160  0   ×   5 / 32700
    point 1    300  0.004  -400  0   →   19620  0  -26160  0   × 500 / 32700, and 0.004 is lost

The rounding of a product follows its factors' scales, even where the largest input meets a weight
of zero. So those give a tile's noise floor, and its products do not.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pooldnn.codegen.values import F32, I16, Int, Value
from pooldnn.convolution.image import Image
from pooldnn.convolution.problem import Problem
from pooldnn.convolution.tables import Derived, Part
from pooldnn.convolution.winograd.drowning import GroupOfChannels, largest_factors
from pooldnn.convolution.winograd.plan import Winograd, dealt_inputs
from pooldnn.convolution.winograd.redo import Redo, Share
from pooldnn.convolution.winograd.tiling import AxisTiles
from pooldnn.core.blocks import Blocks
from pooldnn.core.dtypes import Array
from pooldnn.kernel.block_panels import SCALE
from pooldnn.kernel.block_tile import INPUT_SCALE, LEAST_GAIN, BlockTile, why_too_few
from pooldnn.kernel.plan import KernelBuilder, Refusal
from pooldnn.kernel.scaling import ROUNDING_NOISE, scale_row, scaling_cycles

_TOLERANCE = 1.1e-3  # of the noise, over a pixel's largest output; errors then stay within 1e-2
_MOST_BLOCK = 128  # the noise of larger ones would drown ordinary pixels
_MOST_ROWS = 12
_UNITS, _MOST_STEP = (4, 6), 4  # the inputs along a side of a tile, and its outputs


@dataclass(frozen=True)
class IntegerWinograd(Winograd):
    """Winograd with a tile of integers. The pixels that are redone are summed in floats."""

    name, rounds_inputs = "integer_winograd", True
    idle_steps = 0  # its tile counts them for each block

    @classmethod
    def variants(cls, problem: Problem) -> Iterable[Self] | Refusal:
        inputs = dealt_inputs(problem)
        if refusal := why_too_few(inputs):
            return refusal
        taps = AxisTiles.of(problem, 2, 0).taps
        units = [unit for unit in _UNITS if 1 < unit - taps + 1 <= _MOST_STEP]
        if not units or problem.winograd_unit not in (None, *units):
            return "Its tile would magnify the rounding of integers too much."
        blocks = Blocks.of_words(inputs, _MOST_BLOCK)
        tile = BlockTile.of(problem.isa, blocks, I16, problem.outputs, _MOST_ROWS)
        return cls.around(problem, tile, units)

    @property
    def cycles(self) -> float:
        problem, deep = self.problem, self.problem.windows(0)
        rows = self.points * self.down.tiles * self.right.tiles * problem.groups
        each = scaling_cycles(self.panels.block_tile, self.inputs, problem.lanes)
        return (super().cycles + deep.positions * deep.band.total * rows * each) * LEAST_GAIN

    @property
    def _redo(self) -> Redo:
        in_floats = replace(self.panels, tile=self.panels.block_tile.floats)
        return replace(super()._redo, panels=in_floats)

    def pack(self, filters: Array) -> list[Part]:
        """Winograd's parts, and then the noise that each block causes at an input's scale of 1."""
        panel, shape = self.panels.block_tile.panel, self._noise_shape
        factors = largest_factors((self.down.transforms.output, self.right.transforms.output))

        @np.errstate(all="ignore")
        def write(transformed: Array, out: Array) -> None:
            blocks = transformed.reshape(*shape[:4], -1, *shape[4:], panel.block_bytes)
            scales = blocks[..., panel.numbers_offset(SCALE) :].view(np.float32)
            out[...] = scales.max((4, -1)) * factors.reshape(-1, 1, 1, 1) * ROUNDING_NOISE

        return [*super().pack(filters), Derived(shape, np.dtype(np.float32), write)]

    @property
    def _noise_shape(self) -> tuple[int, ...]:
        """The items, phases, points, an item's groups, depth and blocks."""
        panels, phases = self.panels, self.down.phases * self.right.phases
        blocks = self.problem.kernel[0], panels.tile.steps(self.inputs)
        return math.prod(panels.grid), phases, self.points, panels.groups.size, *blocks

    def _noise_floor(
        self, image: Image, share: Share, channels: GroupOfChannels, tile: Int
    ) -> Value:
        b, taps, side, size = image.b, share.depth_taps, self.right.side, self.panels.tile.depth
        items, phases, points, groups, depth, blocks = self._noise_shape
        transformed = items * phases * points * self.panels.per_item * self.panel_bytes
        noises = image.filters.at(self._redo.weights_bytes + transformed)
        item = share.groups * self.panels.panels.count + share.panels
        first_point = (item * phases + share.phase[0] * self.right.phases + share.phase[1]) * points
        inputs = b.scratch.at(tile * self._input_pitch + share.group * self.inputs, F32)
        squares = [b.var(0, F32) for _ in range(side)]
        with (
            b.loop(0, points, side) as row,
            b.loop(0, taps.number) as j,
            b.loop(0, blocks) as block,
        ):
            slab = inputs.at((taps.offset + j * taps.spacing) * self._slab_stride, F32)
            for point, total in enumerate(squares):
                own = slab.at((row + point) * self._input_point_bytes)
                run = ((first_point + row + point) * groups + share.group) * depth + taps.first
                noise = b.load(noises.at((run + j * taps.step) * blocks + block, F32), F32)
                noise *= b.load(own.at(block * size + INPUT_SCALE, F32), F32)
                total.value = b.fma(noise, noise, total.value)
        variance = sum((each.value for each in squares[1:]), squares[0].value)
        return b.intrinsic("sqrt", variance) * (1 / _TOLERANCE)

    def _write(self, transformed: Array, out: Array) -> None:
        tile = self.panels.block_tile
        runs = transformed.reshape(-1, self.inputs, tile.width)
        padded = np.pad(runs, [(0, 0), (0, -self.inputs % tile.depth), (0, 0)])
        blocks = padded.reshape(-1, tile.depth, tile.width).swapaxes(1, 2)
        tile.panel.write_reals(blocks, out.reshape(len(blocks), -1))

    def _transform_inputs(self, b: KernelBuilder, tiles: tuple[Int, Int], channels: Int) -> None:
        super()._transform_inputs(b, tiles, channels)
        with b.loop(0, self.points) as point, b.loop(0, self.patch.bands[0].total) as d:
            slab = b.scratch.at(point * self._input_point_bytes).at(d * self._slab_stride, F32)
            with b.loop(0, tiles[0] * tiles[1]) as tile:
                with b.loop(0, channels * self.runs, self.inputs, never_empty=True) as first:
                    row = slab.at(tile * self._input_pitch + first, F32)
                    scale_row(b, self.panels.block_tile, row, row, self.inputs)
