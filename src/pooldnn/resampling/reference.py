"""The reference: one axis after another, in f64."""

from __future__ import annotations

import numpy as np

from pooldnn.core.dtypes import Array
from pooldnn.core.memory import assign, logical
from pooldnn.core.real_desc import real_values, write_result
from pooldnn.resampling.desc import Algorithm, ResamplingDesc, axis_maps, only_copies
from pooldnn.resampling.geometry import AxisMap
from pooldnn.runtime.implementation import Tensors


def compute(desc: ResamplingDesc, tensors: Tensors) -> None:
    x = logical(tensors["src"], desc.src)
    if only_copies(desc):
        assign(tensors["dst"], desc.dst_desc, _resized(desc, x))
    else:
        write_result(desc, tensors, _resized(desc, real_values(desc, x)))


def _resized(desc: ResamplingDesc, x: Array) -> Array:
    for index, axis in enumerate(axis_maps(desc), 2):
        if not axis.is_identity:
            x = np.moveaxis(_along_last(desc, np.moveaxis(x, index, -1), axis), -1, index)
    return x


def _along_last(desc: ResamplingDesc, x: Array, axis: AxisMap) -> Array:
    positions = axis.positions().clip(0, axis.size - 1)
    if desc.alg == Algorithm.nearest:
        return x.take(desc.nearest_mode.pixels(positions, axis.precision), -1)
    below = positions.astype(np.intp)
    weights = positions - below
    return np.asarray(x[..., below] * (1 - weights) + x.take(below + 1, -1, mode="clip") * weights)
