"""Softmax with a row in each lane, for layouts in which the axis is not innermost."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from pooldnn.codegen.strips import Strip, least_lanes, shape_for, strips
from pooldnn.codegen.values import Int, Type
from pooldnn.core.window import ceil_div
from pooldnn.kernel.plan import KernelBuilder, Plan, Refusal
from pooldnn.kernel.real import RealTensors
from pooldnn.kernel.split import Split
from pooldnn.softmax.passes import VECTOR_CYCLES, Piece, emit_passes
from pooldnn.softmax.problem import ROWS, Problem

_ITEM_ROWS = 64
_STRIP_CYCLES = 10


@dataclass(frozen=True)
class Across(Plan):
    """An item is a few vectors of rows, or one block of channels."""

    name = "across"

    problem: Problem
    shape: Type
    rows: Split

    @classmethod
    def of(cls, problem: Problem) -> Across | Refusal:
        if problem.is_axis_blocked:
            return "It takes no blocked channels as the axis."
        rows = Split(problem.rows, problem.block or _ITEM_ROWS)
        shape = shape_for(problem.isa, problem.real.size, min(rows.size, rows.total))
        return cls(problem, shape, rows)

    def emit(self, b: KernelBuilder) -> None:
        problem = self.problem
        with self.work_items(b) as item:
            tensors, (part,) = RealTensors(b, problem, item, ROWS), item.coordinates
            block, first = (part, 0) if problem.block else (0, part * self.rows.size)
            for row, strip in strips(b, self.shape, 0, self.rows.length(b, part)):
                emit_passes(tensors, self.shape, partial(self._pieces, strip, block, first + row))
            if problem.padding:
                with b.loop(0, problem.length) as at:
                    tensors.zero_padding((block, at, 0), b.compare("eq", part, self.rows.count - 1))

    def _pieces(self, strip: Strip, block: Int, row: Int) -> Iterator[Piece]:
        with strip.b.loop(0, self.problem.length) as at:
            yield Piece(strip, (block, at, row), at * self._pitch)

    @property
    def _pitch(self) -> int:
        """The most lanes of a strip."""
        return self.rows.size if self.shape.scalable else self.shape.lanes

    @property
    def grid(self) -> tuple[int]:
        return (self.rows.count,)

    @property
    def scratch_bytes(self) -> int:
        return self.problem.length * self._pitch * self.problem.real.size

    @property
    def cycles(self) -> float:
        problem, lanes = self.problem, least_lanes(self.problem.isa, self.shape)
        each = VECTOR_CYCLES + problem.access_cycles(ROWS, min(lanes, problem.rows))
        return ceil_div(problem.rows, lanes) * (_STRIP_CYCLES + problem.length * each)
