"""What every convolution strategy supplies."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

from pooldnn.convolution.problem import Problem
from pooldnn.convolution.tables import Part
from pooldnn.core.dtypes import Array
from pooldnn.kernel.plan import Plan, Refusal
from pooldnn.kernel.sizes import at_typical_sizes

_MOST_SCRATCH_BYTES = 64 << 20


@dataclass(frozen=True)
class ConvolutionPlan(Plan):
    takes_scalable_vectors: ClassVar[bool] = False  # it does if it is written in strips

    problem: Problem

    @classmethod
    @abstractmethod
    def variants(cls, problem: Problem) -> Iterable[Self] | Refusal:
        """The strategy's plans, one for each tile that is worth weighing."""

    @classmethod
    def of(cls, problem: Problem) -> Self | Refusal:
        if problem.isa.scalable and not cls.takes_scalable_vectors:
            return "It needs vectors of a known length."
        if isinstance(variants := cls.variants(problem), Refusal):
            return variants
        best = min(variants, key=lambda plan: at_typical_sizes(plan).cycles)
        if (needed := best.scratch_bytes) > _MOST_SCRATCH_BYTES:
            return f"It would need {needed} bytes of scratch a thread, above {_MOST_SCRATCH_BYTES}."
        return best

    @property
    @abstractmethod
    def packing(self) -> Hashable:
        """What `pack` depends on, beside the weights. The less, the more pictures share them."""

    @abstractmethod
    def pack(self, filters: Array) -> Sequence[Part]:
        """Make filters of (groups, outputs, inputs, D, H, W) into arrays read in C order."""
