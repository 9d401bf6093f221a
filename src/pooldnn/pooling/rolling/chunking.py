"""How a rolling window is cut into chunks, what scratch holds, and what that costs."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Self

from pooldnn.codegen.caches import CACHE_LINE, spread
from pooldnn.codegen.vectors import floor_power_of_two
from pooldnn.core.window import ceil_div, round_up
from pooldnn.kernel.plan import Refusal
from pooldnn.kernel.split import Split
from pooldnn.kernel.view import CHANNELS, WIDTH
from pooldnn.pooling import output
from pooldnn.pooling.packing import LanePacking
from pooldnn.pooling.plan import PackedPlan
from pooldnn.pooling.problem import Problem
from pooldnn.pooling.reduction import reduction_for

_MOST_STRETCHES = 8  # a larger square takes more shuffles, and more registers than there are
_LIGHT_VECTOR_BYTES = 32
_FEWEST_COLUMNS = 4
_VECTORS_A_STEP = 8  # over all parts of the states
_PREFIX_BYTES = 16 * 1024  # they stay in the first-level cache
_ROUND_STEPS, _STEPS_A_TOTAL = 4, 0.5  # what it costs to start a round, and to add a chunk's total
_LOAD_CYCLES = 0.5
_WINDOWS_AN_ITEM, _CHUNKS_AN_ITEM = 8, 256  # an item first reads one window, to no output


@dataclass(frozen=True)
class Chunking(PackedPlan):
    """The sizes of a rolling kernel, in the words that `tracks` draws.

    Scratch holds a round's prefixes, an item's totals, and a series' copies of src and dst.
    """

    vectors: int  # of a table's columns, walked side by side
    chunk: int
    slices: Split  # of the channels
    segments: Split  # of the outputs

    @classmethod
    def fitted(cls, problem: Problem) -> Self | Refusal:
        *outer, axis = problem.axes
        slides = axis.stride == axis.dilation == 1 < axis.kernel and not axis.adaptive
        if not slides or any(each.kernel > 1 or each.is_clipped for each in outer):
            return "It takes a window at every step of the last axis alone."
        if len(problem.views) > 2:
            return "It keeps no index, and reads no operand."
        if axis.kernel > 8 * axis.size + 256:
            return "Its windows would be mostly padding."
        packing, vectors = _lanes(problem)
        if axis.kernel <= packing.period:
            return f"On a series it takes windows above {packing.period}."
        chunk = _chunk(problem, packing, vectors)
        outputs = max(_WINDOWS_AN_ITEM * axis.kernel, _CHUNKS_AN_ITEM * chunk)
        slices = Split(problem.channels, vectors * packing.group, long_last=True)
        segments = Split(axis.out, round_up(outputs, chunk * packing.period), long_last=True)
        return cls(problem, packing, vectors, chunk, slices, segments)

    @property
    def is_series(self) -> bool:
        return self.packing.spans_pixels

    @property
    def block(self) -> int:
        """The chunks of a round, and the steps that are read and written together."""
        return self.packing.period

    @property
    def round_outputs(self) -> int:
        return self.block * self.chunk

    @property
    def whole_chunks(self) -> int:
        """How many chunks lie between a chunk's suffixes and its prefixes."""
        return (self.problem.axes[2].kernel - 1) // self.chunk - 1

    @property
    def rest(self) -> int:
        """The taps that fill no chunk, and that every suffix takes along."""
        return (self.problem.axes[2].kernel - 1) % self.chunk

    @property
    def busy_cycles(self) -> float:
        problem, (depth, height, axis) = self.problem, self.problem.axes
        combine = _LOAD_CYCLES + reduction_for(problem).step_cycles
        is_dense = problem.src.strides[WIDTH if self.is_series else CHANNELS] in (0, 1)
        transposing = math.log2(self.block) / 2
        copying = 0 if is_dense else 1.5 * self.packing.lanes
        read = combine + transposing + copying
        scanning = (2 * self.chunk + self.rest + _ROUND_STEPS) * read  # prefixes and suffixes
        writing = self.chunk * (read + output.cycles(problem))
        one_round = scanning + self.whole_chunks * combine + writing
        first_windows = self.segments.count * round_up(self.whole_chunks, self.block) * self.chunk
        track = ceil_div(axis.out, self.round_outputs) * one_round
        track += first_windows * read / self.block
        return depth.out * height.out * self.channel_groups * track

    @property
    def grid(self) -> list[int]:
        depth, height, _ = self.problem.axes
        return [depth.out, height.out, self.slices.count, self.segments.count]

    @property
    def parts(self) -> int:
        """How many vectors hold the states of one step."""
        return self.vectors * len(reduction_for(self.problem).types)

    @property
    def vector_bytes(self) -> int:
        return self.packing.lanes * reduction_for(self.problem).element_bytes

    @property
    def prefixes_bytes(self) -> int:
        return round_up(self.chunk * self.parts * self.vector_bytes, CACHE_LINE)

    @property
    def totals_bytes(self) -> int:
        """The room for one part of an item's totals. The last item may be twice as long."""
        chunks = 2 * self.segments.size // self.chunk + self.whole_chunks + self.block
        return spread(chunks * self.vector_bytes // self.block)

    @property
    def states_bytes(self) -> int:
        return self.prefixes_bytes + self.parts * self.totals_bytes

    @property
    def copy_bytes(self) -> int:
        """The room for a round of src with its rest, or of dst."""
        size = max(view.dtype.size for view in self.problem.views)
        return spread((self.round_outputs + round_up(self.rest, self.block)) * size)

    @property
    def scratch_bytes(self) -> int:
        return self.states_bytes + 2 * self.copy_bytes * self.is_series


def _lanes(problem: Problem) -> tuple[LanePacking, int]:
    """What the lanes of a vector stand for, and how many vectors go side by side."""
    reduction = reduction_for(problem)
    lanes = min(problem.isa.vector_bytes // reduction.element_bytes, _MOST_STRETCHES)
    if reduction.step_cycles < 2:  # the shuffles of a wider square would dominate
        lanes = min(lanes, _LIGHT_VECTOR_BYTES // reduction.element_bytes)
    if problem.channels < min(_FEWEST_COLUMNS, lanes) and problem.ragged_channels is None:
        return LanePacking(lanes, 1), 1
    packing = LanePacking.within_a_pixel(problem, reduction.element_bytes)
    most = _VECTORS_A_STEP // max(2, len(reduction.types))
    return packing, min(problem.channels // packing.group, most)


def _chunk(problem: Problem, packing: LanePacking, vectors: int) -> int:
    """The length that wastes fewest steps."""
    axis, block = problem.axes[2], packing.period
    taps, step_bytes = axis.kernel - 1, vectors * packing.lanes * reduction_for(problem).state_bytes
    longest = min(taps, max(min(_PREFIX_BYTES // step_bytes, 256), 2 * math.isqrt(taps)))
    if block > 1:  # a short series must still fill its lanes
        longest = min(longest, floor_power_of_two(ceil_div(axis.out, block)))
    lengths = range(block, max(longest, block) + 1, block)
    return min(lengths, key=lambda n: (taps % n + taps // n * _STEPS_A_TOTAL + _ROUND_STEPS) / n)
