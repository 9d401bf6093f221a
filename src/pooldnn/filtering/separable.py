"""Both axes of a separable filter in one kernel: down the columns into a line, then along it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from pooldnn.codegen.caches import spread
from pooldnn.codegen.values import I64, Int, Value
from pooldnn.core.window import ceil_div
from pooldnn.filtering.down import has_ring, is_direct, is_running
from pooldnn.filtering.integer_sums import running_sums, runs_along
from pooldnn.filtering.problem import WEIGHTS, Problem
from pooldnn.filtering.row import Row
from pooldnn.filtering.tiling import Tile, TiledPlan, Tiling, bands_of, bytes_read, strips_of
from pooldnn.filtering.weighted import weighted_sums
from pooldnn.kernel.plan import KernelBuilder
from pooldnn.kernel.running.along import Ladder
from pooldnn.kernel.running.down import slots_for
from pooldnn.kernel.sizes import RunTime

_LINES_BYTES = 48 << 10  # of the lines and the rungs; shorter runs of src are slow to fetch
_KEPT_BYTES = 512 << 10  # the ends of a block stay in the second-level cache
_LINES_A_GROUP = 3  # the rows of src that more would read at once evict each other


@dataclass(frozen=True)
class Separable(TiledPlan):
    """The ladder's rungs follow its lines. Its own scratch is kept rows, then a table of rows."""

    name = "separable"

    lines: int
    ladder: Ladder
    kept: int
    kept_pitch: int

    @classmethod
    def of(cls, problem: Problem) -> Separable:
        down, lanes = problem.down, problem.lanes
        climbs = problem.reduction != "weighted" and not runs_along(problem)
        climbed = problem.across.taps if climbs else 1
        ladder = Ladder.of(problem.fold, climbed, problem.channels, lanes)
        # Floats that are summed in f64 need twice the vectors, and room, for the same run of src.
        room = 2 if problem.views[0].dtype == "f32" and problem.partial == "f64" else 1
        many = problem.isa.registers // 4 if problem.reduction == "weighted" else 2 * room
        if is_direct(problem):
            lines = many if down.taps > 1 else 1
            kept, rows = (lines + down.taps - 1) * has_ring(problem), lines
        elif is_running(problem):
            lines, kept, rows = 2, 0, 2
        else:
            lines = _LINES_A_GROUP
            groups = down.taps // lines
            kept, rows = slots_for(min(groups, ceil_div(down.out, lines))), groups * lines
        with_rungs = lines + len(ladder.spans) - 1
        line_bytes = room * min(_LINES_BYTES // with_rungs, _KEPT_BYTES // max(kept, 1))
        strips = strips_of(problem, line_bytes, many * lanes)
        bands = bands_of(problem, rows)
        return cls(
            problem=problem.with_run_time("size", "out", "before"),
            tiling=Tiling.of(problem, (bands, strips), with_rungs, ladder.overrun),
            vectors=many if problem.row >= many * lanes else 1,
            lines=lines,
            ladder=ladder,
            kept=RunTime(kept),
            kept_pitch=RunTime(spread(bytes_read(problem, strips))),
        )

    def emit(self, b: KernelBuilder) -> None:
        for tile in self.each_tile(b):
            for y, real in self._down_the_columns(tile):
                line = tile.bordered(real)
                self._along_the_line(tile, line, tile.row(y, ahead=max(1, self.lines - 1)))

    def _down_the_columns(self, tile: Tile) -> Iterator[tuple[Int, Value]]:
        columns, own = tile.columns, tile.b.scratch.at(self.tiling.end)
        weights = tile.numbers.at(WEIGHTS)
        if has_ring(self.problem):
            return columns.through_ring(tile.rows, self.lines, weights, own, self.kept_pitch)
        if is_direct(self.problem):
            return columns.direct(tile.rows, self.lines, weights, own)
        if is_running(self.problem):
            return columns.running(tile.rows)
        return columns.in_blocks(tile.rows, self.lines, own, self.kept_pitch)

    def _along_the_line(self, tile: Tile, line: Value, row: Row) -> None:
        b, problem, kind, starts = tile.b, self.problem, tile.columns.kind, self.starts
        if runs_along(problem):
            for at, strip, total in running_sums(b, problem, kind, line, row.count):
                row.store_strip(at, strip, total)
            return
        rungs = (tile.columns.line(self.lines + i) for i in range(len(self.ladder.spans) - 1))
        terms = self.ladder.climb(scratch := tile.columns.scratch, [line, *rungs], row.count)
        with row.blocks(starts) as (at, results):

            def load(taps: Int, offset: int) -> Value:
                first = line.at(at + taps * problem.channels, kind.element)
                return b.load(first.at(offset, kind.element), kind)

            if problem.reduction == "weighted":
                weights = tile.numbers.at(WEIGHTS + problem.down.taps * kind.size)
                results += weighted_sums(b, problem.across, weights, load, starts, problem.channels)
            else:
                results += [scratch.merged(terms, at, start)[0] for start in starts]

    @property
    def cycles(self) -> float:
        problem, down, across = self.problem, self.problem.down, self.problem.across
        steps = down.taps + across.taps if problem.reduction == "weighted" else 8
        return down.out * problem.row / problem.lanes * steps

    @property
    def scratch_bytes(self) -> int:
        table = (self.lines + self.problem.down.taps) * I64.size * is_direct(self.problem)
        return self.tiling.end + self.kept * self.kept_pitch + table
