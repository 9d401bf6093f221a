"""A window slides past a few neighbouring outputs, which share its loads."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from pooldnn.codegen.builder import Var
from pooldnn.codegen.conversions import round_to_integer
from pooldnn.codegen.values import I32, Type, Value
from pooldnn.convolution.plan import ConvolutionPlan
from pooldnn.convolution.problem import Problem
from pooldnn.core.precision import Rounding
from pooldnn.core.window import Axis
from pooldnn.kernel.plan import KernelBuilder, Refusal
from pooldnn.kernel.split import Split

GROUPED = 2  # the registers of a scalable vector
_MOST_TAPS_HELD = 7
_MOST_SUMS = 14
_MOST_UNROLLED_PRODUCTS = 2500
_CYCLES_A_PRODUCT = 0.6  # of vectors
_LATENCY, _TAPS_IN_FLIGHT = 4, 40  # with few sums, only a short window hides behind the next


def _taps_held(problem: Problem, axis: Axis) -> int:
    """The taps whose weights are in registers together."""
    most = min(_MOST_TAPS_HELD, max(2, problem.isa.registers // 2 - 1))
    return Split.evenly(axis.kernel, most).size


def most_sums(problem: Problem, axis: Axis) -> int:
    isa = problem.isa
    spare = 1 + problem.is_integer + (not isa.has_fma)
    return max(2, min(isa.registers - _taps_held(problem, axis) - spare, _MOST_SUMS))


@dataclass(frozen=True)
class Sliding(ConvolutionPlan):
    """What both depthwise strategies share. 8-bit products are summed as f32, exact below 2**24."""

    block: int  # the outputs whose sums are in registers together

    @property
    @abstractmethod
    def sliding_axis(self) -> Axis: ...

    def if_short(self) -> list[Self] | Refusal:
        if self.problem.transposed:
            return "It takes no deconvolution."
        if self.block * self.sliding_axis.kernel > _MOST_UNROLLED_PRODUCTS:
            return "The window is too wide to unroll."
        return [self]

    def product_cycles(self, used_lanes: float) -> float:
        chained = min(1, math.prod(self.problem.kernel) / _TAPS_IN_FLIGHT) * _LATENCY / self.block
        return self.problem.products / used_lanes * max(_CYCLES_A_PRODUCT, chained)

    @property
    def vector(self) -> Type:
        return self.problem.real.like(self.problem.shape(grouped=GROUPED))

    def zeros(self, b: KernelBuilder, count: int) -> list[Var]:
        return [b.var(0, self.vector) for _ in range(count)]

    def slide(
        self,
        b: KernelBuilder,
        sums: list[Var],
        load: Callable[[int], Value | None],
        weight: Callable[[int], Value],
    ) -> None:
        """Add each tap's products. `load(i)` is the block's i-th input, or None for padding."""
        axis = self.sliding_axis
        held = _taps_held(self.problem, axis)
        for first in range(0, axis.kernel, held):
            uses: dict[int, list[tuple[Var, Value]]] = {}
            for tap in range(first, min(axis.kernel, first + held)):
                w = weight(tap)
                for o, total in enumerate(sums):
                    uses.setdefault(o * axis.stride + tap * axis.dilation, []).append((total, w))
            for index in sorted(uses):
                if (x := load(index)) is not None:
                    for total, w in uses[index]:
                        total.value = b.fma(x, w, total.value)

    def totals(self, b: KernelBuilder, sums: list[Var]) -> list[Value]:
        totals = [b.pinned(total.value) for total in sums]
        if not self.problem.is_integer:
            return totals
        return [round_to_integer(b, x, I32, Rounding.half_even) for x in totals]
