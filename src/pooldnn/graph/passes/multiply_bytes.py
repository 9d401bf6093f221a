"""Give a layer the bytes that its input and its weights were dequantized from.

The weights may have a scale and a zero point for each output channel, and no finer ones.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from pooldnn.convolution.desc import DeconvolutionDesc
from pooldnn.core.attributes import MAX_POST_OPS, Quantization
from pooldnn.core.dtypes import Array, DType
from pooldnn.graph.dequantized import Stored, stored_of
from pooldnn.graph.nodes import Node, Value
from pooldnn.graph.passes.arithmetic import binary
from pooldnn.graph.passes.quantized import dequantizes, rewired, scale_of, src_quant
from pooldnn.graph.passes.rewriting import Answer, Sweep, at_every_node

_F32 = np.finfo(np.float32)
_ROUNDING = 1e-6  # of a few steps in f32


@at_every_node
def multiply_bytes(layer: Node, sweep: Sweep) -> Answer:
    if layer.weights is None or not (source := sweep.producer(layer.src)):
        return None
    if not dequantizes(source) or isinstance(stored := byte_weights(layer), str):
        return None
    units = stored.scale.astype(np.float64) * scale_of(src_quant(source))
    if not (units < _F32.max).all() or len(layer.links) == MAX_POST_OPS:
        return None
    bias, rest = _in_units(layer.bias, units)
    shape = 1, -1, *(1,) * (len(layer.output.shape) - 2)
    links = [binary("add", Value.of(rest.reshape(shape)))] if rest.any() else []
    quants = {
        "src_quant": src_quant(source),
        "weights_quant": Quantization(*map(_listed, (stored.scale, stored.zero_point))),
    }
    layer = replace(layer, weights=stored.integers, bias=bias)
    return [rewired(layer, source.src, layer.output, links + layer.links, **quants)]


def byte_weights(layer: Node) -> Stored | str:
    """With a positive scale and a zero point for each output channel. Or why there are none."""
    if not (stored := stored_of(layer.weights)):
        return "its weights are not quantized"
    if stored.integers.itemsize != 1:
        return f"its weights are {stored.integers.dtype}"
    integers, *numbers = stored.with_positive_scales()
    scale, zero_point = (_by_output(layer, integers.shape, each) for each in numbers)
    if scale is None or zero_point is None:
        return "its weights have several scales or zero points for one output channel"
    return Stored(integers, scale, zero_point)


def _by_output(layer: Node, shape: tuple[int, ...], numbers: Array) -> Array | None:
    numbers = np.broadcast_to(numbers, (shape[0], *numbers.shape[1:]))
    if isinstance(layer.op, DeconvolutionDesc):
        numbers = np.broadcast_to(numbers, (*shape[:2], *numbers.shape[2:]))
        numbers = numbers.reshape(layer.op.groups, -1, *numbers.shape[1:]).swapaxes(1, 2)
    rows = numbers.reshape(layer.output.shape[1], -1)
    return rows[:, 0] if (rows == rows[:, :1]).all() else None


@np.errstate(all="ignore")
def _in_units(bias: Array | None, units: Array) -> tuple[Array | None, Array]:
    """The bias as 32-bit integers, and what they leave of it to be added as floats."""
    if bias is None:
        return None, np.zeros(1, np.float32)
    reals: Array = np.asarray(bias, np.float64)
    if stored := stored_of(bias):  # f32 has lost bits of its integers, and of their unit
        is_alike = np.isclose(np.abs(stored.scale), units, _ROUNDING, 0)
        scale = np.where(is_alike, np.copysign(units, stored.scale), stored.scale)
        reals = (stored.integers.astype(np.int64) - stored.zero_point) * scale
    counts = np.clip(np.nan_to_num(np.rint(reals / units)), *DType.s32.bounds)
    rest = reals - counts * units
    is_rounding = np.isfinite(reals) & (np.abs(rest) <= _ROUNDING * np.abs(reals) + _F32.tiny)
    return counts.astype(np.int32), np.where(is_rounding, 0, rest).astype(np.float32)


def _listed(numbers: Array) -> object:
    return numbers[0].item() if (numbers == numbers[0]).all() else numbers.tolist()
