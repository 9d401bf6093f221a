"""Small windows, wholly in registers: down the columns first, then along the row.

A tile of a few output rows shares the input rows that it has in common. Rows in the padding are
stood in for by pointers, so one piece of code serves the top, the middle and the bottom.
"""

from __future__ import annotations

import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

from pooldnn.codegen.conversions import storage
from pooldnn.codegen.isa import Isa
from pooldnn.codegen.program import KernelBuilder
from pooldnn.codegen.values import Int, Value
from pooldnn.core.window import ceil_div
from pooldnn.pooling.kernels import output
from pooldnn.pooling.kernels.geometry import Bands, Chunk, RowPlan, Span, clip, covering, real_rows
from pooldnn.pooling.kernels.problem import Plane, Problem, work_items
from pooldnn.pooling.kernels.reduction import Reduction, State, reduction_for
from pooldnn.pooling.kernels.rows import Row, Rows, sliding
from pooldnn.pooling.kernels.site import Lanes, Packing, Site, offsets_of, per_lane

_MOST_UNROLLED_ROWS = 32
_WIDEST_KERNEL = 64
# Sizes of code, in vector operations. They bound the time to compile.
_CHUNK_OPERATIONS, _ROW_OPERATIONS, _MOST_OPERATIONS = 200, 600, 2500
_ITEM_ELEMENTS = 8192


def K(name, default):
    return int(os.environ.get(name, default))


def _rows_read(problem: Problem, tile_rows: int) -> int:
    depth, height, _ = problem.axes
    return depth.kernel * ((tile_rows - 1) * height.stride + height.kernel)


def _tile_rows(problem: Problem, reduction: Reduction, packing: Packing) -> int:
    """Output rows to a tile, or 0 to loop over each window's rows instead of unrolling them."""
    depth, height, _ = problem.axes
    clipped = depth.is_clipped or height.is_clipped
    no_stand_in = clipped and not (reduction.idempotent or reduction.zero_is_neutral)
    irregular = depth.adaptive or height.adaptive
    if no_stand_in or irregular or _rows_read(problem, 1) > _MOST_UNROLLED_ROWS:
        return 0
    if height.dilation > 1 or height.kernel < 2 * height.stride:
        return 1
    if K("TH", 0):
        return min(K("TH", 0), height.out)
    most = min(height.out, 4 if packing.spans_pixels or height.kernel > 3 else 2)
    fitting = [n for n in range(1, most + 1) if _rows_read(problem, n) <= _MOST_UNROLLED_ROWS]
    return min(fitting, key=lambda n: ceil_div(height.out, n) * (_rows_read(problem, n) + n))


@dataclass(frozen=True)
class Sweep:
    problem: Problem
    packing: Packing
    tile_rows: int
    row: RowPlan
    bands: Bands

    @classmethod
    def plan(cls, problem: Problem, isa: Isa) -> Sweep | None:
        """None when the code would be too long."""
        reduction, (_, height, across) = reduction_for(problem), problem.axes
        if across.kernel > _WIDEST_KERNEL or (problem.workspace and problem.taps > 2**24):
            return None
        packing = Packing.of(problem, isa, reduction.element_bytes, max(across.size, across.out))
        tile_rows = _tile_rows(problem, reduction, packing)
        tall, period = max(tile_rows, 1), packing.period
        stride = ceil_div(across.size, across.out) if across.adaptive else across.stride
        shuffles = min(stride, packing.lanes) if packing.spans_pixels else 0
        column = (_rows_read(problem, tile_rows) if tile_rows else 1) * 2 + tall

        def operations(pixels: int) -> int:
            columns = min((pixels - 1) * stride + across.extent, pixels * across.kernel * period)
            vectors = len(packing.vectors(range(pixels)))
            per_output = min(across.kernel, 6) * (1 + bool(shuffles)) + 2 * shuffles
            if across.adaptive or across.dilation > 1 or (stride % 2 and stride > 1):
                per_output = across.kernel * (1 + shuffles)
            loaded = len(packing.vectors(range(min(columns, across.size))))
            return (loaded * column + vectors * tall * per_output) * len(reduction.types)

        if across.adaptive or (
            packing.spans_pixels and operations(across.out) <= K("RO", _ROW_OPERATIONS)
        ):
            row = RowPlan.unrolled(across.out)
        else:
            growth = max(1, operations(2 * period) - operations(period))
            size = period * max(1, min(K("CO", _CHUNK_OPERATIONS) // growth, K("TW", 8)))
            # Chunks load whole vectors, so the loop keeps one away from the row's end.
            margin = ceil_div(packing.lanes - 1, packing.group * stride) if shuffles else 0
            regular = range(across.interior.start, across.interior.stop - margin)
            segment = _ITEM_ELEMENTS * 4 // (problem.inner * stride)
            row = RowPlan.of(across.out, size, regular, segment)
        if operations(row.emitted_pixels) > _MOST_OPERATIONS:
            return None
        row_elements = min(across.size * problem.inner, _ITEM_ELEMENTS // 8)
        band = tall * ceil_div(_ITEM_ELEMENTS, row_elements * tall * height.stride)
        if across.size * problem.inner >= _ITEM_ELEMENTS // 8:
            band = tall
        return cls(problem, packing, tile_rows, row, Bands(height.out, band))

    @property
    def grid(self) -> list[int]:
        return [self.problem.axes[0].out, self.bands.count, self.row.segments.count]

    @property
    def _zero_row(self) -> range:
        """The element offsets of a row of src, if a row of zeros must stand in for padding."""
        problem = self.problem
        padded = any(axis.is_clipped for axis in problem.axes[:2])
        if not (padded and self.tile_rows) or reduction_for(problem).idempotent:
            return range(0)
        steps = problem.src.steps[2], problem.src.channel_step
        reaches = (problem.axes[2].size - 1) * steps[0], (problem.inner - 1) * steps[1]
        return range(sum(min(r, 0) for r in reaches), sum(max(r, 0) for r in reaches) + 1)

    @property
    def scratch_bytes(self) -> int:
        return len(self._zero_row) * self.problem.src.dtype.size

    def emit(self, b: KernelBuilder) -> None:
        if self.scratch_bytes:
            b.zero_bytes(b.scratch, self.scratch_bytes)
        tall, height = max(self.tile_rows, 1), self.problem.axes[1]
        with work_items(b, self.problem, self.grid) as (plane, (od, band, segment)):
            with covering(b, *self.bands.bounds(b, band), tall, height.out) as oh:

                def tile(reduction: Reduction, is_redo: bool) -> None:
                    if self.tile_rows and not is_redo:
                        _UnrolledTile(b, self, reduction, plane, od, oh, tall).emit(segment)
                        return
                    with b.loop(0, tall) as i:
                        _Tile(b, self, reduction, plane, od, oh + i, 1).emit(segment)

                reduction_for(self.problem).guard(b, self.packing.shape, tile)


Column = Callable[[int], Callable[[int], State]]  # by vector number, then by row of the tile


class _Tile:
    """Output rows `oh` onward. This one loops over the rows of a window; it has just one."""

    def __init__(
        self, b: KernelBuilder, sweep: Sweep, reduction: Reduction, plane: Plane,
        od: Int, oh: Int, rows: int,
    ) -> None:  # fmt: skip
        self.b, self.sweep, self.reduction, self.plane = b, sweep, reduction, plane
        self.problem, self.packing, self.od, self.oh = sweep.problem, sweep.packing, od, oh
        self.depth = clip(b, self.problem.axes[0], od)
        self.heights = [clip(b, self.problem.axes[1], oh + i) for i in range(rows)]
        identity = reduction.identity(b, self.packing.shape)
        self.rows = Rows(b, self.packing, identity, partial(reduction.combine, b, ordered=False))

    def emit(self, segment: Int) -> None:
        inner, group = self.problem.inner, self.packing.group
        for chunk in self.sweep.row.chunks(self.b, segment):
            with covering(self.b, 0, inner, group, inner) as channel:
                self._chunk(chunk, channel)

    def _chunk(self, chunk: Chunk, channel: Int) -> None:
        b, across, packing = self.b, self.problem.axes[2], self.packing
        needed = self._vectors_read(chunk.pixels)
        lanes = {number: packing.lanes_of(number, range(across.size)) for number in needed}
        along = self.problem.src.offset((0, 0, chunk.shift * across.stride), channel)
        column = self._columns(lanes, along)

        def inputs(i: int) -> Row:
            @cache
            def vector(number: int) -> State | None:
                if number not in lanes:
                    return None
                tap = per_lane(b, lanes[number], lambda x: x // across.dilation)
                state = self.reduction.at_offset(b, column(number)(i), tap)
                return self.rows.pad(state, lanes[number])

            return vector

        pooled = [
            self.rows.windows(inputs(i), across, chunk.pixels) for i in range(len(self.heights))
        ]
        for number in packing.vectors(chunk.pixels):
            outputs = packing.lanes_of(number, chunk.pixels)
            real = per_lane(b, outputs, lambda o: len(across.taps(o)))
            padded = per_lane(b, outputs, across.padded_taps)
            origin = per_lane(b, outputs, lambda o: -(across.start(o) // across.dilation))
            for i, height in enumerate(self.heights):
                state = self.reduction.at_offset(b, pooled[i](number) or self.rows.identity, origin)
                rows_above = i * self.problem.axes[1].stride
                state = self.reduction.at_offset(b, state, -rows_above * across.kernel)
                site = Site(b, self.plane, (self.od, self.oh + i, chunk.shift), channel, outputs)
                counts = output.Counts(self.depth, height, real, padded)
                output.write(b, self.reduction, state, site, counts)

    def _vectors_read(self, outputs: range) -> list[int]:
        across = self.problem.axes[2]
        taps = {across.start(o) + k * across.dilation for o in outputs for k in across.taps(o)}
        return sorted({n for x in taps for n in self.packing.vectors(range(x, x + 1))})

    def _load(self, rows: list[Value], lanes: list[Lanes]) -> list[State]:
        """Every one of these vectors, from every one of these rows."""
        src = self.problem.src
        offsets = [offsets_of(src, each) for each in lanes]
        loads = [self.b.load_lanes(row, storage(src.dtype), at) for row in rows for at in offsets]
        return self.reduction.lift(self.b, loads) if loads else []

    def _columns(self, lanes: dict[int, Lanes], along: Int) -> Column:
        b, reduction, axes = self.b, self.reduction, self.problem.axes
        depth, height = self.depth, self.heights[0]
        # Starting at the first real tap gives a window of nothing but the identity a real index.
        first = (depth.first_tap * axes[1].kernel + height.first_tap) * axes[2].kernel
        start = self.rows.identity
        start = reduction.at_offset(b, start[:1], first) if self.plane.workspace else start
        totals = {number: [b.var(part) for part in start] for number in lanes}
        with real_rows(b, axes, depth, height) as (d, h, offset):
            row = self.plane.src.at((d, h, 0)).at(along, storage(self.problem.src.dtype))
            states = self._load([row], list(lanes.values()))
            for total, state in zip(totals.values(), states, strict=True):
                so_far = tuple(part.value for part in total)
                state = reduction.combine(b, so_far, reduction.at_offset(b, state, offset), True)
                for part, value in zip(total, state, strict=True):
                    part.value = value
        return lambda number: lambda _: tuple(part.value for part in totals[number])


class _UnrolledTile(_Tile):
    def emit(self, segment: Int) -> None:
        depth, height, _ = self.problem.axes
        reach = (len(self.heights) - 1) * height.stride + height.kernel
        self.sources = [[self._source(kd, kh) for kd in range(depth.kernel)] for kh in range(reach)]
        super().emit(segment)

    def _source(self, kd: int, kh: int) -> tuple[Value, Int]:
        """The address of an input row, and the window offset of its tap 0."""
        b, (depth, height, across) = self.b, self.problem.axes
        taps: list[Int] = [kd, kh]
        below = (len(self.heights) - 1) * height.stride
        ends = (self.depth, self.depth, 0), (self.heights[0], self.heights[-1], below)
        inside: list[Value | bool] = []
        for index, (first, last, lower) in enumerate(ends):
            if self.problem.axes[index].is_clipped:
                stop = last.first_tap + last.real + lower
                inside += [first.first_tap <= taps[index], taps[index] < stop]
                if self.reduction.idempotent:  # a real row again changes nothing
                    taps[index] = b.max(b.min(taps[index], stop - 1), first.first_tap)
        d = depth.start(self.od) + taps[0] * depth.dilation
        h = height.start(self.oh) + taps[1] * height.dilation
        address = self.plane.src.at((d, h, 0))
        if self.sweep.scratch_bytes:
            zeros = b.scratch.at(-self.sweep._zero_row.start, storage(self.problem.src.dtype))
            for condition in inside:
                if condition is not True:
                    address = (
                        b.select(condition, address, zeros) if condition is not False else zeros
                    )
        return address, (taps[0] * height.kernel + taps[1]) * across.kernel

    def _columns(self, lanes: dict[int, Lanes], along: Int) -> Column:
        b, reduction, (depth, height, _) = self.b, self.reduction, self.problem.axes
        element = storage(self.problem.src.dtype)
        sources = [source for row in self.sources for source in row]
        addresses = [address.at(along, element) for address, _ in sources]
        starts = (i * height.stride for i in range(len(self.heights)))
        windows = [range(start, start + height.kernel) for start in starts]
        combine = partial(reduction.combine, b, ordered=depth.kernel == 1)

        @cache
        def column(number: int) -> Callable[[int], State]:
            loaded = zip(self._load(addresses, [lanes[number]]), sources, strict=True)
            states = [reduction.at_offset(b, state, offset) for state, (_, offset) in loaded]
            deep = depth.kernel
            slabs = [states[at : at + deep] for at in range(0, len(states), deep)]
            reduced = sliding(lambda row: reduction.merge(b, slabs[row], True), windows, combine)
            return [reduced(i) for i in range(len(windows))].__getitem__

        return column
