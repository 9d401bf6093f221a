"""The ranking of softmax implementations."""

from __future__ import annotations

from collections.abc import Sequence

from pooldnn.codegen.isa import Isa
from pooldnn.core.real_desc import tensors_of
from pooldnn.kernel.real import generator_declines
from pooldnn.runtime.implementation import Argument, Definition, Implementation, Reference, define
from pooldnn.runtime.tuned import Family, Tuned
from pooldnn.softmax.across import Across
from pooldnn.softmax.along import Along
from pooldnn.softmax.desc import SoftmaxDesc
from pooldnn.softmax.problem import Problem
from pooldnn.softmax.reference import ReferenceKernel

_FAMILY = Family("jit_softmax", generator_declines, Problem.of, (Along, Across))


def ranking(isas: Sequence[Isa]) -> list[Implementation]:
    return [*(Tuned(_FAMILY, isa) for isa in isas), Reference(ReferenceKernel)]


def arguments(desc: SoftmaxDesc, impl: Implementation) -> dict[str, Argument]:
    return {name: Argument(md, output=name == "dst") for name, md in tensors_of(desc).items()}


define(SoftmaxDesc, Definition(ranking, arguments))
