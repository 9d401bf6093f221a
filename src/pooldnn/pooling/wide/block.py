"""The code of one block of a wide kernel: outputs whose windows share a pivot row and slab."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial

from pooldnn.codegen.loops import covering
from pooldnn.codegen.values import I32, I64, Int, Value
from pooldnn.core.window import round_up
from pooldnn.kernel.reducer import Scratch, State
from pooldnn.kernel.running.down import EMPTY, PREFIX, Growth, growths, slots_for
from pooldnn.kernel.view import Place
from pooldnn.pooling import output
from pooldnn.pooling.packing import Lanes, VectorPlace
from pooldnn.pooling.problem import Plane
from pooldnn.pooling.reduction import Reduction
from pooldnn.pooling.rows import Row, Rows
from pooldnn.pooling.wide.blocking import UNROLL, Blocking
from pooldnn.pooling.windows import Span, clip, is_long

Sink = Callable[[Int, Int, int, Row], None]  # takes a row's number, a first pixel, a count, states


class Block:
    def __init__(
        self, plan: Blocking, plane: Plane, scratch: Scratch, corner: Place, pixels: Int
    ) -> None:
        assert isinstance(scratch.reducer, Reduction)
        self.b, self.plan, self.plane, self.scratch = plane.b, plan, plane, scratch
        self.problem, self.packing, self.reduction = plan.problem, plan.packing, scratch.reducer
        self.channel, self.od, self.oh, self.ow = corner
        self.rows = Rows.of(self.b, self.packing, self.reduction)
        self.origin = self.ow * self.problem.axes[2].stride - plan.lead  # of the lines, in src
        self.pixels, self.line_pixels = pixels, plan.line_pixels(pixels)  # type: ignore[arg-type]
        self.backs_up = is_long(self.problem.axes[2])  # in place of a short vector at a row's end

    def _line(self, number: Int) -> Value:
        return self.b.scratch.at(number * self.plan.line_bytes)

    def emit(self) -> None:
        b, depth = self.b, self.problem.axes[0]
        if self.plan.slabs == 1:
            window = clip(b, depth, self.od)
            slabs = window.first, window.first + window.real * depth.dilation
            self._pool(slabs, partial(self._write, self.od))
            return
        top, count = depth.start(self.od), b.min(depth.out - self.od, self.plan.slabs)
        for step in growths(b, count, depth.kernel, depth.stride):
            slabs = b.max(top + step.first, 0), b.min(top + step.stop, depth.size)
            self._pool(slabs, partial(self._grow_in_depth, step))

    def _grow_in_depth(self, step: Growth, row: Int, pixel: Int, pixels: int, pooled: Row) -> None:
        b, plan, scratch = self.b, self.plan, self.scratch

        def at(slot: Int) -> Value:
            rows = (slot - PREFIX) * plan.rows + row
            line = b.scratch.at(plan.lines_bytes + rows * plan.pooled_row_bytes)
            line = b.select(b.compare("eq", slot, EMPTY), self._line(EMPTY), line)
            # Totals grow in place, so a vector that backed up has a place of its own.
            return self._address(line, round_up(pixel, self.packing.period))

        for number in self.packing.vectors(range(pixels)):
            so_far, to = (self._address(at(slot), 0, number) for slot in (step.so_far, step.to))
            added = pooled(number) or scratch.identity
            scratch.store(to, self.rows.combine(scratch.load(so_far, to_update=True), added))
        with b.when(step.output >= 0):
            both = partial(self._merged, [at(step.to), at(step.suffix)])
            self._write(self.od + step.output, row, pixel, pixels, both)

    def _pool(self, slabs: tuple[Int, Int], sink: Sink) -> None:
        """Hand `sink` the block's rows, pooled over these slabs."""
        b, plan, height = self.b, self.plan, self.problem.axes[1]
        count, elements = b.min(height.out - self.oh, plan.rows), self._elements(self.line_pixels)
        slots = slots_for(plan.rows)
        lowest, *rungs = map(self._line, range(slots, slots + len(plan.ladder.spans)))
        self._fill_padding(slots_for(count))
        for step in growths(b, count, height.kernel, height.stride):
            line = self._line(step.to)
            self._accumulate(line, self._line(step.so_far), slabs, (step.first, step.stop))
            with b.when(step.output >= 0):
                if plan.rows > 1:
                    line = self.scratch.join(lowest, [line, self._line(step.suffix)], elements)
                self._along_the_row(line, rungs, partial(sink, step.output))

    def _fill_padding(self, slots: Int) -> None:
        """Rows of src are added only where they are real, so the rest of each line is set here."""
        real_start, real_stop = self._real_pixels()
        with self.b.loop(PREFIX, slots) as slot:
            for pixels in (0, real_start), (real_stop, self.line_pixels):
                self.scratch.clear(self._line(slot), *map(self._elements, pixels))

    def _real_pixels(self) -> tuple[Int, Int]:
        """The part of a line that whole vectors of src fill."""
        b, size, pixels = self.b, self.problem.axes[2].size, self.line_pixels
        whole = size if self.backs_up else size - size % self.packing.period
        start = b.min(b.max(0 - self.origin, 0), pixels)
        return start, b.max(b.min(whole - self.origin, pixels), 0)

    def _accumulate(
        self, line: Value, so_far: Value, slabs: tuple[Int, Int], taps: tuple[Int, Int]
    ) -> None:
        """Set `line` to `so_far` and these taps of the block's first window, in these slabs."""
        b, (depth, height, _) = self.b, self.problem.axes
        window = clip(b, height, self.oh)
        if self.plan.rows > 1:
            top = height.start(self.oh)
            first, stop = b.max(top + taps[0], 0), b.min(top + taps[1], height.size)
        else:
            first, stop = window.first, window.first + window.real * height.dilation
        source = b.var(so_far)
        with b.loop(*slabs, depth.dilation) as d, b.loop(first, stop, height.dilation) as h:
            self._add_row(line, source.value, d, h)
            source.value = line
        with b.when(source.value.ne(line)):
            self.scratch.join(line, [so_far], self._elements(self.line_pixels))

    def _add_row(self, line: Value, so_far: Value, d: Int, h: Int) -> None:
        b, packing, size = self.b, self.packing, self.problem.axes[2].size

        def added(pixel: Int, pixels: int) -> Iterator[tuple[Value, State]]:
            numbers, at = packing.vectors(range(pixels)), (self.channel, d, h, self.origin + pixel)
            lanes = [packing.lanes_of(number, range(pixels)) for number in numbers]
            loads = [VectorPlace(self.plane, at, each).load(self.plane.src) for each in lanes]
            states = self.reduction.lift(b, loads)
            self.reduction.settle(b)
            for number, state in zip(numbers, states, strict=True):
                old, new = (self._address(each, pixel, number) for each in (so_far, line))
                state = self.rows.pad(state, lanes[number])
                yield new, self.rows.combine(self.scratch.load(old), state)

        def store(vectors: Iterable[tuple[Value, State]]) -> None:
            for address, state in vectors:
                self.scratch.store(address, state)

        (start, stop), period, last = self._real_pixels(), packing.period, []
        if self.backs_up and period > 1:  # read first, since `line` may be `so_far`
            last, stop = list(added(stop - period, period)), stop - period
        unrolled = stop - b.max(stop - start, 0) % (UNROLL * period)
        with b.loop(start, unrolled, UNROLL * period) as pixel:
            store(added(pixel, UNROLL * period))
        with b.loop(unrolled, stop, period) as pixel:
            store(added(pixel, period))
        store(last)
        if not self.backs_up and (rest := size % period):
            pixel = b.value(size - rest - self.origin, I64)
            with b.when((pixel >= 0) & (pixel < self.line_pixels)):
                store(added(pixel, rest))

    def _elements(self, pixels: Int) -> Int:
        return pixels * self.packing.group

    def _address(self, line: Value, pixel: Int, vector: int = 0) -> Value:
        return self.scratch.at(line, self._elements(pixel), vector * self.packing.lanes)

    def _merged(self, lines: Sequence[Value], vector: int) -> State:
        return self.scratch.merged(lines, vector * self.packing.lanes)

    def _along_the_row(
        self, line: Value, rungs: Sequence[Value], sink: Callable[[Int, int, Row], None]
    ) -> None:
        across = self.problem.axes[2]
        first = self._address(line, self.plan.lead - across.before)
        windows = self._elements((self.pixels - 1) * across.stride + 1)
        sources = self.plan.ladder.climb(self.scratch, [first, *rungs], windows)
        for pixel, count in self._output_runs():
            here = [self._address(source, pixel * across.stride) for source in sources]
            dense = cache(partial(self._merged, here))
            sink(pixel, count, self.rows.take(dense, 0, across.stride, range(count)))

    def _output_runs(self) -> Iterator[tuple[Int, int]]:
        """Runs of a row's outputs that fill whole vectors, then the row's remainder."""
        b, out, period = self.b, self.problem.axes[2].out, self.packing.period
        if self.backs_up:
            with covering(b, 0, self.pixels, period, self.pixels) as pixel:
                yield pixel, period
            return
        left = b.value(out - self.ow, I64)
        with b.loop(0, b.min(left - out % period, self.plan.pixels), period) as pixel:
            yield pixel, period
        if rest := out % period:
            with b.when(left <= self.plan.pixels):
                yield left - rest, rest

    def _write(self, od: Int, row: Int, pixel: Int, count: int, pooled: Row) -> None:
        b, packing, (depth, height, _), oh = self.b, self.packing, self.problem.axes, self.oh + row
        for number in packing.vectors(range(count)):
            lanes = packing.lanes_of(number, range(count))
            place = VectorPlace(self.plane, (self.channel, od, oh, self.ow + pixel), lanes)
            spans = clip(b, depth, od), clip(b, height, oh), self._span(self.ow + pixel, lanes)
            output.write(self.reduction, pooled(number) or self.rows.identity, place, spans)

    def _span(self, ow: Int, lanes: Lanes) -> Span:
        b, across = self.b, self.problem.axes[2]
        if self.packing.spans_pixels:
            kind = I32 if self.problem.has_small_positions else I64
            pixels = b.constant(kind.vector(len(lanes)), [lane[0] if lane else 0 for lane in lanes])
            ow = pixels + b.value(ow, I64).to(kind)
        return clip(b, across, ow)
