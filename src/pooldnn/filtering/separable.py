"""Both axes of a separable filter in one kernel: down the columns into a line, then along it."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import NamedTuple

from pooldnn.codegen.caches import CACHE_LINE, spread
from pooldnn.codegen.loops import pieces
from pooldnn.codegen.strips import Strip
from pooldnn.codegen.values import I64, Int, Type, Value
from pooldnn.codegen.vectors import ceil_power_of_two, floor_power_of_two
from pooldnn.core.window import round_up
from pooldnn.filtering.across import Climb, Ladder, running_sums, runs_along
from pooldnn.filtering.down import Columns, is_direct, is_running
from pooldnn.filtering.problem import LINE_FILL, SRC_FILL, WEIGHTS, Problem, Window
from pooldnn.filtering.row import Row
from pooldnn.filtering.weighted import weighted_sums
from pooldnn.kernel import borders
from pooldnn.kernel.plan import KernelBuilder, Plan
from pooldnn.kernel.sizes import RunTime
from pooldnn.kernel.split import Split

_LINES_BYTES = 48 << 10  # of the lines and the rungs; shorter runs of src are slow to fetch
_KEPT_BYTES = 512 << 10  # the ends of a block stay in the second-level cache
_CACHED_BYTES = 20 << 20
_FEWEST_ROWS = 64
_WINDOWS_A_BAND, _WINDOWS_A_STRIP = 8, 6  # at least, so that what items share costs little


class _Scratch(NamedTuple):
    """Where each part begins."""

    lines: int
    rungs: int
    kept: int
    constants: int
    row_table: int
    border_table: int
    end: int


@dataclass(frozen=True)
class Separable(Plan):
    """An item is a band of rows of a strip of columns."""

    name = "separable"

    problem: Problem
    lanes: int
    vectors: int  # of a line that are finished together
    lines: int  # that scratch holds
    ladder: Ladder
    bands: Split
    strips: Split
    pitch: int  # of a line, in bytes
    kept_pitch: int
    scratch: tuple[int, ...]  # a `_Scratch`
    is_far: int  # 1 if the problem is too large for the caches

    @classmethod
    def of(cls, problem: Problem) -> Separable:
        isa, down, across, size = problem.isa, problem.down, problem.across, problem.element.size
        row, pixel = min(across.out, across.size) * problem.channels, problem.channels * size
        lanes = min(isa.vector_bytes // size, floor_power_of_two(row))
        many = isa.registers // 4 if problem.reduction == "weighted" else 2
        ladder = Ladder.of(problem, lanes)
        lines = (many if down.taps > 1 else 1) if is_direct(problem) else 1 + is_running(problem)
        kept = 0 if is_direct(problem) or is_running(problem) else min(down.taps, down.out) + 2
        most = min(_LINES_BYTES // (lines + len(ladder.spans) - 1), _KEPT_BYTES // max(kept, 1))
        columns = max(most // pixel, _WINDOWS_A_STRIP * across.taps, many * lanes)
        count = 1 if across.mode == "wrap" else max(1, (across.out + columns // 2) // columns)
        width = across.out if count == 1 else across.out // count // lanes * lanes
        width = width if width >= max(across.taps, many * lanes) else across.out
        strips = Split(across.out, width, long_last=True)
        height = round_up(
            max(_FEWEST_ROWS, _WINDOWS_A_BAND * down.taps), down.taps if kept else lines
        )
        read = (strips.last + across.taps) * pixel + isa.vector_bytes
        pitch = spread(read + (across.taps + ladder.overrun) * pixel + 2 * CACHE_LINE)
        moved = sum(view.dtype.size for view in problem.views[:2])
        parts = (
            round_up(across.taps * pixel, CACHE_LINE) + CACHE_LINE,  # the first line's border
            lines * pitch,
            (len(ladder.spans) - 1) * pitch,
            kept * spread(read),
            spread(read // size * problem.views[0].dtype.size) * (down.mode == "constant"),
            (lines + down.taps) * I64.size * is_direct(problem),
            across.taps * I64.size,
        )
        return cls(
            problem=replace(problem, down=_at_any_size(down), across=_at_any_size(across)),
            lanes=lanes,
            vectors=many if row >= many * lanes else 1,
            lines=lines,
            ladder=ladder,
            bands=Split(RunTime(down.out), height),
            strips=Split(RunTime(strips.total), RunTime(strips.size), long_last=True),
            pitch=RunTime(pitch),
            kept_pitch=RunTime(spread(read)),
            scratch=tuple(map(RunTime, accumulate(parts))),
            is_far=RunTime(math.prod(problem.planes) * down.out * row * moved > _CACHED_BYTES),
        )

    def emit(self, b: KernelBuilder) -> None:
        problem, across, channels = self.problem, self.problem.across, self.problem.channels
        is_far = b.compare("ne", self.is_far, 0)
        with self.work_items(b) as item:
            (src, dst, numbers), (band, strip) = item.tensors, item.coordinates
            left, right = self.strips.bounds(b, strip)
            start, end = left - across.before, right - across.before + (across.taps - 1)
            first, stop = b.max(start, 0), b.min(end, across.size)
            columns = self._columns(b, src.address, numbers.address, (first, stop))
            margins = self._tabulate_border(b, (start, end), (first, stop))
            for y, real in self._each_line(columns, self.bands.bounds(b, band), numbers.address):
                line = real.at((start - first) * channels, problem.element)
                self._fill_border(b, line, margins, numbers.address)
                ahead = columns.row(y + (problem.down.taps + max(1, self.lines - 1)))
                first_output = dst.at(y).at(left * channels, dst.view.element)
                row = Row(b, problem, first_output, (right - left) * channels, ahead, is_far)
                self._finish(line, right - left, numbers.address, row)
        with b.when(is_far):
            b.statement("fence seq_cst")  # nothing else orders the stores that passed the caches

    @property
    def cycles(self) -> float:
        problem, down, across = self.problem, self.problem.down, self.problem.across
        steps = down.taps + across.taps if problem.reduction == "weighted" else 8
        return down.out * across.out * problem.channels / self.lanes * steps

    @property
    def grid(self) -> tuple[int, int]:
        return self.bands.count, self.strips.count

    @property
    def scratch_bytes(self) -> int:
        return self._parts.end

    @property
    def _parts(self) -> _Scratch:
        return _Scratch(*self.scratch)

    @property
    def _kind(self) -> Type:
        return self.problem.element.vector(self.lanes)

    # The steps of `emit`

    def _columns(
        self, b: KernelBuilder, src: Value, numbers: Value, real: tuple[Int, Int]
    ) -> Columns:
        problem, stored, (first, stop) = self.problem, self.problem.views[0].element, real
        count = b.value((stop - first) * problem.channels, I64)
        constants, lines = b.scratch.at(self._parts.constants), b.scratch.at(self._parts.lines)
        if problem.down.mode == "constant":
            fill = b.value(b.load(numbers.at(SRC_FILL), stored), stored.vector(self.lanes))
            with b.loop(0, count, self.lanes) as at:
                b.store(constants.at(at, stored), fill)
        src = src.at(first * problem.channels, stored)
        return Columns(b, problem, self._kind, src, count, constants, lines, self.pitch)

    def _each_line(
        self, columns: Columns, rows: tuple[Int, Int], numbers: Value
    ) -> Iterator[tuple[Int, Value]]:
        scratch = columns.lines.at(0 - self._parts.lines)
        if is_direct(self.problem):
            table = scratch.at(self._parts.row_table)
            return columns.direct(rows, self.lines, numbers.at(WEIGHTS), table)
        if is_running(self.problem):
            return columns.running(rows)
        return columns.in_blocks(rows, scratch.at(self._parts.kept), self.kept_pitch)

    def _tabulate_border(
        self, b: KernelBuilder, read: tuple[Int, Int], real: tuple[Int, Int]
    ) -> list[tuple[Int, Int, Value]]:
        """For each end of a line: its pixels of padding, and a table of what they repeat."""
        across, (start, end), (first, stop) = self.problem.across, read, real
        table = b.scratch.at(self._parts.border_table)
        ends = [(0, first - start, table), (stop - start, end - start, table.at(first - stop, I64))]
        for low, high, entries in ends if across.mode != "constant" else ():
            with b.loop(low, high) as pixel:
                repeated = borders.source(b, across.mode, pixel + start, across.size) - start
                b.store(entries.at(pixel, I64), repeated * self.problem.channels)
        return ends if across.taps > 1 else []

    def _fill_border(
        self, b: KernelBuilder, line: Value, ends: list[tuple[Int, Int, Value]], numbers: Value
    ) -> None:
        channels, element = self.problem.channels, self.problem.element
        shape = element.vector(min(ceil_power_of_two(channels), self.lanes))
        for low, high, entries in ends:
            with b.loop(low, high) as pixel:
                for c, width in pieces(b, 0, channels, shape.lanes):
                    if self.problem.across.mode == "constant":
                        x = b.value(b.load(numbers.at(LINE_FILL), element), shape)
                    else:
                        x = b.load(line.at(b.load(entries.at(pixel, I64), I64) + c, element), shape)
                    Strip(b, shape, width).store(line.at(pixel * channels + c, element), x)

    def _finish(self, line: Value, pixels: Int, numbers: Value, row: Row) -> None:
        """Reduce along the line into dst."""
        b, problem, element, kind = row.b, self.problem, self.problem.element, self._kind
        if runs_along(problem):
            for at, strip, total in running_sums(b, problem, kind, line, row.count):
                row.store_strip(at, strip, total)
            return
        scratch = (self._parts.rungs + i * self.pitch for i in range(len(self.ladder.spans) - 1))
        climb = Climb(b, problem, kind, self.ladder, [line, *map(b.scratch.at, scratch)])
        climb.fill_rungs(pixels)
        starts = range(0, self.vectors * self.lanes, self.lanes)
        with row.blocks(starts) as (at, results):

            def load(taps: Int, offset: int) -> Value:
                first = line.at(at + taps * problem.channels, element)
                return b.load(first.at(offset, element), kind)

            if problem.reduction == "weighted":
                weights = numbers.at(WEIGHTS + problem.down.taps * element.size)
                results += weighted_sums(b, problem.across, weights, load, starts, problem.channels)
            else:
                results += [climb.window(at, start) for start in starts]


def _at_any_size(window: Window) -> Window:
    numbers = {name: RunTime(getattr(window, name)) for name in ("size", "out", "before")}
    return replace(window, **numbers)  # type: ignore[arg-type]
