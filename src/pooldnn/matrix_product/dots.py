"""A product whose factors both lie in runs along their sums, as in `x @ w.T`. Nothing is copied."""

from __future__ import annotations

from dataclasses import dataclass

from pooldnn.codegen.strips import least_lanes
from pooldnn.codegen.values import Type, Value
from pooldnn.core.symbols import same
from pooldnn.core.window import ceil_div, round_up
from pooldnn.kernel.dots import COLUMNS, MOST_ROWS, dot_products, dot_shape
from pooldnn.kernel.plan import KernelBuilder
from pooldnn.kernel.view import Tensor
from pooldnn.matrix_product.plan import MatMulPlan, ProductItem, even_split, length_from
from pooldnn.matrix_product.problem import Problem

_SLICE_BYTES = 6 << 10  # of a row: a tile's columns stay in the first-level cache
_SLICE_MULTIPLE = 16  # so that only the last slice ends in part of a vector
_ITEM_ROWS, _ITEM_COLUMNS = 24, 128
_LATENCY = 4  # cycles from one step's sums to the next's
_FMA_CYCLES = 0.65  # with its share of the loads, of which many cross a cache line
_PICK_CYCLES = 2  # for each vector's worth of elements that a strided load leaves out
_ROW_CYCLES = 7  # adding up the lanes of a tile's row


@dataclass(frozen=True)
class Dots(MatMulPlan):
    name = "dots"

    kind: Type
    height: int  # of a tile

    @classmethod
    def variants(cls, problem: Problem) -> list[Dots]:
        if problem.is_packed or not all(type(step) is int and step > 0 for step in _steps(problem)):
            return []
        height = min(problem.rows, MOST_ROWS) if type(problem.rows) is int else MOST_ROWS
        rows = even_split(problem.rows, _ITEM_ROWS, height)
        columns = even_split(problem.columns, _ITEM_COLUMNS, COLUMNS)
        depth = even_split(problem.depth, _SLICE_BYTES // problem.real.size, _SLICE_MULTIPLE)
        kind = dot_shape(problem.isa, problem.real, problem.depth)
        return [cls(problem, rows, columns, depth, kind, height)]

    def emit(self, b: KernelBuilder) -> None:
        sums = Tensor.in_scratch(b.scratch, self.problem.stage.real, _ITEM_COLUMNS, 1)
        with self.work_items(b) as work:
            item = ProductItem(b, self, work)
            # A tile's columns lie far apart, since main memory serves several streams faster.
            apart = ceil_div(item.columns, COLUMNS)
            with (
                b.loop(0, apart, never_empty=True) as column,
                b.loop(0, self.depth.total, self.depth.size, never_empty=True) as first,
                b.loop(0, item.rows, self.height, never_empty=True) as row,
            ):
                # What a last tile has to spare repeats the last row or column.
                down = (b.min(row + i, item.rows - 1) for i in range(self.height))
                across = (b.min(column + i * apart, item.columns - 1) for i in range(COLUMNS))
                lefts = [item.left.shifted(each, first) for each in down]
                rights = [item.right.shifted(first, each) for each in across]
                depth = length_from(b, first, self.depth)
                for index, x in enumerate(dot_products(b, self.kind, lefts, rights, depth)):
                    places = [sums.at(row + index, column + i * apart) for i in range(COLUMNS)]
                    _add_lanes(b, x, places, is_first=same(first, 0) or b.compare("eq", first, 0))
            item.finish(sums, (0, item.rows), (0, item.columns))

    @property
    def scratch_bytes(self) -> int:
        return round_up(self.rows.size, self.height) * _ITEM_COLUMNS * self.problem.real.size

    @property
    def cycles(self) -> float:
        problem, height = self.problem, self.height
        tiles = ceil_div(problem.rows, height) * ceil_div(problem.columns, COLUMNS)
        steps = ceil_div(problem.depth, least_lanes(problem.isa, self.kind))
        left, right = (step - 1 for step in _steps(problem))
        picking = (height * left + COLUMNS * right) * _PICK_CYCLES
        each = steps * max(_LATENCY, height * COLUMNS * _FMA_CYCLES + picking)
        each += self.depth.count * height * _ROW_CYCLES
        return tiles * each + self.finishing_cycles


def _steps(problem: Problem) -> tuple[int, int]:
    """Each factor's stride along the sums. A short one is a constant, and its lanes are picked."""
    return problem.left.strides[1], problem.right.strides[0]


def _add_lanes(b: KernelBuilder, x: Value, places: list[Value], *, is_first: Value | bool) -> None:
    """Store each lane at its place, with what the slices before have left there."""
    totals = [b.var(b.bitcast(b.shuffle(x, None, [i]), x.type.element)) for i in range(COLUMNS)]
    if isinstance(is_first, Value):
        with b.when(~is_first):
            for total, place in zip(totals, places, strict=True):
                total.value += b.load(place, x.type.element)
    for total, place in zip(totals, places, strict=True):
        b.store(place, total.value)
