"""Large windows that overlap, at a cost that barely grows with the window.

Down the columns, a block of output rows is suffixes of the rows above one pivot and prefixes of
those below it (van Herk), and so is a block of slabs in depth. Along the row, each pass makes
windows four times as wide as the last. Nothing is ever subtracted, so a NaN or a huge value stays
in its own windows.

This module sizes the blocks, and `blocks` emits them.
"""

from __future__ import annotations

from dataclasses import dataclass

from pooldnn.codegen.loops import covering
from pooldnn.core.window import Axis, ceil_div, round_up
from pooldnn.kernel.plan import KernelBuilder, Plan, Refusal
from pooldnn.pooling.kernels.blocks import Block, Blocking
from pooldnn.pooling.kernels.problem import Plane, Problem, most_taps
from pooldnn.pooling.kernels.reduction import Reduction, reduction_for
from pooldnn.pooling.kernels.site import Packing

_LINE_BYTES = 8192  # a few lines stay in the first-level cache
_SUFFIX_BYTES = 320 * 1024  # and a block's suffixes in the second
_SLABS_BYTES = 2 * 2**20
_FEWEST_SLABS = 7  # sharing costs a second pass over each slab, which fewer do not repay
_WIDEST_STRIDE = 32


def _is_wide(problem: Problem) -> bool:
    depth, height, _ = problem.axes
    sliding = [axis for axis in problem.axes if axis.kernel >= 3 * axis.stride and axis.out >= 4]
    if (depth in sliding or height in sliding) and depth.kernel * height.kernel > 32:
        return True
    return any(most_taps(axis) >= 16 for axis in sliding)


def _sharing(axis: Axis) -> int:
    """How many outputs have one input in common."""
    return 1 if axis.dilation > 1 else min(axis.out, ceil_div(axis.kernel, axis.stride))


@dataclass(frozen=True)
class Wide(Plan):
    name = "wide"

    problem: Problem
    blocking: Blocking

    @classmethod
    def of(cls, problem: Problem) -> Wide | Refusal:
        if problem.backward:
            return "It runs forward only."
        if problem.isa.scalable:
            return "It needs fixed vectors."
        isa = problem.isa
        reduction, (depth, height, across) = reduction_for(problem), problem.axes
        mostly_padding = across.extent + across.before > 8 * across.size + 256
        if len(reduction.types) > 1 or any(axis.adaptive for axis in problem.axes):
            return "It is for sliding windows with one running total."
        if mostly_padding or across.stride > _WIDEST_STRIDE:
            return "It is for sliding windows with one running total."
        packing = Packing.of(problem, isa, reduction.element_bytes, isa.vector_bytes)
        rows, pixel_bytes = _sharing(height), packing.group * reduction.element_bytes
        line = min(_LINE_BYTES, _SUFFIX_BYTES // rows) // pixel_bytes
        most = max(line - across.extent, 2 * across.extent, 1) // across.stride + 1
        even = ceil_div(across.out, ceil_div(across.out, most))
        strip = round_up(even, packing.period)
        slabs = min(_sharing(depth), _SLABS_BYTES // (rows * strip * pixel_bytes))
        return cls(
            problem, Blocking(problem, packing, slabs if slabs >= _FEWEST_SLABS else 1, rows, strip)
        )

    @property
    def cycles(self) -> float:
        return self.problem.memory_cycles * (1 if _is_wide(self.problem) else 2)

    @property
    def grid(self) -> list[int]:
        pairs = zip(self.blocking.problem.axes, self.blocking.shape, strict=True)
        return [ceil_div(axis.out, size) for axis, size in pairs]

    @property
    def scratch_bytes(self) -> int:
        return self.blocking.scratch_bytes

    def emit(self, b: KernelBuilder) -> None:
        blocking, problem, packing = self.blocking, self.blocking.problem, self.blocking.packing
        reduction = reduction_for(problem)
        (identity,) = reduction.identity(b, packing.shape)
        with b.loop(0, blocking.line_bytes // identity.type.size, packing.lanes) as element:
            b.store(b.scratch.at(element, identity.type.element), identity)
        with self.work_items(b) as work:
            plane, item = Plane.of(self.problem, work), work.coordinates
            corner = [number * size for number, size in zip(item, blocking.shape, strict=True)]
            with covering(b, 0, problem.inner, packing.group, problem.inner) as channel:

                def block(reduction: Reduction, is_redo: bool) -> None:
                    Block(b, blocking, reduction, plane, corner, channel).emit()

                reduction.guard(b, packing.shape, block)
