"""Stride-1 windows that keep a small planar picture's size, with the picture as one long row.

Row by row, a width of 17 would leave 15 of 32 lanes idle. Here every vector is full: the pixel
above is a width earlier, and what would wrap around the picture's side is masked. A 3×3 sum:

    the picture      1  2  3 |  4  5  6 |  7  8  9
    down, by ±3      5  7  9 | 12 15 18 | 11 13 15
    its left         .  5  7 |  . 12 15 |  . 11 13     . is masked
    its right        7  9  . | 15 18  . | 13 15  .
    all three       12 21 16 | 27 45 33 | 24 39 28
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from pooldnn.codegen.values import Int
from pooldnn.core.window import Axis
from pooldnn.kernel.plan import KernelBuilder, Refusal
from pooldnn.kernel.reducer import State
from pooldnn.kernel.view import HEIGHT, WIDTH
from pooldnn.pooling import output
from pooldnn.pooling.packing import LanePacking, Lanes, VectorPlace, per_lane
from pooldnn.pooling.plan import PackedPlan
from pooldnn.pooling.problem import Plane, Problem
from pooldnn.pooling.reduction import Reduction, reduction_for
from pooldnn.pooling.rows import Row, Rows
from pooldnn.pooling.windows import Span, clip, is_long

_MOST_OPERATIONS = 800  # of a picture; it bounds the time to compile

Steps = list[list[int]]  # in each, a pixel takes in its neighbours at these distances


@dataclass(frozen=True)
class Flat(PackedPlan):
    name = "flat"

    def emit(self, b: KernelBuilder) -> None:
        reduction = reduction_for(self.problem)
        with self.planes(b) as (plane, (od,)):
            for _ in reduction.attempts(b, self.packing.shape):
                _Picture(self, plane, reduction, od).emit()

    @classmethod
    def fitted(cls, problem: Problem) -> Flat | Refusal:
        (depth, height, across), reduction = problem.axes, reduction_for(problem)
        if problem.channels > 1 or not all(map(_keeps_size, (height, across))):
            return "It takes small planar pictures, and stride-1 windows that keep their size."
        rows_adjoin = (v.strides[HEIGHT] == across.size * v.strides[WIDTH] for v in problem.views)
        is_dense = problem.src.strides[WIDTH] == problem.dst.strides[WIDTH] == 1
        if not (is_dense and all(rows_adjoin)):
            return "It needs each row to start where the last one ends."
        if problem.has_workspace:
            return "It keeps no index."
        repeats_slabs = reduction.idempotent and depth.dilation == 1 and not depth.adaptive
        has_real_slab = depth.kernel > max(depth.before, depth.after)
        if depth.is_clipped and not (repeats_slabs and has_real_slab):
            return "It pads the depth only by reading a slab twice."
        plan = cls(
            problem, LanePacking.of(problem, reduction.element_bytes, height.size * across.size)
        )
        shifting = 2 * plan.shifts  # a shuffle and a step
        each = shifting + depth.kernel + output.post_op_operations(problem)
        if len(plan.vectors) * each * len(reduction.types) > _MOST_OPERATIONS:
            return "Its code would take too long to compile."
        return plan

    @property
    def pixels(self) -> range:
        return range(self.problem.axes[1].size * self.problem.axes[2].size)

    @property
    def vectors(self) -> range:
        return self.packing.vectors(self.pixels)

    @property
    def repeats_edges(self) -> bool:
        """Whether one permutation repeats the edges, in place of a mask. None moves bytes."""
        reduction = reduction_for(self.problem)
        return reduction.idempotent and reduction.element_bytes > 1

    @property
    def steps(self) -> tuple[Steps, Steps]:
        """The steps down the columns, and those along the rows."""
        _, height, across = self.problem.axes
        down = _doubling if reduction_for(self.problem).idempotent else _tap_by_tap
        return down(height), (_doubling if self.repeats_edges else _tap_by_tap)(across)

    @property
    def shifts(self) -> int:
        """How many shifted neighbours each vector takes in."""
        return sum(len(step) for steps in self.steps for step in steps)

    @property
    def busy_cycles(self) -> float:
        problem, reduction = self.problem, reduction_for(self.problem)
        is_one_shuffle = reduction.element_bytes > 1 and not problem.isa.tuning.shuffles_in_halves
        loading, shifting = problem.axes[0].kernel, self.shifts * (1.4 if is_one_shuffle else 2)
        writing = 1.5 * output.cycles(problem)
        each = (loading + shifting) * reduction.step_cycles + writing
        return problem.axes[0].out * len(self.vectors) * each

    @property
    def grid(self) -> list[int]:
        return [self.problem.axes[0].out]


def _keeps_size(axis: Axis) -> bool:
    if is_long(axis) or axis.adaptive or axis.stride > 1 or axis.dilation > 1:
        return False
    return 1 < axis.out == axis.size and 0 <= axis.before < axis.kernel <= 2 * axis.size


def _tap_by_tap(axis: Axis) -> Steps:
    return [[k - axis.before for k in range(axis.kernel) if k != axis.before]]


def _doubling(axis: Axis) -> Steps:
    """Steps that each up to double the window, for reductions that may count an element twice."""
    left, right, steps = axis.before, axis.kernel - 1 - axis.before, []
    while left or right:
        width = axis.kernel - left - right
        distance = min(width, right) if right >= left else -min(width, left)
        left, right = left + min(distance, 0), right - max(distance, 0)
        steps.append([distance])
    return steps


class _Picture:
    """One slab of outputs."""

    def __init__(self, plan: Flat, plane: Plane, reduction: Reduction, od: Int) -> None:
        self.b, self.plan, self.plane, self.reduction, self.od = plane.b, plan, plane, reduction, od
        self.rows = Rows.of(self.b, plan.packing, reduction)
        self.depth, self.height, self.across = plan.problem.axes
        self.slabs = clip(self.b, self.depth, od)

    def emit(self) -> None:
        row: Row = cache(self._through_depth)
        for steps, moved in zip(self.plan.steps, (self._down, self._along), strict=True):
            for step in steps:
                row = self.rows.merge([row, *(moved(row, distance) for distance in step)])
        for number in self.plan.vectors:
            lanes = self._lanes(number)
            real = self._count(lanes, Axis.real_taps)
            spans = self.slabs, Span(1, 1), Span(real, self._count(lanes, Axis.padded_taps))
            place = VectorPlace(self.plane, (0, self.od, 0, 0), lanes)
            output.write(self.reduction, row(number) or self.rows.identity, place, spans)
        self.reduction.settle(self.b)

    def _lanes(self, number: int) -> Lanes:
        return self.plan.packing.lanes_of(number, self.plan.pixels)

    def _count(self, lanes: Lanes, taps: Callable[[Axis, int], int]) -> Int:
        height, across = self.height, self.across
        return per_lane(
            self.b, lanes, lambda i: taps(height, i // across.size) * taps(across, i % across.size)
        )

    def _through_depth(self, number: int) -> State | None:
        if number not in self.plan.vectors:
            return None
        b, slabs, lanes = self.b, self.slabs, self._lanes(number)
        taps = (b.min(k, slabs.real - 1) if k else 0 for k in range(self.depth.kernel))
        places = ((0, slabs.first + tap * self.depth.dilation, 0, 0) for tap in taps)
        loads = [VectorPlace(self.plane, at, lanes).load(self.plane.src) for at in places]
        return self.rows.pad(self.reduction.merge(b, self.reduction.lift(b, loads)), lanes)

    def _down(self, row: Row, distance: int) -> Row:
        return self.rows.take(row, distance * self.across.size, 1)

    def _along(self, row: Row, distance: int) -> Row:
        width = self.across.size

        def neighbour(i: int) -> int:
            return i - i % width + min(max(i % width + distance, 0), width - 1)

        if self.plan.repeats_edges:
            return self.rows.remap(row, neighbour, self.plan.pixels)
        moved = self.rows.take(row, distance, 1)

        def masked(number: int) -> State | None:
            lanes, state = self._lanes(number), moved(number)
            inside = [at if at and neighbour(at[0]) == at[0] + distance else None for at in lanes]
            return state and self.rows.pad(state, inside)

        return masked
