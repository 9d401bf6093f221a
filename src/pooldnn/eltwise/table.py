"""From bytes to bytes, a table of the 256 results is quicker than most arithmetic."""

from __future__ import annotations

import numpy as np

from pooldnn.core.attributes import operand_descs
from pooldnn.core.descriptor import stage_of
from pooldnn.core.dtypes import Array, DType
from pooldnn.core.formula import Constant, Formula
from pooldnn.core.functions import CONVERSIONS
from pooldnn.core.output_stage import Arithmetic
from pooldnn.core.real_desc import src_quant_of
from pooldnn.eltwise.desc import EltwiseDesc

_CHEAP = {"", "relu", "clip", "linear", "abs", "floor", "ceil", "round", *CONVERSIONS}


def has_table(desc: EltwiseDesc) -> bool:
    is_bytes = {desc.src.dtype, desc.dst_desc.dtype} <= {DType.u8, DType.s8}
    is_computed = stage_of(desc).arithmetic != Arithmetic.exact
    return is_bytes and is_computed and not operand_descs(desc.attr)


def is_costly(formula: Formula) -> bool:
    """Whether its table wins even on short rows, and as a step of its own."""

    def is_cheap(term: Formula) -> bool:
        has_constant = any(isinstance(each, Constant) for each in term.operands)
        return term.function in _CHEAP or (has_constant and term.function != "div")

    return not all(map(is_cheap, formula.terms))


def table_of(desc: EltwiseDesc) -> Array:
    """The results, by the bits of src."""
    stored = np.arange(256, dtype=np.uint8).view(desc.src.dtype.numpy)
    return stage_of(desc).apply(stored.astype(np.int64) - src_quant_of(desc)[1])
