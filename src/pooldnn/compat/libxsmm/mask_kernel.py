"""The kernel that writes LIBXSMM's mask from our workspace, or compares the two."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Self

from pooldnn.codegen.isa import Isa
from pooldnn.codegen.strips import shape_for, strips
from pooldnn.codegen.values import I64, U8, U32
from pooldnn.kernel.plan import KernelBuilder, Plan
from pooldnn.kernel.view import View


@dataclass(frozen=True)
class Masks:
    """The masks to make: an element is its window's corner, plus its tap's rows and columns."""

    isa: Isa
    planes: tuple[int]
    views: tuple[View, ...]  # taps, corners, mask, and to compare, a flag to set if they differ
    elements: int  # of a plane
    kernel_width: int
    row_step: int
    column_step: int
    label = "libxsmm_mask"


@dataclass(frozen=True)
class MaskPlan(Plan):
    name = "strips"

    problem: Masks

    @classmethod
    def of(cls, problem: Masks) -> Self:
        return cls(problem)

    @property
    def cycles(self) -> float:
        return self.problem.elements / 4

    @property
    def grid(self) -> list[int]:
        return [1]

    def emit(self, b: KernelBuilder) -> None:
        problem = self.problem
        shape, kind = shape_for(problem.isa, 4, problem.isa.vector_bytes), problem.views[0].element
        row_step = b.value(b.value(problem.row_step, I64).to(U32), U32.like(shape))
        with self.work_items(b) as item:
            for at, strip in strips(b, shape, 0, problem.elements):
                taps, corners, mask, *flag = (tensor.address for tensor in item.tensors)
                tap = strip.load(taps.at(at, kind), kind).to(U32)
                row = tap // problem.kernel_width
                column = tap - row * problem.kernel_width
                corner = strip.load(corners.at(at, U32), U32)
                encoded = corner + row * row_step + column * problem.column_step
                if flag:
                    given = strip.over(strip.load(mask.at(at, U32), U32), encoded)
                    with b.when(b.any(given.ne(encoded)), rarely=True):
                        b.store(flag[0], b.constant(U8, 1))
                else:
                    strip.store(mask.at(at, U32), encoded)
