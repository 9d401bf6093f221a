"""The reference: the output stage's NumPy model, on a share of the batch."""

from __future__ import annotations

import numpy as np

from pooldnn.core.descriptor import stage_of, tensors_of
from pooldnn.core.dtypes import Array
from pooldnn.core.memory import assign, logical
from pooldnn.core.numerics import cast
from pooldnn.core.output_stage import Arithmetic
from pooldnn.core.real_desc import src_quant_of
from pooldnn.eltwise.desc import EltwiseDesc
from pooldnn.runtime.implementation import Tensors


class ReferenceKernel:
    def __init__(self, desc: EltwiseDesc) -> None:
        self.desc = desc

    def __call__(self, tensors: Tensors, thread_id: int, num_threads: int) -> None:
        desc, batch = self.desc, self.desc.src.dims[0]
        images = slice(batch * thread_id // num_threads, batch * (thread_id + 1) // num_threads)
        if 0 in desc.src.dims or images.start == images.stop:
            return
        x, *operands = (
            logical(tensors[name][images if md.dims[0] > 1 else slice(None)], md)
            for name, md in tensors_of(desc).items()
            if name != "dst"
        )
        assign(tensors["dst"][images], desc.dst_desc, self._finish(x, operands))

    def _finish(self, x: Array, operands: list[Array]) -> Array:
        stage, zero_point = stage_of(self.desc), src_quant_of(self.desc)[1]
        if stage.arithmetic == Arithmetic.typed:
            return stage.apply(x, operands)
        if stage.changes_nothing and not zero_point and not stage.zero_point:
            return cast(x, stage.dtype)
        if not self.desc.src.dtype.is_float:
            x = x.astype(object if x.itemsize == 8 else np.int64) - zero_point
        return stage.apply(x, operands)
