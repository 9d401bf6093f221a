"""The ranking of attention implementations."""

from __future__ import annotations

from pooldnn.codegen.isa import Isa
from pooldnn.core.descriptor import tensors_of
from pooldnn.dot_attention.desc import AttentionDesc
from pooldnn.dot_attention.dots import Dots
from pooldnn.dot_attention.panels import Panels
from pooldnn.dot_attention.problem import Problem
from pooldnn.dot_attention.reference import ReferenceKernel
from pooldnn.kernel.view import why_not_plain
from pooldnn.runtime.tuned import Family, define_plain


def _declines(desc: AttentionDesc, isa: Isa) -> str | None:
    return why_not_plain([*tensors_of(desc).values()])


_FAMILY = Family("jit_attention", _declines, Problem.of, (Panels, Dots))
define_plain(AttentionDesc, _FAMILY, ReferenceKernel)
