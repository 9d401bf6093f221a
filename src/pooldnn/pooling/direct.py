"""Any window, one output pixel at a time, reading its rows as streams through memory.

It is the quick way for global and other large windows that do not overlap. With few channels a
vector holds several of a window's pixels. The sum of a row of ten, in four lanes:

     1  2  3  4
     5  6  7  8     a run: up to eight vectors, of which the last may be masked
     9 10  .  .
    15 18 10 12     the running total, which takes in each run of each row
    25 30  →  55    folded in halves, once for the window
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pooldnn.codegen.caches import CACHE_LINE
from pooldnn.codegen.values import Int, Value
from pooldnn.codegen.vectors import ceil_power_of_two, floor_power_of_two
from pooldnn.kernel.plan import KernelBuilder
from pooldnn.kernel.reducer import State, Total
from pooldnn.kernel.split import Split
from pooldnn.kernel.view import Place
from pooldnn.pooling import output
from pooldnn.pooling.packing import LanePacking, Lanes, VectorPlace, per_lane
from pooldnn.pooling.plan import PackedPlan
from pooldnn.pooling.problem import Plane, Problem
from pooldnn.pooling.reduction import Reduction, reduction_for
from pooldnn.pooling.windows import clip, is_long, most_taps, real_rows, usual_taps

_VECTORS_A_STEP = 8  # of the window, added together before they meet the running total
_STREAM_BYTES = 4096  # shorter streams end before the hardware has caught on
_TOTALS_IN_REGISTERS = 4
_SLICE_BYTES = 8192  # of one pixel's channels in a work item

Vectors = Sequence[tuple[Int, int]]  # of a run: each one's first tap from the run's, and its taps


@dataclass(frozen=True)
class Direct(PackedPlan):
    name = "direct"

    slices: Split  # of the channels

    def emit(self, b: KernelBuilder) -> None:
        axes, reduction = self.problem.axes, reduction_for(self.problem)
        with self.planes(b) as (plane, (*pixel, part)):
            for _ in reduction.attempts(b, self.packing.shape):
                window = _Window(self, plane, reduction, part)
                spans = depth, height, across = [clip(b, axes[i], pixel[i]) for i in range(3)]
                with real_rows(b, axes, depth, height) as (d, h, offset):
                    for tap, vectors in window.runs(across.real):
                        w, number = across.first + tap * axes[2].dilation, across.first_tap + tap
                        for total, channel in window.totals():
                            run = window.reduce((channel, d, h, w), vectors, offset + number)
                            total.state = reduction.combine(b, total.state, run)
                for total, channel in window.totals():
                    place = VectorPlace(plane, (channel, *pixel), window.lanes(1))
                    output.write(reduction, window.fold(total.state), place, spans)

    @classmethod
    def fitted(cls, problem: Problem) -> Direct:
        size = reduction_for(problem).element_bytes
        packing = LanePacking.of(problem, size, most_taps(problem.axes[2]))
        return cls(problem, packing, Split(problem.channels, _SLICE_BYTES // size, long_last=True))

    @property
    def busy_cycles(self) -> float:
        problem, (depth, height, across) = self.problem, self.problem.axes
        rows, each = usual_taps(depth, height), self.pixels_a_vector
        vectors = math.ceil(usual_taps(across) / each)
        runs = vectors / _VECTORS_A_STEP
        # A row whose length varies ends in a run for each binary digit of it.
        digits = min(most_taps(across), across.kernel, _VECTORS_A_STEP * each).bit_length()
        runs = runs + digits / 2 if across.is_clipped else math.ceil(runs)
        loading, joining, folding = 0.75 * vectors, 2.5 * runs, 1.25 * math.log2(each)
        spilling = 0.5 * (rows * runs + 1) if self.scratch_bytes else 0
        steps = rows * (loading + joining) + spilling + folding
        writing, finding_rows, finding_window = 2.5 * output.cycles(problem), 3 * rows, 2
        group = steps * reduction_for(problem).step_cycles + writing
        return problem.outputs * (self.channel_groups * group + finding_rows + finding_window)

    @property
    def grid(self) -> list[int]:
        return [*(axis.out for axis in self.problem.axes), self.slices.count]

    @property
    def pixels_a_vector(self) -> int:
        return self.packing.lanes // ceil_power_of_two(self.packing.group)

    @property
    def scratch_bytes(self) -> int:
        """The room for the running totals, unless registers hold them."""
        if self.channel_groups <= _TOTALS_IN_REGISTERS:
            return 0
        channels = min(self.problem.channels, 2 * self.slices.size) + self.packing.lanes
        return channels * reduction_for(self.problem).state_bytes


@dataclass
class _StoredTotal:
    """A `Total` in scratch."""

    b: KernelBuilder
    parts: list[tuple[Value, Value]]  # an address, and a vector of the type that lies there

    @property
    def state(self) -> State:
        return tuple(self.b.reload(address, like.type) for address, like in self.parts)

    @state.setter
    def state(self, state: State) -> None:
        for (address, _), part in zip(self.parts, state, strict=True):
            self.b.store(address, part)


class _Window:
    """One window's running totals, for a slice of the channels. They start at the identity."""

    def __init__(self, plan: Direct, plane: Plane, reduction: Reduction, part: Int) -> None:
        self.b, self.plan, self.plane, self.reduction = plane.b, plan, plane, reduction
        self.packing, self.across = plan.packing, plan.problem.axes[2]
        self.channels = plan.slices.bounds(self.b, part)
        self.identity = reduction.identity(self.b, self.packing.shape)
        in_registers = 0 if plan.scratch_bytes else plan.channel_groups
        self.registers = [Total(self.b, self.identity) for _ in range(in_registers)]
        for total, _ in self.totals():
            total.state = self.identity

    def totals(self) -> Iterator[tuple[Total | _StoredTotal, Int]]:
        """Each vector of channels: its running total, and its first channel."""
        b, (first, stop), group = self.b, self.channels, self.packing.group
        last = self.plan.problem.channels - group
        if self.registers:
            yield from ((total, min(i * group, last)) for i, total in enumerate(self.registers))
            return
        part_bytes = self.plan.scratch_bytes // len(self.identity)
        with b.loop(0, stop - first, group) as slot:
            parts = [
                (b.scratch.at(index * part_bytes).at(slot, part.type.element), part)
                for index, part in enumerate(self.identity)
            ]
            channel = b.min(first + slot, last) if last % group else first + slot
            yield _StoredTotal(b, parts), channel

    def runs(self, count: Int) -> Iterator[tuple[Int, Vectors]]:
        """Cut a window's row into runs of known length: the first tap, and the vectors."""
        b, each = self.b, self.plan.pixels_a_vector
        size = min(_VECTORS_A_STEP * each, most_taps(self.across))
        if not isinstance(count, int):
            size = floor_power_of_two(size)
        elif count and each == 1:
            size = Split.evenly(count, size).size  # 49 taps are 7 passes of 7

        def adjacent(taps: int) -> Vectors:
            return [(first, min(each, taps - first)) for first in range(0, taps, each)]

        done, part = count - count % size, count // size * each
        in_streams = size % each == 0 and self._reads_in_streams(part)
        if in_streams is False:
            with b.loop(0, done, size) as tap:
                yield tap, adjacent(size)
        else:
            stop, pitch = part, part
            step: Int = each
            if in_streams is not True:
                pairs = (part, done), (each, size), (part, each)
                stop, step, pitch = (b.select(in_streams, *pair) for pair in pairs)
            with b.loop(0, stop, step) as tap:
                yield tap, [(i * pitch if i else 0, each) for i in range(size // each)]
        if not isinstance(count, int):
            while size := size // 2:
                with b.when((count & size).ne(0)):
                    yield count & -2 * size, adjacent(size)
        elif done != count:
            yield done, adjacent(count % size)

    def _reads_in_streams(self, pixels: Int) -> Value | bool:
        """Whether a run takes its vectors from parts of the row this long, each read in order.

        The hardware's prefetcher loses track of hops between neighbouring pixels, and fetches
        more at a time for several long streams than for one.
        """
        pixel_bytes = self.plan.problem.pixel_bytes
        if not (isinstance(pixels, int) or (is_long(self.across) and self.across.adaptive)):
            return False
        return pixel_bytes > CACHE_LINE or pixels * pixel_bytes >= _STREAM_BYTES

    def lanes(self, taps: int) -> Lanes:
        step, channels = self.across.dilation, range(self.packing.group)
        used: Lanes = [(tap * step, channel) for tap in range(taps) for channel in channels]
        return [*used, *[None] * (self.packing.lanes - len(used))]

    def reduce(self, at: Place, vectors: Vectors, offset: Int) -> State:
        """Reduce a run, whose first tap is `offset` into the window."""
        b, reduction, gap = self.b, self.reduction, self.across.dilation
        src = self.plane.src.shifted(*at)
        places = (
            VectorPlace(self.plane, (0, 0, 0, first * gap), self.lanes(taps))
            for first, taps in vectors
        )
        states = reduction.lift(b, [place.load(src) for place in places])
        for i, (first, taps) in enumerate(vectors if self.plane.workspace else ()):
            numbers = per_lane(b, self.lanes(taps), lambda pixel: pixel // gap)
            state = reduction.at_offset(b, states[i], offset + first)
            states[i] = reduction.at_offset(b, state, numbers)
        reduction.settle(b)
        if (taps := vectors[-1][1]) < self.plan.pixels_a_vector:
            kept = [lane is not None for lane in self.lanes(taps)]
            parts = zip(states[-1], reduction.identities, strict=True)
            states[-1] = tuple(b.keep(part, kept, filler) for part, filler in parts)
        return reduction.merge(b, states, ordered=True)

    def fold(self, state: State) -> State:
        """Combine a vector's pixels into its first."""
        pixels = self.plan.pixels_a_vector
        while pixels := pixels // 2:
            half = pixels * self.packing.group
            picks = [*range(half, 2 * half), *[None] * (self.packing.lanes - half)]
            upper = tuple(self.b.shuffle(part, None, picks) for part in state)
            state = self.reduction.combine(self.b, state, upper)
        return state
