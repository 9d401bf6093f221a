"""The ranking of resampling implementations."""

from __future__ import annotations

from pooldnn.core.real_desc import tensors_of
from pooldnn.kernel.real import generator_declines
from pooldnn.resampling.channels import AlongChannels
from pooldnn.resampling.desc import ResamplingDesc
from pooldnn.resampling.problem import Problem
from pooldnn.resampling.reference import ReferenceKernel
from pooldnn.resampling.rows import AlongRows, Interleaved
from pooldnn.runtime.implementation import (
    Argument,
    Definition,
    Implementation,
    Reference,
    arguments_for,
    define,
)
from pooldnn.runtime.tuned import Family, ranked

_FAMILY = Family(
    "jit_resampling", generator_declines, Problem.of, (AlongChannels, AlongRows, Interleaved)
)


def _arguments(desc: ResamplingDesc, impl: Implementation) -> dict[str, Argument]:
    return arguments_for(tensors_of(desc))


define(ResamplingDesc, Definition(ranked([_FAMILY], Reference(ReferenceKernel)), _arguments))
