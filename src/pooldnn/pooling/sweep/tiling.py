"""A sweep's plan: its tiles, its work items and scratch, and what it costs."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto
from typing import Self

from pooldnn.codegen.caches import CACHE_LINE, spread
from pooldnn.core.symbols import greatest
from pooldnn.core.window import Axis, ceil_div, round_up
from pooldnn.kernel.plan import Refusal
from pooldnn.kernel.sizes import RunTime
from pooldnn.kernel.split import Split
from pooldnn.pooling import output
from pooldnn.pooling.chunks import RowChunks
from pooldnn.pooling.packing import LanePacking
from pooldnn.pooling.plan import PackedPlan
from pooldnn.pooling.problem import Problem
from pooldnn.pooling.reduction import reduction_for
from pooldnn.pooling.sweep import sizing
from pooldnn.pooling.sweep.sizing import ONE_LOOPED_ROW, SMALL_PIXEL, Stage, TileRows
from pooldnn.pooling.windows import is_long, overhang, usual_taps

_WIDEST_KERNEL, _MOST_OPERATIONS = 64, 2500  # these bound the time to compile
_ITEM_BYTES = 32768  # of src, in an item's band
_CACHE_WAYS = 12  # more rows than this, read side by side, evict one another
_SHORT_ROW = 8 * CACHE_LINE  # bytes that the hardware fetches ahead


class Prefetch(Enum):
    NEVER = auto()
    FAR = auto()  # only in a problem too large for the caches
    ALWAYS = auto()


@dataclass(frozen=True)
class TiledPlan(PackedPlan):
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
        widest = LanePacking.of(problem, size, greatest(across.size, across.out))
        kept = sizing.taps_to_keep(problem, widest)
        tiled = sizing.staged if sizing.is_worth_staging(problem, widest) else sizing.in_registers
        tiled = sizing.pixel_by_pixel if kept else tiled
        for packing in widest.and_narrower():
            rows, row, stage = tiled(problem, packing)
            if row.fits:
                break
        else:
            return "Its rows have too few windows clear of the padding."
        emitted_rows = ONE_LOOPED_ROW if stage else rows
        if sizing.operations(problem, packing, emitted_rows, row.emitted_pixels) > _MOST_OPERATIONS:
            return "Its code would take too long to compile."
        is_open = stage and sizing.can_pad_stage(problem, packing)
        model = _endless_model(across, row, packing) if is_open else _model(across, row)
        return cls(problem, packing, rows, row, stage, model, _zeros(problem, rows), kept)

    @property
    def busy_cycles(self) -> float:
        problem, (depth, height, across) = self.problem, self.problem.axes
        pixels = across.out if self.stage else min(self.row.size, across.out)
        loaded, stored, along = sizing.chunk_vectors(problem, self.packing, pixels)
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
        rows = sizing.rows_read(self.problem, self.height)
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
            shares_slabs = sizing.shares_inputs(self.problem.axes[0])
            is_dear = self.problem.pixel_bytes >= CACHE_LINE and not shares_slabs
            return Prefetch.FAR if is_dear or _reads_in_order(self.problem) else Prefetch.ALWAYS
        if self.kept_taps or sizing.overlaps(self.problem.axes[2]):
            return Prefetch.FAR
        # One pixel at a time, the hardware follows short hops better than we do.
        hops_far = self.problem.pixel_bytes > SMALL_PIXEL
        return Prefetch.ALWAYS if hops_far or sizing.shares_inputs(self.across) else Prefetch.NEVER

    @property
    def keeps_columns(self) -> bool:
        """Whether one chunk of the loop leaves its last columns in registers for the next."""
        is_looped = self.row.step and not self.row.only_steps and self.across.dilation == 1
        in_registers = self.rows.are_unrolled and not self.stage
        return bool(in_registers and is_looped and self.packing.spans_pixels)

    @property
    def pads_its_stage(self) -> bool:
        return bool(self.stage) and sizing.can_pad_stage(self.problem, self.packing)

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


def _endless_model(across: Axis, row: RowChunks, packing: LanePacking) -> Axis:
    size = across.start(row.model) + across.extent + packing.period
    return Axis(size, row.model, across.kernel, across.stride, across.dilation, across.before)


def _zeros(problem: Problem, rows: TileRows) -> tuple[int, int] | None:
    is_padded = rows.are_unrolled and any(axis.is_clipped for axis in problem.axes[:2])
    if not is_padded or reduction_for(problem).idempotent:
        return None
    start, length = sizing.row_span(problem)
    return RunTime(start) or 0, RunTime(length)


def _reads_in_order(problem: Problem) -> bool:
    """Whether src is read so nearly in order that the hardware fetches ahead as well as we can."""
    depth, height, across = problem.axes
    is_short = not is_long(across) and across.size * problem.pixel_bytes <= _SHORT_ROW
    return depth.kernel == 1 and (height.kernel == 1 or (is_short and not sizing.overlaps(height)))
