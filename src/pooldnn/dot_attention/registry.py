"""The ranking of attention implementations."""

from __future__ import annotations

from pooldnn.codegen.isa import EXTENSIONS, Isa
from pooldnn.core.descriptor import is_fast, tensors_of
from pooldnn.dot_attention.desc import AttentionDesc
from pooldnn.dot_attention.dots import Dots
from pooldnn.dot_attention.integer_panels import IntegerPanels
from pooldnn.dot_attention.panels import QueryPanels
from pooldnn.dot_attention.problem import Problem
from pooldnn.dot_attention.reference import compute
from pooldnn.kernel.reference import unshared
from pooldnn.kernel.view import why_not_plain
from pooldnn.runtime.tuned import Family, define_plain


def _declines(desc: AttentionDesc, isa: Isa) -> str | None:
    if isa.is_extension and not is_fast(desc):
        return "Its added instructions multiply integers."
    return why_not_plain(tensors_of(desc).values())


_FAMILY = Family(
    "jit_attention",
    _declines,
    Problem.of,
    (QueryPanels, Dots, IntegerPanels),
    extensions=EXTENSIONS,
)
define_plain(AttentionDesc, _FAMILY, unshared(compute))
