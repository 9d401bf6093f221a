"""How a sweep cuts a plane into tiles, and what that costs."""

from __future__ import annotations

from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import NamedTuple, Self

from pooldnn.codegen.caches import CACHE_LINE, spread
from pooldnn.core.symbols import greatest
from pooldnn.core.window import Axis, ceil_div, round_up
from pooldnn.kernel.plan import Refusal
from pooldnn.kernel.sizes import RunTime
from pooldnn.kernel.split import Split
from pooldnn.kernel.view import CHANNELS, WIDTH
from pooldnn.pooling import output
from pooldnn.pooling.chunks import RowChunks
from pooldnn.pooling.packing import Packing, is_scattered
from pooldnn.pooling.plan import PackedPlan
from pooldnn.pooling.problem import Problem
from pooldnn.pooling.reduction import reduction_for
from pooldnn.pooling.windows import is_long, most_overhang, overhang, usual_taps

# These bound the time to compile. Operations are on vectors.
_MOST_UNROLLED_ROWS, _WIDEST_KERNEL = 32, 64
_CHUNK_OPERATIONS, _ROW_OPERATIONS, _MOST_OPERATIONS = 200, 600, 2500
_MOST_KERNELS, _FEWEST_LONG_OUTPUTS = 8, 8  # for all sizes, and in a vector of any of them

_ITEM_BYTES, _SEGMENT_ELEMENTS = 32768, 32768  # of src, in an item's band and in each of its rows
_STAGED_PIXELS, _STAGE_BYTES = 48, 128 * 1024  # a staged segment's outputs, and its scratch
_MOST_KEPT_TAPS, _KEPT_BYTES = 2, 32 * 1024  # for each row of a tile
_LARGE_PIXEL = 12 * CACHE_LINE
_SPARSEST_ROW = 8  # the span of a row of zeros, over the elements that are read from it
_FEWEST_WHOLE_CHUNKS = 5  # in a row whose last chunk may back up
_ROWS_IN_REGISTERS = 3  # of an overlapping window; the columns of a taller one are staged
_CACHE_WAYS = 12  # more rows than this, read side by side, evict one another
_SMALL_PIXEL, _SHORT_ROW = 4 * CACHE_LINE, 8 * CACHE_LINE  # bytes that the hardware fetches ahead


class Prefetch(Enum):
    NEVER = auto()
    FAR = auto()  # only in a problem too large for the caches
    ALWAYS = auto()


class TileRows(NamedTuple):
    """A tile's output rows, and whether the input rows that they read are unrolled or a loop."""

    height: int
    are_unrolled: bool = True


_ONE_LOOPED_ROW = TileRows(1, are_unrolled=False)


class Stage(NamedTuple):
    """The reduced columns that scratch holds, for each row of a tile."""

    pixels: int
    channels: int


@dataclass(frozen=True)
class Tiling(PackedPlan):
    rows: TileRows
    row: RowChunks
    stage: Stage | None
    across: Axis  # the row, or the model of a long one
    zeros: tuple[int, int] | None  # the start and length of a row that stands in for padding
    kept_taps: int  # of each window's columns, those that the window before leaves in scratch

    @classmethod
    def fitted(cls, problem: Problem) -> Self | Refusal:
        across, size = problem.axes[2], reduction_for(problem).element_bytes
        if is_long(across) and across.adaptive:
            return "It unrolls a row of bins, and this one is long."
        if across.kernel > _WIDEST_KERNEL:
            return f"It unrolls at most {_WIDEST_KERNEL} taps of a row."
        if problem.has_workspace and problem.taps > 2**24:
            return "Its indices would overflow."
        widest = Packing.of(problem, size, greatest(across.size, across.out))
        kept = _kept_taps(problem, widest)
        tiled = _staged if _is_worth_staging(problem, widest) else _in_registers
        tiled = _pixel_by_pixel if kept else tiled
        for packing in widest.and_narrower():
            rows, row, stage = tiled(problem, packing)
            if row.fits:
                break
        else:
            return "Its rows have too few windows clear of the padding."
        code = _operations(problem, packing, _ONE_LOOPED_ROW if stage else rows, row.emitted_pixels)
        if code > _MOST_OPERATIONS:
            return "Its code would take too long to compile."
        is_open = stage and _pads_its_stage(problem, packing)
        model = _endless_model(across, row, packing) if is_open else _model(across, row)
        return cls(problem, packing, rows, row, stage, model, _zeros(problem, rows), kept)

    @property
    def busy_cycles(self) -> float:
        problem, (depth, height, across) = self.problem, self.problem.axes
        pixels = across.out if self.stage else min(self.row.size, across.out)
        loaded, stored, along = _chunk_vectors(problem, self.packing, pixels)
        loaded, written = max(loaded - self.kept_taps, 1), stored * self.height
        combining, shuffling = 0.4 * along, 0.6 * across.kernel * self.packing.spans_pixels
        steps = loaded * self._column_steps(loaded) + written * (
            combining + shuffling + self.kept_taps
        )
        writing = 1.5 * written * output.cycles(problem)
        chunk = steps * reduction_for(problem).step_cycles + writing
        tiles = depth.out * ceil_div(height.out, self.height)
        return tiles * self.channel_groups * across.out / pixels * chunk

    def _column_steps(self, vectors: int) -> float:
        """The reduction's steps that it costs to go down one of a chunk's `vectors`."""
        if not self.rows.are_unrolled:
            loading, hopping, looping = 2.5, self.channel_groups > 1, 3 / vectors
            return usual_taps(*self.problem.axes[:2]) * (loading + hopping + looping)
        rows = _rows_read(self.problem, self.height)
        loading, staging, evicting = 1.5 * rows, 4 * self.height, 3 * max(rows - _CACHE_WAYS, 0)
        return loading + (staging if self.stage else evicting)

    @property
    def grid(self) -> list[int]:
        in_slab = [self.row.segments.count, self.bands.count]
        return self.with_depth(self.problem.axes[0].out, in_slab)

    @property
    def height(self) -> int:
        return self.rows.height

    @property
    def bands(self) -> Split:
        """The output rows of each work item."""
        _, height, across = self.problem.axes
        tile = across.size * self.problem.pixel_bytes * self.height * height.stride
        return Split(height.out, self.height * ceil_div(_ITEM_BYTES, tile), long_last=True)

    @property
    def prefetch(self) -> Prefetch:
        """When the tiles prefetch src."""
        if self.channel_groups == 1 and not self.stage:
            # Where a pixel is a whole line, each load would come with a prefetch.
            shares_slabs = _shares_inputs(self.problem.axes[0])
            is_dear = self.problem.pixel_bytes >= CACHE_LINE and not shares_slabs
            return Prefetch.FAR if is_dear or _reads_in_order(self.problem) else Prefetch.ALWAYS
        if self.kept_taps or _overlaps(self.problem.axes[2]):
            return Prefetch.FAR
        # One pixel at a time, the hardware follows short hops better than we do.
        hops_far = self.problem.pixel_bytes > _SMALL_PIXEL
        return Prefetch.ALWAYS if hops_far or _shares_inputs(self.across) else Prefetch.NEVER

    @property
    def keeps_columns(self) -> bool:
        """Whether one chunk of the loop leaves its last columns in registers for the next."""
        is_looped = self.row.step and not self.row.only_steps and self.across.dilation == 1
        in_registers = self.rows.are_unrolled and not self.stage
        return bool(in_registers and is_looped and self.packing.spans_pixels)

    @property
    def pads_its_stage(self) -> bool:
        return bool(self.stage) and _pads_its_stage(self.problem, self.packing)

    @property
    def stage_row_bytes(self) -> int:
        pixels, channels = self.stage or (0, 0)
        return pixels and spread(pixels * channels * reduction_for(self.problem).element_bytes)

    @property
    def stage_bytes(self) -> int:
        """The room for the columns in scratch, staged or kept."""
        reduction, channels = reduction_for(self.problem), self.channel_groups * self.packing.group
        kept = round_up(self.kept_taps * channels * reduction.state_bytes, CACHE_LINE)
        return self.height * (len(reduction.types) * self.stage_row_bytes + kept)

    @property
    def scratch_bytes(self) -> int:
        return self.stage_bytes + (self.zeros[1] * self.problem.src.dtype.size if self.zeros else 0)


def _model(across: Axis, row: RowChunks) -> Axis:
    """A short row that ends as a long one does. It omits unread inputs, so more sizes share it."""
    if not is_long(across):
        return across
    past = max(overhang(across), 0)
    size = across.start(row.model - 1) + across.extent - past
    window = across.kernel, across.stride, across.dilation, across.before
    return Axis(size, row.model, *window, min(across.after, past))


def _pads_its_stage(problem: Problem, packing: Packing) -> bool:
    """Whether the identity is staged past the row's end, so that one kernel serves every ending."""
    is_open = is_long(problem.axes[2]) and packing.spans_pixels and problem.has_small_positions
    return is_open and not problem.has_workspace


def _endless_model(across: Axis, row: RowChunks, packing: Packing) -> Axis:
    size = across.start(row.model) + across.extent + packing.period
    return Axis(size, row.model, across.kernel, across.stride, across.dilation, across.before)


def _zeros(problem: Problem, rows: TileRows) -> tuple[int, int] | None:
    is_padded = rows.are_unrolled and any(axis.is_clipped for axis in problem.axes[:2])
    if not is_padded or reduction_for(problem).idempotent:
        return None
    start, length = _row_span(problem)
    return RunTime(start) or 0, RunTime(length)


def _is_worth_staging(problem: Problem, packing: Packing) -> bool:
    _, height, across = problem.axes
    if not _can_unroll(problem):
        return False
    if _pads_its_stage(problem, packing) and not across.adaptive and across.dilation == 1:
        # In registers, each way that a row can end is a kernel, for each width of vector.
        endings = min(across.stride, most_overhang(across) + 1)
        if endings * (packing.period // _FEWEST_LONG_OUTPUTS).bit_length() > _MOST_KERNELS:
            return True
    if not _overlaps(across):
        return False
    # Registers share a short row's columns as well, and a pixel's few taps in each slab.
    if packing.group == 1 and not is_long(across) and across.size <= 4 * packing.lanes:
        return height.kernel > _ROWS_IN_REGISTERS + 2
    is_one_vector = problem.channels == packing.lanes
    return (height.kernel if is_one_vector else _rows_read(problem, 1)) > _ROWS_IN_REGISTERS


def _kept_taps(problem: Problem, packing: Packing) -> int:
    """Chunks of several wide pixels hop through memory, and single ones read each row in order.

    That repays keeping a few columns in scratch, unless many outputs share them in registers.
    """
    (_, height, across), state_bytes = problem.axes, reduction_for(problem).state_bytes
    taps = across.kernel - across.stride
    if not (_shares_inputs(across) and across.dilation == 1 and height.kernel > 1):
        return 0
    is_light = taps <= _MOST_KEPT_TAPS and taps * problem.channels * state_bytes <= _KEPT_BYTES
    is_wide = problem.pixel_bytes >= _LARGE_PIXEL and not problem.has_workspace
    hops = problem.channels >= 2 * packing.lanes and problem.pixel_bytes > CACHE_LINE
    repays = hops and (is_wide or across.stride > 1)
    return taps if is_light and repays else 0


def _pixel_by_pixel(problem: Problem, packing: Packing) -> tuple[TileRows, RowChunks, None]:
    tallest = 4 if _overlaps(problem.axes[1]) else 2
    rows = _tile_rows(problem, tallest) if _can_unroll(problem) else _ONE_LOOPED_ROW
    segment = _SEGMENT_ELEMENTS // (problem.channels * problem.axes[2].stride)
    return rows, _row_chunks(problem, packing, 1, max(segment, _STAGED_PIXELS)), None


def _in_registers(problem: Problem, packing: Packing) -> tuple[TileRows, RowChunks, None]:
    across = problem.axes[2]
    # Large pixels fall into few of the cache's sets, where many rows would evict one another.
    tallest = 4 if packing.spans_pixels or CACHE_LINE < problem.pixel_bytes <= _SMALL_PIXEL else 2
    tallest = tallest if _overlaps(problem.axes[1]) else 1
    rows = _tile_rows(problem, tallest) if _can_unroll(problem) else _ONE_LOOPED_ROW
    segment = _SEGMENT_ELEMENTS // (problem.channels * across.stride)
    if across.adaptive:
        return rows, RowChunks.unrolled(across.out), None
    if packing.spans_pixels:
        return rows, _row_in_registers(problem, packing, rows, segment), None
    # Each pixel of a chunk is a stream through memory, and many of them evict one another.
    size = 4 if _shares_inputs(across) else 1
    if problem.pixel_bytes <= CACHE_LINE:
        size = 8 if _shares_inputs(across) or problem.axes[0].kernel == 1 else 4
    return rows, _row_chunks(problem, packing, size, segment), None


def _staged(problem: Problem, packing: Packing) -> tuple[TileRows, RowChunks, Stage]:
    across, channels, period = problem.axes[2], problem.channels, packing.period
    # Rows of many channels lie far apart, often in the same cache sets, so fewer go in a tile.
    fewest = 2 if problem.has_workspace else 4
    tallest = 10 if channels == packing.group else min(max(problem.axes[1].kernel - 1, fewest), 10)
    rows = _tile_rows(problem, tallest if _overlaps(problem.axes[1]) else 1)
    columns = _STAGE_BYTES // (rows.height * reduction_for(problem).state_bytes)
    if packing.spans_pixels:
        segment = columns // (4 * channels * across.stride)
        row = _row_in_registers(problem, packing, _ONE_LOOPED_ROW, segment)
        row = _with_open_end(problem, row) if _pads_its_stage(problem, packing) else row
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


def _reads_in_order(problem: Problem) -> bool:
    """Whether src is read so nearly in order that the hardware fetches ahead as well as we can."""
    depth, height, across = problem.axes
    is_short = not is_long(across) and across.size * problem.pixel_bytes <= _SHORT_ROW
    return depth.kernel == 1 and (height.kernel == 1 or (is_short and not _overlaps(height)))


def _with_open_end(problem: Problem, row: RowChunks) -> RowChunks:
    """The row with a tail whose only task is to count the taps of windows that may be cut short."""
    across = problem.axes[2]
    margin = 0 if problem.alg.is_extremum else ceil_div(most_overhang(across), across.stride)
    tail = round_up(margin, row.step)
    return replace(row, model=row.head + row.size + tail, tail=tail, margin=margin)


def _shares_inputs(axis: Axis) -> bool:
    return not axis.adaptive and axis.extent > axis.stride


def _overlaps(axis: Axis) -> bool:
    return not axis.adaptive and axis.kernel >= 2 * axis.stride and axis.dilation == 1


def _rows_read(problem: Problem, tile_rows: int) -> int:
    depth, height, _ = problem.axes
    return depth.kernel * ((tile_rows - 1) * height.stride + height.kernel)


def _row_span(problem: Problem) -> tuple[int, int]:
    """The offset of a row of src's lowest element, and the elements from there past its highest."""
    strides, width = problem.src.strides, problem.axes[2].size
    reaches = (width - 1) * strides[WIDTH], (problem.channels - 1) * strides[CHANNELS]
    return sum(min(reach, 0) for reach in reaches), sum(map(abs, reaches)) + 1


def _can_unroll(problem: Problem) -> bool:
    (depth, height, across), reduction = problem.axes, reduction_for(problem)
    # A row of zeros has src's strides, and so is as long as a plane if src lies transposed.
    is_compact = _row_span(problem)[1] <= _SPARSEST_ROW * across.size * problem.channels
    has_stand_in = reduction.idempotent or (reduction.zero_is_neutral and is_compact)
    if depth.adaptive or height.adaptive or _rows_read(problem, 1) > _MOST_UNROLLED_ROWS:
        return False
    return has_stand_in or not (depth.is_clipped or height.is_clipped)


def _tile_rows(problem: Problem, most: int) -> TileRows:
    """The tile height that does least work, given that the last tile overlaps its neighbour."""
    height = problem.axes[1]
    most = most if _shares_inputs(height) and height.dilation == 1 else 1
    heights = range(1, min(most, height.out) + 1)
    allowed = [n for n in heights if _rows_read(problem, n) <= _MOST_UNROLLED_ROWS]
    if is_long(height):
        return TileRows(allowed[-1])
    best = min(allowed, key=lambda n: ceil_div(height.out, n) * (_rows_read(problem, n) + n))
    return TileRows(best)


def _chunk_vectors(problem: Problem, packing: Packing, pixels: int) -> tuple[int, int, int]:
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


def _operations(problem: Problem, packing: Packing, rows: TileRows, pixels: int) -> int:
    """Roughly how much code a chunk of a tile takes."""
    loaded, stored, along = _chunk_vectors(problem, packing, pixels)
    load = 2 * packing.lanes if is_scattered(problem) else 2
    column = (_rows_read(problem, rows.height) if rows.are_unrolled else 1) * load + rows.height
    along += output.post_op_operations(problem)
    return (loaded * column + stored * rows.height * along) * len(reduction_for(problem).types)


def _row_chunks(
    problem: Problem, packing: Packing, size: int, segment_pixels: int, in_steps: bool = False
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
    problem: Problem, packing: Packing, rows: TileRows, segment: int
) -> RowChunks:
    """A whole row if its code is short, and else chunks that are."""
    across, period = problem.axes[2], packing.period
    if not is_long(across) and _operations(problem, packing, rows, across.out) <= _ROW_OPERATIONS:
        return RowChunks.unrolled(across.out)
    one, two = (_operations(problem, packing, rows, n * period) for n in (1, 2))
    size = period * max(1, min(_CHUNK_OPERATIONS // max(1, two - one), 8))
    if rows.are_unrolled and is_long(across) and _shares_inputs(across) and across.dilation == 1:
        # Each chunk hands its last columns to the next, so short ones redo nothing.
        row = _row_chunks(problem, packing, min(size, 2 * period), segment, in_steps=True)
        return replace(row, only_steps=False)
    if is_long(across) and not _goes_in_whole_chunks(across, size):
        size = min(size, period * (4 if _shares_inputs(across) else 2))
    return _row_chunks(problem, packing, size, segment)


def _goes_in_whole_chunks(across: Axis, size: int) -> bool:
    """Whether the last chunk backs up: at stride 1, single vectors would share nothing."""
    return across.stride == 1 and across.out >= _FEWEST_WHOLE_CHUNKS * size
