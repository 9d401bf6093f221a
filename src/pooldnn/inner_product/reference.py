"""The reference: one matrix product in 64 bits."""

from __future__ import annotations

import numpy as np

from pooldnn.convolution.desc import src_quant, weights_quant
from pooldnn.core.memory import logical
from pooldnn.core.real_desc import write_result
from pooldnn.inner_product.desc import InnerProductDesc, as_convolution, inputs_of
from pooldnn.runtime.implementation import Tensors
from pooldnn.runtime.weights import PlainWeights


def compute(desc: InnerProductDesc, tensors: Tensors) -> None:
    weights, dtype = tensors["weights"], desc.src.dtype
    assert isinstance(weights, PlainWeights)
    # Sums of 8-bit products are exact as f64. Wider integers become Python's own.
    wide = np.dtype(np.float64 if dtype.is_float or dtype.size == 1 else object)
    convolution = as_convolution(desc)
    x = logical(tensors["src"], desc.src).reshape(desc.src.dims[0], inputs_of(desc))
    w = np.asarray(weights, wide).T - np.array(weights_quant(convolution).zero_point, wide)
    sums = (x.astype(wide) - src_quant(convolution)[1]) @ w + weights.bias.astype(wide)
    if dtype.size == 1:
        sums = sums.astype(np.int64)
    write_result(desc, tensors, sums)
