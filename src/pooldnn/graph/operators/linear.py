"""Matrix products with a constant."""

from __future__ import annotations

from math import prod

from pooldnn.core.dtypes import DType
from pooldnn.core.errors import InvalidArguments, Unimplemented
from pooldnn.core.formula import Formula
from pooldnn.graph.ir.builder import Builder
from pooldnn.graph.ir.kernels import Convolution, InnerProduct
from pooldnn.graph.ir.values import Value
from pooldnn.graph.operators import views
from pooldnn.graph.operators.elementwise import computed_in, mapped
from pooldnn.graph.operators.windows import convolve, windowed


def matmul(
    graph: Builder, a: Value, b: Value, bias: Value | None = None, *, wide: bool = False
) -> Value:
    """`a @ b` as in NumPy, where one of them is a constant matrix or vector.

    With `wide` the result is not rounded to 16 bits.
    """
    if not (a.is_constant or b.is_constant):
        raise Unimplemented("neither of its factors is a constant")
    x, fixed, axis = (a, b, -1) if b.is_constant else (b, a, max(-2, -len(b.shape)))
    if not fixed.shape or not x.shape:
        raise InvalidArguments("a matrix product takes no scalars")
    if prod(fixed.shape[:-2]) != 1 or len(fixed.shape) > max(2, len(x.shape)):
        raise Unimplemented(f"its constant has shape {fixed.shape}, and is not one matrix")
    is_vector = len(fixed.shape) == 1
    weights = views.reshape(graph, fixed, (1, *fixed.shape)[-2:])
    weights = views.transpose(graph, weights, (1, 0)) if fixed is b and not is_vector else weights
    if weights.shape[1] != x.shape[axis]:
        raise InvalidArguments(f"the shapes {a.shape} and {b.shape} do not multiply")
    axis = views.axis_of(x, axis)
    x = views.with_extent(graph, x, axis, weights.shape[1])
    y = _layer(graph, x, weights, bias, axis, computed_in(x) if wide else x.dtype)
    return views.reshape(graph, y, y.shape[:axis] + y.shape[axis + 1 :]) if is_vector else y


def multiply_add(
    graph: Builder, a: Value, b: Value, c: Value | None, alpha: float = 1, beta: float = 1
) -> Value:
    """`alpha * (a @ b) + beta * c`, rounded once. With a `beta` of 0, c is not read."""
    c = None if beta == 0 else c
    is_bias = c and c.is_constant and b.is_constant and c.shape == b.shape[1:]
    if alpha == 1 and (not c or (beta == 1 and is_bias)):
        return matmul(graph, a, b, c)

    def finished(y: Formula, *term: Formula) -> Formula:
        y = y if alpha == 1 else y * alpha
        return y + (term[0] if beta == 1 else term[0] * beta) if term else y

    y = matmul(graph, a, b, wide=True)
    terms = [views.expand(graph, c, y.shape) if not c.is_constant else c] if c else []
    return mapped(graph, finished, y, *terms, dtype=a.dtype)


def _layer(
    graph: Builder, x: Value, weights: Value, bias: Value | None, axis: int, dtype: DType
) -> Value:
    """A fully connected layer along one axis. `weights` is (outputs, inputs)."""
    outputs = weights.shape[0]
    if 3 <= len(x.shape) <= 5:  # as a convolution, it keeps the pixels apart for what follows
        filters = views.reshape(graph, weights, weights.shape + (1,) * (len(x.shape) - 2))
        image = views.move_axis(graph, x, axis, 1)
        if all(extent > 0 for extent in image.shape[2:]):
            y = convolve(graph, Convolution, image, filters, bias, dtype=dtype)
            return views.move_axis(graph, y, 1, axis)
    x, bias = views.move_axis(graph, x, axis, -1), bias or views.zeros(outputs, weights)
    rows = views.reshape(graph, x, (prod(x.shape[:-1]), x.shape[-1]))
    y = windowed(graph, InnerProduct, rows, weights, bias, out_channels=outputs, dtype=dtype)
    return views.move_axis(graph, views.reshape(graph, y, (*x.shape[:-1], outputs)), -1, axis)
