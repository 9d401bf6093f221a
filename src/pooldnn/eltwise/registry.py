"""The ranking of eltwise implementations, and their gate."""

from __future__ import annotations

import itertools

from pooldnn.codegen.isa import Isa
from pooldnn.core.descriptor import stage_of, tensors_of
from pooldnn.core.real_desc import src_quant_of
from pooldnn.eltwise.desc import EltwiseDesc
from pooldnn.eltwise.plan import ByPixels, ByRows, BySquares
from pooldnn.eltwise.problem import Problem, channel_units
from pooldnn.eltwise.reference import ReferenceKernel
from pooldnn.kernel.view import why_too_large
from pooldnn.runtime.implementation import (
    Argument,
    Definition,
    Implementation,
    Reference,
    arguments_for,
    define,
)
from pooldnn.runtime.tuned import Family, ranked


def _declines(desc: EltwiseDesc, isa: Isa) -> str | None:
    for larger, smaller in itertools.pairwise(channel_units(desc)):
        if larger % smaller:
            return f"It needs channel blocks that divide one another, not {smaller} and {larger}."
    src = desc.src.dtype
    if src.size == 8 and not src.is_float and (src_quant_of(desc)[1] or stage_of(desc).zero_point):
        return f"It has no integers wide enough for {src} and a zero point."
    return why_too_large(tensors_of(desc).values())


_FAMILY = Family("jit_eltwise", _declines, Problem.of, (ByRows, BySquares, ByPixels))


def _arguments(desc: EltwiseDesc, impl: Implementation) -> dict[str, Argument]:
    return arguments_for(tensors_of(desc)) | {"src": Argument(desc.src, may_be_dst=True)}


define(EltwiseDesc, Definition(ranked([_FAMILY], Reference(ReferenceKernel)), _arguments))
