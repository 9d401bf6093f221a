"""Any window over a padded piece, seen as one long row in which each tap is an offset."""

from __future__ import annotations

from dataclasses import dataclass

from pooldnn.codegen.isa import Isa
from pooldnn.codegen.values import I64
from pooldnn.filtering.problem import Reduction
from pooldnn.kernel.plan import KernelBuilder, Plan
from pooldnn.kernel.view import View

BLOCK_BYTES = 512  # of an item. Both tensors are whole blocks.
_VECTORS = 8


@dataclass(frozen=True)
class Taps:
    isa: Isa
    reduction: Reduction
    views: tuple[View, ...]  # src, dst, the offsets in bytes, and any number for each tap
    taps: int
    blocks: int
    planes: tuple[int, ...] = (1,)

    @property
    def label(self) -> str:
        return f"filter_{self.reduction}_{self.views[0].dtype}"


@dataclass(frozen=True)
class Stencil(Plan):
    """A tap's number multiplies its value in a sum, and is added to it in an extremum."""

    name = "stencil"

    problem: Taps

    @classmethod
    def of(cls, problem: Taps) -> Stencil:
        return cls(problem)

    def emit(self, b: KernelBuilder) -> None:
        problem, width = self.problem, self.problem.isa.vector_bytes
        element, reduction = problem.views[0].element, problem.reduction
        kind, starts = element.vector(width // element.size), range(0, _VECTORS * width, width)
        with self.work_items(b) as item, b.loop(0, BLOCK_BYTES, _VECTORS * width) as part:
            src, dst, offsets, *numbers = (tensor.address for tensor in item.tensors)
            at = item.coordinates[0] * BLOCK_BYTES + part
            totals = [b.var(reduction.neutral(element), kind) for _ in starts]
            with b.loop(0, problem.taps) as tap:
                first = src.at(at + b.load(offsets.at(tap, I64), I64))
                own = [b.value(b.load(each.at(tap, element), element), kind) for each in numbers]
                for total, start in zip(totals, starts, strict=True):
                    x = b.load(first.at(start), kind)
                    if reduction.is_extremum:
                        total.value = reduction.combine(b, x + own[0] if own else x, total.value)
                    else:
                        total.value = b.fma(x, own[0], total.value)
            for total, start in zip(totals, starts, strict=True):
                b.store(dst.at(at).at(start), total.value)

    @property
    def cycles(self) -> float:
        problem = self.problem
        return problem.blocks * (problem.taps + 1) * BLOCK_BYTES / problem.isa.vector_bytes

    @property
    def grid(self) -> tuple[int]:
        return (self.problem.blocks,)
