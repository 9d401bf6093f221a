"""Small and middling windows: down the columns first, then along the row.

This module sizes the tiles, and `tiles` emits them.
"""

from __future__ import annotations

from dataclasses import dataclass

from pooldnn.codegen.caches import CACHE_LINE
from pooldnn.codegen.loops import covering
from pooldnn.core.window import Axis, ceil_div, round_up
from pooldnn.kernel.plan import KernelBuilder, Plan, Refusal
from pooldnn.kernel.split import Split
from pooldnn.pooling.kernels.geometry import RowPlan
from pooldnn.pooling.kernels.prefetch import When
from pooldnn.pooling.kernels.problem import Plane, Problem
from pooldnn.pooling.kernels.reduction import Reduction, reduction_for
from pooldnn.pooling.kernels.site import Packing
from pooldnn.pooling.kernels.tiles import StagedTile, Tile, Tiling, UnrolledTile, row_span

MOST_UNROLLED_ROWS = 32
_WIDEST_KERNEL = 64
_SPARSEST_ROW = 8
_ROWS_IN_REGISTERS = 3  # of an overlapping window; the columns of a taller one are staged
# Sizes of code, in vector operations. They bound the time to compile.
_CHUNK_OPERATIONS, _ROW_OPERATIONS, _MOST_OPERATIONS = 200, 600, 2500
_ITEM_ELEMENTS = 8192
_STAGED_PIXELS, _STAGE_BYTES = 48, 128 * 1024


def _rows_read(problem: Problem, tile_rows: int) -> int:
    depth, height, _ = problem.axes
    return depth.kernel * ((tile_rows - 1) * height.stride + height.kernel)


def _can_unroll(problem: Problem, reduction: Reduction) -> bool:
    depth, height, across = problem.axes
    # A row of zeros has src's strides, and so is as long as a plane if src lies transposed.
    is_compact = len(row_span(problem)) <= _SPARSEST_ROW * across.size * problem.inner
    has_stand_in = reduction.idempotent or (reduction.zero_is_neutral and is_compact)
    if depth.adaptive or height.adaptive or _rows_read(problem, 1) > MOST_UNROLLED_ROWS:
        return False
    return has_stand_in or not (depth.is_clipped or height.is_clipped)


def _tile_rows(problem: Problem, most: int) -> int:
    """The tile height that does least work, given that the last tile overlaps its neighbour."""
    height = problem.axes[1]
    if not _overlaps(height):
        return 1
    fitting = (n for n in range(1, min(most, height.out) + 1))
    return min(
        (n for n in fitting if _rows_read(problem, n) <= MOST_UNROLLED_ROWS),
        key=lambda n: ceil_div(height.out, n) * (_rows_read(problem, n) + n),
    )


def _operations(problem: Problem, packing: Packing, rows: int, pixels: int) -> int:
    """Roughly how much code a chunk of a tile takes. No rows means a loop over them."""
    across, tall = problem.axes[2], max(rows, 1)
    stride = ceil_div(across.size, across.out) if across.adaptive else across.stride
    shuffles = min(stride, packing.lanes) if packing.spans_pixels else 0
    columns = min((pixels - 1) * stride + across.extent, pixels * across.kernel * packing.period)
    per_column = (_rows_read(problem, rows) if rows else 1) * 2 + tall
    per_output = min(across.kernel, 6) * (1 + bool(shuffles)) + 2 * shuffles
    if across.adaptive or across.dilation > 1 or (stride % 2 and stride > 1):
        per_output = across.kernel * (1 + shuffles)
    loaded, stored = (len(packing.vectors(range(n))) for n in (min(columns, across.size), pixels))
    return (loaded * per_column + stored * tall * per_output) * len(reduction_for(problem).types)


def _row_plan(problem: Problem, packing: Packing, size: int, segment_pixels: int) -> RowPlan:
    across = problem.axes[2]
    # Chunks load whole vectors, so where those span pixels the loop stops one short of the end.
    margin = ceil_div(packing.lanes - 1, packing.group * across.stride) * packing.spans_pixels
    regular = range(across.interior.start, across.interior.stop - margin)
    return RowPlan.of(across.out, size, regular, segment_pixels)


def _row_in_registers(problem: Problem, packing: Packing, rows: int, segment: int) -> RowPlan:
    """A whole row if its code is short, and else chunks that are."""
    across, period = problem.axes[2], packing.period
    if _operations(problem, packing, rows, across.out) <= _ROW_OPERATIONS:
        return RowPlan.unrolled(across.out)
    one, two = (_operations(problem, packing, rows, n * period) for n in (1, 2))
    size = period * max(1, min(_CHUNK_OPERATIONS // max(1, two - one), 8))
    return _row_plan(problem, packing, size, segment)


def _in_registers(problem: Problem, packing: Packing, can_unroll: bool) -> Tiling:
    across = problem.axes[2]
    rows = _tile_rows(problem, 4 if packing.spans_pixels else 2) if can_unroll else 0
    segment = 4 * _ITEM_ELEMENTS // (problem.inner * across.stride)
    if across.adaptive:
        row = RowPlan.unrolled(across.out)
    elif packing.spans_pixels:
        row = _row_in_registers(problem, packing, rows, segment)
    else:
        # Each pixel of a chunk is a stream through memory, and many of them evict one another.
        is_one_stream = problem.inner * problem.src.dtype.size <= CACHE_LINE
        size = 8 if is_one_stream else 4 if _overlaps(across) else 1
        row = _row_plan(problem, packing, size, segment)
    return Tiling(problem, packing, rows, row, prefetch=_when_to_prefetch(problem, packing))


def _when_to_prefetch(problem: Problem, packing: Packing) -> When:
    if problem.inner == packing.group:
        return When.ALWAYS
    if _overlaps(problem.axes[2]):
        return When.FAR
    # The hardware follows short hops between pixels better than we do.
    return When.ALWAYS if problem.inner * problem.src.dtype.size > 4 * CACHE_LINE else When.NEVER


def _staged(problem: Problem, packing: Packing) -> Tiling:
    across, reduction, period = problem.axes[2], reduction_for(problem), packing.period
    # Rows of many channels lie far apart, often in the same cache sets, so fewer go in a tile.
    tallest = 10 if problem.inner == packing.group else min(problem.axes[1].kernel - 1, 10)
    rows = _tile_rows(problem, max(tallest, 1))
    column_bytes = rows * reduction.element_bytes * len(reduction.types)
    if packing.spans_pixels:
        segment = _STAGE_BYTES // (4 * column_bytes * problem.inner * across.stride)
        row = _row_in_registers(problem, packing, 0, segment)
    else:
        row = _row_plan(problem, packing, min(max(across.kernel - 1, 6), 12), _STAGED_PIXELS)
    reach = min(across.size, (row.widest_segment - 1) * across.stride + across.extent + period - 1)
    pixels, channels = round_up(reach, period), problem.inner
    if not packing.spans_pixels and column_bytes * pixels * channels > _STAGE_BYTES:
        fitting = _STAGE_BYTES // (column_bytes * pixels)
        slices = ceil_div(channels, max(fitting, 2 * packing.group))
        # Even slices, since a short last one would overlap its neighbour and redo its work.
        channels = min(channels, ceil_div(channels, slices * packing.group) * packing.group)
    return Tiling(problem, packing, rows, row, (pixels, channels - channels % packing.group))


def _is_read_in_order(problem: Problem) -> bool:
    """Whether windows have too little in common to be worth leaving memory order for."""
    _, height, across = problem.axes
    if all(axis.out == 1 for axis in problem.axes):
        return True
    if across.kernel <= 3:
        return False
    if across.out == 1:
        return height.kernel <= height.stride
    many_channels = problem.inner * problem.src.dtype.size > CACHE_LINE
    are_apart = across.adaptive or across.kernel < 2 * across.stride
    return many_channels and are_apart and problem.taps > 9


def _overlaps(axis: Axis) -> bool:
    return axis.kernel >= 2 * axis.stride and axis.dilation == 1 and not axis.adaptive


@dataclass(frozen=True)
class Sweep(Plan):
    name = "sweep"

    problem: Problem
    tiling: Tiling
    bands: Split

    @classmethod
    def of(cls, problem: Problem) -> Sweep | Refusal:
        if problem.backward:
            return "It runs forward only."
        if problem.isa.scalable:
            return "It needs fixed vectors."
        isa = problem.isa
        reduction, (_, height, across) = reduction_for(problem), problem.axes
        if across.kernel > _WIDEST_KERNEL or (problem.has_workspace and problem.taps > 2**24):
            return "Its code would be too long."
        packing = Packing.of(problem, isa, reduction.element_bytes, max(across.size, across.out))
        can_unroll = _can_unroll(problem, reduction)
        if can_unroll and _overlaps(across) and _rows_read(problem, 1) > _ROWS_IN_REGISTERS:
            tiling = _staged(problem, packing)
        else:
            tiling = _in_registers(problem, packing, can_unroll)
        unrolled_rows = 0 if tiling.stage else tiling.rows
        if (
            _operations(problem, packing, unrolled_rows, tiling.row.emitted_pixels)
            > _MOST_OPERATIONS
        ):
            return "Its code would be too long."
        tile_elements = across.size * problem.inner * tiling.height * height.stride
        return cls(
            problem,
            tiling,
            Split(
                height.out, tiling.height * ceil_div(_ITEM_ELEMENTS, tile_elements), long_last=True
            ),
        )

    @property
    def cycles(self) -> float:
        return self.problem.memory_cycles * (2 if _is_read_in_order(self.problem) else 1)

    @property
    def grid(self) -> list[int]:
        depth, in_slab = (
            self.tiling.problem.axes[0],
            [self.bands.count, self.tiling.row.segments.count],
        )
        return [*in_slab, depth.out] if self._shares_slabs else [depth.out, *in_slab]

    @property
    def _shares_slabs(self) -> bool:
        """If so, depth is innermost, so that the shared slabs are still in the cache."""
        depth = self.tiling.problem.axes[0]
        return depth.extent > depth.stride

    @property
    def scratch_bytes(self) -> int:
        return self.tiling.zero_row_bytes + self.tiling.stage_bytes

    def emit(self, b: KernelBuilder) -> None:
        tiling, problem = self.tiling, self.tiling.problem
        if tiling.zero_row_bytes:
            b.zero_bytes(b.scratch.at(tiling.stage_bytes), tiling.zero_row_bytes)
        with self.work_items(b) as work:
            plane, item = Plane.of(self.problem, work), work.coordinates
            od, band, segment = (item[-1], *item[:-1]) if self._shares_slabs else item
            with covering(b, *self.bands.bounds(b, band), tiling.height, self.bands.total) as oh:

                def tile(reduction: Reduction, is_redo: bool) -> None:
                    if tiling.rows and not is_redo:
                        kind = StagedTile if tiling.stage else UnrolledTile
                        kind(b, tiling, reduction, plane, od, oh).emit(segment)
                        return
                    with b.loop(0, tiling.height) as i:
                        Tile(b, tiling, reduction, plane, od, oh + i).emit(segment)

                reduction_for(problem).guard(b, tiling.packing.shape, tile)
