"""The reference: the definition in f64, less the maximum so that nothing overflows."""

from __future__ import annotations

from functools import partial

import numpy as np

from pooldnn.core.real_desc import read_elements, write_result
from pooldnn.runtime.implementation import Tensors
from pooldnn.softmax.desc import SoftmaxDesc


def compute(desc: SoftmaxDesc, tensors: Tensors) -> None:
    x = read_elements(desc, tensors)
    x -= x.max(desc.axis, keepdims=True)
    powers = np.exp(x)
    total = partial(np.sum, axis=desc.axis, keepdims=True)
    beyond_one = total(x == 0) - 1 + total(powers, where=x != 0)
    y = x - np.log1p(beyond_one) if desc.log else powers / total(powers)
    write_result(desc, tensors, y)
