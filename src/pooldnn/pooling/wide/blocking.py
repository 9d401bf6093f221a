"""How wide windows' outputs are cut into blocks, what scratch holds, and what that costs."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Self

from pooldnn.codegen.caches import CACHE_LINE, spread
from pooldnn.core.window import Axis, ceil_div, round_up
from pooldnn.kernel.plan import Refusal
from pooldnn.kernel.running.along import Ladder
from pooldnn.kernel.running.down import slots_for
from pooldnn.kernel.split import Split
from pooldnn.pooling import output
from pooldnn.pooling.packing import LanePacking
from pooldnn.pooling.plan import PackedPlan
from pooldnn.pooling.problem import Problem
from pooldnn.pooling.reduction import reduction_for
from pooldnn.pooling.windows import is_long, most_windows, usual_taps

UNROLL = 4  # vectors of a row of src

_LINE_BYTES = 8192  # a few lines stay in the first-level cache
_SUFFIX_BYTES = 320 * 1024  # and a block's suffixes in the second
_SLABS_BYTES = 2 * 2**20
_FEWEST_SLABS = 7  # sharing costs a second pass over each slab, which fewer do not repay
_WIDEST_STRIDE = 32
_FEW_TERMS = 4  # more cost as much as another rung
# Cycles, where a combination takes half of one: for a vector of src or of a rung, and for a line.
_ADDING, _CLIMBING, _STARTING_A_ROW, _STARTING_A_LINE = 0.75, 4, 10, 12


def _sharing(axis: Axis) -> int:
    """How many outputs have one input in common."""
    return 1 if axis.dilation > 1 else most_windows(axis)


@dataclass(frozen=True)
class Blocking(PackedPlan):
    """Scratch holds lines: the slots of the running windows, then the rungs of the ladder.

    Blocks of several slabs have slots for pooled slabs after those, but for the empty one.
    All this is there once for each part of a state.
    """

    slabs: int
    rows: int
    columns: Split  # of an output row

    @classmethod
    def fitted(cls, problem: Problem) -> Self | Refusal:
        reduction, (depth, height, across) = reduction_for(problem), problem.axes
        if problem.has_workspace:
            return "It keeps no index."
        if any(axis.adaptive for axis in problem.axes):
            return "It takes no adaptive windows of uneven size."
        if across.extent + across.before > 8 * across.size + 256:
            return "Its lines would be mostly padding."
        if across.stride > _WIDEST_STRIDE:
            return f"It takes strides up to {_WIDEST_STRIDE} along a row."
        packings = LanePacking.of(problem, reduction.element_bytes, problem.isa.vector_bytes)
        packing = next(
            each
            for each in packings.and_narrower()
            if each.period <= across.out or not is_long(across)
        )
        rows, pixel_bytes = _sharing(height), packing.group * reduction.state_bytes
        line = min(_LINE_BYTES, _SUFFIX_BYTES // rows) // pixel_bytes
        most = max(line - across.extent, 2 * across.extent, 1) // across.stride + 1
        if is_long(across):  # the last block is the longest, so its last vector can back up
            pixels = round_up(most, packing.period)
            columns = Split(across.out, pixels, long_last=True)
        else:
            pixels = round_up(Split.evenly(across.out, most).size, packing.period)
            columns = Split(across.out, pixels)
        slabs = min(_sharing(depth), _SLABS_BYTES // (rows * pixels * pixel_bytes))
        return cls(problem, packing, slabs if slabs >= _FEWEST_SLABS else 1, rows, columns)

    @property
    def busy_cycles(self) -> float:
        (depth, height, across), packing = self.problem.axes, self.packing
        pixels = ceil_div(across.out, self.columns.count)
        line, written = (len(packing.vectors(range(n))) for n in (self.line_pixels(pixels), pixels))
        slabs = min(usual_taps(depth) + 2 * (self.slabs - 1) * depth.stride, 2 * depth.size)
        rows = min(usual_taps(height) + (self.rows - 1) * height.stride, height.size)
        real = min(line, len(packing.vectors(range(across.size))))
        straddling = packing.spans_pixels  # a rung's loads then cross cache lines
        rungs = len(self.ladder.spans) + (len(self.ladder.terms) > _FEW_TERMS)
        climbing = line * rungs * (_CLIMBING + straddling)
        writing = written * (2 * across.stride + output.cycles(self.problem))
        down = slabs * rows * (_ADDING * real + _STARTING_A_ROW)
        block = down + (2 * self.slabs - 1) * self.rows * (climbing + writing + _STARTING_A_LINE)
        blocks = math.prod(self.grid) * height.out / round_up(height.out, self.rows)
        return blocks * self.channel_groups * block * 2 * reduction_for(self.problem).step_cycles

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.slabs, self.rows, self.columns.size

    @property
    def grid(self) -> list[int]:
        depth, height, _ = self.problem.axes
        return [
            ceil_div(depth.out, self.slabs),
            ceil_div(height.out, self.rows),
            self.columns.count,
        ]

    @property
    def pixels(self) -> int:
        """The outputs along a row of the widest block."""
        columns = self.columns
        return round_up(columns.last, self.packing.period) if columns.long_last else columns.size

    @property
    def lead(self) -> int:
        """Pixels that a line starts before its block: the padding, rounded up to whole vectors."""
        return round_up(self.problem.axes[2].before, self.packing.period)

    def line_pixels(self, outputs: int) -> int:
        across = self.problem.axes[2]
        reach: int = self.lead + across.start(outputs - 1) + across.extent
        return round_up(reach, self.packing.period)

    @property
    def line_bytes(self) -> int:
        """The pitch of the lines, with room for the ladder and a vector to run over."""
        real = self.line_pixels(self.pixels) * self.packing.group
        elements = real + self.ladder.overrun + 2 * self.packing.lanes
        return spread(elements * reduction_for(self.problem).element_bytes)

    @property
    def ladder(self) -> Ladder:
        across, packing = self.problem.axes[2], self.packing
        step = across.dilation * packing.group
        return Ladder.of(reduction_for(self.problem), across.kernel, step, packing.lanes)

    @property
    def lines_bytes(self) -> int:
        return (slots_for(self.rows) + len(self.ladder.spans)) * self.line_bytes

    @property
    def pooled_row_bytes(self) -> int:
        return self.pixels * self.packing.group * reduction_for(self.problem).element_bytes

    @property
    def part_bytes(self) -> int:
        kept = slots_for(self.slabs) - 1 if self.slabs > 1 else 0
        return round_up(self.lines_bytes + kept * self.rows * self.pooled_row_bytes, CACHE_LINE)

    @property
    def scratch_bytes(self) -> int:
        return len(reduction_for(self.problem).types) * self.part_bytes
