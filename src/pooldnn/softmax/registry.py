"""The ranking of softmax implementations."""

from __future__ import annotations

from collections.abc import Sequence

from pooldnn.codegen.isa import Isa
from pooldnn.core.real_desc import tensors_of
from pooldnn.runtime.implementation import Argument, Definition, Implementation, Reference, define
from pooldnn.softmax.desc import SoftmaxDesc
from pooldnn.softmax.reference import ReferenceKernel


def ranking(isas: Sequence[Isa]) -> list[Implementation]:
    return [Reference(ReferenceKernel)]


def arguments(desc: SoftmaxDesc, impl: Implementation) -> dict[str, Argument]:
    return {name: Argument(md, output=name == "dst") for name, md in tensors_of(desc).items()}


define(SoftmaxDesc, Definition(ranking, arguments))
