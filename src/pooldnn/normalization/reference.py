"""The reference: the definition in f64."""

from __future__ import annotations

import numpy as np

from pooldnn.core.real_desc import read_elements, write_result
from pooldnn.normalization.desc import NormalizationDesc, axes_within
from pooldnn.runtime.implementation import Tensors


def compute(desc: NormalizationDesc, tensors: Tensors) -> None:
    dims = desc.src.dims
    x, axes = read_elements(desc, tensors), axes_within(desc)
    if desc.groups:
        x, axes = x.reshape(dims[0], desc.groups, -1), (2,)
    if desc.alg != "rms":
        x = x - x.mean(axes, keepdims=True)
    y = x / np.sqrt(np.mean(x * x, axes, keepdims=True) + desc.epsilon)
    write_result(desc, tensors, y.reshape(dims))
