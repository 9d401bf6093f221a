"""Attention for a few queries, such as one against a long past. Keys and values are not copied."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial

from pooldnn.codegen.strips import Strip, least_lanes, shape_for, strips
from pooldnn.codegen.values import Int, Value
from pooldnn.codegen.vectors import ceil_power_of_two
from pooldnn.core.checks import LIMIT
from pooldnn.core.symbols import same
from pooldnn.core.window import ceil_div, round_up
from pooldnn.dot_attention.plan import AttentionPlan, Queries
from pooldnn.dot_attention.problem import KEY, VALUE, Problem
from pooldnn.kernel.dots import COLUMNS, dot_products, dot_shape
from pooldnn.kernel.packing import SPARE_ROWS, load_reals
from pooldnn.kernel.plan import Item, KernelBuilder
from pooldnn.kernel.reducer import Fold
from pooldnn.kernel.split import Split
from pooldnn.kernel.view import moving_cycles

_BLOCK, _ITEM_QUERIES = 64, 8  # the queries find a block in the first-level cache
_VECTORS = 8  # of sums that stay in registers
_KEY_CYCLES, _BLOCK_CYCLES = 4, 80  # a key's share of the softmax, and a block's reductions


@dataclass(frozen=True)
class Dots(AttentionPlan):
    """Scratch holds a block's scores, and then each query, its sums, its peak and its total."""

    name = "dots"

    @classmethod
    def of(cls, problem: Problem) -> Dots:
        return cls(problem, Split.evenly(problem.queries, _ITEM_QUERIES).at_any_size(), _BLOCK)

    def emit(self, b: KernelBuilder) -> None:
        with self.work_items(b) as work:
            item = _Item(b, self, work)
            with b.loop(0, item.count, never_empty=True) as query:
                item.start(query)
            for first, count in item.each_block():
                with b.loop(0, item.count, never_empty=True) as query:
                    seen = b.min(count, item.keys_seen(query + 1) - first)
                    with b.when(self.problem.past is None or seen > 0):
                        item.multiply_keys(query, first, seen)
                        item.multiply_values(query, first, seen, item.weigh(query, first, seen))
            with b.loop(0, item.count, never_empty=True) as query:
                item.finish(query)

    @property
    def rooms(self) -> tuple[int, int]:
        """The elements of scratch for one query's features, and for its sums."""
        features, outputs = self.problem.features, self.problem.outputs
        return round_up(features, SPARE_ROWS), round_up(outputs, SPARE_ROWS * _VECTORS)

    @property
    def pitch(self) -> int:
        return sum(self.rooms) + SPARE_ROWS

    @property
    def scratch_bytes(self) -> int:
        return (_BLOCK + _ITEM_QUERIES * self.pitch) * self.problem.real.size

    @property
    def cycles(self) -> float:
        problem = self.problem
        lanes = least_lanes(problem.isa, dot_shape(problem.isa, problem.real, LIMIT))
        each = _KEY_CYCLES + sum(
            ceil_div(count, lanes) * moving_cycles(same(problem.views[tensor].strides[1], 1), lanes)
            for tensor, count in ((KEY, problem.features), (VALUE, problem.outputs))
        )
        keys = problem.keys * problem.seen_share
        ends = problem.features + problem.outputs
        return problem.queries * (keys * each + math.ceil(keys / _BLOCK) * _BLOCK_CYCLES + ends)


class _Item(Queries):
    def __init__(self, b: KernelBuilder, plan: Dots, work: Item) -> None:
        super().__init__(b, plan, work)
        real, (features, outputs) = plan.problem.real, plan.rooms
        self.kind = real.like(shape_for(b.isa, real.size, LIMIT, 1))
        self.scores = b.scratch
        self.queries, self.sums, self.state = (
            self.matrix(b.scratch.at(_BLOCK + at, real), plan.pitch)
            for at in (0, features, features + outputs)
        )

    def start(self, query: Int) -> None:
        b, problem = self.b, self.problem
        for at, strip in strips(b, self.kind, 0, problem.features):
            x = load_reals(strip, self.src, (query, at), 1, self.real) * problem.scale
            strip.padded.store(self.queries.at(query, at), x)
        b.zero_bytes(self.sums.at(query, 0), round_up(problem.outputs, SPARE_ROWS) * self.real.size)
        b.store(self.state.at(query, 0), b.constant(self.real, -math.inf))
        b.store(self.state.at(query, 1), b.constant(self.real, 0))

    def multiply_keys(self, query: Int, first: Int, count: Int) -> None:
        b, features = self.b, self.problem.features
        kind = dot_shape(b.isa, self.real, features)
        with b.loop(0, count, COLUMNS, never_empty=True) as key:
            picked = (first + b.min(key + i, count - 1) for i in range(COLUMNS))
            keys = [self.key.shifted(each, 0).transposed for each in picked]
            (products,) = dot_products(b, kind, [self.queries.shifted(query, 0)], keys, features)
            b.store(self.scores.at(key, self.real), products)

    def weigh(self, query: Int, first: Int, count: Int) -> Value:
        """Make weights of the products, and give what the sums must fade by."""
        b, real = self.b, self.real
        most, total = b.var(-math.inf, self.kind), b.var(0, self.kind)
        for key, strip in strips(b, self.kind, 0, count):
            load = partial(self._input, strip, (query, first + key))
            score = self.score(strip.padded.load(self.scores.at(key, real), real), load)
            strip.padded.store(self.scores.at(key, real), score)
            most.value = strip.over(b.max(score, most.value), most.value)
        peak, before = self.state.at(query, 0), self.state.at(query, 1)
        highest = Fold("max", real, minds_nan=False).of_lanes(b, most.value)
        state = self.raised(b.load(peak, real), highest)
        for key, strip in strips(b, self.kind, 0, count):
            weight = self.weight(strip.padded.load(self.scores.at(key, real), real), state.base)
            strip.padded.store(self.scores.at(key, real), self.factor(weight))
            total.value = strip.over(total.value + weight, total.value)
        added = Fold("add", real).of_lanes(b, total.value)
        b.store(peak, state.peak)
        b.store(before, b.fma(b.load(before, real), state.fading, added))
        return self.factor(state.fading)

    def _input(self, strip: Strip, place: tuple[Int, Int], index: int) -> Value:
        return self.inputs[index].load(strip, place, 1)

    def multiply_values(self, query: Int, first: Int, count: Int, fading: Value) -> None:
        b, real, outputs = self.b, self.real, self.problem.outputs
        # LLVM cuts a wide fixed vector into as many registers.
        wide = shape_for(b.isa, real.size, outputs)
        if not wide.scalable:
            wide = wide.vector(min(wide.lanes * _VECTORS, ceil_power_of_two(outputs)))
        for at, strip in strips(b, wide, 0, outputs):
            total = b.var(0, real.like(wide))
            with b.loop(0, count, never_empty=True) as key:
                weight = b.value(b.load(self.scores.at(key, real), real), total.value.type)
                value = load_reals(strip, self.value, (first + key, at), 1, real)
                total.value = strip.fma(weight, value, total.value)
            before = self.sums.load(strip, (query, at), 1)
            strip.store(self.sums.at(query, at), before * fading + total.value)

    def finish(self, query: Int) -> None:
        share = self.share(self.b.load(self.state.at(query, 1), self.real))
        for at, strip in strips(self.b, self.kind, 0, self.problem.outputs):
            self.dst.store(strip, (query, at), self.sums.load(strip.padded, (query, at), 1) * share)
