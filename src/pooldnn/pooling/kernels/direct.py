"""Any window, one output pixel at a time, reading its rows as streams through memory.

It is the quick way for global and other large windows that do not overlap, and the way that is
left when no other fits. With few channels a vector holds several of a window's pixels.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pooldnn.codegen.builder import Var
from pooldnn.codegen.caches import CACHE_LINE
from pooldnn.codegen.values import Int, Value
from pooldnn.codegen.vectors import ceil_power_of_two, floor_power_of_two
from pooldnn.core.window import ceil_div
from pooldnn.kernel.plan import KernelBuilder, Plan, Refusal
from pooldnn.kernel.split import Split
from pooldnn.pooling.kernels import output
from pooldnn.pooling.kernels.geometry import clip, real_rows
from pooldnn.pooling.kernels.problem import Plane, Problem, most_taps
from pooldnn.pooling.kernels.reduction import Reduction, State, reduction_for
from pooldnn.pooling.kernels.site import Lanes, Packing, Site, per_lane

_VECTORS_A_STEP = 8  # of the window, added together before they meet the running total
_STREAM_BYTES = 4096  # shorter streams end before the hardware has caught on
_TOTALS_IN_REGISTERS = 4
_SLICE_BYTES = 8192  # of one pixel's channels in a work item


@dataclass(frozen=True)
class Direct(Plan):
    name = "direct"

    problem: Problem
    packing: Packing
    slices: Split

    @classmethod
    def of(cls, problem: Problem) -> Direct | Refusal:
        if problem.backward:
            return "It runs forward only."
        if problem.isa.scalable:
            return "It needs fixed vectors."
        isa = problem.isa
        size = reduction_for(problem).element_bytes
        packing = Packing.of(problem, isa, size, most_taps(problem.axes[2]))
        return cls(problem, packing, Split(problem.inner, _SLICE_BYTES // size, long_last=True))

    @property
    def cycles(self) -> float:
        return self.problem.memory_cycles * (1.001)

    @property
    def grid(self) -> list[int]:
        return [*(axis.out for axis in self.problem.axes), self.slices.count]

    @property
    def in_registers(self) -> bool:
        return self.problem.inner <= _TOTALS_IN_REGISTERS * self.packing.group

    @property
    def scratch_bytes(self) -> int:
        if self.in_registers:
            return 0
        reduction = reduction_for(self.problem)
        channels = min(self.problem.inner, 2 * self.slices.size) + self.packing.lanes
        return channels * reduction.element_bytes * len(reduction.types)

    def emit(self, b: KernelBuilder) -> None:
        with self.work_items(b) as work:
            plane, (od, oh, ow, part) = Plane.of(self.problem, work), work.coordinates

            def pixel(reduction: Reduction, is_redo: bool) -> None:
                _Pixel(b, self, reduction, plane, (od, oh, ow), part).emit()

            reduction_for(self.problem).guard(b, self.packing.shape, pixel)


class _Pixel:
    def __init__(
        self, b: KernelBuilder, plan: Direct, reduction: Reduction, plane: Plane,
        position: tuple[Int, Int, Int], part: Int,
    ) -> None:  # fmt: skip
        self.b, self.plan, self.reduction, self.plane = b, plan, reduction, plane
        self.problem, self.packing, self.position = plan.problem, plan.packing, position
        self.channels = plan.slices.bounds(b, part)
        self.identity = reduction.identity(b, self.packing.shape)
        self.pixels_a_vector = self.packing.lanes // ceil_power_of_two(self.packing.group)
        self._registers: dict[int, list[Var]] = {}

    def emit(self) -> None:
        b, axes = self.b, self.problem.axes
        depth, height, across = (clip(b, *pair) for pair in zip(axes, self.position, strict=True))
        for slot, _ in self._channel_vectors():
            self._set(slot, self.identity)
        with real_rows(b, axes, depth, height) as (d, h, offset):
            for tap, taps in self._runs(across.real):
                w = across.first + tap * axes[2].dilation
                for slot, channel in self._channel_vectors():
                    run = self._reduce((d, h, w), channel, taps, offset + across.first_tap + tap)
                    self._set(slot, self.reduction.combine(b, self._get(slot), run, False))
        counts = output.Counts(depth, height, across.real, across.padded)
        for slot, channel in self._channel_vectors():
            site = Site(b, self.plane, self.position, channel, self._lanes(range(1)))
            output.write(b, self.reduction, self._fold(self._get(slot)), site, counts)

    def _runs(self, total: Int) -> Iterator[tuple[Int, Sequence[int]]]:
        """Cut a window's row into runs of known length: the first tap, and each from there."""
        longest = _VECTORS_A_STEP * self.pixels_a_vector
        size = min(longest, most_taps(self.problem.axes[2]))
        if not isinstance(total, int):
            size = floor_power_of_two(size)
        elif total and self.pixels_a_vector == 1:
            size = ceil_div(total, ceil_div(total, size))  # 49 taps are 7 passes of 7
        done = total - total % size
        if isinstance(done, int) and done > size and self._reads_in_streams(done // size):
            each = self.pixels_a_vector
            part = done // size * each
            with self.b.loop(0, part, each) as tap:
                yield tap, [first + i for first in range(0, done, part) for i in range(each)]
        else:
            with self.b.loop(0, done, size) as tap:
                yield tap, range(size)
        if isinstance(total, int):
            if done != total:
                yield done, range(total % size)
            return
        while size := size // 2:
            with self.b.when((total & size).ne(0)):
                yield total & -2 * size, range(size)

    def _reads_in_streams(self, runs: int) -> bool:
        """Whether a run takes its vectors from distant parts of the row, each read in order.

        The hardware's prefetcher loses track of hops between neighbouring pixels, and fetches
        more at a time for several long streams than for one.
        """
        pixel_bytes = self.problem.inner * self.problem.src.dtype.size
        stream_bytes = runs * self.pixels_a_vector * pixel_bytes
        return pixel_bytes > CACHE_LINE or stream_bytes >= _STREAM_BYTES

    def _lanes(self, taps: Sequence[int]) -> Lanes:
        step, lanes = self.problem.axes[2].dilation, self.packing.lanes
        used: Lanes = [
            (tap * step, channel) for tap in taps for channel in range(self.packing.group)
        ]
        return [*used, *[None] * (lanes - len(used))]

    def _reduce(
        self, position: tuple[Int, Int, Int], channel: Int, taps: Sequence[int], offset: Int
    ) -> State:
        b, reduction, each = self.b, self.reduction, self.pixels_a_vector
        step = self.problem.axes[2].dilation
        vectors = [self._lanes(taps[at : at + each]) for at in range(0, len(taps), each)]
        loads = [Site(b, self.plane, position, channel, at).load(self.plane.src) for at in vectors]
        states = [
            reduction.at_offset(b, reduction.at_offset(b, state, offset), numbers)
            for state, lanes in zip(reduction.lift(b, loads), vectors, strict=True)
            for numbers in [per_lane(b, lanes, lambda pixel: pixel // step)]
        ]
        reduction.settle(b)
        if len(taps) % each:
            kept = [lane is not None for lane in vectors[-1]]
            parts = zip(states[-1], reduction.identities, strict=True)
            states[-1] = tuple(b.keep(part, kept, filler) for part, filler in parts)
        return reduction.merge(b, states, ordered=True)

    def _fold(self, state: State) -> State:
        """Combine a vector's pixels into its first."""
        pixels, lanes = self.pixels_a_vector, self.packing.lanes
        while pixels := pixels // 2:
            half = pixels * self.packing.group
            picks = [*range(half, 2 * half), *[None] * (lanes - half)]
            upper = tuple(self.b.shuffle(part, None, picks) for part in state)
            state = self.reduction.combine(self.b, state, upper, False)
        return state

    def _channel_vectors(self) -> Iterator[tuple[Int, Int]]:
        """Each vector of channels: its running total's slot, and its first channel."""
        (first, stop), inner, group = self.channels, self.problem.inner, self.packing.group
        if self.plan.in_registers:
            yield from ((slot, min(slot, inner - group)) for slot in range(0, inner, group))
            return
        with self.b.loop(0, stop - first, group) as slot:
            yield slot, self.b.min(first + slot, inner - group) if inner % group else first + slot

    def _get(self, slot: Int) -> State:
        if isinstance(slot, int):
            return tuple(part.value for part in self._registers[slot])
        return tuple(self.b.reload(at, part.type) for at, part in self._slots(slot, self.identity))

    def _set(self, slot: Int, state: State) -> None:
        if not isinstance(slot, int):
            for address, part in self._slots(slot, state):
                self.b.store(address, part)
        elif slot in self._registers:
            for variable, part in zip(self._registers[slot], state, strict=True):
                variable.value = part
        else:
            self._registers[slot] = [self.b.var(part) for part in state]

    def _slots(self, slot: Int, state: State) -> Iterator[tuple[Value, Value]]:
        each = self.plan.scratch_bytes // len(state)
        for index, part in enumerate(state):
            yield self.b.scratch.at(index * each).at(slot, part.type.element), part
