"""Depthwise convolution with vectors along the row, for planar layouts.

Each column of the window slides down a block of output rows, which share its loads. With the taps
a, b and c in a column and a block of three, five loads serve nine products:

    input row     0  1  2  3  4
    output 0      a  b  c
    output 1         a  b  c
    output 2            a  b  c
"""

from __future__ import annotations

import math
from collections.abc import Hashable
from dataclasses import dataclass, replace

from pooldnn.codegen.builder import Var
from pooldnn.codegen.caches import CACHE_LINE
from pooldnn.codegen.loops import pieces, unrolled
from pooldnn.codegen.values import Int, Value
from pooldnn.convolution.blocked import BlockedView
from pooldnn.convolution.depthwise.sliding import Sliding, most_sums
from pooldnn.convolution.image import Image, Outputs
from pooldnn.convolution.problem import Problem
from pooldnn.convolution.staging import Channels, Patch
from pooldnn.convolution.windows import Band
from pooldnn.core.dtypes import Array
from pooldnn.core.symbols import is_open, typical
from pooldnn.core.window import Axis, ceil_div, round_up
from pooldnn.kernel.plan import KernelBuilder, Refusal
from pooldnn.kernel.split import Split
from pooldnn.kernel.view import WIDTH

_PATCH_ELEMENTS = 4096
_COLLIDING_BYTES = 1024
_MOST_COLUMNS = 512
_SHORT_SIDE = 16  # such planes have few sizes, and too little work to repay run-time loops


@dataclass(frozen=True)
class AlongRows(Sliding):
    """An item is part of one channel, copied with its padding."""

    name = "along_rows"

    rows: Split
    columns: Split

    @classmethod
    def variants(cls, problem: Problem) -> list[AlongRows] | Refusal:
        if isinstance(problem.dst, BlockedView):
            return "It writes no blocked channels."
        (_, down, right), most = problem.axes, most_sums(problem, problem.axes[1])
        problem, lanes = problem.narrowed(right.out), problem.lanes
        is_fixed = not any(is_open(axis.out) for axis in problem.axes)
        is_small = is_fixed and max(down.out, right.out) <= _SHORT_SIDE
        if is_small or down.out < most // 2:
            block = Split.evenly(down.out, most).size
        else:  # a block costs about two rows more than it has
            blocks = most, most * 3 // 4, most // 2
            block = min(blocks, key=lambda size: ceil_div(typical(down.out), size) * (size + 2))
        columns = Split.evenly(right.out, _MOST_COLUMNS, lanes).with_last(min(lanes, right.out))
        most = _PATCH_ELEMENTS // (columns.size * right.stride * down.stride)
        rows = Split.evenly(down.out, most, block)
        if is_small:
            return cls(problem, block, rows, columns).if_short()
        sized = problem.at_any_size()
        if right.out < lanes:
            sized = replace(sized, axes=(*sized.axes[:2], right))
        else:
            columns = columns.at_any_size()
        return cls(sized, block, rows.at_any_size(), columns).if_short()

    def emit(self, b: KernelBuilder) -> None:
        problem, size = self.problem, self.block
        fewest = self.columns.last if isinstance(self.columns.total, int) else problem.lanes
        with self.work_items(b) as item:
            image, (group, d, rows, columns, repeat) = Image(b, problem, item), item.coordinates
            c = group * problem.outputs + repeat
            top, left = rows * self.rows.size, columns * self.columns.size
            with b.when(item.is_fresh):
                origin = [a.start(o) for a, o in zip(problem.axes, (d, top, left), strict=True)]
                self._patch.gather(image, b.scratch, origin, Channels(group, 1, 1))
            height, length = self.rows.length(b, rows), self.columns.length(b, columns)
            with b.loop(0, height, size) as h:
                for w, width in pieces(b, 0, length, problem.lanes, fewest):
                    totals = self.totals(b, self._block(image, c, h, w))
                    image.store(
                        {(0, 0, i, 0): x for i, x in enumerate(totals)},
                        Outputs((c, d, top + h, left + w), WIDTH, width),
                        None if self.sliding_axis.out % size == 0 else height - h,
                    )

    @property
    def cycles(self) -> float:
        problem, row = self.problem, self.columns.total
        used_lanes = row / ceil_div(row, problem.lanes)
        tensors = (problem.src, problem.src_sizes), (problem.dst, problem.dst_sizes)
        moving = sum(
            math.prod(sizes) * problem.groups / (1 if view.is_channels_last else used_lanes)
            for view, sizes in tensors
        )
        return self.product_cycles(used_lanes) + moving

    @property
    def grid(self) -> tuple[int, ...]:
        problem, in_slab = self.problem, (self.rows.count, self.columns.count)
        return problem.groups, problem.axes[0].out, *in_slab, problem.outputs

    @property
    def scratch_bytes(self) -> int:
        return self._patch.nbytes

    @property
    def packing(self) -> Hashable:
        return ()

    def pack(self, filters: Array) -> list[Array]:
        return [filters.astype(self.problem.sums.numpy)]

    @property
    def sliding_axis(self) -> Axis:
        return self.problem.axes[1]

    @property
    def _patch(self) -> Patch:
        problem, height = self.problem, self.sliding_axis
        rows = round_up(self.rows.size, self.block)
        lines = Band(height.reach(rows))
        row, size = problem.dealt_row(self.columns.size), problem.real.size
        # Rows whose lengths are such multiples would compete for a few sets of the cache.
        collides = ((row.length * size - 1) % _COLLIDING_BYTES + 1) // _COLLIDING_BYTES
        row = replace(row, length=row.length + collides * (CACHE_LINE // size))
        bands = problem.windows(0).band, lines, row
        return Patch(bands, 1, problem.real)

    def _block(self, image: Image, c: Int, h: Int, w: Int) -> list[Var]:
        b, real, (depth, height, width) = image.b, self.problem.real, self.problem.axes
        kind, (slab, row, _) = real.vector(self.problem.lanes), self._patch.strides
        sums, spacing = self.zeros(b, self.block), self.problem.windows(0).taps(b, 0).spacing

        def add_column(inputs: Value, weights: Value) -> None:
            def weight(tap: int) -> Value:
                return b.value(b.load(weights.at(tap * width.kernel, real), real), kind)

            self.slide(b, sums, lambda index: b.load(inputs.at(index * row, real), kind), weight)

        with b.loop(0, depth.kernel) as kd:
            corner = b.scratch.at(kd * (spacing * slab) + h * (height.stride * row) + w, real)
            first_tap = (c * depth.kernel + kd) * (height.kernel * width.kernel)
            weights = image.filters.at(first_tap, real)
            for kw in unrolled(b, width.kernel, 3 if height.kernel <= _SHORT_SIDE else 1):
                offset = self._patch.dealt(kw * width.dilation)
                add_column(corner.at(offset, real), weights.at(kw, real))
        return sums
