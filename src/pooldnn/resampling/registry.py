"""The ranking of resampling implementations."""

from __future__ import annotations

from collections.abc import Sequence

from pooldnn.codegen.isa import Isa
from pooldnn.core.real_desc import tensors_of
from pooldnn.resampling.desc import ResamplingDesc
from pooldnn.resampling.reference import ReferenceKernel
from pooldnn.runtime.implementation import Argument, Definition, Implementation, Reference, define


def ranking(isas: Sequence[Isa]) -> list[Implementation]:
    return [Reference(ReferenceKernel)]


def arguments(desc: ResamplingDesc, impl: Implementation) -> dict[str, Argument]:
    return {name: Argument(md, output=name == "dst") for name, md in tensors_of(desc).items()}


define(ResamplingDesc, Definition(ranking, arguments))
