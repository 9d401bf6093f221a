"""A tile whose columns go through scratch."""

from __future__ import annotations

import itertools
from functools import partial

from pooldnn.codegen.caches import CACHE_LINE
from pooldnn.codegen.loops import covering
from pooldnn.codegen.values import I32, I64, Int, Value
from pooldnn.kernel.reducer import State
from pooldnn.kernel.view import Tensor
from pooldnn.pooling.chunks import Chunk, Segment
from pooldnn.pooling.packing import Lanes, offsets_of, per_lane
from pooldnn.pooling.sweep.tile import LoopedTile, UnrolledTile
from pooldnn.pooling.windows import Span, clip, is_long, most_overhang


class LoopedStagedTile(LoopedTile):
    """Columns go to scratch, a slice of the channels at a time, so that none is reduced twice."""

    def emit(self, segment: Segment) -> None:
        assert self.plan.stage
        b, across, channels = self.b, self.problem.axes[2], self.problem.channels
        slice_channels, group = self.plan.stage.channels, self.packing.group
        first_output, stop_output = segment.pixels()
        period = self.packing.period
        rest = 0 if is_long(across) else across.size % period
        first = b.max(across.start(first_output), 0) // period * period
        stop = b.min(across.start(stop_output - 1) + across.extent, across.size)
        with covering(b, 0, channels, slice_channels, channels) as base:
            with b.loop(0, b.min(stop, across.size - rest) - first, period) as x:
                if is_long(across) and period > 1:
                    x = b.min(x, across.size - period - first)
                with b.loop(0, slice_channels, group) as channel:
                    self._prefetch_columns(first + x, base + channel)
                    self._stage(first, x, period, base, channel)
            if rest:
                with b.when(stop > across.size - rest):
                    self._stage(first, across.size - rest - first, rest, base, 0)
            if self.plan.pads_its_stage:
                self._pad(stop - first)
            with b.loop(0, self.height) as row:
                rows = [self._output_row(row)]
                for chunk in segment.chunks():
                    self._prefetch_next_tile(row, chunk)
                    with b.loop(0, slice_channels, group) as channel:
                        origin = chunk.shift * across.stride - first
                        staged = partial(self._staged, self._slots(row, origin, channel))
                        self._along_the_row(chunk, base + channel, staged, rows)

    def _width(self, chunk: Chunk, lanes: Lanes) -> Span:
        b, row = self.b, self.plan.row
        if not self.plan.pads_its_stage or chunk.pixels.start < row.model - row.tail:
            return super()._width(chunk, lanes)
        first = b.value(chunk.shift, I64).to(I32)
        outputs = first + b.value(per_lane(b, lanes, int), self.packing.shape)
        return clip(b, self.problem.axes[2], outputs)

    def _prefetch_columns(self, x: Int, channel: Int) -> None:
        """Rows that are looped over are left to the hardware."""

    def _prefetch_next_tile(self, row: Int, chunk: Chunk) -> None:
        """The next tile's rows are left to the hardware too."""

    def _stage(self, first: Int, x: Int, pixels: int, base: Int, channel: Int) -> None:
        """Reduce and keep the columns of some pixels, `x` after the segment's first."""
        numbers = self.packing.vectors(range(pixels))
        inputs = {number: self.packing.lanes_of(number, range(pixels)) for number in numbers}
        columns = self._columns(inputs, self._in_row(first + x, base + channel))
        for number in numbers:
            for i, state in enumerate(columns(number)):
                self._store(self._slots(i, x, channel), number, state)
        self.reduction.settle(self.b)

    def _pad(self, x: Int) -> None:
        numbers = self.packing.vectors(range(most_overhang(self.problem.axes[2])))
        for row, number in itertools.product(range(self.height), numbers):
            self._store(self._slots(row, x, 0), number, self.rows.identity)

    def _store(self, slots: list[Value], number: int, state: State) -> None:
        for address, part in zip(slots, state, strict=True):
            self.b.store(address.at(number * part.type.lanes, part.type.element), part)

    def _slots(self, row: Int, x: Int, channel: Int) -> list[Value]:
        """Where each part of a column's state is kept."""
        assert self.plan.stage
        kinds, at = self.reduction.types, x * self.plan.stage.channels + channel
        return [
            self.b.scratch.at(at, kind).at((row * len(kinds) + index) * self.plan.stage_row_bytes)
            for index, kind in enumerate(kinds)
        ]

    def _staged(self, origins: list[Value], number: int) -> list[State]:
        assert self.plan.stage
        pairs = zip(origins, self.rows.identity, strict=True)
        pitch = self.packing.lanes if self.packing.spans_pixels else self.plan.stage.channels
        at = number * pitch
        return [tuple(self.b.load(to.at(at, like.type.element), like.type) for to, like in pairs)]


class StagedTile(LoopedStagedTile, UnrolledTile):
    """A staged tile of several output rows, whose input rows are unrolled."""

    def _prefetch_columns(self, x: Int, channel: Int) -> None:
        with self.b.when(self.b.compare("ne", self.problem.is_far, 0)):
            self._prefetch_pixels(x, self.packing.period, channel, level=2)

    def _prefetch_next_tile(self, row: Int, chunk: Chunk) -> None:
        """Fetch the next tile's rows, or memory would idle while this one goes along its own."""
        (depth, height, across), src, packing = self.problem.axes, self.problem.src, self.packing
        if packing.group > 1 or not packing.spans_pixels:
            return  # it only slows pixels of several channels
        unread = (self.height + row) * height.stride + height.kernel - height.stride
        pixels = range(chunk.pixels.start * across.stride, chunk.pixels.stop * across.stride)
        offsets = (offsets_of(src, packing.lanes_of(n))[0] or 0 for n in packing.vectors(pixels))
        lines = sorted({at * self.element.size // CACHE_LINE for at in offsets})
        for h in range(height.stride):
            place = 0, depth.extent - 1, unread + h, chunk.shift * across.stride
            for line in lines:
                self.b.prefetch(Tensor(src, self.corner).at(*place).at(line * CACHE_LINE))
