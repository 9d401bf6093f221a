"""Resampling with the lanes along a row, for planar layouts."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Self

from pooldnn.codegen.permute import can_permute, load_near
from pooldnn.codegen.strips import Strip, least_lanes, shape_for, strips
from pooldnn.codegen.values import I32, I64, U32, Int, Type, Value
from pooldnn.core.checks import LIMIT
from pooldnn.core.window import ceil_div, round_up
from pooldnn.kernel.plan import KernelBuilder, Plan, Refusal
from pooldnn.kernel.real import RealTensors
from pooldnn.kernel.sizes import RunTime
from pooldnn.kernel.split import Split
from pooldnn.resampling.problem import CHANNELS, WIDTH, Problem
from pooldnn.resampling.taps import (
    TABLE_OUTPUTS,
    TABLES_BYTES,
    CrossedTap,
    Table,
    crossed,
    tables_for,
    weighted_sum,
)

_BAND_ROWS = 4  # so that a staged row has reached the cache before it is read unaligned
_MOST_WINDOWS = 4
_ROW_CYCLES = 12
_MOST_INTERLEAVED = 8


@dataclass(frozen=True)
class AlongRows(Plan):
    """An item is a band of rows of one channel.

    The rows of src that an output row reads are first blended into one, in scratch. Each vector of
    outputs then picks its taps from that.
    """

    name = "along_rows"

    problem: Problem
    staged: Type  # the element of a staged row
    shape: Type
    windows: int  # the vectors that hold a vector's taps, or 0 where they are gathered
    pitch: int  # of the staged rows

    @classmethod
    def of(cls, problem: Problem) -> Self | Refusal:
        if problem.block:
            return "It takes no blocked channels."
        staged, right = problem.element if problem.element.size >= 4 else U32, problem.axes[2]
        shape = shape_for(problem.isa, staged.size, TABLE_OUTPUTS)
        windows = right.reach(shape.lanes) // shape.lanes + 1
        if windows > _MOST_WINDOWS or not can_permute(problem.isa, staged):
            windows = 0
        pitch = round_up(right.reach(TABLE_OUTPUTS) + 1 + 2 * right.group, shape.lanes)
        return cls(problem, staged, shape, windows, RunTime(pitch))

    def emit(self, b: KernelBuilder) -> None:
        problem, rows = self.problem, b.scratch.at(TABLES_BYTES)
        deep, down, right = tables_for(b, problem.axes, problem.real)
        with self.work_items(b) as item:
            tensors, (part, c, d, band) = RealTensors(b, problem, item, WIDTH), item.coordinates
            left, stop = problem.columns.bounds(b, part)
            top, bottom = self._rows.bounds(b, band)
            right.cover(left)
            low, high = right.span(left, stop)
            depth_taps = deep.taps(d)
            with b.loop(top, bottom) as h:
                row = rows.at((h - top) * self.pitch, self.staged)
                self._stage(tensors, crossed(depth_taps, down.taps(h)), (c, low, high), row)
            with b.loop(top, bottom) as h:
                row = rows.at((h - top) * self.pitch - low, self.staged)
                for entry, strip in strips(b, self.shape, 0, stop - left):
                    x = self._picked(strip, right, row, left + entry, entry)
                    problem.write(tensors, strip, (0, c, d, h, left + entry), x.to(problem.element))

    def _stage(
        self, tensors: RealTensors, taps: list[CrossedTap], span: tuple[Int, Int, Int], row: Value
    ) -> None:
        """Blend rows of src into `row`. `span` is the channel, the first column and the last."""
        b, problem, (c, low, high) = tensors.b, self.problem, span
        inputs = [(tensors.src.shifted(0, c, *at, low), weight) for at, weight in taps]
        count = high - low + 1
        for w, strip in strips(b, self.shape, 0, count):
            terms = [(problem.read(tensors, strip, x.at(0, 0, 0, 0, w)), k) for x, k in inputs]
            strip.padded.store(row.at(w, self.staged), weighted_sum(b, terms).to(self.staged))
        if (right := problem.axes[2]).taps > 1:  # the last pixel is its own second tap
            for at in range(right.group):
                last = b.load(row.at(count + (at - right.group), self.staged), self.staged)
                b.store(row.at(count + at, self.staged), last)

    def _picked(self, strip: Strip, table: Table, row: Value, output: Int, entry: Int) -> Value:
        """A vector of outputs, from their staged taps. `row` is where column 0 would lie."""
        b, staged = strip.b, self.staged
        if not table.axis.map_bits:
            return strip.padded.load(row.at(output, staged), staged)
        first = b.value(table.first_tap(output, entry) - output % table.axis.group, I64)
        offsets = strip.padded.load(table.indices.at(entry, I32), I32) - first.to(I32)

        def tap(number: int) -> Value:
            base = row.at(first, staged).at(number * table.axis.group, staged)
            if self.windows:
                return load_near(b, base, staged, offsets, self.windows)
            return b.gather(base, staged, strip.over(offsets, b.constant(offsets.type, 0)))

        if table.axis.taps == 1:
            return tap(0)
        weight = strip.padded.load(table.weights.at(entry, staged), staged)
        return weighted_sum(b, [(tap(0), 1 - weight), (tap(1), weight)])

    @property
    def _rows(self) -> Split:
        return Split(self.problem.axes[1].out, _BAND_ROWS)

    @property
    def grid(self) -> tuple[int, ...]:
        problem = self.problem
        return problem.columns.count, problem.channels, problem.axes[0].out, self._rows.count

    @property
    def scratch_bytes(self) -> int:
        rows = min(_BAND_ROWS, self.problem.axes[1].out)
        elements = rows * self.pitch + (self.windows + 1) * self.shape.lanes
        return TABLES_BYTES + elements * self.staged.size

    @property
    def cycles(self) -> float:
        problem, (deep, down, right) = self.problem, self.problem.axes
        lanes = least_lanes(problem.isa, self.shape)
        vectors = ceil_div(right.out, lanes)
        reads = deep.taps * down.taps * ceil_div(right.reach(right.out) + 1, lanes) / vectors
        each = problem.access_cycles(WIDTH, lanes, reads) + right.taps * (self.windows or lanes)
        return problem.channels * deep.out * down.out * (_ROW_CYCLES + vectors * each)


class Interleaved(AlongRows):
    """`AlongRows` for pictures, whose few channels lie in one run with the columns."""

    name = "interleaved"

    @classmethod
    def of(cls, problem: Problem) -> Self | Refusal:
        channels, (*others, right) = problem.channels, problem.axes
        if not 1 < channels <= _MOST_INTERLEAVED or max(right.size, right.out) * channels > LIMIT:
            return f"It needs 2 to {_MOST_INTERLEAVED} channels, and rows of under 2**31 elements."
        views = []
        for view in problem.views:
            step = view.strides[CHANNELS]
            if view.strides[WIDTH] != step * channels:
                return f"It needs the channels of {view.name} in one run with its columns."
            views.append(replace(view, strides=(*view.strides[:WIDTH], step)))
        size, out = RunTime(right.size * channels), RunTime(right.out * channels)
        axes = *others, replace(right, size=size, out=out, group=channels)
        return super().of(replace(problem, channels=1, views=tuple(views), axes=axes))
