"""Rows with the lanes along them, for layouts in which a row's axis is innermost."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

from pooldnn.codegen.loops import blocks
from pooldnn.codegen.strips import least_lanes, strips
from pooldnn.codegen.values import Int
from pooldnn.core.checks import LIMIT
from pooldnn.core.symbols import greatest, least, typical
from pooldnn.core.window import ceil_div, round_up
from pooldnn.kernel.plan import Item, KernelBuilder, Refusal
from pooldnn.kernel.reducer import Fold
from pooldnn.kernel.rows.passes import Piece, RowPlan, Rows, Statistic, Term
from pooldnn.kernel.rows.problem import AXIS, Problem
from pooldnn.kernel.sizes import RunTime
from pooldnn.kernel.split import Split

_ROW_CYCLES = 20  # the reductions across its lanes
_ITEM_ROWS, _ITEM_ELEMENTS = 16, 4096
_LONG_RUN = 256  # its totals are several vectors wide, so that a step need not wait for the last


@dataclass(frozen=True)
class Along(RowPlan):
    """An item is one long row, or several short ones.

    Each pass goes over all its rows, so that their chains of dependent steps overlap.
    """

    name = "along"

    @classmethod
    def of(cls, problem: Problem) -> Along | Refusal:
        if problem.block and not problem.is_axis_blocked:
            return "It takes blocked channels only as the axis."
        if problem.method.needs_whole_rows:
            return "It would have to combine a row's lanes."
        length, group = problem.length, problem.method.group
        fitting = _ITEM_ELEMENTS // (length * math.prod(problem.outer))
        count = least(greatest(fitting, 1), _ITEM_ROWS)
        rows = Split(problem.rows, RunTime(round_up(count, group)))
        run = min(problem.block or length, length) if type(length) is int else LIMIT
        is_long = typical(length) >= _LONG_RUN and not problem.block
        return cls(problem, problem.shape(run, 2 if is_long else 1), rows)

    def passes(self, b: KernelBuilder, item: Item) -> Rows:
        return _Rows(b, self, item)

    @property
    def run_slots(self) -> int:
        length, block, lanes = self.problem.length, self.problem.block, self.shape.lanes
        if block:
            return ceil_div(length, block) * round_up(block, lanes)
        return round_up(length, lanes)

    @property
    def slots(self) -> int:
        return self.rows.size * math.prod(self.problem.outer) * self.run_slots

    @property
    def cycles(self) -> float:
        problem, lanes = self.problem, least_lanes(self.problem.isa, self.problem.shape(LIMIT))
        moving = problem.access_cycles(AXIS, min(lanes, problem.length))
        each = problem.method.vector_cycles + moving
        vectors = math.prod(problem.outer) * ceil_div(problem.length, lanes)
        return problem.rows * (_ROW_CYCLES + vectors * each)


class _Rows(Rows):
    along = AXIS
    plan: Along

    def _fold(self, fold: Fold, term: Term, totals: Statistic) -> None:
        with self.b.loop(0, self.count, never_empty=True) as row:
            total = self.b.var(fold.neutral, fold.element.like(self.plan.shape))
            for piece in self._pieces(row):
                total.value = piece.strip.over(fold(self.b, term(piece), total.value), total.value)
            self.b.store(totals.of(row), fold.of_lanes(self.b, total.value))

    def write(self, result: Term) -> None:
        problem = self.problem
        with self.b.loop(0, self.count, never_empty=True) as row:
            for piece in self._pieces(row):
                self.store(self.tensors.dst, piece.strip, piece.place, result(piece))
            if problem.padding:
                with self.each_run(problem.outer) as (outer, _):
                    last = problem.length // problem.block
                    self.tensors.zero_padding((last, *self.place(outer, 0, row)[1:]))

    def _pieces(self, row: Int) -> Iterator[Piece]:
        b, plan, length, block = self.b, self.plan, self.problem.length, self.problem.block
        with self.each_run(self.problem.outer) as (outer, turn):
            run = (row * math.prod(self.problem.outer) + turn) * plan.run_slots
            for first, count in blocks(b, length, block, [length]) if block else [(0, length)]:
                number = first // (block or 1)
                for at, strip in strips(b, plan.shape, 0, count):
                    slot = run + number * round_up(block, plan.shape.lanes) + at
                    yield Piece(self, strip, (number, *self.place(outer, at, row)[1:]), row, slot)
