"""The ops that write or blend by indices, or find them."""

from __future__ import annotations

from dataclasses import dataclass

from pooldnn.core.dtypes import Array
from pooldnn.graph.ir.products import OfSeveral
from pooldnn.graph.ir.program import Op
from pooldnn.graph.ir.values import TensorType, Value
from pooldnn.indexing.desc import BlendDesc, RankDesc, ScatterDesc, SuppressionDesc
from pooldnn.indexing.reference import scattered


@dataclass(frozen=True)
class Scatter(Op):
    """A copy of its first input, in which its second names the places for its third.

    They have three axes, and `ScatterDesc` has the rules.
    """

    combine: str | None = None

    def types(self, *inputs: Value) -> list[TensorType]:
        return [TensorType(inputs[0].shape, inputs[0].dtype)]

    def compute(self, *inputs: Array) -> list[Array]:
        base, indices, updates = inputs
        return [scattered(base, indices, updates, self.combine)]


@dataclass(frozen=True, kw_only=True)
class _Picking(OfSeveral):
    @property
    def takes_formula(self) -> bool:
        return False


@dataclass(frozen=True, kw_only=True)
class Put(_Picking):
    """The step of a `Scatter` that follows its copy. No node has it."""

    descriptor, other_tensors, can_fault = ScatterDesc, ("indices",), True

    combine: str | None


@dataclass(frozen=True, kw_only=True)
class Rank(_Picking):
    """The positions of each row's best elements, with `RankDesc`'s fields."""

    descriptor = RankDesc

    count: int
    largest: bool


@dataclass(frozen=True, kw_only=True)
class Suppress(_Picking):
    """Non-maximum suppression of boxes, with `SuppressionDesc`'s fields."""

    descriptor, other_tensors = SuppressionDesc, ("boxes", "limits")

    count: int


@dataclass(frozen=True, kw_only=True)
class Blend(_Picking):
    """Weighted sums of the pixels that indices name, with `BlendDesc`'s fields."""

    descriptor, other_tensors, takes_any_strides = BlendDesc, ("indices", "weights"), False

    is_max: bool = False
