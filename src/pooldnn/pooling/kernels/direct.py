"""Any window, one output pixel at a time, reading it in memory order.

It is the quick way for global and other large windows that do not overlap, and the way that is
left when no other fits. With few channels a vector holds several of a window's pixels.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from pooldnn.codegen.builder import Var
from pooldnn.codegen.isa import Isa
from pooldnn.codegen.program import KernelBuilder
from pooldnn.codegen.values import Int, Value
from pooldnn.codegen.vectors import ceil_power_of_two, floor_power_of_two
from pooldnn.core.window import ceil_div
from pooldnn.pooling.kernels import output
from pooldnn.pooling.kernels.geometry import Bands, clip, real_rows
from pooldnn.pooling.kernels.problem import Plane, Problem, most_taps, work_items
from pooldnn.pooling.kernels.reduction import Reduction, State, reduction_for
from pooldnn.pooling.kernels.site import Lanes, Packing, Site, per_lane

_VECTORS_A_STEP = 8  # of the window, added together before they meet the running total
_TOTALS_IN_REGISTERS = 4
_SLICE_BYTES = 8192  # of one pixel's channels in a work item


@dataclass(frozen=True)
class Direct:
    problem: Problem
    packing: Packing
    slices: Bands

    @classmethod
    def plan(cls, problem: Problem, isa: Isa) -> Direct:
        size = reduction_for(problem).element_bytes
        packing = Packing.of(problem, isa, size, most_taps(problem.axes[2]))
        return cls(problem, packing, Bands(problem.inner, _SLICE_BYTES // size))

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
        with work_items(b, self.problem, self.grid) as (plane, (od, oh, ow, part)):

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
            for tap, count in self._runs(across.real):
                w = across.first + tap * axes[2].dilation
                for slot, channel in self._channel_vectors():
                    run = self._reduce((d, h, w), channel, count, offset + across.first_tap + tap)
                    self._set(slot, self.reduction.combine(b, self._get(slot), run, False))
        counts = output.Counts(depth, height, across.real, across.padded)
        for slot, channel in self._channel_vectors():
            site = Site(b, self.plane, self.position, channel, self._lanes(range(1)))
            output.write(b, self.reduction, self._fold(self._get(slot)), site, counts)

    def _runs(self, total: Int) -> Iterator[tuple[Int, int]]:
        """Cut a window's row into runs of known length, longest first: (first tap, length)."""
        longest = _VECTORS_A_STEP * self.pixels_a_vector
        size = min(longest, most_taps(self.problem.axes[2]))
        if not isinstance(total, int):
            size = floor_power_of_two(size)
        elif total and self.pixels_a_vector == 1:
            size = ceil_div(total, ceil_div(total, size))  # 49 taps are 7 passes of 7
        done = total - total % size
        with self.b.loop(0, done, size) as tap:
            yield tap, size
        if isinstance(total, int):
            if done != total:
                yield done, total % size
            return
        while size := size // 2:
            with self.b.when((total & size).ne(0)):
                yield total & -2 * size, size

    def _lanes(self, taps: range) -> Lanes:
        step, lanes = self.problem.axes[2].dilation, self.packing.lanes
        used: Lanes = [
            (tap * step, channel) for tap in taps for channel in range(self.packing.group)
        ]
        return [*used, *[None] * (lanes - len(used))]

    def _reduce(
        self, position: tuple[Int, Int, Int], channel: Int, count: int, offset: Int
    ) -> State:
        b, reduction, each = self.b, self.reduction, self.pixels_a_vector
        step = self.problem.axes[2].dilation
        vectors = [self._lanes(range(count)[at : at + each]) for at in range(0, count, each)]
        loads = [Site(b, self.plane, position, channel, at).load(self.plane.src) for at in vectors]
        states = [
            reduction.at_offset(b, reduction.at_offset(b, state, offset), taps)
            for state, lanes in zip(reduction.lift(b, loads), vectors, strict=True)
            for taps in [per_lane(b, lanes, lambda pixel: pixel // step)]
        ]
        reduction.settle(b)
        if count % each:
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
