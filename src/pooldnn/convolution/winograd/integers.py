"""Winograd's products in 16-bit integers. Each point of each tile has its own scales."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pooldnn.codegen.values import F32, Int
from pooldnn.convolution.problem import Problem
from pooldnn.convolution.winograd.drowning import noise_of_integers
from pooldnn.convolution.winograd.plan import Winograd, dealt_inputs
from pooldnn.convolution.winograd.redo import Redo
from pooldnn.convolution.winograd.tiling import Tiling
from pooldnn.core.dtypes import Array
from pooldnn.kernel.block_tile import LEAST_GAIN, BlockTile, why_too_few
from pooldnn.kernel.plan import KernelBuilder, Refusal
from pooldnn.kernel.scaling import scale_row, scaling_cycles

_MOST_ROWS = 12
_UNITS, _MOST_STEP = (4, 6), 4  # the inputs along a side of a tile, and its outputs


@dataclass(frozen=True)
class IntegerWinograd(Winograd):
    """The pixels that are redone are summed in floats."""

    name, rounds_inputs = "integer_winograd", True

    @classmethod
    def variants(cls, problem: Problem) -> Iterable[Self] | Refusal:
        inputs = dealt_inputs(problem)
        if refusal := why_too_few(inputs):
            return refusal
        taps = Tiling.of(problem, 2, 0).taps
        units = [unit for unit in _UNITS if 1 < unit - taps + 1 <= _MOST_STEP]
        if not units or problem.winograd_unit not in (None, *units):
            return "Its tile would magnify the rounding of integers too much."
        tile = BlockTile.of_words(problem.isa, inputs, problem.outputs, _MOST_ROWS)
        return cls.around(problem, tile, units)

    @property
    def cycles(self) -> float:
        problem, deep = self.problem, self.problem.windows(0)
        rows = self._points * self.down.tiles * self.right.tiles * problem.groups
        each = scaling_cycles(self.panels.block_tile, self._inputs, problem.lanes)
        return (super().cycles + deep.positions * deep.band.total * rows * each) * LEAST_GAIN

    @property
    def _idle_steps(self) -> float:
        return 0  # its tile counts them for each block

    @property
    def _noise_share(self) -> float:
        return noise_of_integers(self.panels.tile.depth)

    @property
    def _redo(self) -> Redo:
        return replace(
            super()._redo, panels=replace(self.panels, tile=self.panels.block_tile.floats)
        )

    def _write(self, transformed: Array, out: Array) -> None:
        tile = self.panels.block_tile
        runs = transformed.reshape(-1, self._inputs, tile.width)
        padded = np.pad(runs, [(0, 0), (0, -self._inputs % tile.depth), (0, 0)])
        blocks = padded.reshape(-1, tile.depth, tile.width).swapaxes(1, 2)
        tile.panel.write_reals(blocks, out.reshape(len(blocks), -1))

    def _transform_inputs(self, b: KernelBuilder, tiles: tuple[Int, Int], channels: Int) -> None:
        super()._transform_inputs(b, tiles, channels)
        with b.loop(0, self._points) as point, b.loop(0, self._patch.bands[0].total) as d:
            slab = b.scratch.at(point * self._input_point_bytes).at(d * self._slab_stride, F32)
            with b.loop(0, tiles[0] * tiles[1]) as tile:
                with b.loop(0, channels * self._runs, self._inputs, never_empty=True) as first:
                    row = slab.at(tile * self._input_pitch + first, F32)
                    scale_row(b, self.panels.block_tile, row, row, self._inputs)
