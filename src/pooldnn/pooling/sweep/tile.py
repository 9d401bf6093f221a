"""The code of one tile of a sweep: a few output rows that share the input rows they have in common.

Rows in the padding are stood in for by pointers, so one piece of code serves the top, the middle
and the bottom of a plane.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache, partial
from typing import NamedTuple

from pooldnn.codegen.caches import CACHE_LINE
from pooldnn.codegen.values import I64, Int, Value
from pooldnn.core.window import Axis
from pooldnn.kernel.prefetch import AHEAD_BYTES, look_ahead
from pooldnn.kernel.reducer import Scratch, State, Total
from pooldnn.kernel.running.unrolled import sliding
from pooldnn.kernel.view import DEPTH, HEIGHT, WIDTH, Tensor
from pooldnn.pooling import output
from pooldnn.pooling.chunks import Chunk, Segment
from pooldnn.pooling.packing import Lanes, VectorPlace, offsets_of, per_lane, span_per_lane
from pooldnn.pooling.problem import Plane
from pooldnn.pooling.reduction import Reduction
from pooldnn.pooling.rows import Row, Rows
from pooldnn.pooling.sweep.kept import ColumnStates, InRegisters, InScratch, Kept
from pooldnn.pooling.sweep.tiling import Prefetch, TiledPlan
from pooldnn.pooling.windows import Span, clip, most_overhang, real_rows

_MOST_PREFETCHED_PIXELS = 8
_VECTORS_AHEAD_BYTES = 4096


class _OutputRow(NamedTuple):
    number: Int  # in the tile
    plane: Plane  # whose outputs start at this row
    span: Span


def _either(taken: dict[int, list[State]], others: ColumnStates) -> ColumnStates:
    return lambda number: taken.get(number) or others(number)


class LoopedTile:
    """A tile of one output row, which loops over its window's rows."""

    def __init__(
        self, plan: TiledPlan, plane: Plane, reduction: Reduction, od: Int, oh: Int
    ) -> None:
        self.b, self.plan, self.plane, self.reduction = plane.b, plan, plane, reduction
        self.problem, self.packing, self.od, self.oh = plan.problem, plan.packing, od, oh
        self.depth, self.element = clip(self.b, plan.problem.axes[0], od), plan.problem.src.element
        self.rows, self.height = Rows.of(self.b, self.packing, reduction), 1

    def _output_row(self, i: Int) -> _OutputRow:
        span = clip(self.b, self.problem.axes[1], self.oh + i)
        return _OutputRow(i, self.plane.with_outputs_at(self.od, self.oh + i), span)

    def emit(self, segment: Segment) -> None:
        rows = [self._output_row(i) for i in range(self.height)]
        kept, stride = self._shared_columns(segment), self.problem.axes[2].stride
        for chunk in segment.chunks():
            with self.plan.each_channel_group(self.b) as channel:
                self._look_ahead(chunk, channel, rows)
                x, pixels = chunk.shift * stride, chunk.pixels
                own = self.packing.vectors(range(pixels.start * stride, pixels.stop * stride))
                taken = kept.take(chunk, channel)
                inputs = {n: lanes for n, lanes in self._inputs(chunk).items() if n not in taken}
                columns = _either(taken, self._columns(inputs, self._in_row(x, channel), own))
                self._along_the_row(chunk, channel, columns, rows)
                kept.leave(chunk, channel, columns)

    def _shared_columns(self, segment: Segment) -> Kept:
        b, plan, across = self.b, self.plan, self.problem.axes[2]
        if not plan.kept_taps:
            return Kept()
        pitch = self.packing.lanes * self.reduction.element_bytes
        scratch = Scratch(b, self.reduction, self.packing.shape, pitch)
        kept, first = InScratch(plan, scratch, b.scratch, self.height), segment.pixels()[0]
        with b.loop(0, plan.kept_taps) as tap, plan.each_channel_group(b) as channel:
            x = b.min(b.max(across.start(first) + tap, 0), across.size - 1)  # none takes padding
            column = self._columns({0: self.packing.lanes_of(0)}, self._in_row(x, channel))(0)
            kept.store(channel, tap, column)
            self.reduction.settle(b)
        return kept

    def _in_row(self, x: Int, channel: Int = 0) -> Int:
        """An element's offset in its row of src."""
        return self.problem.src.offset((channel, 0, 0, x))

    def _look_ahead(self, chunk: Chunk, channel: Int, rows: list[_OutputRow]) -> None:
        """Rows that are looped over are read in order, and the hardware foresees that."""

    def _inputs(self, chunk: Chunk) -> dict[int, Lanes]:
        """The vectors of a row that a chunk reads, by number."""
        across, packing = self.plan.across, self.packing
        taps = {across.start(o) + k * across.dilation for o in chunk.pixels for k in across.taps(o)}
        numbers = sorted({n for x in taps for n in packing.vectors(range(x, x + 1))})
        return {number: packing.lanes_of(number, range(across.size)) for number in numbers}

    def _along_the_row(
        self, chunk: Chunk, channel: Int, columns: ColumnStates, rows: list[_OutputRow]
    ) -> None:
        b, height, across, packing = self.b, self.problem.axes[1], self.plan.across, self.packing
        inputs, at_offset = self._inputs(chunk), partial(self.reduction.at_offset, self.b)

        def row_of(index: int) -> Row:
            @cache
            def vector(number: int) -> State | None:
                if number not in inputs:
                    return None
                tap = per_lane(b, inputs[number], lambda x: x // across.dilation)
                return self.rows.pad(at_offset(columns(number)[index], tap), inputs[number])

            return self.rows.windows(vector, across, chunk.pixels)

        pooled = [row_of(index) for index in range(len(rows))]
        for number in packing.vectors(chunk.pixels):
            lanes = packing.lanes_of(number, chunk.pixels)
            width = self._width(chunk, lanes)
            # Indices count from the tile's corner until here, and from the window's after.
            origin = per_lane(b, lanes, lambda o: -(across.start(o) // across.dilation))
            for row, (i, plane, span) in zip(pooled, rows, strict=True):
                state = at_offset(row(number) or self.rows.identity, origin)
                state = at_offset(state, i * -(height.stride * across.kernel))
                place = VectorPlace(plane, (channel, 0, 0, chunk.shift), lanes)
                output.write(self.reduction, state, place, (self.depth, span, width))
        self.reduction.settle(b)

    def _width(self, chunk: Chunk, lanes: Lanes) -> Span:
        return span_per_lane(self.b, self.plan.across, lanes)

    def _load(self, rows: list[Value], lanes: list[Lanes]) -> list[State]:
        """Load every one of these vectors from every one of these rows."""
        offsets = [offsets_of(self.problem.src, each) for each in lanes]
        loads = [self.b.load_lanes(row, self.element, at) for row in rows for at in offsets]
        return self.reduction.lift(self.b, loads)

    def _columns(self, inputs: dict[int, Lanes], along: Int, own: range = range(0)) -> ColumnStates:
        b, reduction, axes = self.b, self.reduction, self.problem.axes
        depth, height = self.depth, clip(b, axes[1], self.oh)
        # Starting at the first real tap gives a window of nothing but the identity a real index.
        first = (depth.first_tap * axes[1].kernel + height.first_tap) * axes[2].kernel
        start = self.rows.identity
        start = reduction.at_offset(b, start[:-1], first) if self.plane.workspace else start
        totals = {number: Total(b, start) for number in inputs}
        with real_rows(b, axes, depth, height) as (d, h, offset):
            row = self.plane.src.at(0, d, h, 0).at(along, self.element)
            states = self._load([row], list(inputs.values()))
            for total, state in zip(totals.values(), states, strict=True):
                state = reduction.at_offset(b, state, offset)
                total.state = reduction.combine(b, total.state, state, ordered=True)
            reduction.settle(b)
        return lambda number: [totals[number].state]


class _Tap(NamedTuple):
    """One of a tile's input rows, or slabs."""

    number: Int
    offset: Int  # in src, from the first tap's unclipped place
    is_real: Value | None  # None if it always is, or if a real one has taken its place


class UnrolledTile(LoopedTile):
    """A tile of several output rows, wholly in registers."""

    def __init__(
        self, plan: TiledPlan, plane: Plane, reduction: Reduction, od: Int, oh: Int
    ) -> None:
        super().__init__(plan, plane, reduction, od, oh)
        (depth, height, _), strides = self.problem.axes, self.problem.src.strides
        self.corner = plane.src.at(0, depth.start(od), height.start(oh), 0)
        self.height = plan.height
        slabs = list(self._taps(depth, od, 1, strides[DEPTH]))
        rows = self._taps(height, oh, self.height, strides[HEIGHT])
        self.sources = [(slab, row) for row in rows for slab in slabs]

    def _shared_columns(self, segment: Segment) -> Kept:
        b, row, stride = self.b, self.plan.row, self.problem.axes[2].stride
        if not self.plan.keeps_columns:
            return super()._shared_columns(segment)
        inputs = self._inputs(Chunk(range(row.head, row.head + row.size)))
        further = len(self.packing.vectors(range(row.size * stride)))
        shared = (number for number in inputs if number + further in inputs)
        identity = self.rows.identity
        totals = {n: [Total(b, identity) for _ in range(self.height)] for n in shared}
        kept = InRegisters(totals, further, row.head)
        assert isinstance(segment.has_head, Value)  # the row is long
        with b.when(not row.head or ~segment.has_head):
            kept.fill(self._columns(inputs, self._in_row(segment.first * stride)))
            self.reduction.settle(b)
        return kept

    def _taps(self, axis: Axis, o: Int, outputs: int, step: int) -> Iterator[_Tap]:
        b, gap = self.b, axis.dilation
        if gap == 1:
            first, last = 0 - axis.start(o), axis.size - 1 - axis.start(o)
        else:
            span = clip(b, axis, o)
            first, last = span.first_tap, span.first_tap + span.real - 1
        count = (outputs - 1) * axis.stride + axis.kernel
        for k in range(count):
            may_precede = axis.start(0) + k * gap < 0
            may_follow = (count - 1 - k) * gap < most_overhang(axis)
            number = b.max(k, first) if may_precede else k
            number = b.min(number, last) if may_follow else number
            if self.reduction.idempotent or not (may_precede or may_follow):
                yield _Tap(number, number * (gap * step), None)  # a real row twice changes nothing
            else:
                tap = b.value(k, I64)  # a window of padding has `last` below `first`
                yield _Tap(k, k * gap * step, (tap >= first) & (tap <= last))

    def _address(self, slab: _Tap, row: _Tap, along: Int) -> Value:
        b, element = self.b, self.element
        conditions = [tap.is_real for tap in (slab, row) if tap.is_real is not None]
        if not conditions:
            return self.corner.at(along, element).at(slab.offset, element).at(row.offset, element)
        assert self.plan.zeros
        zeros = b.scratch.at(self.plan.stage_bytes).at(-self.plan.zeros[0], element)
        address = self.corner.at(slab.offset + row.offset, element)
        return b.select(conditions[0] & conditions[-1], address, zeros).at(along, element)

    def _columns(self, inputs: dict[int, Lanes], along: Int, own: range = range(0)) -> ColumnStates:
        b, reduction, (depth, height, across) = self.b, self.reduction, self.problem.axes
        addresses = [self._address(slab, row, along) for slab, row in self.sources]
        starts = (i * height.stride for i in range(self.height))
        windows = [range(start, start + height.kernel) for start in starts]
        combine = partial(reduction.combine, b, ordered=depth.kernel == 1)

        def through_depth(lanes: Lanes, row: int) -> State:
            taken = slice(row * depth.kernel, (row + 1) * depth.kernel)
            states = self._load(addresses[taken], [lanes])
            if self.plane.workspace:
                taps = (at.number * height.kernel + tap.number for at, tap in self.sources[taken])
                pairs = zip(states, taps, strict=True)
                states = [reduction.at_offset(b, x, tap * across.kernel) for x, tap in pairs]
            return reduction.merge(b, states, ordered=True)

        @cache
        def column(number: int) -> list[State]:
            fetches = self.plan.prefetch == Prefetch.ALWAYS and self.plan.channel_groups == 1
            if fetches and (number in own or across.adaptive):
                self._prefetch_vector(along, inputs[number], number)
            reduced = sliding(partial(through_depth, inputs[number]), windows, combine)
            return [reduced(i) for i in range(len(windows))]

        return column

    def _look_ahead(self, chunk: Chunk, channel: Int, rows: list[_OutputRow]) -> None:
        """Prefetches cost time where arithmetic is the limit, so most wait for a large problem."""
        b, across = self.b, self.problem.axes[2]
        first, pixels = chunk.shift + chunk.pixels.start, len(chunk.pixels)
        unread = across.start(first) + max(across.extent - across.stride, 0)
        hops, streams = self.plan.channel_groups > 1, self.plane.streams
        is_far = b.compare("ne", self.problem.is_far, 0)
        fetch = partial(self._prefetch_pixels, unread, pixels * across.stride, channel)
        if hops and self.plan.prefetch == Prefetch.ALWAYS:
            with b.when(~is_far):
                fetch(level=1)
        with b.when(is_far):
            if hops or self.plan.prefetch == Prefetch.FAR:
                fetch(level=2)
            if hops:
                with b.when(streams is None or ~streams):
                    for row in rows:
                        start = row.plane.dst.shifted(0, 0, 0, first)
                        look_ahead(b, start, pixels, channel, self.packing.group, level=2)

    def _unread_rows(self, along: Int) -> Iterator[Value]:
        """Addresses in the rows that no earlier tile has read."""
        depth, height, _ = self.problem.axes
        for index, source in enumerate(reversed(self.sources)):
            row, slab = divmod(index, depth.kernel)
            if row < self.height * height.stride and slab < depth.stride:
                yield self._address(*source, along)

    def _prefetch_pixels(self, x: Int, pixels: int, channel: Int, level: int) -> None:
        """Main memory is best asked for at level 2, which has room for more misses at once."""
        src, group = self.problem.src, self.packing.group
        if self.plan.channel_groups > 1 and src.strides[WIDTH] > self.problem.channels:
            # A slice of wider pixels: what lies between them is never read.
            ahead = max(pixels, AHEAD_BYTES // self.problem.pixel_bytes)
            for start in self._unread_rows(self._in_row(x + ahead, channel)):
                for pixel in range(min(pixels, _MOST_PREFETCHED_PIXELS)):
                    self.b.prefetch(start.at(self._in_row(pixel), self.element), level=level)
            return
        for start in self._unread_rows(self._in_row(x)):
            look_ahead(self.b, Tensor(src, start), pixels, channel, group, level=level)

    def _prefetch_vector(self, along: Int, lanes: Lanes, number: int) -> None:
        """Prefetch once a cache line, among the loads: a burst at a chunk's start is slower."""
        if number * self.packing.lanes * self.element.size % CACHE_LINE == 0:
            at = next(at for at in offsets_of(self.problem.src, lanes) if at is not None)
            for start in self._unread_rows(along):
                self.b.prefetch(start.at(at * self.element.size + _VECTORS_AHEAD_BYTES), level=2)
