"""The rows, chunks and stage of a sweep's tiles, for each place that keeps its columns."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from pooldnn.codegen.caches import CACHE_LINE
from pooldnn.core.window import Axis, ceil_div, round_up
from pooldnn.kernel.split import Split
from pooldnn.kernel.view import CHANNELS, WIDTH
from pooldnn.pooling import output
from pooldnn.pooling.chunks import RowChunks
from pooldnn.pooling.packing import LanePacking, is_scattered
from pooldnn.pooling.problem import Problem
from pooldnn.pooling.reduction import reduction_for
from pooldnn.pooling.windows import is_long, most_overhang, overhang

# These bound the time to compile. Operations are on vectors.
_MOST_UNROLLED_ROWS, _CHUNK_OPERATIONS, _ROW_OPERATIONS = 32, 200, 600
_MOST_KERNELS, _FEWEST_LONG_OUTPUTS = 8, 8  # for all sizes, and in a vector of any of them

_SEGMENT_ELEMENTS = 32768  # of src, in each of an item's rows
_STAGED_PIXELS, _STAGE_BYTES = 48, 128 * 1024  # a staged segment's outputs, and its scratch
_MOST_KEPT_TAPS, _KEPT_BYTES = 2, 32 * 1024  # for each row of a tile
SMALL_PIXEL, _LARGE_PIXEL = 4 * CACHE_LINE, 12 * CACHE_LINE
_SPARSEST_ROW = 8  # the span of a row of zeros, over the elements that are read from it
_FEWEST_WHOLE_CHUNKS = 5  # in a row whose last chunk may back up
_ROWS_IN_REGISTERS = 3  # of an overlapping window; the columns of a taller one are staged


class TileRows(NamedTuple):
    """A tile's output rows, and whether the input rows that they read are unrolled or a loop."""

    height: int
    are_unrolled: bool = True


ONE_LOOPED_ROW = TileRows(1, are_unrolled=False)


class Stage(NamedTuple):
    """The reduced columns that scratch holds, for each row of a tile."""

    pixels: int
    channels: int


def can_pad_stage(problem: Problem, packing: LanePacking) -> bool:
    """Whether the identity is staged past the row's end, so that one kernel serves every ending."""
    is_open = is_long(problem.axes[2]) and packing.spans_pixels and problem.has_small_positions
    return is_open and not problem.has_workspace


def is_worth_staging(problem: Problem, packing: LanePacking) -> bool:
    _, height, across = problem.axes
    if not _can_unroll(problem):
        return False
    if can_pad_stage(problem, packing) and not across.adaptive and across.dilation == 1:
        # In registers, each way that a row can end is a kernel, for each width of vector.
        endings = min(across.stride, most_overhang(across) + 1)
        if endings * (packing.period // _FEWEST_LONG_OUTPUTS).bit_length() > _MOST_KERNELS:
            return True
    if not overlaps(across):
        return False
    # Registers share a short row's columns as well, and a pixel's few taps in each slab.
    if packing.group == 1 and not is_long(across) and across.size <= 4 * packing.lanes:
        return height.kernel > _ROWS_IN_REGISTERS + 2
    is_one_vector = problem.channels == packing.lanes
    return (height.kernel if is_one_vector else rows_read(problem, 1)) > _ROWS_IN_REGISTERS


def taps_to_keep(problem: Problem, packing: LanePacking) -> int:
    """Chunks of several wide pixels hop through memory, and single ones read each row in order.

    That repays keeping a few columns in scratch, unless many outputs share them in registers.
    """
    (_, height, across), state_bytes = problem.axes, reduction_for(problem).state_bytes
    taps = across.kernel - across.stride
    if not (shares_inputs(across) and across.dilation == 1 and height.kernel > 1):
        return 0
    is_light = taps <= _MOST_KEPT_TAPS and taps * problem.channels * state_bytes <= _KEPT_BYTES
    is_wide = problem.pixel_bytes >= _LARGE_PIXEL and not problem.has_workspace
    hops = problem.channels >= 2 * packing.lanes and problem.pixel_bytes > CACHE_LINE
    repays = hops and (is_wide or across.stride > 1)
    return taps if is_light and repays else 0


def pixel_by_pixel(problem: Problem, packing: LanePacking) -> tuple[TileRows, RowChunks, None]:
    tallest = 4 if overlaps(problem.axes[1]) else 2
    rows = _tile_rows(problem, tallest) if _can_unroll(problem) else ONE_LOOPED_ROW
    segment = _SEGMENT_ELEMENTS // (problem.channels * problem.axes[2].stride)
    return rows, _row_chunks(problem, packing, 1, max(segment, _STAGED_PIXELS)), None


def in_registers(problem: Problem, packing: LanePacking) -> tuple[TileRows, RowChunks, None]:
    across = problem.axes[2]
    # Large pixels fall into few of the cache's sets, where many rows would evict one another.
    tallest = 4 if packing.spans_pixels or CACHE_LINE < problem.pixel_bytes <= SMALL_PIXEL else 2
    tallest = tallest if overlaps(problem.axes[1]) else 1
    rows = _tile_rows(problem, tallest) if _can_unroll(problem) else ONE_LOOPED_ROW
    segment = _SEGMENT_ELEMENTS // (problem.channels * across.stride)
    if across.adaptive:
        return rows, RowChunks.unrolled(across.out), None
    if packing.spans_pixels:
        return rows, _row_in_registers(problem, packing, rows, segment), None
    # Each pixel of a chunk is a stream through memory, and many of them evict one another.
    size = 4 if shares_inputs(across) else 1
    if problem.pixel_bytes <= CACHE_LINE:
        size = 8 if shares_inputs(across) or problem.axes[0].kernel == 1 else 4
    return rows, _row_chunks(problem, packing, size, segment), None


def staged(problem: Problem, packing: LanePacking) -> tuple[TileRows, RowChunks, Stage]:
    across, channels, period = problem.axes[2], problem.channels, packing.period
    # Rows of many channels lie far apart, often in the same cache sets, so fewer go in a tile.
    fewest = 2 if problem.has_workspace else 4
    tallest = 10 if channels == packing.group else min(max(problem.axes[1].kernel - 1, fewest), 10)
    rows = _tile_rows(problem, tallest if overlaps(problem.axes[1]) else 1)
    columns = _STAGE_BYTES // (rows.height * reduction_for(problem).state_bytes)
    if packing.spans_pixels:
        segment = columns // (4 * channels * across.stride)
        row = _row_in_registers(problem, packing, ONE_LOOPED_ROW, segment)
        row = _with_open_end(problem, row) if can_pad_stage(problem, packing) else row
    else:
        row = _row_chunks(problem, packing, min(max(across.kernel - 1, 6), 12), _STAGED_PIXELS)
    reach = across.reach(row.widest_segment) + period - 1
    if is_long(across):
        reach += 2 * period + max(most_overhang(across), 0)
    else:
        reach = min(reach, across.size)
    pixels, group = round_up(reach, period), packing.group
    # Even slices, since a short last one would overlap its neighbour and redo its work.
    slices = Split.evenly(channels, max(columns // pixels, 2 * group))
    return rows, row, Stage(pixels, min(round_up(slices.size, group), channels - channels % group))


def _with_open_end(problem: Problem, row: RowChunks) -> RowChunks:
    """The row with a tail whose only task is to count the taps of windows that may be cut short."""
    across = problem.axes[2]
    margin = 0 if problem.alg.is_extremum else ceil_div(most_overhang(across), across.stride)
    tail = round_up(margin, row.step)
    return replace(row, model=row.head + row.size + tail, tail=tail, margin=margin)


def shares_inputs(axis: Axis) -> bool:
    return not axis.adaptive and axis.extent > axis.stride


def overlaps(axis: Axis) -> bool:
    return not axis.adaptive and axis.kernel >= 2 * axis.stride and axis.dilation == 1


def rows_read(problem: Problem, tile_rows: int) -> int:
    depth, height, _ = problem.axes
    return depth.kernel * ((tile_rows - 1) * height.stride + height.kernel)


def row_span(problem: Problem) -> tuple[int, int]:
    """The offset of a row of src's lowest element, and the elements from there past its highest."""
    strides, width = problem.src.strides, problem.axes[2].size
    reaches = (width - 1) * strides[WIDTH], (problem.channels - 1) * strides[CHANNELS]
    return sum(min(reach, 0) for reach in reaches), sum(map(abs, reaches)) + 1


def _can_unroll(problem: Problem) -> bool:
    (depth, height, across), reduction = problem.axes, reduction_for(problem)
    # A row of zeros has src's strides, and so is as long as a plane if src lies transposed.
    is_compact = row_span(problem)[1] <= _SPARSEST_ROW * across.size * problem.channels
    has_stand_in = reduction.idempotent or (reduction.zero_is_neutral and is_compact)
    if depth.adaptive or height.adaptive or rows_read(problem, 1) > _MOST_UNROLLED_ROWS:
        return False
    return has_stand_in or not (depth.is_clipped or height.is_clipped)


def _tile_rows(problem: Problem, most: int) -> TileRows:
    """The tile height that does least work, given that the last tile overlaps its neighbour."""
    height = problem.axes[1]
    most = most if shares_inputs(height) and height.dilation == 1 else 1
    heights = range(1, min(most, height.out) + 1)
    allowed = [n for n in heights if rows_read(problem, n) <= _MOST_UNROLLED_ROWS]
    if is_long(height):
        return TileRows(allowed[-1])
    best = min(allowed, key=lambda n: ceil_div(height.out, n) * (rows_read(problem, n) + n))
    return TileRows(best)


def chunk_vectors(problem: Problem, packing: LanePacking, pixels: int) -> tuple[int, int, int]:
    """For one row of a chunk: the vectors read, those written, and the operations for each."""
    across = problem.axes[2]
    stride = ceil_div(across.size, across.out) if across.adaptive else across.stride
    shuffles = min(stride, packing.lanes) if packing.spans_pixels else 0
    columns = min((pixels - 1) * stride + across.extent, pixels * across.kernel * packing.period)
    taps, striding = min(across.kernel, 6), 2 * shuffles  # wider windows share their taps
    along = taps * (1 + bool(shuffles)) + striding
    if across.adaptive or across.dilation > 1 or (stride % 2 and stride > 1):
        along = across.kernel * (1 + shuffles)
    columns = columns if is_long(across) else min(columns, across.size)
    loaded, stored = (len(packing.vectors(range(n))) for n in (columns, pixels))
    return loaded, stored, along


def operations(problem: Problem, packing: LanePacking, rows: TileRows, pixels: int) -> int:
    """Roughly how much code a chunk of a tile takes."""
    loaded, stored, along = chunk_vectors(problem, packing, pixels)
    load = 2 * packing.lanes if is_scattered(problem) else 2
    column = (rows_read(problem, rows.height) if rows.are_unrolled else 1) * load + rows.height
    along += output.post_op_operations(problem)
    return (loaded * column + stored * rows.height * along) * len(reduction_for(problem).types)


def _row_chunks(
    problem: Problem, packing: LanePacking, size: int, segment_pixels: int, in_steps: bool = False
) -> RowChunks:
    across = problem.axes[2]
    if is_long(across):
        # A chunk loads whole vectors, which may reach further than its last window.
        period, stride, past = packing.period, across.stride, max(overhang(across), 0)
        reach = across.start(period - 1) + across.extent
        spare = ceil_div(-reach * packing.group % packing.lanes, packing.group)
        ends = ceil_div(across.before, stride), ceil_div(past + spare, stride)
        rows = (RowChunks.long(across.out, (size, n), ends, segment_pixels) for n in (size, period))
        whole_chunks, stepped = rows
        is_whole = period == 1 or (not in_steps and _goes_in_whole_chunks(across, size))
        return whole_chunks if is_whole and whole_chunks.fits else stepped
    # Chunks load whole vectors, so where those span pixels the loop stops one short of the end.
    margin = ceil_div(packing.lanes - 1, packing.group * across.stride) * packing.spans_pixels
    regular = range(across.interior.start, across.interior.stop - margin)
    return RowChunks.of(across.out, size, regular, segment_pixels)


def _row_in_registers(
    problem: Problem, packing: LanePacking, rows: TileRows, segment: int
) -> RowChunks:
    """A whole row if its code is short, and else chunks that are."""
    across, period = problem.axes[2], packing.period
    if not is_long(across) and operations(problem, packing, rows, across.out) <= _ROW_OPERATIONS:
        return RowChunks.unrolled(across.out)
    one, two = (operations(problem, packing, rows, n * period) for n in (1, 2))
    size = period * max(1, min(_CHUNK_OPERATIONS // max(1, two - one), 8))
    if rows.are_unrolled and is_long(across) and shares_inputs(across) and across.dilation == 1:
        # Each chunk hands its last columns to the next, so short ones redo nothing.
        row = _row_chunks(problem, packing, min(size, 2 * period), segment, in_steps=True)
        return replace(row, only_steps=False)
    if is_long(across) and not _goes_in_whole_chunks(across, size):
        size = min(size, period * (4 if shares_inputs(across) else 2))
    return _row_chunks(problem, packing, size, segment)


def _goes_in_whole_chunks(across: Axis, size: int) -> bool:
    """Whether the last chunk backs up: at stride 1, single vectors would share nothing."""
    return across.stride == 1 and across.out >= _FEWEST_WHOLE_CHUNKS * size
