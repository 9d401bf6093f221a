"""Reducing src's columns into lines of scratch, one for each row of the result.

No way costs more for a longer window, but for a weighted sum.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import accumulate

from pooldnn.codegen.conversions import to_float
from pooldnn.codegen.values import F64, I64, PTR, U64, Int, Type, Value
from pooldnn.codegen.vectors import VectorBuilder
from pooldnn.filtering.problem import Problem
from pooldnn.filtering.weighted import weighted_sums
from pooldnn.kernel import borders
from pooldnn.kernel.reducer import Scratch
from pooldnn.kernel.running.down import EMPTY, growths
from pooldnn.kernel.running.unrolled import sliding

_MOST_DIRECT_TAPS = 5
_MOST_ROWS_IN_REGISTERS = 10
_TAPS_OF_A_RING = range(7, 257)  # fewer do not repay the copy, and more outgrow the caches


def is_direct(problem: Problem) -> bool:
    """Whether each line is made from all the rows of its window."""
    return problem.reduction == "weighted" or problem.down.taps <= _MOST_DIRECT_TAPS


def has_ring(problem: Problem) -> bool:
    """Whether the rows of a direct window are first copied to scratch, as f64.

    Many rows of src that lie a power of two apart would evict each other from the caches.
    """
    is_wide_sum = problem.reduction == "weighted" and problem.element == F64
    return is_wide_sum and problem.down.taps in _TAPS_OF_A_RING


def is_running(problem: Problem) -> bool:
    """Whether each line is the one before, plus a row and less another. Only integers may."""
    return problem.reduction == "mean" and not problem.element.is_float and not is_direct(problem)


@dataclass(frozen=True)
class RowPart:
    """The `count` elements of each row that one work item reads, in a running kernel."""

    b: VectorBuilder
    problem: Problem
    kind: Type
    src: Value  # at the first of them in row 0
    count: Value
    constants: Value  # a row of constant padding
    lines: Value
    pitch: Int  # in bytes, of the lines

    @property
    def scratch(self) -> Scratch:
        return Scratch(self.b, self.problem.fold, self.kind)

    def row(self, position: Int) -> Value:
        """The row that the first tap of this output reads."""
        b, down, view = self.b, self.problem.down, self.problem.views[0]
        at = borders.source(b, down.mode, position - down.before, down.size)
        row = self.src.at(at * view.strides[0], view.element)
        if down.mode != "constant":
            return row
        return b.select(at.view(U64) < down.size, row, self.constants)

    def line(self, index: Int, at: Int = 0) -> Value:
        return self.lines.at(index * self.pitch).at(at, self.kind.element)

    def copy(self, position: Int, index: Int) -> Value:
        """Make one row into the line of that index."""
        row, line = self.row(position), self.line(index)
        with self._vectors() as (_, at):
            self.b.store(line.at(at, self.kind.element), self._load(row, at))
        return line

    def direct(
        self, rows: tuple[Int, Int], together: int, weights: Value, table: Value
    ) -> Iterator[tuple[Int, Value]]:
        """Emit the body for each output row and its line. Several lines share their loads."""
        b, down, (first, stop) = self.b, self.problem.down, rows
        span = together + down.taps - 1
        with b.loop(first, stop, together, never_empty=True) as top:
            kept = [self.row(top + i) for i in range(span * (span <= _MOST_ROWS_IN_REGISTERS))]
            if not kept:
                with b.loop(0, span) as i:
                    b.store(table.at(i, I64), self.row(top + i))
            with self._vectors() as (_, at):

                def load(taps: Int, offset: int) -> Value:
                    row = kept[offset] if kept else self._listed(table, taps, offset)
                    return self._load(row, at)

                if self.problem.reduction == "weighted":
                    results = weighted_sums(b, down, weights, load, range(together), 1)
                else:
                    windows = [range(i, i + down.taps) for i in range(together)]
                    reduced = sliding(partial(load, 0), windows, partial(self.problem.fold, b))
                    results = list(map(reduced, range(together)))
                self._store(results, at)
            yield from self._each_line(top, b.min(together, stop - top))

    def through_ring(
        self, rows: tuple[Int, Int], together: int, weights: Value, ring: Value, pitch: Int
    ) -> Iterator[tuple[Int, Value]]:
        """As `direct`, but each row of src is read once, into a ring. A table follows the ring."""
        b, down, (first, stop) = self.b, self.problem.down, rows
        span, element = together + down.taps - 1, self.kind.element
        table, entered = ring.at(span * pitch), b.var(first)

        def slot(position: Int) -> Value:
            return ring.at(b.value(position - first, I64) % span * pitch)

        with b.loop(first, stop, together, never_empty=True) as top:
            with b.loop(entered.value, top + span, never_empty=True) as position:
                row, copy = self.row(position), slot(position)
                with self._vectors() as (own, at):
                    b.store(copy.at(own, element), self._load(row, at))
            entered.value = b.value(top + span, I64)
            with b.loop(0, span) as i:
                b.store(table.at(i, I64), slot(top + i))
            with self._vectors() as (own, at):

                def load(taps: Int, offset: int) -> Value:
                    return b.load(self._listed(table, taps, offset).at(own, element), self.kind)

                self._store(weighted_sums(b, down, weights, load, range(together), 1), at)
            yield from self._each_line(top, b.min(together, stop - top))

    def running(self, rows: tuple[Int, Int]) -> Iterator[tuple[Int, Value]]:
        """Make each line from the one before. Two take turns, as a last vector overlaps."""
        b, taps, (first, stop) = self.b, self.problem.down.taps, rows
        self.scratch.clear(self.line(1), 0, self.count)
        with b.loop(0, taps) as tap:
            row = self.row(first + (tap - 1))
            with self._vectors() as (_, at):
                x = b.load(self.line(~b.value(tap, I64) & 1, at), self.kind)
                b.store(self.line(tap & 1, at), x + self._load(row, at))
        with b.loop(first, stop, never_empty=True) as y:
            turn = b.value(y - first + taps, I64) & 1
            old, new = self.line(turn ^ 1), self.line(turn)
            leaving, entering = self.row(y - 1), self.row(y + (taps - 1))
            with self._vectors() as (_, at):
                change = self._load(entering, at) - self._load(leaving, at)
                to, before = (line.at(at, self.kind.element) for line in (new, old))
                b.store(to, b.load(before, self.kind) + change)
            yield y, new

    def in_blocks(
        self, rows: tuple[Int, Int], together: int, kept: Value, pitch: Int
    ) -> Iterator[tuple[Int, Value]]:
        """Make lines by running windows, whose outputs are groups of `together` lines.

        What a group's lines do not share is added in registers, since stores bound the speed.
        """
        b, taps, (first, stop) = self.b, self.problem.down.taps, rows
        fold, groups = partial(self.problem.fold, b), taps // together

        def slot(number: Int) -> Value:
            return kept.at(number * pitch)

        def grown(line: Value, own: Int, by: list[Value], at: Int) -> list[Value]:
            so_far = b.reload(line.at(own, self.kind.element), self.kind)
            return list(accumulate((self._load(row, at) for row in by), fold, initial=so_far))

        def grow(to: Value, so_far: Value, by: list[Value]) -> None:
            with self._vectors() as (own, at):
                b.store(to.at(own, self.kind.element), grown(so_far, own, by, at)[-1])

        self.scratch.clear(slot(EMPTY), 0, self.count)
        with b.loop(first, stop, groups * together, never_empty=True) as top:
            count = b.min(groups, (stop - top + (together - 1)) // together)
            origin = top + (together - 1)  # of the windows of each group's last line
            for step in growths(b, count, taps, together):
                to, so_far, shared = slot(step.to), b.var(slot(step.so_far)), step.stop - together
                with b.loop(step.first, shared) as tap:
                    grow(to, so_far.value, [self.row(origin + tap)])
                    so_far.value = to
                below = [self.row(origin + shared + i) for i in range(together)]
                with b.when(step.output < 0):
                    grow(to, so_far.value, below)
                with b.when(step.output >= 0):
                    y, suffix = top + step.output * together, slot(step.suffix)
                    above = [self.row(y + i) for i in reversed(range(together - 1))]
                    with self._vectors() as (own, at):
                        ends = grown(suffix, own, above, at)[::-1]
                        starts = grown(so_far.value, own, below, at)[1:]
                        self._store(list(map(fold, starts, ends)), at)
                        b.store(to.at(own, self.kind.element), starts[-1])
                    yield from self._each_line(y, b.min(together, stop - y))

    def _listed(self, table: Value, index: Int, offset: int) -> Value:
        return self.b.load(table.at(index, I64).at(offset, I64), PTR)

    def _store(self, results: list[Value], at: Int) -> None:
        for index, x in enumerate(results):
            self.b.store(self.line(index, at), x)

    def _each_line(self, top: Int, count: Int) -> Iterator[tuple[Int, Value]]:
        with self.b.loop(0, count, never_empty=True) as line:
            yield top + line, self.line(line)

    @contextmanager
    def _vectors(self) -> Iterator[tuple[Int, Int]]:
        """Each vector's place in a row of whole ones, and in src, where the last backs up."""
        lanes = self.kind.lanes
        last = self.count - lanes
        with self.b.loop(0, self.count, lanes, never_empty=True) as own:
            yield own, self.b.min(own, last)

    def _load(self, row: Value, at: Int) -> Value:
        view = self.problem.views[0]
        x = self.b.load(row.at(at, view.element), view.element.like(self.kind))
        if self.kind.is_float:
            return to_float(self.b, x, view.dtype, self.kind.element)
        return x.to(self.kind.element)
