"""Products of bytes whose exact sums are the result, and dynamic quantization around them.

A layer takes one constant zero point. One that comes at run time is taken off afterwards:

    (x - zero) @ w  =  x @ w  -  zero * (the sum of each column of w)
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from pooldnn.core.dtypes import Array, DType
from pooldnn.core.errors import InvalidArguments, Unimplemented
from pooldnn.core.layouts import DESCRIBED_RANKS
from pooldnn.core.symbols import same
from pooldnn.graph.ir.kernels import Convolution
from pooldnn.graph.ir.values import Value, resized
from pooldnn.graph.operators import views
from pooldnn.graph.operators.elementwise import applied, cast, mapped
from pooldnn.graph.operators.linear import matmul
from pooldnn.graph.operators.quantization import quantize_by_range, rounded
from pooldnn.graph.operators.windows import windows_of
from pooldnn.integrations.onnx import fields
from pooldnn.integrations.onnx.importer.attention import attend_projections
from pooldnn.integrations.onnx.importer.call import Call, Importer
from pooldnn.integrations.onnx.importer.quantized import as_operator, dequantized_input
from pooldnn.integrations.onnx.scales import MOST_PRODUCTS

_ONE = np.ones((), np.float32)
_X, _WEIGHTS, _ZERO, _WEIGHTS_ZERO = range(4)


def _has_one_zero(call: Call, index: int) -> bool:
    return call.are_constant(index) and not np.ptp(call.constant_or(index, 0))


def _require_bytes(call: Call) -> None:
    for index in filter(call.has, range(4)):
        if (dtype := call.value(index).dtype) not in (DType.u8, DType.s8):
            raise InvalidArguments(f"it multiplies bytes, not {dtype.numpy}")


def _as_layer(operator: str, call: Call, axes: tuple[int | None, int]) -> Value:
    """The float operator between conversions, which the passes make into a layer of bytes."""
    factors = [dequantized_input(call, i, _ONE, i + 2, axis) for i, axis in enumerate(axes)]
    sums = as_operator(operator, call, *factors)
    return mapped(call.graph, lambda y: rounded(y, DType.s32), sums)


def _less_zero(call: Call, sums: Value, zero: Value, totals: Array) -> Value:
    excess = mapped(call.graph, lambda x, total: x.cast(DType.s32) * total, zero, totals)
    return applied(call.graph, "sub", sums, excess)


def _weight_sums(call: Call, axis: int) -> Array:
    """The sum of the weights less their zero point, for each output along that axis."""
    by_output = np.moveaxis(call.constant(_WEIGHTS), axis, 0)
    zeros = np.ravel(call.constant_or(_WEIGHTS_ZERO, 0)).astype(np.int32)
    sums = by_output.sum(tuple(range(1, by_output.ndim)), np.int32)
    return np.asarray(sums - zeros * int(np.prod(by_output.shape[1:])), np.int32)


def _without_zero(call: Call, x: Value) -> Call:
    return replace(call, inputs=[x, call.inputs[_WEIGHTS], None, *call.inputs[_WEIGHTS_ZERO:]])


def _matmul(call: Call) -> Value:
    _require_bytes(call)
    a, b = call.value(_X), call.value(_WEIGHTS)
    is_plain = len(a.shape) <= DESCRIBED_RANKS[-1] and len(b.shape) <= DESCRIBED_RANKS[-1]
    is_plain &= all(len(call.value(i).shape) < 2 for i in filter(call.has, (_ZERO, _WEIGHTS_ZERO)))
    if is_plain and len(b.shape) == 2 and call.are_constant(_WEIGHTS, _WEIGHTS_ZERO):
        if _has_one_zero(call, _ZERO):
            return _as_layer("MatMul", call, (-2, -1))
        if b.shape[0] <= MOST_PRODUCTS:
            sums = _as_layer("MatMul", _without_zero(call, a), (-2, -1))
            return _less_zero(call, sums, _zero_point(call, _X), _weight_sums(call, 1))
    is_left = len(a.shape) == 2 and not b.is_constant and call.are_constant(_X, _ZERO)
    if is_plain and is_left and _has_one_zero(call, _WEIGHTS_ZERO):
        return _as_layer("MatMul", call, (-2, -1))
    factors = [cast(call.graph, x, DType.f64) for x in (a, b)]  # which sums them exactly
    for index in filter(lambda index: call.has(index + 2), (_X, _WEIGHTS)):
        zero = cast(call.graph, _zero_point(call, index), DType.f64)
        factors[index] = applied(call.graph, "sub", factors[index], zero)
    sums = matmul(call.graph, *factors)
    return mapped(call.graph, lambda y: y.cast(DType.s64).cast(DType.s32), sums)


def _zero_point(call: Call, factor: int) -> Value:
    """A factor's zero point, to broadcast: one, or one a row on the left or column on the right."""
    zero, shape = call.value(factor + 2), call.value(factor).shape
    if same(zero.size, 1):
        return views.reshape(call.graph, zero, ())
    wanted = resized(shape, len(shape) - 1 - factor, 1) if shape[1:] else ()
    if zero.shape not in (wanted, shape[factor - 2 :][:1] if shape[1:] else ()):
        raise InvalidArguments(f"its zero point has the shape {zero.shape}, beside {shape}")
    return zero if zero.shape[1:] else views.reshape(call.graph, zero, wanted[-2:])


def _convolution(call: Call) -> Value:
    _require_bytes(call)
    graph, x, weights = call.graph, call.value(_X), call.fixed(_WEIGHTS)
    if call.has(_ZERO) and call.value(_ZERO).size != 1:
        raise Unimplemented("its input has several zero points")
    if call.are_constant(_ZERO):
        return _as_layer("Conv", call, (None, 0))
    if np.prod(weights.shape[1:]) > MOST_PRODUCTS:
        complaint = f"with a zero point at run time, it sums at most {MOST_PRODUCTS} products"
        raise Unimplemented(complaint)
    zero = views.reshape(graph, call.value(_ZERO), ())
    window = fields.convolution_fields(x.shape, weights.shape, call.attributes)
    for axis, along in enumerate(windows_of(Convolution, x, weights, **window), 2):
        before, after = (
            [views.expand(graph, zero, resized(x.shape, axis, width))] if width else []
            for width in (along.before, along.after)
        )
        x = views.concat(graph, [*before, x, *after], axis)
    padded = replace(_without_zero(call, x), attributes=call.attributes | {"auto_pad": "VALID"})
    totals = _weight_sums(call, 0).reshape(-1, *(1,) * (len(x.shape) - 2))
    return _less_zero(call, _as_layer("Conv", padded, (None, 0)), zero, totals)


# ONNX Runtime's fused forms


def _scaled(call: Call, a: list[Value | None], b: list[Value | None], bias: int) -> Value:
    """A product in floats, plus any bias. Each factor is its bytes, scale and zero point."""
    graph, (a_scale, b_scale) = call.graph, (a[1], b[1])
    if not (a_scale and b_scale):
        raise InvalidArguments("a scale is missing")
    sums = _matmul(replace(call, inputs=[a[0], b[0], a[2], b[2]]))
    for name, scale in ("a_scale", a_scale), ("b_scale", b_scale):
        is_vector = len(scale.shape) == 1 and scale.size != 1
        if is_vector and (name == "a_scale" or scale.size != sums.shape[-1]):
            raise InvalidArguments(f"its {name} has the shape {scale.shape}, beside {sums.shape}")
    y = applied(graph, "mul", cast(graph, sums, DType.f32), applied(graph, "mul", a_scale, b_scale))
    y = applied(graph, "add", y, call.floats(bias)) if call.has(bias) else y
    return cast(graph, y, b_scale.dtype)


def _given(call: Call, *inputs: int) -> list[Value | None]:
    return [call.value(index) if call.has(index) else None for index in inputs]


def dynamic_matmul(call: Call) -> Value:
    return _scaled(call, [*quantize_by_range(call.graph, call.x)], _given(call, 1, 2, 3), 4)


def _matmul_to_float(call: Call) -> Value:
    return _scaled(call, _given(call, 0, 2, 4), _given(call, 1, 3, 5), 6)


def _attention(call: Call) -> list[Value]:
    call.take_only(9, "num_heads mask_filter_value scale unidirectional")
    joined = _scaled(call, _given(call, 0, 3, 6), _given(call, 1, 4, 7), 2)
    return attend_projections(replace(call, inputs=[None] * 3 + _given(call, 5, 8)), joined)


IMPORTERS: dict[str, Importer] = {
    "ConvInteger": _convolution,
    "DynamicQuantizeLinear": lambda call: quantize_by_range(call.graph, call.x),
    "MatMulInteger": _matmul,
    "com.microsoft.DynamicQuantizeMatMul": dynamic_matmul,
    "com.microsoft.MatMulIntegerToFloat": _matmul_to_float,
    "com.microsoft.QAttention": _attention,
}
