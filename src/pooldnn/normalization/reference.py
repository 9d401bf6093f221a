"""The reference: the definition in f64."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pooldnn.core.real_desc import read_elements, write_result
from pooldnn.normalization.desc import NormalizationDesc, axes_within
from pooldnn.runtime.implementation import Tensors


@dataclass(frozen=True)
class ReferenceKernel:
    desc: NormalizationDesc

    @np.errstate(all="ignore")
    def __call__(self, tensors: Tensors, thread_id: int, num_threads: int) -> None:
        """The first share does all the work."""
        desc, dims = self.desc, self.desc.src.dims
        if thread_id or 0 in dims:
            return
        x, axes = read_elements(desc, tensors), axes_within(desc)
        if desc.groups:
            x, axes = x.reshape(dims[0], desc.groups, -1), (2,)
        if desc.alg != "rms":
            x = x - x.mean(axes, keepdims=True)
        y = x / np.sqrt(np.mean(x * x, axes, keepdims=True) + desc.epsilon)
        write_result(desc, tensors, y.reshape(dims))
