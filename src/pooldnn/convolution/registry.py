"""The ranking of convolution implementations, and the gate of each family."""

from __future__ import annotations

from collections.abc import Sequence

from pooldnn.codegen.isa import ANY, Isa
from pooldnn.convolution.desc import FilterDesc
from pooldnn.convolution.reference import ReferenceKernel
from pooldnn.convolution.weights import PlainWeights, copied
from pooldnn.core.dtypes import Array
from pooldnn.runtime.implementation import Implementation, Kernel


class Reference:
    name = f"ref:{ANY}"

    def declines(self, desc: FilterDesc) -> str | None:
        return None

    def build(self, desc: FilterDesc) -> Kernel:
        return ReferenceKernel(desc)


def ranking(isas: Sequence[Isa]) -> list[Implementation]:
    return [Reference()]


def pack(impl: Implementation, desc: FilterDesc, weights: PlainWeights) -> Array:
    return copied(weights)
