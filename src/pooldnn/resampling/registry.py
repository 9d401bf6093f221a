"""The ranking of resampling implementations."""

from __future__ import annotations

from pooldnn.kernel.real import generator_declines
from pooldnn.kernel.reference import unshared
from pooldnn.resampling.channels import AlongChannels
from pooldnn.resampling.desc import ResamplingDesc
from pooldnn.resampling.problem import Problem
from pooldnn.resampling.reference import compute
from pooldnn.resampling.rows import AlongRows, Interleaved
from pooldnn.runtime.tuned import Family, define_plain

_FAMILY = Family(
    "jit_resampling", generator_declines, Problem.of, (AlongChannels, AlongRows, Interleaved)
)
define_plain(ResamplingDesc, _FAMILY, unshared(compute))
