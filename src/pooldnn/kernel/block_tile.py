"""The matrix tile for weights in blocks. Each block is summed apart, scaled, and added in f32.

To its callers it is a tile of f32 whose step is one block, so the loops around it are the same. Its
inputs stay floats, or `kernel.scaling` has first put integers in the place of each block of them.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from pooldnn.codegen.dot import ByteDot, sums_pairs, total_of_pairs
from pooldnn.codegen.isa import Isa
from pooldnn.codegen.strips import Strip
from pooldnn.codegen.values import F32, I8, I16, I32, Int, Type, Value
from pooldnn.core.blocks import Blocks
from pooldnn.core.window import ceil_div
from pooldnn.kernel.block_panels import SCALE, ZERO_POINT, BlockPanel
from pooldnn.kernel.tile import PACKED, MatrixTile, Narrow, Stepping, Stream, Sums, WeightsShape

# A block of scaled inputs begins with these f32, and its integers follow.
INPUT_SCALE, INPUT_SUM, INPUT_HEAD = range(3)
FEWEST_INPUTS = 16
LEAST_GAIN = 1.08  # that is worth the error of integers
_SCALING_CYCLES, _BLOCK_CYCLES = 1.2, 12  # of a vector of sums, and of a tile's loop


def why_too_few(inputs: int) -> str | None:
    """Refuse inputs whose scaled block would not fit in the place of their floats."""
    if inputs < FEWEST_INPUTS:
        return f"It scales at least {FEWEST_INPUTS} inputs, not {inputs}."
    return None


class Inputs(NamedTuple):
    """One block of a tile's row."""

    head: Value
    first: Value


@dataclass(frozen=True)
class BlockTile(MatrixTile):
    inner: MatrixTile  # which sums one block
    panel: BlockPanel

    @classmethod
    def of(cls, isa: Isa, blocks: Blocks, factor: Type, outputs: int, rows: int) -> BlockTile:
        """The best tile that multiplies `factor`s: f32, 16-bit integers, or bytes."""
        inner = MatrixTile.best(
            isa, factor, WeightsShape(outputs, 1, 1 if factor == F32 else 64), rows
        )
        return cls.around(isa, blocks, inner)

    @classmethod
    def around(cls, isa: Isa, blocks: Blocks, inner: MatrixTile) -> BlockTile:
        factor = inner.input
        is_centred = blocks.bits == 8 and factor == I8 and isa.arch != "x86_64"
        panel = BlockPanel(blocks, inner.width, inner.depth, is_centred)
        sides = inner.lanes, blocks.size, inner.vectors, inner.rows
        # AVX-512 has two ports for vectors, so a separate add takes back all that is gained.
        is_even = isa.vector_bytes == 64 and factor == I16 and not isa.is_extension
        return cls(F32, *sides, 2 / inner.slowness if is_even else 1, inner.shape, inner, panel)

    @staticmethod
    def takes_bytes(isa: Isa, blocks: Blocks) -> bool:
        """Whether an instruction multiplies these weights by bytes, and never saturates."""
        dot = ByteDot.of(isa)
        return dot == ByteDot.EXACT or (dot == ByteDot.BY_PAIRS and blocks.bits == 4)

    @property
    def floats(self) -> MatrixTile:
        """The plain tile of f32 with the same sums."""
        return MatrixTile(F32, self.lanes, 1, self.vectors, self.rows, 1, self.shape)

    @property
    def step_bytes(self) -> int:
        return self.panel.block_bytes

    @property
    def unroll(self) -> int:
        return 1

    @property
    def scales_inputs(self) -> bool:
        return not self.inner.input.is_float

    @property
    def _partial_sums(self) -> int:
        return 1

    @property
    def _inner_steps(self) -> int:
        return self.depth // self.inner.depth

    @property
    def _fits_halves(self) -> bool:
        """Whether 16 bits hold the sum of half a block's products."""
        largest = I8.bounds[1] * (2**self.panel.blocks.bits - 1) * self.depth // 2
        return self.inner.input == I8 and largest <= I16.bounds[1]

    def cycles(self, count: int, steps: float) -> float:
        products = replace(self.inner, rows=self.rows).cycles(count, steps * self._inner_steps)
        tiles = ceil_div(count, self.rows)
        scaling = count * self.vectors * _SCALING_CYCLES + tiles * _BLOCK_CYCLES
        return products * self.slowness + steps * scaling

    def accumulate(
        self,
        sums: Sums,
        rows: Sequence[Value],
        panel: Value,
        steps: Int,
        *streams: Stream,
        stepping: Stepping = PACKED,
    ) -> None:
        count, head = self._inner_steps, INPUT_HEAD * self.scales_inputs
        paced = [Stream(at, ceil_div(pace, count), most / count) for at, pace, most in streams]
        with sums.strip.b.loop(0, steps, never_empty=True) as block:
            starts = (row.at(block * self.depth, F32) for row in rows)
            inputs = [Inputs(start, start.at(head, F32)) for start in starts]
            weights = panel.at(block * self.step_bytes)
            self.add_block(sums, inputs, weights, count, *paced, stepping=PACKED)

    def add_block(
        self,
        sums: Sums,
        rows: Sequence[Inputs],
        block: Value,
        steps: Int,
        *streams: Stream,
        stepping: Stepping,
    ) -> None:
        """Add one block's scaled sums. `steps` and `stepping` are the inner tile's."""
        strip, inner, panel = sums.strip, self.inner, self.panel

        def numbers(which: int) -> list[Value]:
            return [panel.number(strip, block, which, at) for at in self.columns_from(sums.first)]

        zero_points = [] if self.scales_inputs else numbers(ZERO_POINT)

        def widen(loaded: Value, step: int, vector: int) -> Value:
            if self.scales_inputs:
                return panel.integers(loaded, step, inner.input)
            return panel.integers(loaded, step, I32).to(F32) - zero_points[vector]

        parts = inner.zeros_in(strip, sums.first, len(rows))
        narrow = Narrow(panel.element, widen, panel.shared_steps)
        in_halves = self._fits_halves and sums_pairs(strip.b.isa, self.shape)
        stepping = stepping._replace(
            step_bytes=panel.step_bytes, narrow=narrow, in_halves=in_halves
        )
        inner.accumulate(
            parts, [row.first for row in rows], block, steps, *streams, stepping=stepping
        )
        has_zero_points = self.scales_inputs and panel.blocks.bits < I16.bits
        zero_points, scales = numbers(ZERO_POINT) if has_zero_points else [], numbers(SCALE)
        for index, row in enumerate(rows):
            if self.scales_inputs:
                unit = _broadcast(strip, row.head.at(INPUT_SCALE, F32))
            if has_zero_points:
                less = _broadcast(strip, row.head.at(INPUT_SUM, F32))
            for vector, total in enumerate(sums.rows[index]):
                x = parts.rows[index][vector].value
                x = total_of_pairs(strip.b, x, strip.b.constant(x.type, 0)) if in_halves else x
                x, factor = x.to(F32), scales[vector]
                if has_zero_points:
                    x = strip.b.fma(less, zero_points[vector], x)
                if self.scales_inputs:  # the two scales' own product might leave f32's range
                    x, factor = x * factor, unit
                total.value = strip.fma(x, factor, total.value)


def _broadcast(strip: Strip, address: Value) -> Value:
    return strip.b.value(strip.b.load(address, F32), F32.like(strip.shape))
