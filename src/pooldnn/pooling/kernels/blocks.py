"""The code of one block of a wide kernel: outputs whose windows share a pivot row and slab."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial

from pooldnn.codegen.caches import spread
from pooldnn.codegen.values import I32, I64, Int, Operand, Value
from pooldnn.core.lazy import cached_property
from pooldnn.core.window import round_up
from pooldnn.kernel.plan import KernelBuilder
from pooldnn.pooling.kernels import output
from pooldnn.pooling.kernels.geometry import clip
from pooldnn.pooling.kernels.problem import Plane, Problem
from pooldnn.pooling.kernels.reduction import Reduction, State, reduction_for
from pooldnn.pooling.kernels.rows import Row, Rows
from pooldnn.pooling.kernels.site import Lanes, Packing, Site

_RADIX = 4
_UNROLL = 4

Sink = Callable[[Int, Int, int, Row], None]  # takes a row's number, a first pixel, a count, states


@dataclass(frozen=True)
class Blocking:
    """Scratch holds lines: the identity, the prefix, one for each width, then the suffixes.

    Blocks of several slabs keep pooled slabs after those: the suffixes, then the prefix.
    """

    problem: Problem
    packing: Packing
    slabs: int
    rows: int
    strip: int  # output pixels of a row

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.slabs, self.rows, self.strip

    @cached_property
    def lead(self) -> int:
        """Pixels that a line starts before its strip: the padding, rounded up to whole vectors."""
        return round_up(self.problem.axes[2].before, self.packing.period)

    @cached_property
    def line_pixels(self) -> int:
        across, period = self.problem.axes[2], self.packing.period
        reach = self.lead - across.before + (self.strip - 1) * across.stride + across.extent
        return round_up(reach, period)

    @cached_property
    def line_bytes(self) -> int:
        """With room for passes to run over."""
        elements = self.line_pixels * self.packing.group + 2 * _UNROLL * self.packing.lanes
        return spread(elements * reduction_for(self.problem).element_bytes)

    @cached_property
    def widths(self) -> list[int]:
        """The windows, in taps, that the passes along a row leave behind; 1 is the row itself."""
        widths = [1]
        while widths[-1] * _RADIX < self.problem.axes[2].kernel:
            widths.append(widths[-1] * _RADIX)
        return widths

    @property
    def lines_bytes(self) -> int:
        return (2 + len(self.widths) + self.rows) * self.line_bytes

    @property
    def pooled_row_bytes(self) -> int:
        return self.strip * self.packing.group * reduction_for(self.problem).element_bytes

    @property
    def scratch_bytes(self) -> int:
        kept = self.slabs + 1 if self.slabs > 1 else 0
        return self.lines_bytes + kept * self.rows * self.pooled_row_bytes


class Block:
    def __init__(
        self, b: KernelBuilder, plan: Blocking, reduction: Reduction, plane: Plane,
        corner: Sequence[Int], channel: Int,
    ) -> None:  # fmt: skip
        self.b, self.plan, self.reduction, self.plane = b, plan, reduction, plane
        self.problem, self.packing, self.channel = plan.problem, plan.packing, channel
        self.od, self.oh, self.ow = corner
        self.identity = reduction.identity(b, self.packing.shape)
        self.kind = self.identity[0].type
        self.rows = Rows(
            b, self.packing, self.identity, partial(reduction.combine, b, ordered=False)
        )
        self.origin = self.ow * self.problem.axes[2].stride - plan.lead  # of the lines, in src

    def _line(self, number: Int) -> Value:
        return self.b.scratch.at(number * self.plan.line_bytes)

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
                return self._address(line, pixel)

            for number in self.packing.vectors(range(pixels)):
                element = number * self.packing.lanes
                so_far = b.reload(at(last, starts_anew).at(element, self.kind.element), self.kind)
                state = self.rows.combine((so_far,), pooled(number) or self.identity)
                b.store(at(own).at(element, self.kind.element), state[0])
            with b.when(output_number >= 0):
                both = [at(own), at(i, is_suffix)]
                self._write(
                    self.od + i, row, pixel, pixels,
                    lambda number: self._merged(both, number * self.packing.lanes),
                )  # fmt: skip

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
            stop = height.kernel if isinstance(step, int) else b.select(
                step.eq(0), height.kernel, (i + 1) * height.stride
            )  # fmt: skip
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
                column = self._pass(self._line(2), [column, prefix.value], plan.line_pixels)
            self._along_the_row(column, partial(sink, i))

    def _fill_padding(self, first_suffix: int, count: Int) -> None:
        """Rows of src are added only where they are real, so the rest of each line is set here."""
        b, plan, group = self.b, self.plan, self.packing.group
        real_start, real_stop = self._real_pixels()
        with b.loop(0, count + 1) as i:
            assert isinstance(i, Value)
            line = self._line(b.select(i.eq(0), 1, i + (first_suffix - 1)))
            for start, stop in (0, real_start), (real_stop, plan.line_pixels):
                with b.loop(start * group, stop * group, self.packing.lanes) as element:
                    b.store(line.at(element, self.kind.element), self.identity[0])

    def _real_pixels(self) -> tuple[Int, Int]:
        """The part of a line that whole vectors of src fill."""
        b, size, pixels = self.b, self.problem.axes[2].size, self.plan.line_pixels
        whole = size - size % self.packing.period
        return b.min(b.max(0 - self.origin, 0), pixels), b.max(
            b.min(whole - self.origin, pixels), 0
        )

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
            self._pass(line, [so_far], self.plan.line_pixels)

    def _add_row(self, line: Value, so_far: Value, d: Int, h: Int) -> None:
        b, packing, size = self.b, self.packing, self.problem.axes[2].size

        def add(pixel: Int, pixels: int) -> None:
            numbers, position = packing.vectors(range(pixels)), (d, h, self.origin + pixel)
            lanes = [packing.lanes_of(number, range(pixels)) for number in numbers]
            sites = [Site(b, self.plane, position, self.channel, each) for each in lanes]
            states = self.reduction.lift(b, [site.load(self.plane.src) for site in sites])
            self.reduction.settle(b)
            for number, state in zip(numbers, states, strict=True):
                old, new = (self._address(at, pixel, number) for at in (so_far, line))
                state = self.rows.pad(state, lanes[number])
                b.store(new, self.rows.combine((b.load(old, self.kind),), state)[0])

        (start, stop), step = self._real_pixels(), _UNROLL * packing.period
        unrolled = stop - b.max(stop - start, 0) % step
        with b.loop(start, unrolled, step) as pixel:
            add(pixel, step)
        with b.loop(unrolled, stop, packing.period) as pixel:
            add(pixel, packing.period)
        if rest := size % packing.period:
            pixel = b.value(size - rest - self.origin, I64)
            with b.when((pixel >= 0) & (pixel < self.plan.line_pixels)):
                add(pixel, rest)

    def _address(self, line: Value, pixel: Int, vector: int = 0) -> Value:
        element = self.kind.element
        return line.at(pixel * self.packing.group, element).at(vector * self.kind.lanes, element)

    def _merged(self, sources: Sequence[Value], element: Int) -> State:
        loads = (self.b.load(at.at(element, self.kind.element), self.kind) for at in sources)
        return self.reduction.merge(self.b, [(loaded,) for loaded in loads])

    def _pass(self, line: Value, sources: Sequence[Value], pixels: int) -> Value:
        b, lanes, kind = self.b, self.packing.lanes, self.kind.element
        with b.loop(0, pixels * self.packing.group, _UNROLL * lanes) as element:
            here = [source.at(element, kind) for source in sources]
            for at in range(0, _UNROLL * lanes, lanes):
                b.store(line.at(element, kind).at(at, kind), self._merged(here, at)[0])
        return line

    def _along_the_row(self, column: Value, sink: Callable[[Int, int, Row], None]) -> None:
        plan, across = self.plan, self.problem.axes[2]
        step, skipped = across.dilation, plan.lead - across.before
        levels = {1: self._address(column, skipped)}
        for number, width in enumerate(plan.widths[1:], 3):
            narrow = width // _RADIX
            sources = [self._address(levels[narrow], k * narrow * step) for k in range(_RADIX)]
            pixels = plan.line_pixels - skipped - (width - 1) * step
            levels[width] = self._pass(self._line(number), sources, pixels)
        sources, done = [], 0
        for width in reversed(plan.widths):
            while across.kernel - done >= (1 if self.reduction.idempotent else width):
                first = min(done, across.kernel - width)  # the last overlaps, if that is harmless
                sources.append(self._address(levels[width], first * step))
                done += width
        for pixel, count in self._strip_pixels():
            here = [self._address(source, pixel * across.stride) for source in sources]
            dense = cache(lambda number, here=here: self._merged(here, number * self.packing.lanes))
            sink(pixel, count, self.rows.take(dense, 0, across.stride, range(count)))

    def _strip_pixels(self) -> Iterator[tuple[Int, int]]:
        """Runs of the strip's outputs that fill whole vectors, then the row's remainder."""
        b, out, period = self.b, self.problem.axes[2].out, self.packing.period
        left = b.value(out - self.ow, I64)
        with b.loop(0, b.min(left - out % period, self.plan.strip), period) as pixel:
            yield pixel, period
        if rest := out % period:
            with b.when(left <= self.plan.strip):
                yield left - rest, rest

    def _write(self, od: Int, row: Int, pixel: Int, count: int, pooled: Row) -> None:
        b, packing, (depth, height, _), oh = self.b, self.packing, self.problem.axes, self.oh + row
        for number in packing.vectors(range(count)):
            lanes = packing.lanes_of(number, range(count))
            site = Site(b, self.plane, (od, oh, self.ow + pixel), self.channel, lanes)
            counts = output.Counts(
                clip(b, depth, od), clip(b, height, oh), *self._taps(self.ow + pixel, lanes)
            )
            output.write(b, self.reduction, pooled(number) or self.identity, site, counts)

    def _taps(self, ow: Int, lanes: Lanes) -> tuple[Operand, Operand]:
        """How many of each lane's taps are real, and how many are real or padding."""
        b, across = self.b, self.problem.axes[2]
        if self.packing.spans_pixels:
            kind = I32 if 2 * across.size + across.after + across.extent < 2**30 else I64
            pixels = b.constant(kind.vector(len(lanes)), [lane[0] if lane else 0 for lane in lanes])
            ow = pixels + b.value(ow, I64).to(kind)
        span = clip(b, across, ow)
        return span.real, span.padded
