"""Direct convolution of floats in 16-bit integers. Each pixel has its own scales, and each tap.

Once the patch is copied, each block of a pixel's channels is scaled in place to a norm of 32700:

    floats         3   0      -4   0     whose norm is 5
    integers   19620   0  -26160   0     with the scale 5 / 32700

A tile sums a block's products in 32 bits, multiplies by both scales, and adds that up in f32.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from pooldnn.codegen.values import F32, I16, Int
from pooldnn.convolution.direct import MOST_ROWS, Direct
from pooldnn.convolution.image import Image
from pooldnn.convolution.problem import Problem
from pooldnn.convolution.staging import Channels, Patch
from pooldnn.convolution.tables import Derived, Part
from pooldnn.core.blocks import Blocks
from pooldnn.core.dtypes import Array
from pooldnn.kernel.block_tile import LEAST_GAIN, BlockTile, why_too_few
from pooldnn.kernel.plan import Refusal
from pooldnn.kernel.scaling import scale_row, scaling_cycles


@dataclass(frozen=True)
class IntegerDirect(Direct):
    name, rounds_inputs = "integer_direct", True

    @classmethod
    def variants(cls, problem: Problem) -> list[Self] | Refusal:
        if refusal := why_too_few(problem.inputs):
            return refusal
        blocks = Blocks.of_words(problem.inputs)
        tile = BlockTile.of(problem.isa, blocks, I16, problem.outputs, MOST_ROWS)
        return [cls.around(problem, tile, reads_pixels=True)]

    def gather(self, image: Image, patch: Patch, origin: Sequence[Int], channels: Channels) -> None:
        super().gather(image, patch, origin, channels)
        b, inputs = image.b, self.problem.inputs
        with b.loop(0, _pixels(patch), never_empty=True) as pixel:
            with b.loop(0, channels.number, inputs, never_empty=True) as first:
                row = b.scratch.at(pixel * patch.pitch + first, F32)
                scale_row(b, self.panels.block_tile, row, row, inputs)

    @property
    def cycles(self) -> float:
        assert self.patch
        rows = math.prod(self.grid[:3]) * _pixels(self.patch) * self.problem.groups
        each = scaling_cycles(self.panels.block_tile, self.problem.inputs, self.problem.lanes)
        return (super().cycles + rows * each) * LEAST_GAIN

    def pack(self, filters: Array) -> list[Part]:
        reals, panel = self.panels.pack(self.in_runs(filters)), self.panels.block_tile.panel

        def write(_: Array, out: Array) -> None:
            for item in np.ndindex(out.shape[:2]):
                panel.write_reals(reals[item], out[item])

        return [Derived((*reals.shape[:-2], panel.block_bytes), np.dtype(np.uint8), write)]


def _pixels(patch: Patch) -> int:
    return math.prod(band.total for band in patch.bands)
