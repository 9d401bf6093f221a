"""Large windows that overlap, at a cost that barely grows with the window.

Down the columns, a block of output rows is suffixes of the rows above one pivot and prefixes of
those below it (van Herk). Along the row, each pass makes windows four times as wide as the last.
Nothing is ever subtracted, so a NaN or a huge value stays in its own windows.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial

from pooldnn.codegen.isa import Isa
from pooldnn.codegen.program import KernelBuilder
from pooldnn.codegen.values import I32, I64, Int, Operand, Value
from pooldnn.core.lazy import cached_property
from pooldnn.core.window import ceil_div
from pooldnn.pooling.kernels import output
from pooldnn.pooling.kernels.geometry import clip, covering, spread
from pooldnn.pooling.kernels.problem import Plane, Problem, work_items
from pooldnn.pooling.kernels.reduction import Reduction, State, reduction_for
from pooldnn.pooling.kernels.rows import Rows
from pooldnn.pooling.kernels.site import Lanes, Packing, Site

_RADIX = 4
_LINE_BYTES = 8192  # a few lines stay in the first-level cache
_SUFFIX_BYTES = 320 * 1024  # and a block's suffixes in the second
_UNROLL = 4
_WIDEST_STRIDE = 32


@dataclass(frozen=True)
class Wide:
    problem: Problem
    packing: Packing
    block: int  # output rows that share a pivot
    strip: int  # output pixels of a row in one work item

    @classmethod
    def plan(cls, problem: Problem, isa: Isa) -> Wide | None:
        reduction, (_, height, across) = reduction_for(problem), problem.axes
        mostly_padding = across.extent + across.before > 8 * across.size + 256
        if len(reduction.types) > 1 or any(axis.adaptive for axis in problem.axes):
            return None
        if mostly_padding or across.stride > _WIDEST_STRIDE:
            return None
        packing = Packing.of(problem, isa, reduction.element_bytes, isa.vector_bytes)
        block = (
            1 if height.dilation > 1 else min(height.out, ceil_div(height.kernel, height.stride))
        )
        pixel_bytes = packing.group * reduction.element_bytes
        line = min(_LINE_BYTES, _SUFFIX_BYTES // block) // pixel_bytes
        most = max(line - across.extent, 2 * across.extent, 1) // across.stride + 1
        even = ceil_div(across.out, ceil_div(across.out, most))
        return cls(problem, packing, block, ceil_div(even, packing.period) * packing.period)

    @property
    def grid(self) -> list[int]:
        depth, height, across = self.problem.axes
        return [depth.out, ceil_div(height.out, self.block), ceil_div(across.out, self.strip)]

    @cached_property
    def lead(self) -> int:
        """Pixels that a line starts before its strip: the padding, rounded up to whole vectors."""
        return ceil_div(self.problem.axes[2].before, self.packing.period) * self.packing.period

    @cached_property
    def line_pixels(self) -> int:
        across, period = self.problem.axes[2], self.packing.period
        reach = self.lead - across.before + (self.strip - 1) * across.stride + across.extent
        return ceil_div(reach, period) * period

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
    def scratch_bytes(self) -> int:
        return (2 + len(self.widths) + self.block) * self.line_bytes

    def emit(self, b: KernelBuilder) -> None:
        inner, group = self.problem.inner, self.packing.group
        reduction = reduction_for(self.problem)
        (identity,) = reduction.identity(b, self.packing.shape)
        with b.loop(0, self.line_bytes // identity.type.size, self.packing.lanes) as element:
            b.store(b.scratch.at(element, identity.type.element), identity)
        with work_items(b, self.problem, self.grid) as (plane, (od, block, strip)):
            with covering(b, 0, inner, group, inner) as channel:

                def item(reduction: Reduction, is_redo: bool) -> None:
                    where = od, block * self.block, strip * self.strip
                    _Block(b, self, reduction, plane, where, channel).emit()

                reduction.guard(b, self.packing.shape, item)


class _Block:
    """Scratch holds lines: the identity, the prefix, one for each width, then the suffixes."""

    def __init__(
        self, b: KernelBuilder, plan: Wide, reduction: Reduction, plane: Plane,
        position: tuple[Int, Int, Int], channel: Int,
    ) -> None:  # fmt: skip
        self.b, self.plan, self.reduction, self.plane = b, plan, reduction, plane
        self.problem, self.packing, self.channel = plan.problem, plan.packing, channel
        self.od, self.oh, self.ow = position
        self.identity = reduction.identity(b, self.packing.shape)
        self.kind = self.identity[0].type
        self.rows = Rows(
            b, self.packing, self.identity, partial(reduction.combine, b, ordered=False)
        )
        self.depth = clip(b, self.problem.axes[0], self.od)
        self.origin = self.ow * self.problem.axes[2].stride - plan.lead  # of the lines, in src

    def _line(self, number: Int) -> Value:
        return self.b.scratch.at(number * self.plan.line_bytes)

    def emit(self) -> None:
        b, plan, height = self.b, self.plan, self.problem.axes[1]
        count = b.min(height.out - self.oh, plan.block)
        empty, prefix_line, first_suffix = self._line(0), self._line(1), 2 + len(plan.widths)
        self._fill_padding(first_suffix, count)
        below = b.var(empty)
        with b.loop(0, count) as step:
            i = count - 1 - step
            stop = height.kernel if isinstance(step, int) else b.select(
                step.eq(0), height.kernel, (i + 1) * height.stride
            )  # fmt: skip
            line = self._line(first_suffix + i)
            self._accumulate(line, below.value, i * height.stride, stop)
            below.value = line
        prefix = b.var(empty)
        with b.loop(0, count) as i:
            column = self._line(first_suffix + i)
            if not isinstance(i, int):
                with b.when(i > 0):
                    stop = height.kernel + i * height.stride
                    self._accumulate(prefix_line, prefix.value, stop - height.stride, stop)
                    prefix.value = prefix_line
                column = self._pass(self._line(2), [column, prefix.value], plan.line_pixels)
            self._along_the_row(column, self.oh + i)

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

    def _accumulate(self, line: Value, so_far: Value, first_tap: Int, stop_tap: Int) -> None:
        """Set `line` to `so_far` and these taps of the block's first window, at each real depth."""
        b, (depth, height, _) = self.b, self.problem.axes
        window = clip(b, height, self.oh)
        if self.plan.block > 1:
            top = height.start(self.oh)
            first, stop = b.max(top + first_tap, 0), b.min(top + stop_tap, height.size)
        else:
            first, stop = window.first, window.first + window.real * height.dilation
        source = b.var(so_far)
        with b.loop(0, self.depth.real) as kd, b.loop(first, stop, height.dilation) as h:
            self._add_row(line, source.value, self.depth.first + kd * depth.dilation, h)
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

    def _along_the_row(self, column: Value, oh: Int) -> None:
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
                first = min(
                    done, across.kernel - width
                )  # the last may overlap, if that is harmless
                sources.append(self._address(levels[width], first * step))
                done += width
        self._write(partial(self._write_pixels, sources, oh))

    def _write(self, write_pixels: Callable[[Int, int], None]) -> None:
        b, out, period = self.b, self.problem.axes[2].out, self.packing.period
        left = b.value(out - self.ow, I64)
        with b.loop(0, b.min(left - out % period, self.plan.strip), period) as pixel:
            write_pixels(pixel, period)
        if rest := out % period:
            with b.when(left <= self.plan.strip):
                write_pixels(left - rest, rest)

    def _write_pixels(self, sources: list[Value], oh: Int, pixel: Int, count: int) -> None:
        b, packing, (_, height, across) = self.b, self.packing, self.problem.axes
        here = [self._address(source, pixel * across.stride) for source in sources]
        dense = cache(lambda number: self._merged(here, number * packing.lanes))
        pooled = self.rows.take(dense, 0, across.stride, range(count))
        for number in packing.vectors(range(count)):
            lanes = packing.lanes_of(number, range(count))
            site = Site(b, self.plane, (self.od, oh, self.ow + pixel), self.channel, lanes)
            counts = output.Counts(
                self.depth, clip(b, height, oh), *self._taps(self.ow + pixel, lanes)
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
