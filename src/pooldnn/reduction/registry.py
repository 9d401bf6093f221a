"""The ranking of reduction implementations."""

from __future__ import annotations

from pooldnn.codegen.isa import Isa
from pooldnn.core.checks import LIMIT
from pooldnn.kernel.real import generator_declines
from pooldnn.kernel.reference import unshared
from pooldnn.kernel.rows.across import Across
from pooldnn.kernel.rows.along import Along
from pooldnn.kernel.rows.problem import Problem
from pooldnn.reduction.desc import ReductionDesc
from pooldnn.reduction.method import Reduction
from pooldnn.reduction.reference import compute
from pooldnn.runtime.tuned import Family, define_plain


def _declines(desc: ReductionDesc, isa: Isa) -> str | None:
    if desc.alg.finds_a_position and desc.src.dims[desc.axes[0]] > LIMIT:
        return "Its positions have 32 bits."
    return generator_declines(desc, isa)


def _problem(desc: ReductionDesc, isa: Isa) -> Problem:
    return Problem.of(desc, isa, Reduction(desc.alg), desc.axes)


_FAMILY = Family("jit_reduction", _declines, _problem, (Along, Across))
define_plain(ReductionDesc, _FAMILY, unshared(compute))
