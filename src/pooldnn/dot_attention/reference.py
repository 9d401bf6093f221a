"""The reference: the definition in f64, for a few queries at a time."""

from __future__ import annotations

import math

import numpy as np

from pooldnn.core.attributes import operand_descs
from pooldnn.core.descriptor import tensors_of
from pooldnn.core.dtypes import Array
from pooldnn.core.memory import logical
from pooldnn.core.real_desc import write_result
from pooldnn.dot_attention.desc import (
    HEADS,
    AttentionDesc,
    group_of,
    scale_of,
    score_formula,
    zeroed_of,
)
from pooldnn.runtime.implementation import Tensors

_MOST_SCORES = 1 << 22


def compute(desc: AttentionDesc, tensors: Tensors) -> None:
    dims = desc.dst_desc.dims
    given = [logical(tensors[name], md) for name, md in tensors_of(desc).items()]
    *inputs, key, value = given[2 + len(operand_descs(desc.attr)) :]
    key, value = (
        (x.repeat(group, HEADS) if (group := group_of(desc, md)) > 1 else x).astype(np.float64)
        for x, md in ((key, desc.key), (value, desc.value))
    )
    scores, result = (*dims[:-1], key.shape[-2]), np.empty(dims)
    step = max(_MOST_SCORES * dims[-2] // max(math.prod(scores), 1), 1)
    for first in range(0, dims[-2], step):
        rows = ..., slice(first, first + step), slice(None)
        products = given[0][rows].astype(np.float64) @ key.swapaxes(-1, -2) * scale_of(desc)
        others = [np.broadcast_to(x, scores)[rows] for x in inputs]
        result[rows] = _weights(desc, products, others, first) @ value
    write_result(desc, tensors, result)


def _weights(desc: AttentionDesc, products: Array, inputs: list[Array], first: int) -> Array:
    x = score_formula(desc).compute([products, *inputs]).astype(np.float64)
    if desc.causal:
        x = np.where(np.tri(x.shape[-2], x.shape[-1], desc.past + first, bool), x, -np.inf)
    peak = x.max(-1, keepdims=True, initial=-np.inf)
    powers = np.exp(x - peak)
    weights = powers / powers.sum(-1, keepdims=True)
    zeroed = {"masked": peak == -np.inf, "none": False, "all": np.isnan(weights)}
    return np.where(zeroed[zeroed_of(desc)], 0, weights)
