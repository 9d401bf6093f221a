"""Gradients as a gather: each element of diff_src adds up the windows that hold it.

Sums of 3 taps with a stride of 2, whose outputs have the gradients 10, 20 and 30:

    input               0   1   2   3   4   5   6
    its last window    10  10  20  20  30  30  30
    the one before      .   .  10   .  20   .   .
    diff_src           10  10  30  20  50  30  30

Each of those rows is a shuffle of diff_dst. A maximum's term counts only where the workspace names
that tap. Every element is written once, in f32 until the end, so no workspace can steer a write.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache

from pooldnn.codegen.builder import Var
from pooldnn.codegen.conversions import storage
from pooldnn.codegen.values import I32, I64, Int
from pooldnn.core.window import Axis, ceil_div, round_up
from pooldnn.kernel.plan import KernelBuilder
from pooldnn.kernel.prefetch import look_ahead
from pooldnn.kernel.reducer import State
from pooldnn.kernel.split import Split
from pooldnn.pooling import output
from pooldnn.pooling.chunks import Chunk, RowChunks
from pooldnn.pooling.packing import LanePacking, VectorPlace, per_lane, span_per_lane
from pooldnn.pooling.plan import PackedPlan
from pooldnn.pooling.problem import Plane, Problem
from pooldnn.pooling.rows import Row, Rows
from pooldnn.pooling.windows import (
    Span,
    clip,
    is_long,
    most_windows,
    usual_taps,
    windows_holding,
    windows_over,
)

_CHUNK_VECTORS = 6
_MOST_TERMS = 400  # unrolled along a row; it bounds the time to compile
_ITEM_ELEMENTS = 4096
_CYCLES_AN_ADDITION, _CYCLES_A_ROUTED_TERM, _CYCLES_A_LOOPED_TERM = 1.25, 2.5, 8


@dataclass(frozen=True)
class Gather(PackedPlan):
    name = "gather"
    is_backward = True

    row: RowChunks | None  # None goes pixel by pixel, in loops
    across: Axis  # the row, or the model of a long one

    def emit(self, b: KernelBuilder) -> None:
        with self.streamed_planes(b) as (plane, item):
            d, segment, band = self.depth_first(item)
            part = self.row and self.row.segment_at(b, segment)
            with b.loop(*self._bands.bounds(b, band)) as h:
                row = _Row(self, plane, d, h)
                if part:
                    for chunk in part.chunks():
                        with self.each_channel_group(b) as channel:
                            row.chunk(chunk, channel)
                else:
                    with b.loop(0, self.problem.extents[2]) as w:
                        with self.each_channel_group(b) as channel:
                            row.pixel(w, channel)

    @classmethod
    def fitted(cls, problem: Problem) -> Gather:
        across, width, size = problem.axes[2], problem.extents[2], problem.stage.real.size
        if is_long(across) and (across.size < width or (across.adaptive and across.out > 1)):
            fitted = problem.with_fixed_row()  # a cropped end and uneven bins have no model
        else:
            fitted = problem
        for packing, row, model in _rows(fitted, LanePacking.of(problem, size, width)):
            terms = len(packing.vectors(range(row.emitted_pixels))) * most_windows(across)
            if row.fits and terms <= _MOST_TERMS:
                return cls(fitted, packing, row, model)
        return cls(problem, LanePacking.within_a_pixel(problem, size), None, across)

    @property
    def busy_cycles(self) -> float:
        problem, (depth, height, across) = self.problem, self.problem.axes
        vectors = self.channel_groups * len(self.packing.vectors(range(problem.extents[2])))
        rows = math.prod(problem.extents[:2])
        visits = depth.out * height.out * usual_taps(depth, height)  # to rows of diff_dst
        if problem.has_workspace or not self.row:
            term = _CYCLES_A_ROUTED_TERM if self.row else _CYCLES_A_LOOPED_TERM
            return vectors * (visits * most_windows(across) * term + rows)
        return vectors * (visits + rows * most_windows(across)) * _CYCLES_AN_ADDITION

    @property
    def grid(self) -> list[int]:
        segments = self.row.segments.count if self.row else 1
        return self.with_depth(self.problem.extents[0], [segments, self._bands.count])

    @property
    def _bands(self) -> Split:
        _, height, width = self.problem.extents
        rows = ceil_div(_ITEM_ELEMENTS, width * self.problem.channels)
        return Split(height, rows, long_last=True)


def _rows(problem: Problem, widest: LanePacking) -> Iterator[tuple[LanePacking, RowChunks, Axis]]:
    """The ways to cut a row, best first."""
    across = problem.axes[2]
    if not is_long(across):
        yield widest, _fixed_row(problem, widest), across
        return
    for packing in widest.and_narrower():
        chunk, step = _chunk_and_step(across, packing)
        for last in (chunk, step) if packing.period == 1 else (step,):
            yield packing, *_long_row(problem, packing, (chunk, last))


def _chunk_and_step(across: Axis, packing: LanePacking) -> tuple[int, int]:
    step = packing.period * across.stride
    return step * max(1, _CHUNK_VECTORS // len(packing.vectors(range(step)))), step


def _fixed_row(problem: Problem, packing: LanePacking) -> RowChunks:
    across, width = problem.axes[2], problem.extents[2]
    if len(packing.vectors(range(width))) <= 2 * _CHUNK_VECTORS or across.adaptive:
        return RowChunks.unrolled(width)
    inside, (chunk, _) = across.interior, _chunk_and_step(across, packing)
    first, stop = inside.start + most_windows(across) - 1, inside.stop - packing.period + 1
    regular = range(across.start(first), min(across.size, across.start(stop)))
    if across.out == 1:
        regular = range(min(across.size, across.extent - across.before) * (across.dilation == 1))
    return RowChunks.of(width, chunk, regular, 4 * _ITEM_ELEMENTS // problem.channels)


def _long_row(
    problem: Problem, packing: LanePacking, sizes: tuple[int, int]
) -> tuple[RowChunks, Axis]:
    """A long row's chunks and its model. Chunks move by whole strides; the tail takes the rest."""
    across, segment = problem.axes[2], 4 * _ITEM_ELEMENTS // problem.channels
    width, stride = across.size, across.stride
    if across.adaptive:
        row = RowChunks.long(width, sizes, (0, 0), segment)
        return row, Axis(row.model, 1, row.model)
    inside = across.interior
    first = max(across.start(inside.start + most_windows(across) - 1), 0)
    # A chunk loads whole vectors of gradients, whose windows must all be clear of the padding.
    last = (packing.period * stride - 1 + across.before) // stride
    stop = min(width // stride, inside.stop - round_up(last + 1, packing.period) + packing.period)
    row = RowChunks.long(width, sizes, (first, width // stride * stride - stop * stride), segment)
    rest = width % stride
    row = replace(row, model=row.model + rest, tail=row.tail + rest, margin=row.margin + rest)
    out = across.out - (width - row.model) // stride
    window = across.kernel, stride, across.dilation, across.before, across.after
    return row, Axis(row.model, out, *window)


class _Row:
    """One row of diff_src."""

    def __init__(self, plan: Gather, plane: Plane, d: Int, h: Int) -> None:
        self.b, self.problem, self.packing, self.plane = plane.b, plan.problem, plan.packing, plane
        self.d, self.h, self.real = d, h, storage(plan.problem.stage.real)
        self.across, self.diff_src = plan.across, plane.src.shifted(0, d, h, 0)
        self.zero = self.b.constant(self.real.like(plan.packing.shape), 0)

    def pixel(self, w: Int, channel: Int) -> None:
        b, across, lanes = self.b, self.problem.axes[2], self.packing.lanes_of(0)
        total = b.var(self.zero)
        with self._output_rows() as (od, oh, offset):
            with windows_holding(b, across, self.problem.extents[2], w) as (ow, kw):
                place = VectorPlace(self.plane, (channel, od, oh, ow), lanes)
                dy, *winner = self._gradient(place, offset + kw, clip(b, across, ow))
                total.value += b.select(winner[0].eq(0), dy, 0) if winner else dy
        place = VectorPlace(self.plane, (channel, self.d, self.h, w), lanes)
        place.store_float(self.plane.src, total.value)

    def chunk(self, chunk: Chunk, channel: Int) -> None:
        b, plane, packing, across = self.b, self.plane, self.packing, self.across
        if not packing.spans_pixels:
            start = self.diff_src.shifted(0, 0, 0, chunk.shift + chunk.pixels.start)
            is_far = b.compare("ne", self.problem.is_far, 0)
            with b.when(is_far if plane.streams is None else is_far & ~plane.streams):
                look_ahead(b, start, len(chunk.pixels), channel, packing.group, write=True)
        has_few_phases = across.out > 1 and across.stride <= 2 and not across.adaptive
        if not plane.workspace:
            dx = self._averaged(chunk, channel)
        elif packing.spans_pixels and has_few_phases:
            dx = self._routed_by_tap(chunk, channel)
        else:
            dx = self._routed(chunk, channel)
        for number in packing.vectors(chunk.pixels):
            lanes = packing.lanes_of(number, chunk.pixels)
            place = VectorPlace(plane, (channel, 0, 0, chunk.shift), lanes)
            place.store_float(self.diff_src, (dx(number) or (self.zero,))[0])

    def _averaged(self, chunk: Chunk, channel: Int) -> Row:
        """The rows are added first, and spread along the row once."""
        ranks = self._ranks(chunk)
        totals = self._totals(o for rank in ranks for o, _ in rank.values())
        with self._gradient_rows(chunk, channel) as gradients:
            for number, total in totals.items():
                total.value += gradients(number)[0]
        sources = [{x: o for x, (o, _) in rank.items()} for rank in ranks]
        return self._spread(totals, sources, chunk)

    def _routed_by_tap(self, chunk: Chunk, channel: Int) -> Row:
        """The rows are added into a row of sums for each tap, numbered as if end to end."""
        ranks, pitch = self._ranks(chunk), round_up(self.across.out, self.packing.period)
        sources = [{x: tap * pitch + o for x, (o, tap) in rank.items()} for rank in ranks]
        totals = self._totals(at for source in sources for at in source.values())
        with self._gradient_rows(chunk, channel) as gradients:
            for at, total in totals.items():
                tap, number = divmod(at, len(self.packing.vectors(range(pitch))))
                self._add_winners(total, gradients(number), tap)
        return self._spread(totals, sources, chunk)

    def _routed(self, chunk: Chunk, channel: Int) -> Row:
        """Each row's gradients and winners are moved to the inputs that they may belong to."""
        b, packing, totals = self.b, self.packing, self._totals(chunk.pixels)
        no_winner = self.zero, b.constant(I32.like(packing.shape), -1)
        rows = Rows(b, packing, no_winner, _add)
        with self._gradient_rows(chunk, channel) as gradients:
            for rank in self._ranks(chunk):
                outputs = {x: o for x, (o, _) in rank.items()}
                taps = defaultdict(int, {x: tap for x, (_, tap) in rank.items()})
                moved = rows.remap(gradients, outputs.get, chunk.pixels)
                for number, total in totals.items():
                    if state := moved(number):
                        lanes = packing.lanes_of(number, chunk.pixels)
                        self._add_winners(total, state, per_lane(b, lanes, taps.__getitem__))
        return lambda number: (totals[number].value,)

    def _totals(self, pixels: Iterable[int]) -> dict[int, Var]:
        """A zeroed sum for each vector that holds some of these pixels, by its number."""
        numbers = {n for x in pixels for n in self.packing.vectors(range(x, x + 1))}
        return {number: self.b.var(self.zero) for number in sorted(numbers)}

    def _spread(self, totals: dict[int, Var], sources: list[dict[int, int]], chunk: Chunk) -> Row:
        rows = Rows(self.b, self.packing, (self.zero,), _add)

        def summed(number: int) -> State:
            return (totals[number].value,)

        return rows.merge([rows.remap(summed, source.get, chunk.pixels) for source in sources])

    def _add_winners(self, total: Var, gradient: State, tap: Int) -> None:
        dy, winner = gradient
        wins = winner.eq(tap)
        if self.problem.isa.tuning.masked_store_bits:  # and so masked additions
            total.value = self.b.select(wins, total.value + dy, total.value)
        else:
            total.value += self.b.select(wins, dy, 0)

    @contextmanager
    def _gradient_rows(self, chunk: Chunk, channel: Int) -> Iterator[Callable[[int], State]]:
        """Loop over the output rows that hold this one, as their vectors by number."""
        b, across, whole = self.b, self.across, self.problem.axes[2]
        is_lone = whole.out == 1  # it stays put while the chunk moves along it
        # The model may be longer than the row, and only what is not negative can be divided.
        first = chunk.pixels.start
        moved = (chunk.shift + first) // across.stride - first // across.stride
        ow, taps_passed = (0, chunk.shift) if is_lone else (moved, 0)
        with self._output_rows() as (od, oh, offset):

            @cache
            def gradients(number: int) -> State:
                lanes = self.packing.lanes_of(number, range(across.out))
                place = VectorPlace(self.plane, (channel, od, oh, ow), lanes)
                span = clip(b, whole, 0) if is_lone else span_per_lane(b, across, lanes)
                return self._gradient(place, offset + taps_passed, span)

            yield gradients

    @contextmanager
    def _output_rows(self) -> Iterator[tuple[Int, Int, Int]]:
        """Loop over the output rows that hold this one: od, oh, and the offset of its tap 0."""
        b, (depth, height, across), extents = self.b, self.problem.axes, self.problem.extents
        with windows_holding(b, depth, extents[0], self.d) as (od, kd):
            with windows_holding(b, height, extents[1], self.h) as (oh, kh):
                yield od, oh, (kd * height.kernel + kh) * across.kernel

    def _gradient(self, place: VectorPlace, offset: Int, across: Span) -> State:
        """An output's gradient, with its winner's offset from `offset`, or else divided."""
        b, problem, (_, od, oh, _) = self.b, self.problem, place.at
        dy = place.load_float(self.plane.dst, self.real)
        if self.plane.workspace:
            return dy, place.load(self.plane.workspace).to(I32) - b.value(offset, I64).to(I32)
        spans = clip(b, problem.axes[0], od), clip(b, problem.axes[1], oh), across
        return (dy * (1 / output.divisor(problem, spans, self.real)),)

    def _ranks(self, chunk: Chunk) -> list[dict[int, tuple[int, int]]]:
        """Each input's first window, its second, and so on: the output, and the input's tap."""
        windows = {x: self._windows_holding(x) for x in chunk.pixels}
        return [
            {x: each[rank] for x, each in windows.items() if rank < len(each)}
            for rank in range(most_windows(self.across))
        ]

    def _windows_holding(self, x: int) -> list[tuple[int, int]]:
        """The output and the tap of each window that holds input `x`, the last window first."""
        across = self.across
        first, stop = windows_over(self.b, across, x) if x < across.size else (0, 0)
        assert isinstance(first, int) and isinstance(stop, int)
        taps = ((o, *divmod(x - across.start(o), across.dilation)) for o in range(first, stop))
        return [(o, tap) for o, tap, between in taps if not between][::-1]


def _add(first: State, second: State) -> State:
    return (first[0] + second[0],)
