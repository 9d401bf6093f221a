"""Softmax with a row in each lane, for layouts in which the axis is not innermost."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

from pooldnn.codegen.strips import Strip, least_lanes, shape_for, strips
from pooldnn.codegen.values import F64, Int, Type
from pooldnn.core.window import ceil_div, round_up
from pooldnn.kernel.plan import KernelBuilder, Plan, Refusal
from pooldnn.kernel.split import Split
from pooldnn.softmax.passes import VECTOR_CYCLES, Passes, Piece
from pooldnn.softmax.problem import ROWS, Problem

# By the greatest length of the axis, so that scratch stays cached.
_ITEM_ROWS = {256: 256, 2048: 64, math.inf: 16}
_AHEAD = 0, 2, 0  # steps along the axis jump between pages, which no hardware foresees
_STATISTICS = 3  # rows that begin scratch: the maxima, and up to two sums
_STRIP_CYCLES = 10


@dataclass(frozen=True)
class Across(Plan):
    """An item is many rows, or one block of channels.

    Each step along the axis goes over all its rows, so that memory is met in long runs.
    """

    name = "across"

    problem: Problem
    shape: Type
    rows: Split

    @classmethod
    def of(cls, problem: Problem) -> Across | Refusal:
        if problem.is_axis_blocked:
            return "It takes no blocked channels as the axis."
        most = next(rows for length, rows in _ITEM_ROWS.items() if problem.length <= length)
        rows = Split(problem.rows, problem.block or most)
        shape = shape_for(problem.isa, problem.real.size, min(rows.size, rows.total))
        return cls(problem, shape, rows)

    def emit(self, b: KernelBuilder) -> None:
        problem, real = self.problem, self.problem.real
        with self.work_items(b) as item:
            passes, (part,) = Passes(b, problem, item, ROWS), item.coordinates
            summed, count = passes.summed, self.rows.length(b, part)
            norms = peaks = b.scratch
            sums = [b.scratch.at((1 + i) * self._pitch, F64) for i in range(passes.sums)]
            for row, strip in self._whole_strips(b, count):
                strip.store(peaks.at(row, real), b.constant(real.like(self.shape), -math.inf))
                for total in sums:
                    strip.store(total.at(row, summed), b.constant(summed.like(self.shape), 0))
            for row, piece in self._pieces(b, part):
                b.prefetch(passes.tensors.src.shifted(*_AHEAD).at(*piece.place))
                strip, peak = piece.strip.padded, peaks.at(row, real)
                strip.store(peak, passes.read(piece, strip.load(peak, real)))
            for row, piece in self._pieces(b, part):
                strip = piece.strip.padded
                peak = strip.load(peaks.at(row, real), real)
                for total, term in zip(sums, passes.terms(piece, peak), strict=True):
                    address = total.at(row, summed)
                    strip.store(address, strip.load(address, summed) + term)
            for row, strip in self._whole_strips(b, count):
                norm = passes.norm([strip.load(total.at(row, summed), summed) for total in sums])
                strip.store(norms.at(row, real), norm)
            for row, piece in self._pieces(b, part):
                b.prefetch(passes.tensors.dst.shifted(*_AHEAD).at(*piece.place), write=True)
                passes.write(piece, piece.strip.padded.load(norms.at(row, real), real))
            if problem.padding:
                is_last = b.compare("eq", part, self.rows.count - 1)
                with b.loop(0, problem.length) as at:
                    passes.tensors.zero_padding((part, at, 0), is_last)

    def _whole_strips(self, b: KernelBuilder, count: Int) -> Iterator[tuple[Int, Strip]]:
        return ((row, strip.padded) for row, strip in strips(b, self.shape, 0, count))

    def _pieces(self, b: KernelBuilder, part: Int) -> Iterator[tuple[Int, Piece]]:
        """Each with its row in the item."""
        block, first = (part, 0) if self.problem.block else (0, part * self.rows.size)
        slots = b.scratch.at(_STATISTICS * self._pitch, F64)
        with b.loop(0, self.problem.length) as at:
            for row, strip in strips(b, self.shape, 0, self.rows.length(b, part)):
                slot = slots.at(at * self._pitch + row, self.problem.real)
                yield row, Piece(strip, (block, at, first + row), slot)

    @property
    def _pitch(self) -> int:
        return round_up(self.rows.size, self.shape.lanes)

    @property
    def grid(self) -> tuple[int]:
        return (self.rows.count,)

    @property
    def scratch_bytes(self) -> int:
        return self._pitch * (_STATISTICS * F64.size + self.problem.length * self.problem.real.size)

    @property
    def cycles(self) -> float:
        problem, lanes = self.problem, least_lanes(self.problem.isa, self.shape)
        each = VECTOR_CYCLES + problem.access_cycles(ROWS, min(lanes, problem.rows))
        return ceil_div(problem.rows, lanes) * (_STRIP_CYCLES + problem.length * each)
