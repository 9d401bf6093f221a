"""The quantized operators. ONNX's own wrap around, and take any nonsense for a scale."""

from __future__ import annotations

import numpy as np
from onnx import TensorProto
from onnx.numpy_helper import saturate_cast

from pooldnn.core.dtypes import Array
from pooldnn.core.errors import Unimplemented
from pooldnn.integrations.onnx.corrections.operation import Correction, Operation, Outputs
from pooldnn.integrations.onnx.declarations import numpy_dtype
from pooldnn.integrations.onnx.scales import (
    MOST_PRODUCTS,
    along,
    quantized_dtype,
    require_finite,
    shaped,
)


def _scales(op: Operation, x: Array, scale: Array, zero_point: Array | None) -> Outputs:
    """The scale and the zero point, checked, and shaped to broadcast against x."""
    require_finite(scale)
    named = ("scale", scale), ("zero point", np.zeros(()) if zero_point is None else zero_point)
    return tuple(shaped(*each, x.shape, *along(op.attributes)) for each in named)


def _quantize(op: Operation, x: Array, scale: Array, zero_point: Array | None = None) -> Outputs:
    divisor, offset = _scales(op, x, scale, zero_point)
    dtype = quantized_dtype(op.attributes, zero_point)
    if "int" not in dtype.name:
        return op.uncorrected(x, scale, zero_point)
    usual = TensorProto.DOUBLE if x.dtype in (np.int32, np.float64) else TensorProto.FLOAT
    precision = numpy_dtype(op.get("precision", 0) or usual)
    units = np.rint(x.astype(precision) / divisor.astype(precision)).astype(np.float32)
    return (saturate_cast(np.fmax(units, -np.inf) + offset.astype(np.float32), dtype),)


def _dequantize(op: Operation, x: Array, scale: Array, zero_point: Array | None = None) -> Outputs:
    _scales(op, x, scale, zero_point)
    return op.uncorrected(x, scale, zero_point)


def _convolution(op: Operation, *inputs: Array) -> Outputs:
    require_finite(inputs[1], inputs[4], inputs[6])
    return op.uncorrected(*inputs)


def _by_rows(a: Array, numbers: Array) -> Array:
    """Scales or zero points, shaped so that a vector has one for each row of `a`."""
    return numbers[:, None] if numbers.ndim == 1 and a.ndim > 1 else numbers


def _integer_product(
    op: Operation, a: Array, b: Array, a_zero: Array | None = None, b_zero: Array | None = None
) -> Outputs:
    if a.shape[-1] > MOST_PRODUCTS:
        raise Unimplemented(
            f"a sum of over {MOST_PRODUCTS} products could pass 32 bits, "
            "and only a constant matrix is multiplied in more"
        )
    # f64 holds every such sum exactly, and NumPy multiplies it far faster than integers.
    rows = a.astype(np.float64) - (0 if a_zero is None else _by_rows(a, a_zero))
    columns = b.astype(np.float64) - (0 if b_zero is None else b_zero)
    return ((rows @ columns).astype(np.int32),)


def _product(op: Operation, *inputs: Array) -> Outputs:
    a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero = inputs
    require_finite(a_scale, b_scale, y_scale)
    if "int" not in a.dtype.name or "int" not in b.dtype.name or "int" not in y_zero.dtype.name:
        raise Unimplemented("the evaluator would take its 8-bit floats for integers")
    (sums,) = _integer_product(op, a, b, a_zero, b_zero)
    factor = _by_rows(a, a_scale).astype(np.float32) * b_scale.astype(np.float32) / y_scale
    return (saturate_cast(np.rint(sums * factor) + y_zero, y_zero.dtype),)


CORRECTIONS: dict[str, Correction] = {
    "QuantizeLinear": _quantize,
    "DequantizeLinear": _dequantize,
    "QLinearConv": _convolution,
    "QLinearMatMul": _product,
    "MatMulInteger": _integer_product,
}
