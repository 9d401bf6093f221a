"""Depthwise convolution with vectors along the channels, which reads src in place."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from pooldnn.codegen.builder import Var
from pooldnn.codegen.caches import CACHE_LINE
from pooldnn.codegen.loops import pieces, steps_within
from pooldnn.codegen.values import Int, Value
from pooldnn.convolution.depthwise.sliding import Sliding
from pooldnn.convolution.image import Image, Outputs
from pooldnn.convolution.problem import Problem
from pooldnn.core.dtypes import Array
from pooldnn.core.window import Axis, ceil_div
from pooldnn.kernel.plan import KernelBuilder, Refusal
from pooldnn.kernel.split import Split
from pooldnn.kernel.view import CHANNELS, WIDTH, Tensor

_COLLIDING_BYTES = 512


def _paired(problem: Problem) -> Problem:
    """Pixels that share a few sets of the cache evict each other's lines half read. Two registers
    as one vector read more of a line at once."""
    isa, collides = problem.isa, problem.collides(WIDTH, _COLLIDING_BYTES)
    if not (collides and problem.is_readable(CHANNELS)) or isa.vector_bytes >= CACHE_LINE:
        return problem
    pairs = replace(isa, vector_bytes=2 * isa.vector_bytes, registers=isa.registers // 2)
    return replace(problem, isa=pairs)


@dataclass(frozen=True)
class AlongChannels(Sliding):
    """An item is a block of one row. Each border block has its own code with the padding left
    out, and the interior needs no check."""

    name = "along_channels"

    @classmethod
    def variants(cls, problem: Problem) -> list[AlongChannels] | Refusal:
        return cls(_paired(problem).narrowed(problem.groups * problem.outputs)).if_short()

    def emit(self, b: KernelBuilder) -> None:
        interior, blocks = self._interior, self.blocks
        with self.work_items(b) as item:
            image, (d, h, block) = Image(b, self.problem, item), item.coordinates
            for border in *range(interior.start), *range(interior.stop, blocks.count):
                with b.when(b.compare("eq", block, border)):
                    self._block(image, d, h, border * blocks.size)
            if interior:
                with b.when((block >= interior.start) & (block < interior.stop)):
                    self._block(image, d, h, block * blocks.size)

    @property
    def cycles(self) -> float:
        problem, channels = self.problem, self._channels
        inputs = math.prod(problem.src_sizes) * problem.groups * problem.kernel[1]
        one_by_one = 0 if problem.src.is_channels_last else inputs
        return self.product_cycles(channels.total / channels.count) + one_by_one

    @property
    def grid(self) -> tuple[int, ...]:
        return *self.problem.dst_sizes[:2], self.blocks.count

    def pack(self, filters: Array) -> list[Array]:
        """(vectors, taps, lanes). The last vector overlaps the one before, as in `pieces`."""
        by_channel, width = filters.reshape(self._channels.total, -1), self._channels.size
        starts = np.minimum(np.arange(0, len(by_channel), width), len(by_channel) - width)
        lanes = np.minimum(np.arange(self.problem.lanes), width - 1)
        packed = by_channel[starts[:, None] + lanes].swapaxes(1, 2)
        return [np.asarray(packed, self.problem.stage.real.numpy)]

    @property
    def sliding_axis(self) -> Axis:
        return self.problem.axes[2]

    @property
    def copies(self) -> int:
        return 1 + self.blocks.count - len(self._interior)

    @property
    def _channels(self) -> Split:
        """The outputs of one vector, which are whole groups."""
        problem = self.problem
        total = problem.groups * problem.outputs
        return Split(total, min(total, problem.lanes // problem.outputs * problem.outputs))

    @property
    def _interior(self) -> range:
        """The whole blocks that read no padding."""
        outputs, size = self.sliding_axis.interior, self.blocks.size
        first = ceil_div(outputs.start, size)
        return range(first, max(first, outputs.stop // size))

    def _block(self, image: Image, d: Int, h: Int, w: Int) -> None:
        b, problem, real = image.b, self.problem, self.problem.real
        (depth, height, axis), channels, lanes = problem.axes, self._channels, problem.lanes
        start, kind = axis.start(w), real.vector(lanes)
        count = min(self.blocks.size, axis.out - w) if isinstance(w, int) else self.blocks.size
        slabs, rows = (
            steps_within(b, along.start(o), along.dilation, along.kernel, along.size)
            for along, o in ((depth, d), (height, h))
        )

        def add_row(sums: list[Var], row: Tensor, weights: Value, width: int) -> None:
            step = row.view.strides[CHANNELS]
            offsets = [i // problem.outputs * step if i < width else None for i in range(lanes)]

            def load(index: int) -> Value | None:
                if isinstance(start, int) and not 0 <= start + index < axis.size:
                    return None
                stored = b.load_lanes(row.at(0, 0, 0, index), row.view.element, offsets)
                return image.as_input(stored, real)

            self.slide(b, sums, load, lambda tap: b.load(weights.at(tap * lanes, real), kind))

        for c, width in pieces(b, 0, channels.total, channels.size):
            vector = (c + (channels.size - 1)) // channels.size
            sums = self.zeros(b, count)
            with b.loop(*slabs) as kd, b.loop(*rows) as kh:
                slab = depth.start(d) + kd * depth.dilation
                line = height.start(h) + kh * height.dilation
                first_tap = ((vector * depth.kernel + kd) * height.kernel + kh) * axis.kernel
                row = image.src.shifted(c // problem.outputs, slab, line, start)
                add_row(sums, row, image.filters.at(first_tap * lanes, real), width)
            totals = {(0, 0, 0, i): x for i, x in enumerate(self.totals(b, sums))}
            image.store(totals, Outputs((c, d, h, w), CHANNELS, width))
