"""From bytes to bytes, a table of the 256 results is quicker than most arithmetic."""

from __future__ import annotations

import numpy as np

from pooldnn.core.attributes import Attributes, operand_descs
from pooldnn.core.descriptor import stage_of
from pooldnn.core.dtypes import Array, DType
from pooldnn.core.output_stage import Arithmetic
from pooldnn.core.real_desc import src_quant_of
from pooldnn.eltwise.desc import EltwiseDesc

_CHEAP = {"relu", "clip", "linear", "abs", "floor", "ceil", "round"}


class OwnOperands(Attributes):
    """Attributes whose operands will all be src itself. Internal: only a network can promise it."""


def has_table(desc: EltwiseDesc) -> bool:
    is_bytes = {desc.src.dtype, desc.dst_desc.dtype} <= {DType.u8, DType.s8}
    reads_only_src = isinstance(desc.attr, OwnOperands) or not operand_descs(desc.attr)
    return is_bytes and reads_only_src and stage_of(desc).arithmetic == Arithmetic.real


def is_costly(desc: EltwiseDesc) -> bool:
    """Whether its table wins even on short rows, and as a step of its own."""
    return any(op.kind not in _CHEAP for op in desc.attr.post_ops)


def table_of(desc: EltwiseDesc) -> Array:
    """By the bits of src, which also stands for every operand."""
    stored = np.arange(256, dtype=np.uint8).view(desc.src.dtype.numpy)
    operands = [stored] * len(operand_descs(desc.attr))
    return stage_of(desc).apply(stored.astype(np.int64) - src_quant_of(desc)[1], operands)
