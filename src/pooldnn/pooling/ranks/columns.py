"""Large windows of bytes, at a cost that does not grow with them (Perreault and Hébert's idea).

Each column of a tile has a histogram, which takes in one row and gives up one. A window's is the
sum of its columns'. All are cumulative, so a rank's key is the number of bins that do not pass it.
A 3×3 median, which is rank 4, if there were only four keys:

    keys up to       0  1  2  3
    column 0 2 2     1  1  3  3
    column 1 2 3     0  1  2  3
    column 0 3 3     1  1  1  3
    the window       2  3  6  9     two bins do not pass 4, so the median is 2
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from pooldnn.codegen.values import I64, U8, U16, Int, Type, Value
from pooldnn.core.window import Axis
from pooldnn.kernel.plan import KernelBuilder, Plan, Refusal
from pooldnn.kernel.split import Split
from pooldnn.kernel.view import Tensor
from pooldnn.pooling.ranks.problem import Ranks, of_any_length

_BINS = 256
_COLUMN, _WINDOW = U8.vector(_BINS), U16.vector(_BINS)
_STEPS_BYTES = 2 * _BINS  # zeros and then ones, of which a slice is one element's histogram
_TILE_SIDE, _EXTENTS_A_TILE = 256, 6
_PASSES = 10  # over the bins for each pixel: to update its column and window, and to find the rank


@dataclass(frozen=True)
class Columns(Plan):
    name = "columns"

    problem: Ranks
    bands: Split
    segments: Split
    has_two_middles: bool

    def emit(self, b: KernelBuilder) -> None:
        _, height, across = self.problem.axes
        b.store(b.scratch, b.constant(_COLUMN, 0))
        b.store(b.scratch.at(_BINS), b.constant(_COLUMN, 1))
        with self.work_items(b) as item:
            (src, dst), (band, segment) = item.tensors, item.coordinates
            first, stop = self.bands.bounds(b, band)
            left, right = self.segments.bounds(b, segment)
            top, width = height.start(first), across.reach(right - left)
            b.zero_bytes(_column(b, 0), width * _BINS)
            with b.loop(0, height.reach(stop - first)) as h:
                with b.loop(0, width) as w:
                    at = across.start(left) + w
                    entering = self._histogram(b, src, top + h, at, True)
                    old = top + h - height.kernel
                    leaving = self._histogram(b, src, old, at, b.compare("ge", old, top))
                    b.store(_column(b, w), b.load(_column(b, w), _COLUMN) + entering - leaving)
                with b.when(b.compare("ge", h, height.kernel - 1)):
                    row = dst.shifted(0, 0, first + h - (height.kernel - 1), left)
                    self._write_row(b, row, right - left)

    @classmethod
    def of(cls, problem: Ranks) -> Columns | Refusal:
        sliding = problem.sliding
        if problem.keys.is_mode or problem.keys.dtype.size > 1 or problem.footprint:
            return "It takes ranks of bytes in a box only."
        if len(sliding) != 2 or any(a.window.stride * a.window.dilation > 1 for a in sliding):
            return "It takes two axes, with no stride or dilation."
        problem = problem.arranged(sliding)
        if problem.axes[1].kernel > U8.bounds[1] or problem.taps >= U16.bounds[1]:
            return "Its counts have 8 bits for a column and 16 for a window."
        bands, segments = (
            Split.evenly(axis.out, max(_TILE_SIDE, _EXTENTS_A_TILE * axis.kernel)).at_any_size()
            for axis in problem.axes[1:]
        )
        has_two_middles = problem.has_holes or len({*problem.ranks_among(problem.taps)}) > 1
        return cls(of_any_length(problem), bands, segments, has_two_middles)

    @property
    def cycles(self) -> float:
        spans = map(Axis.reach, self.problem.axes[1:], (self.bands.size, self.segments.size))
        return math.prod((*self.grid, *spans)) * _PASSES * _BINS / self.problem.isa.vector_bytes

    @property
    def grid(self) -> list[int]:
        return [self.bands.count, self.segments.count]

    @property
    def scratch_bytes(self) -> int:
        return _STEPS_BYTES + int(self.problem.axes[2].reach(self.segments.size)) * _BINS

    def _histogram(
        self, b: KernelBuilder, src: Tensor, h: Int, w: Int, wanted: Value | bool
    ) -> Value:
        """The cumulative histogram of one element. That of a gap is empty."""
        problem, (_, height, across) = self.problem, self.problem.axes
        row, has_row = problem.source(b, height, h)
        column, has_column = problem.source(b, across, w)
        key, is_value = problem.keys.of(b, b.load(src.at(0, 0, row, column), src.view.element))
        code = key.to(I64) - key.type.bounds[0]
        start = b.select(is_value & has_row & has_column & wanted, _BINS - code, 0)
        return b.load(b.scratch.at(start), _COLUMN)

    def _write_row(self, b: KernelBuilder, row: Tensor, outputs: Int) -> None:
        problem, keys, kept = self.problem, self.problem.keys, self.problem.axes[2].kernel - 1
        window = b.var(0, _WINDOW)

        def key(rank: Value) -> Value:
            passed = b.bitcast(window.value <= rank.to(U16), Type("u", _BINS))
            return b.intrinsic("ctpop", passed).to(keys.element) + keys.element.bounds[0]

        with b.loop(0, kept) as w:
            window.value += b.load(_column(b, w), _COLUMN).to(U16)
        with b.loop(0, outputs) as ow:
            window.value += b.load(_column(b, ow + kept), _COLUMN).to(U16)
            count = b.value(problem.taps, I64)
            if problem.has_holes:
                count = b.pure(U16, f"extractelement {window.value}, i64 {_BINS - 1}").to(I64)
            ranks = problem.ranks_at(b, count)
            high = key(ranks[1])
            low = key(ranks[0]) if self.has_two_middles else high
            b.store(row.at(0, 0, 0, ow), problem.result(b, low, high, count))
            window.value -= b.load(_column(b, ow), _COLUMN).to(U16)


def _column(b: KernelBuilder, w: Int) -> Value:
    return b.scratch.at(w * _BINS).at(_STEPS_BYTES)
