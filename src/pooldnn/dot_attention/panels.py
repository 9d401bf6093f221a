"""Attention with a query in each lane, in matrix tiles. A softmax then never crosses lanes.

Both products are made transposed, so the scores of a panel of queries come out as the next panel:

    keys (block × features)    ×  queries (features × panel)  →  scores (block × panel)
    values.T (outputs × block) ×  weights (block × panel)     →  sums (outputs × panel)
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial
from typing import Generic, NamedTuple, Self, TypeVar

from pooldnn.codegen.conversions import from_float
from pooldnn.codegen.strips import Strip, strips
from pooldnn.codegen.values import I32, I64, U8, Int, Type, Value
from pooldnn.core.dtypes import DType
from pooldnn.core.symbols import same, typical
from pooldnn.core.window import ceil_div, round_up
from pooldnn.dot_attention.plan import AttentionPlan, Queries
from pooldnn.dot_attention.problem import KEY, VALUE, Problem
from pooldnn.kernel.packing import SPARE_ROWS, ScratchPanels, pack, packing_cycles
from pooldnn.kernel.plan import Item, KernelBuilder, Refusal
from pooldnn.kernel.split import Split
from pooldnn.kernel.tile import MatrixTile, Stepping, Sums, WeightsShape
from pooldnn.kernel.view import Tensor, View

BLOCK, _ITEM_QUERIES, _ITEM_BYTES = 96, 256, 160 << 10
_MOST_ROWS = 8
_SOFTMAX_CYCLES = 8  # of a vector of scores
_MOST_FEATURES = 1 << 14
_Part = TypeVar("_Part")


class _Scratch(NamedTuple, Generic[_Part]):
    """The parts of scratch, as sizes in elements or as addresses."""

    queries: _Part  # in panels, scaled
    sums: _Part  # in panels
    peaks: _Part
    totals: _Part
    keys: _Part  # a block, in rows
    values: _Part
    scores: _Part  # one panel of a block, and then the same of each of the score formula's inputs
    results: _Part  # one panel's, in rows


@dataclass(frozen=True)
class QueryPanels(AttentionPlan):
    name = "panels"

    tile: MatrixTile

    @classmethod
    def of(cls, problem: Problem) -> Self | Refusal:
        if max(problem.features, problem.outputs) > _MOST_FEATURES:
            return f"It takes at most {_MOST_FEATURES} features."
        tile = tile_for(problem, problem.real)
        return cls(problem, cls.items(problem, tile), BLOCK // tile.rows * tile.rows, tile)

    @classmethod
    def items(cls, problem: Problem, tile: MatrixTile) -> Split:
        """The queries of each item. It copies all keys and values, so scaling repays more."""
        fitting = _ITEM_BYTES // ((problem.features + problem.outputs) * problem.real.size)
        most = min(fitting, _ITEM_QUERIES) * (2 if cls.rounds_inputs else 1)
        return Split.evenly(problem.queries, most, tile.width).at_any_size()

    def item(self, b: KernelBuilder, work: Item) -> PanelLoops:
        return PanelLoops(b, self, work)

    def emit(self, b: KernelBuilder) -> None:
        problem, tile = self.problem, self.tile
        with self.work_items(b) as work:
            item = self.item(b, work)
            item.start()
            for first, count in item.each_block():
                item.copy_block(first, count)
                with b.loop(0, item.count, tile.width, never_empty=True) as query:
                    lanes = b.min(item.count - query, tile.width)
                    seen = b.min(count, item.keys_seen(query + lanes) - first)
                    with b.when(problem.past is None or seen > 0):
                        panel = QueryPanel(query, lanes, first, seen)
                        item.copy_inputs(panel)
                        for lane, strip in tile.across(b, lanes):
                            item.multiply_keys(panel, strip, lane)
                            fading = item.weigh(panel, strip, lane)
                            item.multiply_values(panel, strip, lane, fading)
            with b.loop(0, item.count, tile.width, never_empty=True) as query:
                item.finish(query, b.min(item.count - query, tile.width))

    @property
    def feature_room(self) -> int:
        return round_up(self.problem.features, SPARE_ROWS)

    @property
    def output_room(self) -> int:
        """The room for one query's sums, with the rows that a last tile has to spare."""
        return round_up(round_up(self.problem.outputs, self.tile.rows), SPARE_ROWS)

    @property
    def block_room(self) -> int:
        return round_up(self.block + self.tile.rows, SPARE_ROWS)

    @property
    def sizes(self) -> _Scratch[int]:
        width, inputs = self.tile.width, len(self.problem.views[self.problem.score_inputs])
        queries = round_up(round_up(self.queries.size, width), SPARE_ROWS)
        return _Scratch(
            queries * self.feature_room,
            queries * self.output_room,
            queries,
            queries,
            self.block_room * self.feature_room,
            self.block_room * self.output_room,
            self.block_room * width * (1 + inputs),
            round_up(width, SPARE_ROWS) * self.output_room,
        )

    @property
    def scratch_bytes(self) -> int:
        return sum(self.sizes) * self.problem.real.size

    @property
    def cycles(self) -> float:
        problem, tile = self.problem, self.tile
        panels, keys = ceil_div(problem.queries, tile.width), problem.keys * problem.seen_share
        products = self.product_cycles(keys)
        copying = sum(
            count * packing_cycles(problem.views[tensor], tile.lanes)
            for tensor, count in ((KEY, problem.features), (VALUE, problem.outputs))
        )
        ends = tile.width * (problem.features + problem.outputs)
        return (
            panels * (products + keys * tile.vectors * _SOFTMAX_CYCLES + ends)
            + self.queries.count * keys * copying
        )

    def product_cycles(self, keys: float) -> float:
        """An estimate for both products of one panel of queries."""
        problem, tile = self.problem, self.tile
        return tile.cycles(math.ceil(keys), problem.features) + tile.cycles(problem.outputs, keys)


class QueryPanel(NamedTuple):
    """Some queries of an item, and the keys of a block that they see."""

    query: Int
    lanes: Int
    key: Int
    keys: Int


class PanelLoops(Queries):
    """The steps of `QueryPanels.emit`."""

    def __init__(self, b: KernelBuilder, plan: QueryPanels, work: Item) -> None:
        super().__init__(b, plan, work)
        self.plan, self.tile = plan, plan.tile
        self.kind, self.width = self.real.like(plan.tile.shape), plan.tile.width
        starts = [sum(plan.sizes[:part]) for part in range(len(plan.sizes))]
        self.scratch = _Scratch(*(b.scratch.at(start, self.real) for start in starts))

    def panel(self, address: Value, query: Int, rows: int) -> Tensor:
        return self.matrix(address.at(query * rows, self.real), self.width)

    def start(self) -> None:
        b, plan, scratch, width = self.b, self.plan, self.scratch, self.width
        panels = ScratchPanels(scratch.queries, self.kind, width, width, plan.feature_room * width)
        pack(b, self.src.transposed, self.problem.features, self.count, panels, self.problem.scale)
        padded = round_up(self.count, width)
        b.zero_bytes(scratch.sums, padded * plan.output_room * self.real.size)
        for at, strip in strips(b, self.kind, 0, padded):
            strip.padded.store(scratch.peaks.at(at, self.real), b.constant(self.kind, -math.inf))
            strip.padded.store(scratch.totals.at(at, self.real), b.constant(self.kind, 0))

    def copy_block(self, first: Int, count: Int) -> None:
        """Copy some keys and values. Their rows lie far apart, and so in few cache sets."""
        problem, plan, scratch = self.problem, self.plan, self.scratch
        for tensor, columns, address, pitch in (
            (self.key, problem.features, scratch.keys, plan.feature_room),
            (self.value, problem.outputs, scratch.values, plan.output_room),
        ):
            rows = ScratchPanels.of_rows(address, self.kind, pitch)
            pack(self.b, tensor.shifted(first, 0), count, columns, rows)

    def _copy_of(self, index: int) -> Tensor | None:
        """Where an input of the score formula is turned, if it has the keys innermost."""
        if self.kind.scalable or not _is_turned(self.inputs[index].view, self.problem):
            return None
        return self.panel(self.scratch.scores, (1 + index) * self.width, self.plan.block_room)

    def copy_inputs(self, panel: QueryPanel) -> None:
        for index, tensor in enumerate(self.inputs):
            if copy := self._copy_of(index):
                to = ScratchPanels(copy.address, self.kind, self.width, self.width, 0)
                part = tensor.shifted(panel.query, panel.key).transposed
                pack(self.b, part, panel.keys, panel.lanes, to)

    def multiply_keys(self, panel: QueryPanel, strip: Strip, lane: Int) -> None:
        b, tile, room = self.b, self.tile, self.plan.feature_room
        keys = self.matrix(self.scratch.keys, room)
        scores = self.matrix(self.scratch.scores, self.width)
        queries = self.panel(self.scratch.queries, panel.query, room)
        with b.loop(0, panel.keys, tile.rows, never_empty=True) as first:
            sums = tile.zeros_in(strip, lane, tile.rows)
            rows = [keys.at(b.min(first + i, panel.keys - 1), 0) for i in range(tile.rows)]
            tile.accumulate(sums, rows, queries.address, tile.steps(self.problem.features))
            to = [scores.at(first, 0).at(i * self.width, self.real) for i in range(tile.rows)]
            tile.store(sums, to)

    def weigh(self, panel: QueryPanel, strip: Strip, lane: Int) -> list[Value]:
        """Make weights of the products, and give what the sums must fade by."""
        b, real, lanes = self.b, self.real, self.tile.columns_from(lane)
        scores = self.matrix(self.scratch.scores, self.width)
        greatest = [b.var(-math.inf, self.kind) for _ in lanes]
        with b.loop(0, panel.keys, never_empty=True) as key:
            for at, most in zip(lanes, greatest, strict=True):
                product = scores.load(strip, (key, at), 1)
                score = self._score(product, panel, strip, (key, at))
                if score is not product:
                    strip.store(scores.at(key, at), score)
                most.value = b.max(score, most.value)
        peaks, totals = (
            [each.at(panel.query + at, real) for at in lanes]
            for each in (self.scratch.peaks, self.scratch.totals)
        )
        states = [
            self.raised(strip.load(at, real), most.value)
            for at, most in zip(peaks, greatest, strict=True)
        ]
        sums = [b.var(0, self.kind) for _ in lanes]
        with b.loop(0, panel.keys, never_empty=True) as key:
            for at, state, total in zip(lanes, states, sums, strict=True):
                weight = self.weight(scores.load(strip, (key, at), 1), state.base)
                total.value += weight
                strip.store(scores.at(key, at), self.stored_weight(weight, key))
        for peak, place, state, added in zip(peaks, totals, states, sums, strict=True):
            strip.store(peak, state.peak)
            strip.store(place, b.fma(strip.load(place, real), state.fading, added.value))
        return [self.factor(state.fading) for state in states]

    def stored_weight(self, weight: Value, key: Int) -> Value:
        """What multiplies that key's values, as they were copied."""
        return self.factor(weight)

    def _score(
        self, product: Value, panel: QueryPanel, strip: Strip, place: tuple[Int, Int]
    ) -> Value:
        b, (key, lane), past = self.b, place, self.problem.past
        score = self.score(product, partial(self._input, panel, strip, place))
        if past is None:
            return score
        first_seeing = panel.key + key - past - self.first - panel.query - lane
        whole = I64 if self.real.size == 8 else I32
        limit = b.value(b.max(first_seeing, 0), I64).to(whole)
        return b.select(strip.lane_numbers(whole) < limit, -math.inf, score)

    def _input(self, panel: QueryPanel, strip: Strip, place: tuple[Int, Int], index: int) -> Value:
        b, tensor, (key, lane) = self.b, self.inputs[index], place
        if copy := self._copy_of(index):
            x, dtype = copy.load(strip, place, 1), tensor.view.dtype
            return x.ne(0).to(U8) if dtype == DType.boolean else from_float(b, x, dtype)
        if not (same(tensor.view.strides[0], 0) or strip.shape.scalable):
            strip = Strip(b, strip.shape, b.max(panel.lanes - lane, 0))
        return tensor.load(strip, (panel.query + lane, panel.key + key), 0)

    def multiply_values(
        self, panel: QueryPanel, strip: Strip, lane: Int, fading: list[Value]
    ) -> None:
        b, tile, room = self.b, self.tile, self.plan.output_room
        kept = self.panel(self.scratch.sums, panel.query, room)
        for first, height in tile.each(b, self.problem.outputs):
            sums = tile.zeros_in(strip, lane, height)
            self.add_values(sums, first, panel.keys)
            for index, row in enumerate(sums.rows):
                for at, total, fade in zip(self.tile.columns_from(lane), row, fading, strict=True):
                    address = kept.shifted(first, 0).at(index, at)
                    strip.store(address, b.fma(strip.load(address, self.real), fade, total.value))

    def add_values(self, sums: Sums, first: Int, keys: Int) -> None:
        """Add the weighted values, for a tile's outputs from the first on."""
        values = self.scratch.values.at(first, self.real)
        rows = [values.at(i, self.real) for i in range(len(sums.rows))]
        stepping = Stepping(is_ragged=True, pitch=self.plan.output_room)
        self.tile.accumulate(sums, rows, self.scratch.scores, keys, stepping=stepping)

    def finish(self, query: Int, count: Int) -> None:
        b, real, outputs, room = self.b, self.real, self.problem.outputs, self.plan.output_room
        sums = self.panel(self.scratch.sums, query, room)
        results = self.matrix(self.scratch.results, room)
        to = ScratchPanels.of_rows(results.address, self.kind, room)
        pack(b, sums.transposed, count if self.kind.scalable else self.width, outputs, to)
        with b.loop(0, count, never_empty=True) as row:
            share = self.share(b.load(self.scratch.totals.at(query + row, real), real))
            for at, strip in strips(b, self.kind, 0, outputs):
                x = results.load(strip.padded, (row, at), 1)
                self.dst.store(strip, (query + row, at), x * share)


def _is_turned(view: View, problem: Problem) -> bool:
    """Whether a copy in real numbers holds it exactly, and makes its loads quick."""
    fits = view.dtype.is_float and view.dtype.size <= problem.real.size
    is_exact = fits or view.dtype == DType.boolean
    return is_exact and not same(view.strides[0], 0)


def tile_for(problem: Problem, factor: Type) -> MatrixTile:
    """The tile of both products. Narrow panels waste few lanes on the last queries."""
    isa, real, queries = problem.isa, problem.real, typical(problem.queries)
    lanes = max(isa.vector_bytes // real.size, 1)
    widths = [min(queries, lanes * vectors) for vectors in ((8,) if isa.scalable else (3, 2))]
    tiles = [
        MatrixTile.best(isa, factor, WeightsShape(width, 1, 1), _MOST_ROWS) for width in widths
    ]

    def cycles(tile: MatrixTile) -> float:
        return ceil_div(queries, tile.width) * tile.cycles(problem.outputs, 1)

    return min(tiles, key=cycles)
