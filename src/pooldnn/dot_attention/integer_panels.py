"""Attention in panels, with both products in 16-bit integers.

Each query and each key has a scale. So do a query's weights in one block of keys, and each column
of that block's values. But first a key's weights take over the magnitude of its values: where it is
masked, those then cost the other keys no digits, however large they are.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Self

from pooldnn.codegen.strips import Strip, across_lanes, strips
from pooldnn.codegen.values import F32, I16, I32, Int, Value
from pooldnn.core.blocks import MOST_SIZE, STEP_MULTIPLE, Blocks
from pooldnn.core.window import ceil_div, round_up
from pooldnn.dot_attention.panels import BLOCK, PanelLoops, QueryPanel, QueryPanels, tile_for
from pooldnn.dot_attention.problem import Problem
from pooldnn.kernel.block_panels import SCALE, BlockPanel
from pooldnn.kernel.block_tile import LEAST_GAIN, BlockTile, Inputs, why_too_few
from pooldnn.kernel.plan import Item, KernelBuilder, Refusal
from pooldnn.kernel.scaling import scale_columns, scale_row, scaling_cycles
from pooldnn.kernel.tile import Stepping, Sums

_LEAST_POWER, _ONE, _INFINITY = 1 << 23, 127 << 23, 255 << 23  # the bits of these f32
_COLUMN_CYCLES = 2.5  # to scale a vector of columns


@dataclass(frozen=True)
class IntegerPanels(QueryPanels):
    """After the floats, scratch holds the keys' magnitudes, and the values and weights as words."""

    name, rounds_inputs = "integer_panels", True

    tile: BlockTile  # of the keys
    value_tile: BlockTile

    @classmethod
    def of(cls, problem: Problem) -> Self | Refusal:
        if refusal := why_too_few(problem.features):
            return refusal
        if max(problem.features, problem.outputs) > MOST_SIZE:
            return f"It takes at most {MOST_SIZE} features."
        inner = tile_for(problem, I16)
        sizes = round_up(problem.features, STEP_MULTIPLE), BLOCK
        tile, value_tile = (BlockTile.around(problem.isa, Blocks(size), inner) for size in sizes)
        block = BLOCK // tile.rows * tile.rows
        return cls(problem, cls.items(problem, tile), block, tile, value_tile)

    def item(self, b: KernelBuilder, work: Item) -> PanelLoops:
        return _Loops(b, self, work)

    @property
    def value_panel(self) -> BlockPanel:
        return replace(self.value_tile.panel, width=self.output_room)

    @property
    def own_sizes(self) -> list[int]:
        """The bytes of the magnitudes, the values, and the weights or for a while the queries."""
        panel = max(self.tile.step_bytes, self.value_tile.step_bytes)
        return [self.block_room * F32.size, self.value_panel.block_bytes, panel]

    @property
    def scratch_bytes(self) -> int:
        return super().scratch_bytes + sum(self.own_sizes)

    def product_cycles(self, keys: float) -> float:
        tile, outputs = self.tile, self.problem.outputs
        products = tile.cycles(math.ceil(keys), 1) + self.value_tile.cycles(outputs, keys / BLOCK)
        return products + (keys + tile.depth) * tile.vectors * _COLUMN_CYCLES

    @property
    def cycles(self) -> float:
        problem, lanes = self.problem, self.tile.lanes
        lengths = problem.features, problem.outputs
        each_key = sum(scaling_cycles(self.tile, n, lanes) for n in lengths)
        keys = self.queries.count * problem.keys * problem.seen_share
        return (super().cycles + keys * each_key) * LEAST_GAIN


class _Loops(PanelLoops):
    plan: IntegerPanels
    tile: BlockTile

    def __init__(self, b: KernelBuilder, plan: IntegerPanels, work: Item) -> None:
        super().__init__(b, plan, work)
        start, sizes = b.scratch.at(sum(plan.sizes), F32), plan.own_sizes
        self._magnitudes, self._values, self._words = (start.at(sum(sizes[:i])) for i in range(3))

    def start(self) -> None:
        super().start()
        b, tile, features = self.b, self.tile, self.problem.features
        with b.loop(0, self.count, self.width, never_empty=True) as query:
            floats = self.panel(self.scratch.queries, query, self.plan.feature_room)
            if spare := tile.depth - features:
                b.zero_bytes(floats.at(features, 0), spare * self.width * F32.size)
            for lane, strip in tile.across(b, b.min(self.count - query, self.width)):
                columns = tile.columns_from(lane)
                scale_columns(strip, tile.panel, floats, self._words, tile.depth, columns)
            for at, strip in strips(b, self.kind, 0, tile.step_bytes // I32.size):
                strip.store(floats.address.at(at, I32), strip.load(self._words.at(at, I32), I32))

    def copy_block(self, first: Int, count: Int) -> None:
        super().copy_block(first, count)
        b, plan, outputs = self.b, self.plan, self.problem.outputs
        values = self.matrix(self.scratch.values, plan.output_room)
        with b.loop(0, count, never_empty=True) as key:
            row = self.scratch.keys.at(key * plan.feature_room, F32)
            scale_row(b, self.tile, row, row, self.problem.features)
            b.store(self._magnitudes.at(key, F32), self._normalise(values.at(key, 0)))
        b.zero_bytes(values.at(count, 0), plan.output_room * F32.size)
        for at, strip in strips(b, self.kind, 0, outputs):
            rows = self._in_steps(count)
            scale_columns(strip, plan.value_panel, values, self._values, rows, [at])

    def _normalise(self, row: Value) -> Value:
        """Divide a key's values by the power of two in the largest finite one, which it gives."""
        b, outputs = self.b, self.problem.outputs
        largest = b.var(_LEAST_POWER, I32.like(self.kind))
        for at, strip in strips(b, self.kind, 0, outputs):
            power = strip.padded.load(row.at(at, F32), I32) & _INFINITY
            larger = b.max(b.select(power < _INFINITY, power, 0), largest.value)
            largest.value = strip.over(larger, largest.value)
        power = b.min(across_lanes(b, "max", largest.value), 2 * _ONE - _LEAST_POWER)
        for at, strip in strips(b, self.kind, 0, outputs):
            x = strip.padded.load(row.at(at, F32), F32)
            strip.padded.store(row.at(at, F32), x * (2 * _ONE - power).view(F32))
        return power.view(F32)

    def _in_steps(self, keys: Int) -> Int:
        """So many keys, and a row of zeros if that fills the last step."""
        return round_up(keys, self.tile.inner.depth)

    def stored_weight(self, weight: Value, key: Int) -> Value:
        return self.factor(weight) * self.b.load(self._magnitudes.at(key, F32), F32)

    def multiply_values(
        self, panel: QueryPanel, strip: Strip, lane: Int, fading: list[Value]
    ) -> None:
        weights, tile = self.matrix(self.scratch.scores, self.width), self.plan.value_tile
        for at in (columns := tile.columns_from(lane)):
            strip.store(weights.at(panel.keys, at), self.b.constant(self.kind, 0))
        scale_columns(strip, tile.panel, weights, self._words, self._in_steps(panel.keys), columns)
        super().multiply_values(panel, strip, lane, fading)

    def add_values(self, sums: Sums, first: Int, keys: Int) -> None:
        tile, panel = self.plan.value_tile, self.plan.value_panel
        scales = self._values.at(panel.numbers_offset(SCALE)).at(first, F32)
        words = self._values.at(first * panel.depth, I16)
        rows = [
            Inputs(scales.at(i, F32), words.at(i * panel.depth, I16)) for i in range(len(sums.rows))
        ]
        stepping = Stepping(is_ragged=True, pitch=panel.width)
        tile.add_block(sums, rows, self._words, ceil_div(keys, panel.depth), stepping=stepping)
