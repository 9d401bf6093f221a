"""The reference: NumPy's product in f64."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pooldnn.core.memory import logical
from pooldnn.core.real_desc import write_result
from pooldnn.matrix_product.desc import MatMulDesc
from pooldnn.runtime.implementation import Tensors
from pooldnn.runtime.weights import PlainWeights


@dataclass(frozen=True)
class ReferenceKernel:
    desc: MatMulDesc

    @np.errstate(all="ignore")
    def __call__(self, tensors: Tensors, thread_id: int, num_threads: int) -> None:
        """The first share does all the work."""
        desc, weights = self.desc, tensors["weights"]
        if thread_id or 0 in desc.dst_desc.dims:
            return
        factors = logical(tensors["src"], desc.src), logical(weights, desc.weights)
        sums = np.matmul(*(np.array(each, np.float64) for each in factors))
        if isinstance(weights, PlainWeights):
            sums += weights.bias.astype(np.float64)
        write_result(desc, tensors, sums)
