"""Matrix products with a constant."""

from __future__ import annotations

from math import prod

import numpy as np

from pooldnn.convolution.desc import ConvolutionDesc
from pooldnn.core.dtypes import Array, DType
from pooldnn.core.errors import InvalidArguments, Unimplemented
from pooldnn.graph.graph import Graph
from pooldnn.graph.nodes import Value
from pooldnn.graph.operators import views
from pooldnn.graph.operators.elementwise import Step, apply, computed_in, with_dst_dtype
from pooldnn.graph.operators.views import Operand
from pooldnn.inner_product.desc import InnerProductDesc


def matmul(
    graph: Graph, a: Operand, b: Operand, bias: Array | None = None, *, wide: bool = False
) -> Value:
    """`a @ b` as in NumPy, where one of them is a constant matrix or vector.

    With `wide` the result is not rounded to 16 bits.
    """
    if isinstance(b, np.ndarray):
        x, constant, axis = views.as_value(a), b, -1
    elif isinstance(a, np.ndarray):
        x, constant, axis = b, a, max(-2, -len(b.shape))
    else:
        raise Unimplemented("neither of its factors is a constant")
    if not constant.ndim or not x.shape:
        raise InvalidArguments("a matrix product takes no scalars")
    if prod(constant.shape[:-2]) != 1 or constant.ndim > max(2, len(x.shape)):
        raise Unimplemented(f"its constant has shape {constant.shape}, and is not one matrix")
    matrix = constant.reshape(constant.shape[-2:])
    inputs = constant.shape[-2 if constant is b and constant.ndim > 1 else -1]
    weights = (matrix.T if constant is b else matrix).reshape(-1, inputs)
    if inputs != x.shape[axis]:
        raise InvalidArguments(f"the shapes {a.shape} and {b.shape} do not multiply")
    y = _layer(graph, x, weights, bias, axis, computed_in(x) if wide else x.dtype)
    if matrix.ndim == 2:
        return y
    return views.reshape(graph, y, np.delete(y.shape, axis).tolist())


def multiply_add(
    graph: Graph, a: Operand, b: Operand, c: Operand | None, alpha: float = 1, beta: float = 1
) -> Value:
    """`alpha * (a @ b) + beta * c`, rounded once. With a `beta` of 0, c is not read."""
    c = None if beta == 0 else c
    bias = c.constant if isinstance(c, Value) else c
    is_bias = isinstance(b, np.ndarray) and bias is not None and bias.shape == b.shape[1:]
    if alpha == 1 and (c is None or (beta == 1 and is_bias)):
        return matmul(graph, a, b, bias)
    y = matmul(graph, a, b, wide=True)
    steps: list[Step] = [] if alpha == 1 else [("mul", np.array(alpha))]
    if c is not None and beta != 1:
        c = apply(graph, views.as_value(c), ("mul", np.array(beta)), dtype=y.dtype)
    if c is not None:
        steps.append(("add", c))
    return apply(graph, y, *steps, dtype=(a if isinstance(a, Value) else views.as_value(b)).dtype)


def _layer(
    graph: Graph, x: Value, weights: Array, bias: Array | None, axis: int, dtype: DType
) -> Value:
    """A fully connected layer along one axis. `weights` is (outputs, inputs)."""
    if 3 <= len(x.shape) <= 5:  # as a convolution, it keeps the pixels apart for what follows
        image = views.move_axis(graph, x, axis, 1)
        desc = ConvolutionDesc(
            src=image.desc, out_channels=len(weights), kernel=(1,) * (len(x.shape) - 2)
        )
        filters = weights.reshape(weights.shape + desc.kernel)
        y = graph.add(with_dst_dtype(desc, dtype), image, weights=filters, bias=bias)
        return views.move_axis(graph, y, 1, axis)
    x = views.move_axis(graph, x, axis, -1)
    rows = views.reshape(graph, x, (prod(x.shape[:-1]), x.shape[-1]))
    product = with_dst_dtype(InnerProductDesc(rows.desc, len(weights)), dtype)
    y = graph.add(product, rows, weights=weights, bias=bias)
    return views.move_axis(graph, views.reshape(graph, y, (*x.shape[:-1], len(weights))), -1, axis)
