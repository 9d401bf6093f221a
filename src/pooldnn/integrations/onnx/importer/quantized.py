"""QuantizeLinear, DequantizeLinear, and the operators that are a float one between those two."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from math import prod
from operator import truediv
from typing import Any

import numpy as np

from pooldnn.core.dtypes import Array, DType, parse_dtype
from pooldnn.core.errors import Unimplemented
from pooldnn.core.formula import Formula, select
from pooldnn.graph.ir.values import Quantized, Value
from pooldnn.graph.operators import indexing, normalization, views
from pooldnn.graph.operators.elementwise import cast, computed_in, mapped
from pooldnn.graph.operators.quantization import dequantize, in_units, quantize
from pooldnn.integrations.onnx.declarations import numpy_dtype
from pooldnn.integrations.onnx.importer import arithmetic, layers, movement
from pooldnn.integrations.onnx.importer.call import Call, Importer
from pooldnn.integrations.onnx.inputs import Form, plain_dtype
from pooldnn.integrations.onnx.scales import INTEGERS, Scales, along, quantized_dtype

_FLOAT_IMPORTERS = arithmetic.IMPORTERS | layers.IMPORTERS | movement.IMPORTERS
_ONE = np.ones((), np.float32)


def _linear_scales(call: Call, form: Form) -> Scales:
    return Scales.of(form, call.constant(1), call.constant_or(2, None), *along(call.attributes))


def _named_dtype(call: Call, attribute: str, default: np.dtype[Any]) -> np.dtype[Any]:
    named = call.get(attribute, 0)
    return numpy_dtype(named) if named else default


def _at_run_time(call: Call) -> list[Value] | None:
    """A scale and a zero point that are no constants, shaped to broadcast. None for blocks."""
    (axis, block), x = along(call.attributes), call.data
    if call.are_constant(1, 2) or block or call.get("precision", 0):
        return None
    scale, zero = call.floats(1), call.value(2) if call.has(2) else Value.of(np.zeros((), np.uint8))
    if x.dtype == DType.s32 or zero.dtype.numpy not in INTEGERS:
        return None
    is_divisor = "Dequantize" not in call.operator

    def is_usable(scale: Formula) -> Formula:
        return (scale / scale if is_divisor else scale * 0 + 1).then("equal", 1)

    def shaped(numbers: Value) -> Value:
        if numbers.size == 1:
            return views.reshape(call.graph, numbers, ())
        length, *after = x.shape[views.axis_of(x, axis) :]
        return views.reshape(call.graph, numbers, (length, *[1] * len(after)))

    complaint = "its scale is zero or not finite" if is_divisor else "its scale is not finite"
    return [shaped(indexing.required(call.graph, scale, is_usable, complaint)), shaped(zero)]


def _quantize_linear(call: Call) -> Value:
    if numbers := _at_run_time(call):
        dtype = parse_dtype(_named_dtype(call, "output_dtype", numbers[1].dtype.numpy))
        return mapped(call.graph, partial(in_units, dtype), call.x, *numbers)
    x, stored = call.x, quantized_dtype(call.attributes, call.constant_or(2, None))
    scale, zero_point = _linear_scales(call, Form(x.shape, stored))
    if (precision := _named_dtype(call, "precision", _ONE.dtype)) == _ONE.dtype or not scale.all():
        return quantize(call.graph, x, scale, zero_point)
    if precision.kind != "f" or not (narrow := plain_dtype(precision)):
        raise Unimplemented(f"networks do not divide in {precision}")
    x = cast(call.graph, x, narrow)
    units = mapped(call.graph, truediv, x, scale.astype(precision), dtype=computed_in(x))
    return quantize(call.graph, cast(call.graph, units, x.dtype), _ONE, zero_point)


def _in_reals(x: Formula, unit: Formula, zero: Formula) -> Formula:
    return (x.cast(unit.dtype) - zero.cast(unit.dtype)) * unit


def _dequantize_linear(call: Call) -> Value:
    if numbers := _at_run_time(call):
        wanted = parse_dtype(_named_dtype(call, "output_dtype", numbers[0].dtype.numpy))
        return mapped(call.graph, _in_reals, call.data, *numbers, dtype=wanted)
    scale, zero_point = _linear_scales(call, Form.of(call.data))
    if (dtype := _named_dtype(call, "output_dtype", scale.dtype)).kind != "f":
        raise Unimplemented(f"networks do not dequantize to {dtype}")
    return dequantize(call.graph, call.value(0), scale.astype(dtype), zero_point)


def _real(call: Call, index: int, axis: int | None = None) -> Value:
    """An input, dequantized by the scale and the zero point that follow it."""
    return dequantized_input(call, index, call.constant(index + 1), index + 2, axis)


def dequantized_input(call: Call, index: int, scale: Array, zero: int, axis: int | None) -> Value:
    zero_point = call.constant_or(zero, None)
    scales = Scales.of(Form.of(call.value(index)), scale.astype(np.float32), zero_point, axis)
    return dequantize(call.graph, call.value(index), *scales)


def _stored(call: Call, y: Value, index: int) -> Value:
    """A result, quantized by the scale at `index`. With no zero point it has input 0's type."""
    form = Form(y.shape, call.value(index + 1 if call.has(index + 1) else 0).dtype.numpy)
    scale = call.constant(index).astype(np.float32)
    scales = Scales.of(form, scale, call.constant_or(index + 1, None), None)
    return quantize(call.graph, y, *scales)


def as_operator(operator: str, call: Call, *inputs: Value | None) -> Value:
    """What the float operator makes of these inputs, with the node's attributes."""
    result = _FLOAT_IMPORTERS[operator](replace(call, inputs=inputs))
    result = result[0] if isinstance(result, list) else result
    assert isinstance(result, Value)
    return result


def _bias(call: Call, index: int, *scales: Array | float) -> Value | None:
    """An optional bias of integers, whose unit is the product of the scales."""
    if not call.has(index):
        return None
    bias, unit = call.constant(index), np.ravel(prod(scales, start=_ONE)).astype(np.float32)
    if bias.size < unit.size:
        bias = bias + np.zeros(unit.shape, bias.dtype)
    return Value.of(Quantized(bias, *Scales.of(Form(bias.shape, bias.dtype), unit, None, -1)))


def _convolution(call: Call) -> Value:
    call.fixed(3)
    x, weights = _real(call, 0), _real(call, 3, axis=0)
    bias = _bias(call, 8, call.constant(1), call.constant(4))
    return _stored(call, as_operator("Conv", call, x, weights, bias), 6)


def _matmul(call: Call) -> Value:
    # ONNX lets a matrix have a scale for each row or column in each of its batches.
    if any(np.size(each := call.constant_or(i, 0)) > 1 and each.ndim > 1 for i in (1, 2, 4, 5)):
        raise Unimplemented("its scales or zero points have several axes")
    return _stored(call, as_operator("MatMul", call, _real(call, 0, -2), _real(call, 3, -1)), 6)


def _gemm(call: Call) -> Value:
    a, b = _real(call, 0), _real(call, 3, axis=0 if call.get("transB", 0) else 1)
    bias = _bias(call, 6, call.constant(1), call.constant(4), call.get("alpha", 1.0))
    y = as_operator("Gemm", call, a, b, bias)
    return _stored(call, y, 7) if call.has(7) else y


def _unary(operator: str, call: Call) -> Value:
    return _stored(call, as_operator(operator, call, _real(call, 0)), 3)


def _binary(operator: str, call: Call) -> Value:
    return _stored(call, as_operator(operator, call, _real(call, 0), _real(call, 3)), 6)


def _where(call: Call) -> Value:
    chosen = mapped(call.graph, select, call.value(0), _real(call, 1), _real(call, 4))
    return _stored(call, chosen, 7)


def _concat(call: Call) -> Value:
    parts = (_real(call, index) for index in range(2, len(call.inputs), 3))
    return _stored(call, as_operator("Concat", call, *parts), 0)


def _pool(operator: str, call: Call) -> Value:
    channels = -1 if call.get("channels_last", 0) else 1
    x = views.move_axis(call.graph, _real(call, 0), channels, 1)
    y = views.move_axis(call.graph, as_operator(operator, call, x), 1, channels)
    return _stored(call, y, 3)


def _softmax(call: Call) -> Value:
    x = _real(call, 0)
    axis = views.axis_of(x, call.get("axis", -1))
    # Before opset 13, Softmax took all the axes from that one on.
    shape = x.shape if call.get("opset", 13) >= 13 else (*x.shape[:axis], prod(x.shape[axis:]))
    y = normalization.softmax(call.graph, views.reshape(call.graph, x, shape), axis)
    return _stored(call, views.reshape(call.graph, y, x.shape), 3)


_CONVERSIONS: dict[str, Importer] = {
    "QuantizeLinear": _quantize_linear,
    "DequantizeLinear": _dequantize_linear,
}
_MICROSOFT: dict[str, Importer] = _CONVERSIONS | {
    "QGemm": _gemm,
    "QLinearAdd": partial(_binary, "Add"),
    "QLinearMul": partial(_binary, "Mul"),
    "QLinearWhere": _where,
    "QLinearConcat": _concat,
    "QLinearLeakyRelu": partial(_unary, "LeakyRelu"),
    "QLinearSigmoid": partial(_unary, "Sigmoid"),
    "QLinearSoftmax": _softmax,
    "QLinearAveragePool": partial(_pool, "AveragePool"),
    "QLinearGlobalAveragePool": partial(_pool, "GlobalAveragePool"),
}
IMPORTERS: dict[str, Importer] = _CONVERSIONS | {
    "QLinearConv": _convolution,
    "QLinearMatMul": _matmul,
    **{f"com.microsoft.{name}": importer for name, importer in _MICROSOFT.items()},
}
