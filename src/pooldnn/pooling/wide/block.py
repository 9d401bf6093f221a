"""The code of one block of a wide kernel: outputs whose windows share a pivot row and slab."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial

from pooldnn.codegen.loops import covering
from pooldnn.codegen.values import I32, I64, Int, Value
from pooldnn.core.window import round_up
from pooldnn.kernel.view import Place
from pooldnn.pooling import output
from pooldnn.pooling.packing import Lanes, VectorPlace
from pooldnn.pooling.problem import Plane
from pooldnn.pooling.reduction import Reduction, State, load_state, store_state
from pooldnn.pooling.rows import Row, Rows
from pooldnn.pooling.wide.blocking import RADIX, UNROLL, Blocking
from pooldnn.pooling.windows import Span, clip, is_long

Sink = Callable[[Int, Int, int, Row], None]  # takes a row's number, a first pixel, a count, states


class Block:
    def __init__(
        self, plan: Blocking, plane: Plane, reduction: Reduction, corner: Place, pixels: Int
    ) -> None:
        self.b, self.plan, self.plane, self.reduction = plane.b, plan, plane, reduction
        self.problem, self.packing = plan.problem, plan.packing
        self.channel, self.od, self.oh, self.ow = corner
        self.rows = Rows.of(self.b, self.packing, reduction)
        self.identity, self.kind = self.rows.identity, self.rows.identity[0].type
        self.origin = self.ow * self.problem.axes[2].stride - plan.lead  # of the lines, in src
        self.pixels, self.line_pixels = pixels, plan.line_pixels(pixels)  # type: ignore[arg-type]
        self.backs_up = is_long(self.problem.axes[2])  # in place of a short vector at a row's end

    def _line(self, number: Int) -> Value:
        return self.b.scratch.at(number * self.plan.line_bytes)

    def _load(self, address: Value, *, to_update: bool = False) -> State:
        return load_state(self.b, address, self.identity, self.plan.part_bytes, to_update=to_update)

    def _store(self, address: Value, state: State) -> None:
        store_state(self.b, address, state, self.plan.part_bytes)

    def emit(self) -> None:
        b, depth = self.b, self.problem.axes[0]
        if self.plan.slabs == 1:
            window = clip(b, depth, self.od)
            slabs = window.first, window.first + window.real * depth.dilation
            self._pool(slabs, partial(self._write, self.od))
            return
        count = b.value(b.min(depth.out - self.od, self.plan.slabs), I64)
        with b.loop(0, 2 * count - 1) as step:
            self._step_in_depth(b.value(step, I64), count)

    def _step_in_depth(self, step: Value, count: Value) -> None:
        """Pool the slabs that the next suffix or prefix adds; the last suffix is output 0."""
        b, plan, depth = self.b, self.plan, self.problem.axes[0]
        is_suffix, output_number = step < count, step - (count - 1)
        i = b.max(output_number, 0 - output_number)
        first = b.select(is_suffix, i * depth.stride, depth.kernel + (i - 1) * depth.stride)
        stop = b.select(step.eq(0), depth.kernel, first + depth.stride)
        own = b.select(is_suffix, i, plan.slabs)
        last = b.select(is_suffix, i + 1, own)
        starts_anew = step.eq(0) | step.eq(count)

        def keep(row: Int, pixel: Int, pixels: int, pooled: Row) -> None:
            def at(slab: Value, is_empty: Value | None = None) -> Value:
                line = b.scratch.at(
                    plan.lines_bytes + (slab * plan.rows + row) * plan.pooled_row_bytes
                )
                line = line if is_empty is None else b.select(is_empty, self._line(0), line)
                # Totals grow in place, so a vector that backed up has a slot of its own.
                return self._address(line, round_up(pixel, self.packing.period))

            for number in self.packing.vectors(range(pixels)):
                element = number * self.packing.lanes
                so_far = self._load(
                    at(last, starts_anew).at(element, self.kind.element), to_update=True
                )
                state = self.rows.combine(so_far, pooled(number) or self.identity)
                self._store(at(own).at(element, self.kind.element), state)
            with b.when(output_number >= 0):
                both = partial(self._merged, [at(own), at(i, is_suffix)])
                self._write(self.od + i, row, pixel, pixels, both)

        top = depth.start(self.od)
        self._pool((b.max(top + first, 0), b.min(top + stop, depth.size)), keep)

    def _pool(self, slabs: tuple[Int, Int], sink: Sink) -> None:
        """Hand `sink` the block's rows, pooled over these slabs."""
        b, plan, height = self.b, self.plan, self.problem.axes[1]
        count = b.min(height.out - self.oh, plan.rows)
        empty, prefix_line, first_suffix = self._line(0), self._line(1), 2 + len(plan.widths)
        self._fill_padding(first_suffix, count)
        below = b.var(empty)
        with b.loop(0, count) as step:
            i = count - 1 - step
            stop: Int = height.kernel
            if not isinstance(step, int):
                stop = b.select(step.eq(0), stop, (i + 1) * height.stride)
            line = self._line(first_suffix + i)
            self._accumulate(line, below.value, slabs, (i * height.stride, stop))
            below.value = line
        prefix = b.var(empty)
        with b.loop(0, count) as i:
            column = self._line(first_suffix + i)
            if not isinstance(i, int):
                with b.when(i > 0):
                    stop = height.kernel + i * height.stride
                    self._accumulate(prefix_line, prefix.value, slabs, (stop - height.stride, stop))
                    prefix.value = prefix_line
                column = self._pass(self._line(2), [column, prefix.value], self.line_pixels)
            self._along_the_row(column, partial(sink, i))

    def _fill_padding(self, first_suffix: int, count: Int) -> None:
        """Rows of src are added only where they are real, so the rest of each line is set here."""
        b, group = self.b, self.packing.group
        real_start, real_stop = self._real_pixels()
        with b.loop(0, count + 1) as i:
            assert isinstance(i, Value)
            line = self._line(b.select(i.eq(0), 1, i + (first_suffix - 1)))
            for start, stop in (0, real_start), (real_stop, self.line_pixels):
                with b.loop(start * group, stop * group, self.packing.lanes) as element:
                    self._store(line.at(element, self.kind.element), self.identity)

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
            self._pass(line, [so_far], self.line_pixels)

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
                yield new, self.rows.combine(self._load(old), state)

        def store(vectors: Iterable[tuple[Value, State]]) -> None:
            for address, state in vectors:
                self._store(address, state)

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

    def _address(self, line: Value, pixel: Int, vector: int = 0) -> Value:
        element = self.kind.element
        return line.at(pixel * self.packing.group, element).at(vector * self.kind.lanes, element)

    def _merged(self, sources: Sequence[Value], vector: int) -> State:
        states = [self._load(self._address(source, 0, vector)) for source in sources]
        return self.reduction.merge(self.b, states)

    def _pass(self, line: Value, sources: Sequence[Value], pixels: int) -> Value:
        b, lanes, kind = self.b, self.packing.lanes, self.kind.element
        with b.loop(0, pixels * self.packing.group, UNROLL * lanes) as element:
            here = [source.at(element, kind) for source in sources]
            for i in range(UNROLL):
                self._store(self._address(line.at(element, kind), 0, i), self._merged(here, i))
        return line

    def _along_the_row(self, column: Value, sink: Callable[[Int, int, Row], None]) -> None:
        plan, across = self.plan, self.problem.axes[2]
        step, skipped = across.dilation, plan.lead - across.before
        levels = {1: self._address(column, skipped)}
        for number, width in enumerate(plan.widths[1:], 3):
            narrow = width // RADIX
            sources = [self._address(levels[narrow], k * narrow * step) for k in range(RADIX)]
            pixels = self.line_pixels - skipped - (width - 1) * step
            levels[width] = self._pass(self._line(number), sources, pixels)
        sources, done = [], 0
        for width in reversed(plan.widths):
            while across.kernel - done >= (1 if self.reduction.idempotent else width):
                first = min(done, across.kernel - width)  # the last overlaps, if that is harmless
                sources.append(self._address(levels[width], first * step))
                done += width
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
            output.write(self.reduction, pooled(number) or self.identity, place, spans)

    def _span(self, ow: Int, lanes: Lanes) -> Span:
        b, across = self.b, self.problem.axes[2]
        if self.packing.spans_pixels:
            kind = I32 if self.problem.has_small_positions else I64
            pixels = b.constant(kind.vector(len(lanes)), [lane[0] if lane else 0 for lane in lanes])
            ow = pixels + b.value(ow, I64).to(kind)
        return clip(b, across, ow)
