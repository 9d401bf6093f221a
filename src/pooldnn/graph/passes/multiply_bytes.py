"""Give a layer the bytes that its input and its weights were dequantized from.

The weights may have a scale and a zero point for each output channel, and no finer ones.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from pooldnn.core.attributes import MAX_POST_OPS, Quantization
from pooldnn.core.dtypes import Array, DType
from pooldnn.core.formula import Argument
from pooldnn.graph.ir.kernels import Deconvolution, Layer, with_formula
from pooldnn.graph.ir.program import Node
from pooldnn.graph.ir.values import Quantized, Value
from pooldnn.graph.passes.quantized import dequantization
from pooldnn.graph.passes.rewriting import Answer, Rewriter, at_every_node

_F32 = np.finfo(np.float32)
_ROUNDING = 1e-6  # of a few steps in f32


@at_every_node
def multiply_bytes(layer: Node, rewriter: Rewriter) -> Answer:
    if not isinstance(layer.op, Layer) or not (source := rewriter.producer(layer.src)):
        return None
    if not (quant := dequantization(source)) or isinstance(stored := byte_weights(layer), str):
        return None
    units, formula = stored.scale.astype(np.float64) * quant.scale, layer.op.formula
    if not (units < _F32.max).all() or formula.function_count == MAX_POST_OPS:
        return None
    bias, rest = _in_units(layer.inputs[-1], units)
    weights_quant = Quantization(*map(_listed, (stored.scale, stored.zero_point)))
    op = replace(layer.op, src_quant=quant, weights_quant=weights_quant)
    inputs = source.src, *layer.inputs[1:-2], Value.of(stored.integers), Value.of(bias)
    layer = replace(layer, op=op, inputs=inputs)
    if not rest.any():
        return [layer]
    excess = Value.of(rest.reshape(1, -1, *(1,) * (len(layer.output.shape) - 2)))
    total = Argument(0, DType.f32) + Argument(len(inputs), DType.f32)
    return [with_formula(layer, formula.with_arguments({0: total}), {len(inputs): excess})]


def byte_weights(layer: Node) -> Quantized | str:
    """A layer's weights as bytes, with a positive scale for each output. Or why they are not."""
    if not isinstance(stored := layer.inputs[-2].contents, Quantized):
        return "its weights are not quantized"
    if stored.integers.itemsize != 1:
        return f"its weights are {stored.integers.dtype}"
    integers, *numbers = stored.with_positive_scales()
    scale, zero_point = (_by_output(layer, integers.shape, each) for each in numbers)
    if scale is None or zero_point is None:
        return "its weights have several scales or zero points for one output channel"
    return Quantized(integers, scale, zero_point)


def _by_output(layer: Node, shape: tuple[int, ...], numbers: Array) -> Array | None:
    numbers = np.broadcast_to(numbers, (shape[0], *numbers.shape[1:]))
    if isinstance(layer.op, Deconvolution):
        numbers = np.broadcast_to(numbers, (*shape[:2], *numbers.shape[2:]))
        numbers = numbers.reshape(layer.op.groups, -1, *numbers.shape[1:]).swapaxes(1, 2)
    rows = numbers.reshape(layer.output.shape[1], -1)
    return rows[:, 0] if (rows == rows[:, :1]).all() else None


@np.errstate(all="ignore")
def _in_units(bias: Value, units: Array) -> tuple[Array, Array]:
    """The bias as 32-bit integers, and what they leave of it to be added as floats."""
    reals: Array = np.asarray(bias.constant, np.float64)
    if isinstance(stored := bias.contents, Quantized):
        # f32 has lost bits of its integers, and of their unit.
        is_alike = np.isclose(np.abs(stored.scale), units, _ROUNDING, 0)
        scale = np.where(is_alike, np.copysign(units, stored.scale), stored.scale)
        reals = (stored.integers.astype(np.int64) - stored.zero_point) * scale
    counts = np.clip(np.nan_to_num(np.rint(reals / units)), *DType.s32.bounds)
    rest = reals - counts * units
    is_rounding = np.isfinite(reals) & (np.abs(rest) <= _ROUNDING * np.abs(reals) + _F32.tiny)
    return counts.astype(np.int32), np.where(is_rounding, 0, rest).astype(np.float32)


def _listed(numbers: Array) -> object:
    return numbers[0].item() if (numbers == numbers[0]).all() else numbers.tolist()
