"""Operators that ONNX's evaluator computes in too few bits, or by another formula."""

from __future__ import annotations

import math
from functools import reduce
from typing import Any

import numpy as np

from pooldnn.core import checks
from pooldnn.core.dtypes import Array
from pooldnn.core.errors import Unimplemented
from pooldnn.integrations.onnx.corrections.operation import (
    Correction,
    Operation,
    Outputs,
    in_f32,
    unchanged,
)

# NumPy rounds each partial sum of f16, so a long one stops growing, or overflows on its way.
_OF_SEVERAL_STEPS = """BatchNormalization Col2Im DeformConv Einsum Gemm GridSample HardSwish MatMul
    Mean Mish ReduceL1 ReduceLogSum ReduceSum RoiAlign STFT"""
_erf = np.vectorize(math.erf, [np.float64])


def _gelu(op: Operation, x: Array) -> Outputs:
    if op.get("approximate", "none") == "tanh":
        return (x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),)
    return ((x / 2 * (1 + _erf(x / math.sqrt(2)))).astype(x.dtype),)


def _softmax(op: Operation, x: Array) -> Outputs:
    """Softmax with only its sum widened: ONNX's own tests depend on the other roundings to f16."""
    axis = op.get("axis", -1)
    powers = np.exp(x - x.max(axis, keepdims=True, initial=-np.inf))
    total = powers.sum(axis, np.promote_types(x.dtype, np.float32), keepdims=True)
    rounded = total.astype(x.dtype)
    return ((powers / np.where(np.isinf(rounded), total, rounded)).astype(x.dtype),)


def _power(op: Operation, x: Array, exponent: Array) -> Outputs:
    """Pow that takes negative powers of integers, which NumPy refuses."""
    is_fraction = x.dtype.kind == exponent.dtype.kind == "i" and (exponent < 0).any()
    return op.uncorrected(x, exponent.astype(np.float64) if is_fraction else exponent)


def _reduction(op: Operation, x: Array, *axes: Array | None) -> Outputs:
    """A reduction that widens integers, which would overflow on the way, and keeps their type."""
    wide = np.int64 if op.name == "ReduceSumSquare" else np.float64
    (y,) = op.uncorrected(x.astype(wide) if x.dtype.kind in "iu" else x, *axes)
    return (y.astype(x.dtype, copy=False),)


def _cumulative(op: Operation, x: Array, axis: Array) -> Outputs:
    return op.uncorrected(x, axis.reshape(()))


def _group_normalization(op: Operation, x: Array, scale: Array, bias: Array) -> Outputs:
    """GroupNormalization that centres first: ONNX's mean square less squared mean cancels."""
    count = op.attributes["num_groups"]
    groups = x.astype(np.float64).reshape(len(x), count, math.prod(x.shape[1:]) // count)
    centred = groups - groups.mean(2, keepdims=True)
    deviation = np.sqrt(np.mean(centred**2, 2, keepdims=True) + op.get("epsilon", 1e-5))
    channels = (x.shape[1],) + (1,) * (x.ndim - 2)
    y = (centred / deviation).reshape(x.shape) * scale.reshape(channels) + bias.reshape(channels)
    return (y.astype(x.dtype),)


def _layer_normalization(
    op: Operation, x: Array, scale: Array, bias: Array | None = None
) -> Outputs:
    """LayerNormalization with statistics in f64: in f32, a constant row is not its own mean."""
    first = checks.axis("axis", op.get("axis", -1), x.ndim)
    axes, wide = tuple(range(first, x.ndim)), x.astype(np.float64)
    mean = wide.mean(axes, keepdims=True)
    factor = (wide.var(axes, keepdims=True) + op.get("epsilon", 1e-5)) ** -0.5
    y = (wide - mean) * factor * scale + (0 if bias is None else bias)
    return y.astype(x.dtype), mean.astype(np.float32), factor.astype(np.float32)


def _in_f64(op: Operation, x: Array, *parameters: Array) -> Outputs:
    return (op.uncorrected(x.astype(np.float64), *parameters)[0].astype(x.dtype),)


def _attention(op: Operation, q: Array, k: Array, v: Array, *more: Any) -> Outputs:
    """Attention with a mask row for each query: one for all makes each as causal as the first."""
    mask, *rest = more or [None]
    if mask is not None and op.get("is_causal", 0):
        mask = np.broadcast_to(mask, (*mask.shape[:-2], q.shape[-2], mask.shape[-1]))
    if any(op.outputs[3:]) and op.get("softcap", 0) and not op.get("qk_matmul_output_mode", 0):
        raise Unimplemented("ONNX's evaluator applies softcap to the raw products too")
    return op.uncorrected(q, k, v, mask, *rest)


def _dft(
    op: Operation, x: Array, length: Array | None = None, axis: Array | None = None
) -> Outputs:
    """DFT in which an axis that is left out by an empty name is the default one too."""
    return op.uncorrected(x, length, -2 if axis is None else axis)


def _dropout(op: Operation, x: Array, ratio: Array | None = None, *training: Any) -> Outputs:
    y, *mask = op.uncorrected(x, 0.5 if ratio is None else ratio, *training)
    return y.astype(x.dtype, copy=False), *mask


CORRECTIONS: dict[str, Correction] = {
    **dict.fromkeys(_OF_SEVERAL_STEPS.split(), in_f32(unchanged)),
    **dict.fromkeys(["ReduceL2", "ReduceMean", "ReduceSumSquare"], in_f32(_reduction)),
    **dict.fromkeys(["CumSum", "CumProd"], in_f32(_cumulative)),
    "Attention": in_f32(_attention),
    "DFT": in_f32(_dft),
    "Dropout": _dropout,
    "Erf": lambda op, x: (_erf(x).astype(x.dtype),),
    "Gelu": in_f32(_gelu),
    "GroupNormalization": _group_normalization,
    "InstanceNormalization": _in_f64,
    "LayerNormalization": _layer_normalization,
    "Pow": _power,
    "ReduceLogSumExp": in_f32(lambda op, x, *axes: op.uncorrected(x, *axes) if x.ndim else (x,)),
    "Softmax": _softmax,
    "Softsign": lambda op, x: (x / (1 + np.abs(x)),),
    "Sum": in_f32(lambda op, *terms: (reduce(np.add, terms),)),
}
