"""The ranking of normalisation implementations."""

from __future__ import annotations

from pooldnn.codegen.isa import Isa
from pooldnn.kernel.real import block_of, generator_declines
from pooldnn.kernel.reference import unshared
from pooldnn.kernel.rows.across import Across
from pooldnn.kernel.rows.along import Along
from pooldnn.kernel.rows.problem import Problem
from pooldnn.normalization.desc import NormalizationDesc, axes_within, group_size
from pooldnn.normalization.method import Normalization
from pooldnn.normalization.reference import compute
from pooldnn.runtime.tuned import Family, define_plain


def _declines(desc: NormalizationDesc, isa: Isa) -> str | None:
    if refusal := generator_declines(desc, isa):
        return refusal
    if (block := block_of(desc)) % group_size(desc):
        return f"It takes no groups that cross the blocks of {block} channels."
    return None


def _problem(desc: NormalizationDesc, isa: Isa) -> Problem:
    method = Normalization(desc.alg != "rms", desc.epsilon, int(group_size(desc)))
    return Problem.of(desc, isa, method, axes_within(desc))


_FAMILY = Family("jit_normalization", _declines, _problem, (Along, Across))
define_plain(NormalizationDesc, _FAMILY, unshared(compute))
