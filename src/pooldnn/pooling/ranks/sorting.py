"""Small windows: a sorting network, with a window in each lane and a few rows of them at a time.

Two 3×3 medians, one above the other, in one lane. Rows 1 and 2 are merged once for both, and the
least and the greatest of those six are dropped, since neither can be the fifth of nine:

    row 0   7 1 4  →  1 4 7  ─────────────┬─  5
    row 1   2 9 5  →  2 5 9  ─┬─ 3 5 6 8 ─┤
    row 2   8 3 6  →  3 6 8  ─┘           │
    row 3   0 2 1  →  0 1 2  ─────────────┴─  3
"""

from __future__ import annotations

import operator
from dataclasses import dataclass
from functools import reduce

from pooldnn.codegen.caches import CACHE_LINE
from pooldnn.codegen.values import BOOL, Int, Type, Value
from pooldnn.core.cache import memoized
from pooldnn.core.window import ceil_div, round_up
from pooldnn.kernel import borders
from pooldnn.kernel.plan import KernelBuilder, Plan, Refusal
from pooldnn.kernel.split import Split
from pooldnn.kernel.view import Tensor
from pooldnn.pooling.ranks.lines import Lines
from pooldnn.pooling.ranks.networks import Network, Window
from pooldnn.pooling.ranks.problem import Ranks

_MOST_TAPS = 254  # so that a byte counts them
_MOST_STEPS = 4000  # which take about a second to compile
_MOST_INTERLEAVED = 8  # channels; more are a row of their own
_ROW_BYTES, _RING_BYTES, _MOST_SCRATCH = 8 << 10, 256 << 10, 16 << 20
_BAND_ROWS = 128

_network = memoized(64)(Network)


@dataclass(frozen=True)
class Sorting(Plan):
    name = "sorting"

    problem: Ranks
    rows: int  # of outputs, in one pass of the network
    pixels: int  # of a segment, at most
    bands: Split
    segments: Split

    def emit(self, b: KernelBuilder) -> None:
        problem, lines, (depth, height, across) = self.problem, self._lines, self.problem.axes
        with self.work_items(b) as item:
            (src, dst), (od, band, segment) = item.tensors, item.coordinates
            (first, stop), columns = self.bands.bounds(b, band), self.segments.bounds(b, segment)
            filled = b.var(height.start(first))
            with b.loop(first, stop, self.rows) as oh:
                top = height.start(oh)
                start, filled.value = b.max(filled.value, top), top + height.reach(self.rows)
                with b.loop(start, filled.value) as h, b.loop(0, depth.kernel) as tap:
                    d, has_slab = problem.source(b, depth, depth.start(od) + tap * depth.dilation)
                    row, has_row = problem.source(b, height, h)
                    line, is_held = lines.line(b, tap, h), has_slab & has_row
                    lines.fill(b, line, src.shifted(0, d, row, 0), is_held, columns)
                corner = dst.shifted(0, od, oh, columns[0])
                ahead = src.shifted(0, depth.start(od), filled.value, across.start(columns[0]))
                self._write_rows(b, top, (ahead, corner), stop - oh, columns[1] - columns[0])

    @classmethod
    def of(cls, problem: Ranks) -> Sorting | Refusal:
        problem = _with_inner_axis_in_lanes(problem)
        (_, height, across), channels = problem.axes, problem.channels
        if problem.taps > _MOST_TAPS:
            return f"It sorts at most {_MOST_TAPS} taps."
        sharing = height.kernel // height.stride if height.dilation == 1 else 1
        for rows in (n for n in (8, 4, 2, 1) if n <= max(1, sharing + (sharing > 1))):
            if len(_network_for(problem, rows).steps) <= _MOST_STEPS:
                break
        else:
            return f"Its network would pass {_MOST_STEPS} steps."
        parts = Lines(problem, rows, 1).nbytes // Lines(problem, rows, 1).part_bytes
        row_bytes = max(4 * CACHE_LINE, min(_ROW_BYTES, _RING_BYTES // parts))
        pixels = ceil_div(row_bytes, channels * problem.keys.dtype.size)
        if Lines(problem, rows, pixels).nbytes > _MOST_SCRATCH:
            return "Its windows reach too far for the rows to be kept."
        bands = Split.evenly(height.out, _BAND_ROWS, rows)
        segments = Split.evenly(across.out, pixels)
        return cls(problem, rows, pixels, bands.at_any_size(), segments.at_any_size())

    @property
    def cycles(self) -> float:
        problem, (depth, height, across) = self.problem, self.problem.axes
        sorting, writing = len(_network_for(problem, self.rows).steps) / self.rows, 10
        finding_runs, counting_values = 6 * problem.keys.is_mode, 3 * problem.has_holes
        vector = sorting + problem.taps * (finding_runs + counting_values) + writing
        in_a_row = ceil_div(across.out * problem.channels, self._lines.lanes)
        filled = problem.outputs * depth.kernel * height.stride * across.stride
        is_quick = across.stride == 1 and type(problem.views[0].strides[-1]) is int
        filling = filled * (0.1 if is_quick else 1.5)
        return depth.out * height.out * in_a_row * vector + filling

    @property
    def grid(self) -> list[int]:
        return [self.problem.axes[0].out, self.bands.count, self.segments.count]

    @property
    def scratch_bytes(self) -> int:
        return self._lines.nbytes + self.rows * self._spare_bytes

    @property
    def _lines(self) -> Lines:
        return Lines(self.problem, self.rows, self.pixels)

    @property
    def _spare_bytes(self) -> int:
        """The room for a row of results that cannot go straight to dst."""
        elements = self.pixels * self.problem.channels + self._lines.lanes
        return round_up(elements * self.problem.keys.stage.dtype.size, CACHE_LINE)

    def _write_rows(
        self, b: KernelBuilder, top: Int, tensors: tuple[Tensor, Tensor], rows: Int, pixels: Int
    ) -> None:
        """Run the network along some output rows, and prefetch the next so that memory is busy."""
        (ahead, dst), (_, height, across) = tensors, self.problem.axes
        lines, channels, element = self._lines, self.problem.channels, dst.view.element
        count, spare = pixels * channels, b.scratch.at(lines.nbytes)
        is_dense = borders.is_dense(dst, self.problem.channels)
        is_direct = b.compare("ge", count, lines.lanes) if is_dense else b.constant(BOOL, 0)
        targets = [
            b.select(
                is_direct & b.compare("lt", row, rows),
                dst.at(0, 0, row, 0),
                spare.at(row * self._spare_bytes),
            )
            for row in range(self.rows)
        ]
        reach = height.reach(self.rows)
        sources = {
            row: lines.line(b, row // reach, top + row % reach)
            for row, _, _ in sorted(frozenset().union(*_windows(self.problem, self.rows)))
        }
        last = b.max(count - lines.lanes, 0)
        with b.loop(0, count, lines.lanes) as index:
            at = b.min(index, last)
            is_dense = borders.is_dense(ahead, self.problem.channels)
            if is_dense and height.stride == across.stride == 1:
                for row in range(self.rows):
                    b.prefetch(ahead.at(0, 0, row, 0).at(at, ahead.view.element), level=2)
                    b.prefetch(dst.at(0, 0, self.rows + row, 0).at(at, element), level=2)
            for target, x in zip(targets, self._results(b, sources, at), strict=True):
                b.store(target.at(at, element), x)
        with b.when(~is_direct), b.loop(0, b.min(rows, self.rows)) as h:
            with b.loop(0, pixels) as w, b.loop(0, channels) as c:
                x = b.load(spare.at(h * self._spare_bytes).at(w * channels + c, element), element)
                b.store(dst.at(c, 0, h, w), x)

    def _results(self, b: KernelBuilder, sources: dict[int, Value], at: Int) -> list[Value]:
        problem, keys, lines = self.problem, self.problem.keys, self._lines
        ranked = _network_for(problem, self.rows).run(
            lambda row, tap: lines.load(b, sources[row], at, tap),
            lambda which, x, y: b.min(x, y) if which == "min" else b.max(x, y),
        )
        taps, results = range(problem.axes[2].kernel), []
        counts = {
            row: reduce(operator.add, (lines.load(b, line, at, tap, flags=True) for tap in taps))
            for row, line in sources.items()
            if problem.has_holes
        }
        for ordered, window in zip(ranked, _windows(problem, self.rows), strict=True):
            in_rows = (counts[row] for row, _, _ in sorted(window))
            count = reduce(operator.add, in_rows) if counts else None
            least = ordered.pop() if keys.keeps_nan else None
            low, high = (
                _mode(b, ordered, count) if keys.is_mode else self._around(b, ordered, count)
            )
            if least is not None:
                spoilt = b.select(least.eq(keys.nan), least, low)
                low, high = spoilt, spoilt if low is high else high
            results.append(problem.result(b, low, high, count))
        return results

    def _around(
        self, b: KernelBuilder, ordered: list[Value], count: Value | None
    ) -> tuple[Value, Value]:
        """The keys around the wanted rank. Gaps sort last, so they move that rank further down."""
        if count is None:
            return ordered[0], ordered[-1]
        pair = [ordered[0]] * 2
        for values in range(2, self.problem.taps + 1):
            steps = zip(*map(self.problem.ranks_among, (values - 1, values)), strict=True)
            for side, (before, rank) in enumerate(steps):
                if rank > before:
                    pair[side] = b.select(count >= values, ordered[rank], pair[side])
        return pair[0], pair[1]


def _mode(b: KernelBuilder, ordered: list[Value], count: Value | None) -> tuple[Value, Value]:
    """The key of the first of the longest runs of equal keys."""
    best, kind = ordered[0], ordered[0].type
    repeats = most = b.constant(Type("u", kind.bits).like(kind), 0)
    for rank, key in enumerate(ordered[1:], 1):
        goes_on = key.eq(ordered[rank - 1])
        repeats = b.select(goes_on if count is None else goes_on & (count > rank), repeats + 1, 0)
        best, most = b.select(repeats > most, key, best), b.max(most, repeats)
    return best, best


def _with_inner_axis_in_lanes(problem: Ranks) -> Ranks:
    sliding = problem.sliding
    if problem.loose and (inner := problem.loose[-1]).is_pointwise:
        if sliding and 0 < inner.extent <= _MOST_INTERLEAVED:
            return problem.arranged(sliding, inner)
        if len(sliding) < 3 and inner.extent:
            return problem.arranged([*sliding, inner])
    return problem.arranged(sliding)


def _windows(problem: Ranks, rows: int) -> tuple[Window, ...]:
    depth, height, across = problem.axes
    box = ((d, h, 0, across.kernel) for d in range(depth.kernel) for h in range(height.kernel))
    runs = problem.footprint.runs.tolist() if problem.footprint else list(box)
    reach = height.reach(rows)
    return tuple(
        frozenset(
            (d * reach + row * height.stride + h * height.dilation, start, stop)
            for d, h, start, stop in runs
        )
        for row in range(rows)
    )


def _network_for(problem: Ranks, rows: int) -> Network:
    taps, keys = problem.taps, problem.keys
    low, high = problem.ranks_among(taps)
    ranks = range(0 if problem.has_holes else low, high + 1)
    ranks = range(taps) if keys.is_mode else ranks
    return _network(_windows(problem, rows), problem.axes[2].kernel, ranks, keys.keeps_nan)
