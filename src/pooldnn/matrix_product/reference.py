"""The reference: NumPy's product in f64."""

from __future__ import annotations

import numpy as np

from pooldnn.core.memory import logical
from pooldnn.core.real_desc import write_result
from pooldnn.matrix_product.desc import MatMulDesc
from pooldnn.runtime.implementation import Tensors
from pooldnn.runtime.weights import PlainWeights


def compute(desc: MatMulDesc, tensors: Tensors) -> None:
    weights = tensors["weights"]
    factors = logical(tensors["src"], desc.src), logical(weights, desc.weights)
    sums = np.matmul(*(np.array(each, np.float64) for each in factors))
    if isinstance(weights, PlainWeights):
        sums += weights.bias.astype(np.float64)
    write_result(desc, tensors, sums)
