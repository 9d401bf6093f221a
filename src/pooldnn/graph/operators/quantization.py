"""Quantizing and dequantizing, as eltwise nodes. The passes fold them into their neighbours."""

from __future__ import annotations

import numpy as np

from pooldnn import post_op
from pooldnn.core.attributes import Quantization
from pooldnn.core.descriptor import Descriptor
from pooldnn.core.dtypes import Array, DType, parse_dtype
from pooldnn.core.errors import invalid
from pooldnn.graph.dequantized import Dequantized, Stored
from pooldnn.graph.graph import Graph, producer_of
from pooldnn.graph.nodes import Value
from pooldnn.graph.operators.elementwise import apply, computed_in
from pooldnn.graph.operators.views import Operand


def quantize(graph: Graph, x: Value, scale: Array, zero_point: Array) -> Value:
    """To the zero point's dtype. It and the scale have x's rank, and broadcast."""
    if not scale.all():
        raise invalid("scale", 0.0, "nothing can be quantized to it")
    dtype = parse_dtype(zero_point.dtype)
    quant = _per_tensor(scale, zero_point)
    # `dst_quant` adds the zero point before it rounds, which is right only to one unit.
    if quant and (not quant.zero_point or _follows_bytes(graph, x)):
        return apply(graph, x, dtype=dtype, dst_quant=quant)
    units = apply(graph, x, ("div", scale), post_op.round(), dtype=computed_in(x))
    if quant:
        return apply(graph, units, dtype=dtype, dst_quant=Quantization(1.0, quant.zero_point))
    return apply(graph, units, ("add", zero_point), dtype=dtype)


def _follows_bytes(graph: Graph, x: Value) -> bool:
    """Whether x comes from a dequantization, so that the steps since may run on integers."""
    while node := producer_of(graph, x):
        if isinstance(node.op, Descriptor) and node.desc.attr.src_quant:
            return True
        x = next((each for each in node.inputs if producer_of(graph, each)), node.src)
    return False


def dequantize(graph: Graph, x: Operand, scale: Array, zero_point: Array) -> Operand:
    """To the scale's dtype. It and the zero point have x's rank, and broadcast."""
    if isinstance(x, np.ndarray):
        return Dequantized.of(Stored(x, scale, zero_point))
    dtype = parse_dtype(scale.dtype)
    if quant := _per_tensor(scale, zero_point):
        return apply(graph, x, dtype=dtype, src_quant=quant)
    real = np.float64 if dtype == DType.f64 else np.float32
    return apply(
        graph, x, ("sub", zero_point.astype(real)), ("mul", scale.astype(real)), dtype=dtype
    )


def _per_tensor(scale: Array, zero_point: Array) -> Quantization | None:
    """None if a `Quantization` cannot say it."""
    if np.ptp(scale) or np.ptp(zero_point) or float(scale.flat[0]) < np.finfo(np.float32).tiny:
        return None
    return Quantization(float(scale.flat[0]), int(zero_point.flat[0]))
