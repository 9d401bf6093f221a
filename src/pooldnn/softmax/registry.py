"""The ranking of softmax implementations."""

from __future__ import annotations

from pooldnn.codegen.isa import Isa
from pooldnn.kernel.real import generator_declines
from pooldnn.kernel.reference import unshared
from pooldnn.kernel.rows.across import Across
from pooldnn.kernel.rows.along import Along
from pooldnn.kernel.rows.problem import Problem
from pooldnn.runtime.tuned import Family, define_plain
from pooldnn.softmax.desc import SoftmaxDesc
from pooldnn.softmax.method import Softmax
from pooldnn.softmax.reference import compute


def _problem(desc: SoftmaxDesc, isa: Isa) -> Problem:
    return Problem.of(desc, isa, Softmax(desc.log), [desc.axis])


_FAMILY = Family("jit_softmax", generator_declines, _problem, (Along, Across))
define_plain(SoftmaxDesc, _FAMILY, unshared(compute))
