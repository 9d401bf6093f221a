"""The ranking of eltwise implementations."""

from __future__ import annotations

from collections.abc import Sequence

from pooldnn.codegen.isa import Isa
from pooldnn.eltwise.desc import EltwiseDesc, tensors_of
from pooldnn.eltwise.reference import ReferenceKernel
from pooldnn.runtime.implementation import Argument, Definition, Implementation, Reference, define


def ranking(isas: Sequence[Isa]) -> list[Implementation]:
    return [Reference(ReferenceKernel)]


def arguments(desc: EltwiseDesc, impl: Implementation) -> dict[str, Argument]:
    return {name: Argument(md, output=name == "dst") for name, md in tensors_of(desc).items()}


define(EltwiseDesc, Definition(ranking, arguments))
