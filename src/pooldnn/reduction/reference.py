"""The reference: NumPy's reductions, of f64 or of exact integers."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from pooldnn.core.dtypes import Array
from pooldnn.core.memory import assign
from pooldnn.core.real_desc import read_elements, write_result
from pooldnn.reduction.desc import ReductionDesc
from pooldnn.runtime.implementation import Tensors

Axes = tuple[int, ...]


def _mean(x: Array, axes: Axes) -> Array:
    total = x.sum(axes, keepdims=True)
    count = x.size // total.size
    if x.dtype.kind == "f":
        return np.asarray(total / count)
    return np.asarray((total - np.fmod(total, count)) // count)  # cut toward zero


def _position(find: Callable[..., Array], is_last: bool, x: Array, axes: Axes) -> Array:
    found = find(np.flip(x, axes) if is_last else x, *axes, keepdims=True)
    return x.shape[axes[0]] - 1 - found if is_last else found


def _sum_before(x: Array, axes: Axes) -> Array:
    shifted = np.roll(x, 1, axes)
    np.moveaxis(shifted, axes[0], 0)[0] = 0
    return shifted.cumsum(axes[0])


_MODELS: dict[str, Callable[..., Any]] = {
    "sum": partial(np.sum, keepdims=True),
    "mean": _mean,
    "product": partial(np.prod, keepdims=True),
    "max": partial(np.max, keepdims=True),
    "min": partial(np.min, keepdims=True),
    "norm": lambda x, axes: np.sqrt(np.sum(x * x, axes, keepdims=True)),
    "log_sum_exp": partial(np.logaddexp.reduce, keepdims=True),
    "first_max": partial(_position, np.argmax, False),
    "first_min": partial(_position, np.argmin, False),
    "last_max": partial(_position, np.argmax, True),
    "last_min": partial(_position, np.argmin, True),
    "running_sum": lambda x, axes: x.cumsum(axes[0]),
    "sum_before": _sum_before,
}


def compute(desc: ReductionDesc, tensors: Tensors) -> None:
    y = _MODELS[desc.alg](read_elements(desc, tensors), desc.axes)
    if y.dtype.kind == "f":
        write_result(desc, tensors, y)
    else:
        assign(tensors["dst"], desc.dst_desc, y.astype(desc.dst_desc.dtype.numpy))
