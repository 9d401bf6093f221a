"""Softmax with the lanes along the axis, for layouts in which that is innermost."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from pooldnn.codegen.loops import blocks
from pooldnn.codegen.strips import least_lanes, shape_for, strips
from pooldnn.codegen.values import Int, Type
from pooldnn.core.window import ceil_div, round_up
from pooldnn.kernel.plan import KernelBuilder, Plan, Refusal
from pooldnn.kernel.real import RealTensors
from pooldnn.softmax.passes import VECTOR_CYCLES, Piece, emit_passes
from pooldnn.softmax.problem import AXIS, Problem

_ROW_CYCLES = 40  # two reductions across the lanes, and a division


@dataclass(frozen=True)
class Along(Plan):
    """An item is one row."""

    name = "along"

    problem: Problem
    shape: Type

    @classmethod
    def of(cls, problem: Problem) -> Along | Refusal:
        if problem.block and not problem.is_axis_blocked:
            return "It takes blocked channels only as the axis."
        run = min(problem.block or problem.length, problem.length)
        return cls(problem, shape_for(problem.isa, problem.real.size, run))

    def emit(self, b: KernelBuilder) -> None:
        problem = self.problem
        with self.work_items(b) as item:
            tensors, (row,) = RealTensors(b, problem, item, AXIS), item.coordinates
            emit_passes(tensors, self.shape, partial(self._pieces, b, row))
            if problem.block:
                tensors.zero_padding((problem.length // problem.block, 0, row))

    def _pieces(self, b: KernelBuilder, row: Int) -> Iterator[Piece]:
        length, block = self.problem.length, self.problem.block
        for first, count in blocks(b, length, block, [length]) if block else [(0, length)]:
            for at, strip in strips(b, self.shape, 0, count):
                number = first // (block or 1)
                yield Piece(strip, (number, at, row), number * self._pitch + at)

    @property
    def _pitch(self) -> int:
        """Of the blocks in scratch."""
        return round_up(self.problem.block, self.shape.lanes)

    @property
    def grid(self) -> tuple[int]:
        return (self.problem.rows,)

    @property
    def scratch_bytes(self) -> int:
        length, block = self.problem.length, self.problem.block
        slots = ceil_div(length, block) * self._pitch if block else length + self.shape.lanes
        return slots * self.problem.real.size

    @property
    def cycles(self) -> float:
        problem, lanes = self.problem, least_lanes(self.problem.isa, self.shape)
        each = VECTOR_CYCLES + problem.access_cycles(AXIS, min(lanes, problem.length))
        return problem.rows * (_ROW_CYCLES + ceil_div(problem.length, lanes) * each)
