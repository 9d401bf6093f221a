"""Rows with one in each lane, for layouts in which a row's axis is not innermost."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from pooldnn.codegen.strips import Strip, least_lanes, strips
from pooldnn.codegen.values import F64, Int
from pooldnn.core.checks import LIMIT
from pooldnn.core.symbols import greatest, least, typical
from pooldnn.core.window import ceil_div, round_up
from pooldnn.kernel.plan import Item, KernelBuilder, Refusal
from pooldnn.kernel.reducer import Fold
from pooldnn.kernel.rows.passes import Piece, RowPlan, Rows, Statistic, Term
from pooldnn.kernel.rows.problem import AXIS, ROWS, Problem
from pooldnn.kernel.sizes import RunTime
from pooldnn.kernel.split import Split
from pooldnn.kernel.view import Place

_MOST_ROWS, _ITEM_ELEMENTS = 256, 1 << 17  # so that a later pass finds them cached
_FEWEST_ROWS_KEPT, _FEWEST_ROWS = 16, 64
_CHUNK = 8  # steps along the axis, for which a total stays in its register
_STRIP_CYCLES = 10


@dataclass(frozen=True)
class Across(RowPlan):
    """An item is many rows, or one block of channels.

    A few steps along the axis go over all its rows, so that memory is met in long runs.
    """

    name = "across"

    @classmethod
    def of(cls, problem: Problem) -> Across | Refusal:
        if problem.is_axis_blocked:
            return "It takes no blocked channels as the axis."
        if problem.block:
            shape = problem.shape(min(problem.block, problem.rows))
            return cls(problem, shape, Split(problem.rows, problem.block))
        fewest = _FEWEST_ROWS_KEPT if problem.method.keeps else _FEWEST_ROWS
        fitting = _ITEM_ELEMENTS // (problem.length * math.prod(problem.outer))
        unit = math.lcm(problem.method.group, _FEWEST_ROWS_KEPT)
        most = round_up(least(greatest(fitting, fewest), _MOST_ROWS), unit)
        rows = Split(problem.rows, RunTime(least(most, problem.rows)))
        are_many = not isinstance(+problem.rows, int) or problem.rows >= _FEWEST_ROWS_KEPT
        return cls(problem, problem.shape(LIMIT if are_many else typical(problem.rows)), rows)

    def passes(self, b: KernelBuilder, item: Item) -> Rows:
        return AcrossRows(b, self, item)

    @property
    def pitch(self) -> int:
        return round_up(self.rows.size, self.shape.lanes)

    @property
    def slots(self) -> int:
        return self.pitch * self.problem.length * math.prod(self.problem.outer)

    @property
    def cycles(self) -> float:
        problem, lanes = self.problem, least_lanes(self.problem.isa, self.shape)
        each = problem.method.vector_cycles + problem.access_cycles(ROWS, min(lanes, problem.rows))
        length = problem.length * math.prod(problem.outer)
        return ceil_div(problem.rows, lanes) * (_STRIP_CYCLES + length * each)


class AcrossRows(Rows):
    along = ROWS
    plan: Across

    def _fold(self, fold: Fold, term: Term, totals: Statistic) -> None:
        self._fill(totals, fold.neutral)
        for row, strip, steps in self._chunks():
            part = self.b.var(fold.neutral, fold.element.like(strip.shape))
            with steps() as piece:
                # Steps along the axis jump between pages, which no hardware foresees.
                self.b.prefetch(self.tensors.src.at(*_ahead(piece.place)))
                part.value = fold(self.b, term(piece), part.value)
            total = strip.padded.load(totals.of(row), fold.element)
            strip.padded.store(totals.of(row), fold(self.b, part.value, total))

    def write(self, result: Term) -> None:
        for _, _, steps in self._chunks():
            with steps() as piece:
                self.b.prefetch(self.tensors.dst.tensor.at(*_ahead(piece.place)), write=True)
                self.store(self.tensors.dst, piece.strip, piece.place, result(piece))
        if self.problem.padding:
            is_last = self.b.compare("eq", self.part, self.plan.rows.count - 1)
            with self.each_run((*self.problem.outer, self.problem.length)) as ((*outer, at), _):
                self.tensors.zero_padding(self.place(outer, at, 0), is_last)

    def write_running_sums(self, *, exclusive: bool) -> None:
        """Write the sum of each element's row up to it, or if `exclusive` up to the one before."""
        element = F64 if self.element.is_float else self.element
        self._fill(totals := self.new_statistic(element), 0)
        for row, strip, steps in self._chunks():
            total = self.b.var(strip.padded.load(totals.of(row), element), element)
            with steps() as piece:
                before, total.value = total.value, total.value + piece.x.to(element)
                y = before if exclusive else total.value
                self.store(self.tensors.dst, strip, piece.place, y)
            strip.padded.store(totals.of(row), total.value)

    def _fill(self, totals: Statistic, number: float) -> None:
        for row, strip in strips(self.b, self.plan.shape, 0, self.count):
            x = self.b.constant(totals.element.like(strip.shape), number)
            strip.padded.store(totals.of(row), x)

    def _chunks(self) -> Iterator[tuple[Int, Strip, Any]]:
        """Emit the body for each strip of rows and chunk of steps, with a loop over those steps."""
        b, length = self.b, self.problem.length
        with self.each_run(self.problem.outer) as (outer, turn), b.loop(0, length, _CHUNK) as first:
            for row, strip in strips(b, self.plan.shape, 0, self.count):
                yield row, strip, partial(self._steps, strip, (outer, first, row), turn)

    @contextmanager
    def _steps(self, strip: Strip, start: tuple[list[Int], Int, Int], turn: Int) -> Iterator[Piece]:
        (outer, first, row), length = start, self.problem.length
        with self.b.loop(first, self.b.min(first + _CHUNK, length), never_empty=True) as at:
            slot = (turn * length + at) * self.plan.pitch + row
            yield Piece(self, strip, self.place(outer, at, row), row, slot)


def _ahead(place: Place) -> list[Int]:
    return [*place[:AXIS], place[AXIS] + _CHUNK, place[ROWS]]
