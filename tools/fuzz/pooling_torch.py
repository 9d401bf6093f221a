"""PyTorch's answer to a pooling problem, in f64 and with no attributes."""

import math

import numpy as np
import torch
from torch.nn import functional

torch.set_num_threads(1)  # its thread pool would not survive the fuzzer's forks


def applies(desc):
    if 0 in desc.src.dims or desc.p == math.inf:
        return False
    if desc.output_size:
        return desc.alg.is_extremum or (desc.alg.is_average and not desc.divisor_override)
    dilation_is_known = desc.alg.is_extremum or max(desc.dilation) == 1
    return dilation_is_known and all(
        axis.before == axis.after <= axis.kernel // 2 and axis.kernel <= size == axis.size
        for axis, size in zip(desc._axes, desc.src.dims[2:], strict=True)
    )


def _in_3d(values, missing):
    return (missing, missing, *values)[-3:]


def _pool(desc, x):
    """The result and, for max and min, the indices."""
    if desc.output_size:
        window = (_in_3d(desc.output_size, 1),)
        largest, mean = functional.adaptive_max_pool3d, functional.adaptive_avg_pool3d
    else:
        padding = _in_3d([axis.before for axis in desc._axes], 0)
        window = _in_3d(desc.kernel, 1), _in_3d(desc.stride, 1), padding
        largest, mean = functional.max_pool3d, functional.avg_pool3d
    if desc.alg.is_extremum:
        sign = 1 if desc.alg == "max" else -1
        rest = () if desc.output_size else (_in_3d(desc.dilation, 1), desc.ceil_mode)
        y, indices = largest(sign * x, *window, *rest, return_indices=True)
        return sign * y, indices
    divisor = desc.divisor_override if desc.alg.is_average else 1
    rest = () if desc.output_size else (desc.ceil_mode, desc.alg != "avg_exclude_padding", divisor)
    if desc.alg == "lp":
        return mean(x.abs() ** desc.p, *window, *rest) ** (1 / desc.p), None
    return mean(x, *window, *rest), None


def _tensor(values):
    shape = (*values.shape[:2], *_in_3d(values.shape[2:], 1))
    return torch.from_numpy(np.array(values, np.float64).reshape(shape))


def forward(desc, x):
    """dst, and the winners' positions within their planes or None."""
    results = _pool(desc, _tensor(x))
    return tuple(y if y is None else y.numpy().reshape(desc.dst_desc.dims) for y in results)


def backward(desc, x, diff_dst):
    leaf = _tensor(x).requires_grad_()
    _pool(desc, leaf)[0].backward(_tensor(diff_dst))
    return leaf.grad.numpy().reshape(desc.src.dims)
