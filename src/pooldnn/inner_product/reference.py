"""The reference: one matrix product in 64 bits."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pooldnn.convolution.desc import src_quant, weights_quant
from pooldnn.core.attributes import operand_descs
from pooldnn.core.descriptor import stage_of
from pooldnn.core.memory import assign, logical
from pooldnn.inner_product.desc import InnerProductDesc, as_convolution, inputs_of
from pooldnn.runtime.implementation import Tensors
from pooldnn.runtime.weights import PlainWeights


@dataclass(frozen=True)
class ReferenceKernel:
    desc: InnerProductDesc

    @np.errstate(all="ignore")
    def __call__(self, tensors: Tensors, thread_id: int, num_threads: int) -> None:
        """The first share does all the work."""
        desc, weights, dtype = self.desc, tensors["weights"], self.desc.src.dtype
        assert isinstance(weights, PlainWeights)
        if thread_id or 0 in desc.dst_desc.dims:
            return
        # Sums of 8-bit products are exact as f64. Wider integers become Python's own.
        wide = np.dtype(np.float64 if dtype.is_float or dtype.size == 1 else object)
        convolution = as_convolution(desc)
        x = logical(tensors["src"], desc.src).reshape(desc.src.dims[0], inputs_of(desc))
        w = np.asarray(weights, wide).T - np.array(weights_quant(convolution).zero_point, wide)
        sums = (x.astype(wide) - src_quant(convolution)[1]) @ w + weights.bias.astype(wide)
        if dtype.size == 1:
            sums = sums.astype(np.int64)
        operands = [logical(tensors[name], md) for name, md in operand_descs(desc.attr).items()]
        assign(tensors["dst"], desc.dst_desc, stage_of(desc).apply(sums, operands))
