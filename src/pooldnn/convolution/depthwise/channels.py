"""Depthwise convolution with vectors along the channels, which reads src in place.

With 16 lanes, 3 taps a row and a block of 4 outputs, each row of the window takes 6 loads of 16
channels and 12 multiply-adds:

    input      0   1   2   3   4   5
    output 0   w0  w1  w2
    output 1       w0  w1  w2              and so on, with the 4 sums in registers
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from pooldnn.codegen.builder import Var
from pooldnn.codegen.caches import CACHE_LINE
from pooldnn.codegen.loops import pieces, steps_within
from pooldnn.codegen.strips import Strip, strips
from pooldnn.codegen.values import U64, Int, Type, Value
from pooldnn.convolution.blocked import BlockedView
from pooldnn.convolution.depthwise.sliding import GROUPED, Sliding, most_sums
from pooldnn.convolution.image import Image, Outputs
from pooldnn.convolution.problem import Problem
from pooldnn.core.dtypes import Array
from pooldnn.core.symbols import is_open, typical
from pooldnn.core.window import Axis, round_up
from pooldnn.kernel import borders
from pooldnn.kernel.plan import KernelBuilder, Refusal
from pooldnn.kernel.prefetch import look_ahead
from pooldnn.kernel.split import Split
from pooldnn.kernel.view import CHANNELS, WIDTH, Tensor

_COLLIDING_BYTES = 512
_MOST_OUTPUTS = 8  # of a block; a longer one redoes too much at the end of a short row
_WIDE_WINDOWS = range(4, 8)  # LLVM spills the inputs that a still wider one reads twice
_FEW_BLOCKS, _BLOCKS_AN_ITEM = 4, 16


def _paired(problem: Problem) -> Problem:
    """The problem with two registers as one vector, if its pixels share a few sets of the cache.

    Those evict each other's lines half read, and a longer vector reads more of a line at once.
    """
    isa, collides = problem.isa, problem.collides(WIDTH, _COLLIDING_BYTES)
    if not (collides and problem.is_readable(CHANNELS)) or isa.vector_bytes >= CACHE_LINE:
        return problem
    pairs = replace(isa, vector_bytes=2 * isa.vector_bytes, registers=isa.registers // 2)
    return replace(problem, isa=pairs)


def _lengthened(block: int, problem: Problem, row: Axis) -> int:
    """The longest block that the registers hold, if the row is short and no more is redone.

    Each block masks the inputs at its ends, so a wide window gains on longer rows too.
    """
    longest, blocks = most_sums(problem, row), _FEW_BLOCKS if row.kernel in _WIDE_WINDOWS else 1
    if is_open(row.out) or not longest <= row.out <= blocks * longest:
        return block
    return min(longest, block, key=lambda size: round_up(row.out, size))


@dataclass(frozen=True)
class AlongChannels(Sliding):
    """An item is a stretch of one row. Its last block backs up to end where the row does."""

    name = "along_channels"
    takes_scalable_vectors = True

    overhang: int  # how far the last window reaches into the padding

    @classmethod
    def variants(cls, problem: Problem) -> list[AlongChannels] | Refusal:
        if not problem.isa.scalable:
            problem = _paired(problem).narrowed(problem.groups * problem.outputs)
        elif problem.outputs > 1:
            return "On scalable vectors it takes one output a group."
        else:  # one group is left for masks
            groups = problem.isa.registers // GROUPED - 1
            problem = replace(problem, isa=replace(problem.isa, registers=groups))
        if isinstance(problem.src, BlockedView):
            block, problem = problem.src.block, problem.narrowed(problem.src.block)
            if problem.outputs > 1 or block % problem.lanes or problem.groups % problem.lanes:
                return "Its vectors would cross src's blocks."
        row, sized = problem.axes[2], problem.at_any_size()
        most = min(_MOST_OUTPUTS, most_sums(problem, row))
        if row.out < most - 1:
            return cls(replace(sized, axes=(*sized.axes[:2], row)), row.out, 0).if_short()
        sizes = (most, most - 1) if row.out >= most else (most - 1,)
        block = min(sizes, key=lambda size: round_up(typical(row.out), size))
        return cls(sized, _lengthened(block, problem, row), row.after).if_short()

    def emit(self, b: KernelBuilder) -> None:
        with self.work_items(b) as item:
            image, (d, h, stretch) = Image(b, self.problem, item), item.coordinates
            first, stop = self._stretches.bounds(b, stretch)
            with b.loop(first, stop, self.block) as w:
                self._block(image, d, h, b.min(w, stop - self.block))

    @property
    def cycles(self) -> float:
        problem, channels = self.problem, self._channels
        inputs = math.prod(problem.src_sizes) * problem.groups * problem.kernel[1]
        one_by_one = 0 if problem.src.is_channels_last else inputs * max(1, problem.kernel[2] / 4)
        return self.product_cycles(channels.total / channels.count) + one_by_one

    @property
    def grid(self) -> tuple[int, ...]:
        return *self.problem.dst_sizes[:2], self._stretches.count

    @property
    def packing(self) -> Hashable:
        return self.problem.lanes

    def pack(self, filters: Array) -> list[Array]:
        """The filters as (vectors, taps, lanes). The last vector overlaps, as in `pieces`."""
        by_channel, width = filters.reshape(self._channels.total, -1), self._channels.size
        if self.problem.isa.scalable:  # one vector of them all, to be cut into strips
            return [np.asarray(by_channel.T, self.problem.sums.numpy)]
        starts = np.minimum(np.arange(0, len(by_channel), width), len(by_channel) - width)
        lanes = np.minimum(np.arange(self.problem.lanes), width - 1)
        packed = by_channel[starts[:, None] + lanes].swapaxes(1, 2)
        return [np.asarray(packed, self.problem.sums.numpy)]

    @property
    def sliding_axis(self) -> Axis:
        return self.problem.axes[2]

    @property
    def _stretches(self) -> Split:
        return Split(self.sliding_axis.out, _BLOCKS_AN_ITEM * self.block, long_last=True)

    @property
    def _channels(self) -> Split:
        """The outputs of one vector, which are whole groups."""
        problem = self.problem
        total = problem.groups * problem.outputs
        return Split(total, min(total, problem.lanes // problem.outputs * problem.outputs))

    def _prefetch(self, image: Image, output: tuple[Int, Int, Int], c: Int) -> None:
        """Ask for the rows of src that the row before did not read, and dst."""
        (depth, height, axis), (d, h, w), lanes = self.problem.axes, output, self.problem.lanes
        for back in range(min(height.stride, height.kernel)):
            line = height.start(h) + (height.kernel - 1 - back) * height.dilation
            run = image.src.shifted(0, depth.start(d), line, axis.start(w))
            look_ahead(image.b, run, self.block * min(axis.stride, axis.kernel), c, lanes)
        look_ahead(image.b, image.dst.shifted(0, *output), self.block, c, lanes, write=True)

    def _each_vector(self, b: KernelBuilder) -> Iterator[tuple[Int, Int, Strip]]:
        """Emit the body for each vector: its first channel, its first weight and its strip."""
        channels, each = self._channels, math.prod(self.problem.kernel) * self.problem.lanes
        if b.isa.scalable:
            yield from ((c, c, strip) for c, strip in strips(b, self.vector, 0, channels.total))
            return
        for c, width in pieces(b, 0, channels.total, channels.size):
            yield c, (c + (channels.size - 1)) // channels.size * each, Strip(b, self.vector, width)

    def _inputs(self, strip: Strip, pixel: Tensor) -> Value:
        """A pixel's inputs, each once for every output of its group."""
        view, repeats = pixel.view, self.problem.outputs
        address, step = pixel.at(0, 0, 0, 0), view.strides[CHANNELS]
        if strip.shape.scalable:
            return strip.load(address, view.element, step)
        lanes = range(strip.shape.lanes)
        offsets = [i // repeats * step if i < strip.length else None for i in lanes]
        return strip.b.load_lanes(address, view.element, offsets)

    def _block(self, image: Image, d: Int, h: Int, w: Int) -> None:
        b, problem, real = image.b, self.problem, self.problem.real
        (depth, height, axis), channels, scalable = problem.axes, self._channels, b.isa.scalable
        start, lanes = axis.start(w), channels.total if scalable else problem.lanes
        span = axis.reach(self.block)
        overhang = axis.after if isinstance(start, int) else self.overhang
        slabs, rows = (
            steps_within(b, along.start(o), along.dilation, along.kernel, along.size)
            if problem.border == "constant"
            else (0, along.kernel)
            for along, o in ((depth, d), (height, h))
        )

        columns: dict[int, Int] = {index: index for index in range(span)}
        if problem.border != "constant":
            for index in filter(lambda i: not axis.before <= i < span - overhang, range(span)):
                columns[index] = borders.source(b, problem.border, start + index, axis.size) - start

        def add_row(sums: list[Var], row: Tensor, weights: Value, strip: Strip) -> None:
            def read(column: Int) -> Value:
                return image.as_input(self._inputs(strip, row.shifted(0, 0, 0, column)), real)

            def load(index: int) -> Value | None:
                if problem.border != "constant":
                    return read(columns[index])
                if isinstance(start, int):
                    return read(index) if 0 <= start + index < axis.size else None
                if axis.before <= index < span - self.overhang:
                    return read(index)
                bits = Type("s", real.bits)
                is_real = b.compare("lt", (start + index).view(U64), axis.size).view(Type("s", 1))
                x = read(b.select(is_real, index, 0 - start))
                return (x.view(bits) & is_real.to(bits)).view(real)

            self.slide(
                b, sums, load, lambda tap: strip.padded.load(weights.at(tap * lanes, real), real)
            )

        for c, first_weight, strip in self._each_vector(b):
            self._prefetch(image, (d, h, w), c)
            sums = self.zeros(b, self.block)
            with b.loop(*slabs) as kd, b.loop(*rows) as kh:
                slab = depth.start(d) + kd * depth.dilation
                line = height.start(h) + kh * height.dilation
                if problem.border != "constant":
                    slab = borders.source(b, problem.border, slab, depth.size)
                    line = borders.source(b, problem.border, line, height.size)
                first_tap = (kd * height.kernel + kh) * axis.kernel
                row = image.src.shifted(c // problem.outputs, slab, line, start)
                add_row(sums, row, image.filters.at(first_weight + first_tap * lanes, real), strip)
            totals, outputs = self.totals(b, sums), Outputs((c, d, h, w), CHANNELS, strip.length)
            image.store({(0, 0, 0, i): x for i, x in enumerate(totals)}, outputs)
