"""The ranking of resampling implementations."""

from __future__ import annotations

from collections.abc import Sequence

from pooldnn.codegen.isa import Isa
from pooldnn.core.real_desc import tensors_of
from pooldnn.kernel.real import generator_declines
from pooldnn.resampling.channels import AlongChannels
from pooldnn.resampling.desc import ResamplingDesc
from pooldnn.resampling.problem import Problem
from pooldnn.resampling.reference import ReferenceKernel
from pooldnn.resampling.rows import AlongRows, Interleaved
from pooldnn.runtime.implementation import Argument, Definition, Implementation, Reference, define
from pooldnn.runtime.tuned import Family, Tuned

_FAMILY = Family(
    "jit_resampling", generator_declines, Problem.of, (AlongChannels, AlongRows, Interleaved)
)


def ranking(isas: Sequence[Isa]) -> list[Implementation]:
    return [*(Tuned(_FAMILY, isa) for isa in isas), Reference(ReferenceKernel)]


def arguments(desc: ResamplingDesc, impl: Implementation) -> dict[str, Argument]:
    return {name: Argument(md, output=name == "dst") for name, md in tensors_of(desc).items()}


define(ResamplingDesc, Definition(ranking, arguments))
