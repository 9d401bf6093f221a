"""What the kernels share: an item is a band of rows of a strip of columns, made through lines.

A line is a row of the strip in scratch, in the type that the filter computes in, with its borders.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate

from pooldnn.codegen.builder import Var
from pooldnn.codegen.caches import CACHE_LINE, CACHED_BYTES, spread
from pooldnn.codegen.loops import pieces
from pooldnn.codegen.strips import Strip
from pooldnn.codegen.values import F64, I64, U8, Int, Value
from pooldnn.codegen.vectors import ceil_power_of_two
from pooldnn.core.window import round_up
from pooldnn.filtering.down import RowPart
from pooldnn.filtering.problem import LINE_FILL, SRC_FILL, Problem
from pooldnn.filtering.row import Row
from pooldnn.kernel import borders
from pooldnn.kernel.plan import Item, KernelBuilder, Plan
from pooldnn.kernel.sizes import RunTime
from pooldnn.kernel.split import Split

_FEWEST_ROWS = 64
_WINDOWS_A_BAND, _WINDOWS_A_STRIP = 8, 6  # at least, so that what items share costs little


def strips_of(problem: Problem, line_bytes: int, block: int) -> Split:
    """The strips of columns, with lines of about so many bytes and room for a `block`."""
    across, lanes = problem.across, problem.lanes
    columns = max(line_bytes // problem.pixel_bytes, _WINDOWS_A_STRIP * across.taps, block)
    count = 1 if across.mode == "wrap" else max(1, (across.out + columns // 2) // columns)
    width = across.out if count == 1 else across.out // count // lanes * lanes
    width = width if width >= max(across.taps, block) else across.out
    return Split(RunTime(across.out), RunTime(width), long_last=True)


def bands_of(problem: Problem, multiple: int = 1) -> Split:
    height = round_up(max(_FEWEST_ROWS, _WINDOWS_A_BAND * problem.down.taps), multiple)
    return Split(RunTime(problem.down.out), RunTime(height))


def bytes_read(problem: Problem, strips: Split) -> int:
    """A bound on a line of the widest strip, in whole vectors."""
    return (strips.last + problem.across.taps) * problem.pixel_bytes + problem.isa.vector_bytes


@dataclass(frozen=True)
class Tiling:
    """The items, and where the parts of scratch begin."""

    bands: Split
    strips: Split
    lanes: int
    pitch: int  # of a line, in bytes
    is_far: int  # 1 if the problem is too large for the caches
    lines: int
    constants: int  # a row of src's constant padding
    border_table: int
    end: int  # the rest is the strategy's own

    @classmethod
    def of(
        cls, problem: Problem, items: tuple[Split, Split], lines: int, overrun: int = 0
    ) -> Tiling:
        """`overrun` elements past a line's end may be read and written."""
        down, across, pixel = problem.down, problem.across, problem.pixel_bytes
        read, (src, dst) = bytes_read(problem, items[1]), (v.dtype.size for v in problem.views[:2])
        pitch = spread(read + across.taps * pixel + overrun * problem.element.size + 2 * CACHE_LINE)
        moved = math.prod(problem.planes) * down.out * problem.row * (src + dst)
        parts = (
            round_up(across.taps * pixel, CACHE_LINE) + CACHE_LINE,  # the first line's border
            lines * pitch,
            spread(read // problem.element.size * src) * (down.mode == "constant"),
            round_up(across.taps * I64.size, CACHE_LINE),
        )
        numbers = pitch, moved > CACHED_BYTES, *accumulate(parts)
        return cls(*items, problem.lanes, *map(RunTime, numbers))


@dataclass(frozen=True)
class TiledPlan(Plan):
    problem: Problem
    tiling: Tiling
    vectors: int  # of a row of dst that are finished together

    @property
    def grid(self) -> tuple[int, int]:
        return self.tiling.bands.count, self.tiling.strips.count

    @property
    def starts(self) -> range:
        """The first element of each of the vectors that are finished together."""
        return range(0, self.vectors * self.tiling.lanes, self.tiling.lanes)

    def each_tile(self, b: KernelBuilder) -> Iterator[Tile]:
        is_far = b.compare("ne", self.tiling.is_far, 0)
        watch = b.var(0, F64.vector(self.tiling.lanes)) if self.problem.can_overflow else None
        with self.work_items(b) as item:
            yield Tile(b, self, item, is_far, watch)
        if watch:
            with b.when(b.any(watch.value.ne(0))):
                b.store(b.tensors[-1], b.constant(U8, 1))
        with b.when(is_far):
            b.statement("fence seq_cst")  # nothing else orders the stores that passed the caches


class Tile:
    """One work item, in a running kernel."""

    def __init__(
        self, b: KernelBuilder, plan: TiledPlan, item: Item, is_far: Value, watch: Var | None
    ) -> None:
        self._watch = watch
        self.b, self.problem, self._tiling, self._is_far = b, plan.problem, plan.tiling, is_far
        (src, self._dst, *tables), (band, strip) = item.tensors, item.coordinates
        self.numbers, *self.tables = (tensor.address for tensor in tables)
        across = self.problem.across
        self._left, right = self._tiling.strips.bounds(b, strip)
        start, end = self._left - across.before, right - across.before + (across.taps - 1)
        first, stop = b.max(start, 0), b.min(end, across.size)
        self.pixels, self._margin = right - self._left, start - first
        self.columns = self._columns(src.address, first, stop)
        self._ends = self._tabulate_border((start, end), (first, stop))
        self.rows = self._tiling.bands.bounds(b, band)

    def bordered(self, real: Value) -> Value:
        """Pad the line whose real pixels lie here, and give the first pixel that is read."""
        b, channels, element = self.b, self.problem.channels, self.problem.element
        line = real.at(self._margin * channels, element)
        shape = element.vector(min(ceil_power_of_two(channels), self._tiling.lanes))
        for low, high, entries in self._ends:
            with b.loop(low, high) as pixel:
                for c, width in pieces(b, 0, channels, shape.lanes):
                    if self.problem.across.mode == "constant":
                        x = b.value(b.load(self.numbers.at(LINE_FILL), element), shape)
                    else:
                        x = b.load(line.at(b.load(entries.at(pixel, I64), I64) + c, element), shape)
                    Strip(b, shape, width).store(line.at(pixel * channels + c, element), x)
        return line

    def row(self, y: Int, ahead: int) -> Row:
        """Row `y` of dst. It fetches the row of src that lies `ahead` rows past its window."""
        problem, fetched = self.problem, self.columns.row(y + (self.problem.down.taps + ahead))
        address = self._dst.at(y).at(self._left * problem.channels, self._dst.view.element)
        count = self.pixels * problem.channels
        return Row(self.b, problem, address, count, fetched, self._is_far, self._watch)

    def _columns(self, src: Value, first: Int, stop: Int) -> RowPart:
        b, problem, tiling, stored = (
            self.b,
            self.problem,
            self._tiling,
            self.problem.views[0].element,
        )
        count = b.value((stop - first) * problem.channels, I64)
        constants, lines = b.scratch.at(tiling.constants), b.scratch.at(tiling.lines)
        if problem.down.mode == "constant":
            fill = b.value(b.load(self.numbers.at(SRC_FILL), stored), stored.vector(tiling.lanes))
            with b.loop(0, count, tiling.lanes) as at:
                b.store(constants.at(at, stored), fill)
        src, kind = src.at(first * problem.channels, stored), problem.element.vector(tiling.lanes)
        return RowPart(b, problem, kind, src, count, constants, lines, tiling.pitch)

    def _tabulate_border(
        self, read: tuple[Int, Int], real: tuple[Int, Int]
    ) -> list[tuple[Int, Int, Value]]:
        """For each end of a line: its pixels of padding, and a table of what they repeat."""
        b, across, (start, end), (first, stop) = self.b, self.problem.across, read, real
        if (across.taps > 1) is False:
            return []
        table = b.scratch.at(self._tiling.border_table)
        ends = [(0, first - start, table), (stop - start, end - start, table.at(first - stop, I64))]
        for low, high, entries in ends if across.mode != "constant" else ():
            with b.loop(low, high) as pixel:
                repeated = borders.source(b, across.mode, pixel + start, across.size) - start
                b.store(entries.at(pixel, I64), repeated * self.problem.channels)
        return ends
