"""Direct convolution that multiplies 8-bit numbers as they are, four to a lane.

One lane on x86, for the weights 1 -2 4 3 and u8 inputs whose zero point is 3:

    narrow    10 20 3 5 as they are     10 - 40 + 12 + 15, and a packed -3 × (1 - 2 + 4 + 3) = -21
    wide       7 17 0 2 in 16 bits       7 - 34, and then 0 + 6                              = -21

Only packing sees whether the weights allow it, so the kernel also holds the 16-bit way, and the
packed weights say which to take. Both give the exact sum.
"""

from __future__ import annotations

import math
from collections.abc import Hashable
from dataclasses import dataclass, replace

import numpy as np

from pooldnn.codegen.dot import MOST_PAIR, ByteDot, byte_input
from pooldnn.codegen.values import I32
from pooldnn.convolution.direct import Direct
from pooldnn.convolution.plan import ConvolutionPlan
from pooldnn.convolution.problem import Problem
from pooldnn.convolution.tables import Part, filters_offset
from pooldnn.core.dtypes import Array
from pooldnn.core.memory import ALIGNMENT
from pooldnn.core.symbols import greatest
from pooldnn.kernel.plan import KernelBuilder, Refusal
from pooldnn.kernel.sizes import RunTime


@dataclass(frozen=True)
class ByteDirect(ConvolutionPlan):
    name = "bytes"

    narrow: Direct
    wide: Direct
    items: tuple[int, int]  # of an image, each way

    @classmethod
    def variants(cls, problem: Problem) -> list[ByteDirect] | Refusal:
        if not problem.is_integer:
            return "It multiplies 8-bit integers."
        if not ByteDot.of(problem.isa):
            return f"{problem.isa.name} has no instruction for it."
        # Inputs take the instruction's signedness, and keep the rest of their zero point.
        factor = byte_input(problem.isa)
        offset = problem.src.element.bounds[0] - factor.bounds[0]
        padding = problem.src_zero_point - offset
        problem = replace(problem, flags_bytes=ALIGNMENT)
        in_bytes = replace(problem, factor=factor, src_zero_point=offset, padding=padding)
        wide, narrow = map(Direct.in_plain_tiles, (problem, in_bytes))
        first, second = (RunTime(math.prod(way.grid)) for way in (narrow, wide))
        return [cls(narrow.problem, narrow, wide, (first, second))]

    def emit(self, b: KernelBuilder) -> None:
        flag = b.tensors[-1].at(filters_offset(self.problem) - ALIGNMENT)
        is_narrow = b.load(flag, I32).ne(0)
        with b.when(is_narrow):
            self.narrow.emit(b)
        with b.when(~is_narrow):
            ours, its = self.items
            b.begin, b.end = (item * its // ours for item in (b.begin, b.end))
            self.wide.emit(b)

    @property
    def cycles(self) -> float:
        return self.narrow.cycles

    @property
    def grid(self) -> tuple[int, ...]:
        return self.narrow.grid

    @property
    def scratch_bytes(self) -> int:
        return greatest(self.narrow.scratch_bytes, self.wide.scratch_bytes)

    @property
    def writes_once(self) -> bool:
        return self.narrow.writes_once and self.wide.writes_once

    @property
    def packing(self) -> Hashable:
        return self.narrow.packing, self.wide.packing

    def pack(self, filters: Array) -> list[Part]:
        flag = np.zeros(ALIGNMENT // I32.size, np.int32)
        flag[0] = self._fits(filters)
        return [flag, *(self.narrow if flag[0] else self.wide).pack(filters)]

    def _fits(self, filters: Array) -> bool:
        if filters.min() < -128 or filters.max() > 127:
            return False
        if ByteDot.of(self.problem.isa) == ByteDot.EXACT:
            return True
        runs = self.narrow.in_runs(filters)
        pairs = runs[..., :-1:2] + runs[..., 1::2]
        return bool(np.abs(pairs).max(initial=0) <= MOST_PAIR)
