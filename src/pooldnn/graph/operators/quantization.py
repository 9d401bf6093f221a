"""Quantizing and dequantizing, as formulas. The passes fuse them into their neighbours."""

from __future__ import annotations

from functools import partial

import numpy as np

from pooldnn.core.dtypes import Array, DType, parse_dtype
from pooldnn.core.errors import invalid
from pooldnn.core.formula import Constant, Formula, select
from pooldnn.graph.ir.builder import Builder
from pooldnn.graph.ir.kernels import Map
from pooldnn.graph.ir.values import Quantized, Value
from pooldnn.graph.operators import views
from pooldnn.graph.operators.elementwise import mapped
from pooldnn.graph.operators.reduction import reduce


def rounded(x: Formula, dtype: DType, scale: float = 1.0, zero_point: int = 0) -> Formula:
    """As ONNX stores a real number in an integer: ties go to even, and it saturates."""
    return x.quantized(dtype, scale, zero_point, "half_even")


def quantize(graph: Builder, x: Value, scale: Array, zero_point: Array) -> Value:
    """Quantize to the zero point's dtype. It and the scale have x's rank, and broadcast."""
    if not scale.all():
        raise invalid("scale", 0.0, "nothing can be quantized to it")
    dtype, quant = parse_dtype(zero_point.dtype), _per_tensor(scale, zero_point)
    # `quantize` adds the zero point before it rounds, which is right only to one unit.
    if quant and (not quant[1] or _follows_bytes(graph, x)):
        return mapped(graph, lambda x: rounded(x, dtype, *quant), x)
    if quant:
        return mapped(graph, lambda x: rounded((x / quant[0]).then("round"), dtype, 1, quant[1]), x)
    return mapped(graph, partial(in_units, dtype), x, scale, zero_point.astype(np.float64))


def in_units(dtype: DType, x: Formula, scale: Formula, zero_point: Formula) -> Formula:
    """ONNX's quantization, by numbers that are no constants of the formula."""
    return rounded((x / scale).then("round") + zero_point.cast(x.dtype), dtype)


def _follows_bytes(graph: Builder, x: Value) -> bool:
    """Whether x comes from a dequantization, so that the steps since may run on integers."""
    while node := graph.producer(x):
        if isinstance(node.op, Map) and node.op.formula.function == "dequantize":
            return True
        x = next((each for each in node.inputs if graph.producer(each)), node.src)
    return False


def dequantize(graph: Builder, x: Value, scale: Array, zero_point: Array) -> Value:
    """Dequantize to the scale's dtype. It and the zero point have x's rank, and broadcast."""
    if x.is_constant:
        return Value.of(Quantized(x.constant, scale, zero_point))
    dtype = parse_dtype(scale.dtype)
    real = DType.f64 if dtype == DType.f64 else DType.f32
    if quant := _per_tensor(scale, zero_point):
        return mapped(graph, lambda x: x.dequantized(real, *quant), x, dtype=dtype)
    zeros, units = zero_point.astype(real.numpy), scale.astype(real.numpy)
    return mapped(graph, lambda x, z, u: (x.cast(real) - z) * u, x, zeros, units, dtype=dtype)


def _per_tensor(scale: Array, zero_point: Array) -> tuple[float, int] | None:
    """The one positive scale and the one zero point, if that is all there is."""
    if np.ptp(scale) or np.ptp(zero_point) or float(scale.flat[0]) < np.finfo(np.float32).tiny:
        return None
    return float(scale.flat[0]), int(zero_point.flat[0])


def quantize_by_range(graph: Builder, x: Value) -> list[Value]:
    """Bytes, and the scale and the zero point with which they span x and 0."""
    ends = [reduce(graph, kind, x, range(len(x.shape))) for kind in ("min", "max")]

    def unit(least: Formula, greatest: Formula) -> Formula:
        span = greatest.then("maximum", 0) - least.then("minimum", 0)
        return select(span.then("equal", 0), Constant.of(1, span.dtype), span / 255)

    scale = mapped(graph, unit, *ends)
    zero_point = mapped(graph, lambda x, unit: rounded(x / unit * -1, DType.u8), ends[0], scale)
    numbers = (views.reshape(graph, each, ()) for each in (scale, zero_point))
    return [mapped(graph, partial(in_units, DType.u8), x, scale, zero_point), *numbers]
