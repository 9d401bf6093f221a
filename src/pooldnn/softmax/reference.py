"""The reference: the definition in f64, less the maximum so that nothing overflows."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pooldnn.core.memory import logical
from pooldnn.core.real_desc import real_values, write_result
from pooldnn.runtime.implementation import Tensors
from pooldnn.softmax.desc import SoftmaxDesc


@dataclass(frozen=True)
class ReferenceKernel:
    desc: SoftmaxDesc

    @np.errstate(all="ignore")
    def __call__(self, tensors: Tensors, thread_id: int, num_threads: int) -> None:
        """The first share does all the work."""
        desc = self.desc
        if thread_id or 0 in desc.src.dims:
            return
        x = real_values(desc, logical(tensors["src"], desc.src))
        x -= x.max(desc.axis, keepdims=True)
        powers = np.exp(x)
        total = powers.sum(desc.axis, keepdims=True)
        write_result(desc, tensors, x - np.log(total) if desc.log else powers / total)
