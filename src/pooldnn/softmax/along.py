"""Softmax with the lanes along the axis, for layouts in which that is innermost."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from pooldnn.codegen.loops import blocks
from pooldnn.codegen.strips import across_lanes, least_lanes, shape_for, strips
from pooldnn.codegen.values import Int, Type, Value
from pooldnn.core.window import ceil_div, round_up
from pooldnn.kernel.plan import KernelBuilder, Plan, Refusal
from pooldnn.kernel.split import Split
from pooldnn.softmax.passes import VECTOR_CYCLES, Passes, Piece
from pooldnn.softmax.problem import AXIS, Problem

_ROW_CYCLES = 20  # two reductions across the lanes, and a division
_ITEM_ROWS, _LONGEST_SHORT_ROW = 16, 256


class _Row(NamedTuple):
    number: Int
    slots: Value
    statistic: Value  # where its maximum waits for the next pass, and then its norm


@dataclass(frozen=True)
class Along(Plan):
    """An item is one long row, or several short ones.

    Each pass goes over all its rows, so that their chains of dependent steps overlap.
    """

    name = "along"

    problem: Problem
    shape: Type
    rows: Split

    @classmethod
    def of(cls, problem: Problem) -> Along | Refusal:
        if problem.block and not problem.is_axis_blocked:
            return "It takes blocked channels only as the axis."
        run = min(problem.block or problem.length, problem.length)
        rows = Split(problem.rows, _ITEM_ROWS if problem.length <= _LONGEST_SHORT_ROW else 1)
        return cls(problem, shape_for(problem.isa, problem.real.size, run), rows)

    def emit(self, b: KernelBuilder) -> None:
        problem, real = self.problem, self.problem.real
        with self.work_items(b) as item:
            passes, (part,) = Passes(b, problem, item, AXIS), item.coordinates
            for row in self._each_row(b, part):
                most = b.var(-math.inf, real.like(self.shape))
                for piece in self._pieces(b, row):
                    most.value = piece.strip.over(passes.read(piece, most.value), most.value)
                b.store(row.statistic, _of_lanes(b, "max", most.value))
            for row in self._each_row(b, part):
                peak = b.load(row.statistic, real)
                sums = [b.var(0, passes.summed.like(self.shape)) for _ in range(passes.sums)]
                for piece in self._pieces(b, row):
                    for total, term in zip(sums, passes.terms(piece, peak), strict=True):
                        total.value = piece.strip.over(total.value + term, total.value)
                b.store(row.statistic, passes.norm([_of_lanes(b, "add", x.value) for x in sums]))
            for row in self._each_row(b, part):
                norm = b.load(row.statistic, real)
                for piece in self._pieces(b, row):
                    passes.write(piece, norm)
                if problem.block:
                    passes.tensors.zero_padding((problem.length // problem.block, 0, row.number))

    def _each_row(self, b: KernelBuilder, part: Int) -> Iterator[_Row]:
        real = self.problem.real
        with b.loop(0, self.rows.length(b, part)) as index:
            slots = b.scratch.at(_ITEM_ROWS + index * self._row_slots, real)
            yield _Row(part * self.rows.size + index, slots, b.scratch.at(index, real))

    def _pieces(self, b: KernelBuilder, row: _Row) -> Iterator[Piece]:
        length, block, real = self.problem.length, self.problem.block, self.problem.real
        for first, count in blocks(b, length, block, [length]) if block else [(0, length)]:
            number = first // (block or 1)
            for at, strip in strips(b, self.shape, 0, count):
                slot = row.slots.at(number * round_up(block, self.shape.lanes) + at, real)
                yield Piece(strip, (number, at, row.number), slot)

    @property
    def _row_slots(self) -> int:
        length, block, lanes = self.problem.length, self.problem.block, self.shape.lanes
        if block:
            return ceil_div(length, block) * round_up(block, lanes)
        return (length + (lanes - 1)) // lanes * lanes

    @property
    def grid(self) -> tuple[int]:
        return (self.rows.count,)

    @property
    def scratch_bytes(self) -> int:
        return (_ITEM_ROWS + self.rows.size * self._row_slots) * self.problem.real.size

    @property
    def cycles(self) -> float:
        problem, lanes = self.problem, least_lanes(self.problem.isa, self.shape)
        each = VECTOR_CYCLES + problem.access_cycles(AXIS, min(lanes, problem.length))
        return problem.rows * (_ROW_CYCLES + ceil_div(problem.length, lanes) * each)


def _of_lanes(b: KernelBuilder, operation: str, x: Value) -> Value:
    """The `add` or `max` of all lanes, as a scalar. A maximum need not look for NaN."""
    if x.type.scalable or operation == "add":
        return across_lanes(b, operation, x)
    while half := x.type.lanes // 2:
        x = b.max(b.shuffle(x, None, range(half)), b.shuffle(x, None, range(half, 2 * half)))
    return b.bitcast(x, x.type.element)
