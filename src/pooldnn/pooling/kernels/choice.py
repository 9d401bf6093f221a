"""Which strategy a problem gets. The kind of window decides; the families share all of them."""

from __future__ import annotations

import math
from typing import Protocol

from pooldnn.codegen.caches import CACHE_LINE
from pooldnn.codegen.isa import Isa
from pooldnn.codegen.program import Code, Program
from pooldnn.pooling.desc import PoolingDesc
from pooldnn.pooling.kernels import stripmine
from pooldnn.pooling.kernels.backward import Backward
from pooldnn.pooling.kernels.direct import Direct
from pooldnn.pooling.kernels.problem import Problem, fold, most_taps
from pooldnn.pooling.kernels.scatter import Scatter
from pooldnn.pooling.kernels.sweep import MOST_UNROLLED_ROWS, Sweep
from pooldnn.pooling.kernels.wide import Wide

_WIDE_KERNEL = 16  # from here on, passes through memory beat registers
_BYTES_A_NANOSECOND = 40


class Strategy(Code, Protocol):
    @property
    def grid(self) -> list[int]:
        """How each plane is cut into work items."""

    @property
    def scratch_bytes(self) -> int: ...


def _is_wide(problem: Problem) -> bool:
    depth, height, _ = problem.axes
    sliding = [axis for axis in problem.axes if axis.kernel >= 3 * axis.stride and axis.out >= 4]
    if (
        depth in sliding or height in sliding
    ) and depth.kernel * height.kernel > MOST_UNROLLED_ROWS:
        return True
    return any(most_taps(axis) >= _WIDE_KERNEL for axis in sliding)


def _is_read_in_order(problem: Problem) -> bool:
    """Whether windows have too little in common to be worth leaving memory order for."""
    _, height, across = problem.axes
    if all(axis.out == 1 for axis in problem.axes):
        return True
    if across.kernel <= 3:
        return False
    if across.out == 1:
        return height.kernel <= height.stride
    many_channels = problem.inner * problem.src.dtype.size > CACHE_LINE
    are_apart = across.adaptive or across.kernel < 2 * across.stride
    return many_channels and are_apart and problem.taps > 9


def strategy(problem: Problem, isa: Isa) -> Strategy:
    if problem.backward:
        return Scatter.plan(problem, isa) or Backward.plan(problem, isa)
    if _is_wide(problem) and (wide := Wide.plan(problem, isa)):
        return wide
    if not _is_read_in_order(problem) and (sweep := Sweep.plan(problem, isa)):
        return sweep
    return Direct.plan(problem, isa)


def program(desc: PoolingDesc, isa: Isa) -> Program:
    folded = fold(desc)
    code: Strategy
    if isa.scalable:
        folded, code = stripmine.plan(folded, isa)
    else:
        code = strategy(folded.problem, isa)
    return Program(
        name=f"pool_{type(code).__name__.lower()}_{desc.alg}_{desc.src.dtype}_{isa.name}",
        isa=isa,
        code=code,
        tensors=folded.tensors,
        sizes=folded.sizes,
        items=folded.planes * math.prod(code.grid),
        scratch_bytes=code.scratch_bytes,
        nanoseconds=folded.traffic // _BYTES_A_NANOSECOND,
    )
