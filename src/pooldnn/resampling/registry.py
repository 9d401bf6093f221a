"""The ranking of resampling implementations."""

from __future__ import annotations

from pooldnn.core.descriptor import tensors_of
from pooldnn.kernel.real import generator_declines
from pooldnn.resampling.channels import AlongChannels
from pooldnn.resampling.desc import ResamplingDesc
from pooldnn.resampling.problem import Problem
from pooldnn.resampling.reference import ReferenceKernel
from pooldnn.resampling.rows import AlongRows, Interleaved
from pooldnn.runtime.implementation import Definition, Reference, arguments_for, define
from pooldnn.runtime.tuned import Family, ranked

_FAMILY = Family(
    "jit_resampling", generator_declines, Problem.of, (AlongChannels, AlongRows, Interleaved)
)
_ranking = ranked([_FAMILY], Reference(ReferenceKernel))
define(ResamplingDesc, Definition(_ranking, lambda desc, _: arguments_for(tensors_of(desc))))
