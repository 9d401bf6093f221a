"""Matrix products. One by a constant matrix is a layer, whose weights are packed once."""

from __future__ import annotations

from math import prod
from typing import Any

from pooldnn.core.dtypes import DType
from pooldnn.core.errors import InvalidArguments
from pooldnn.core.formula import Formula
from pooldnn.core.layouts import DESCRIBED_RANKS
from pooldnn.core.matrices import batch_of
from pooldnn.core.precision import Precision
from pooldnn.core.symbols import same
from pooldnn.graph.ir.builder import Builder
from pooldnn.graph.ir.kernels import Convolution, InnerProduct
from pooldnn.graph.ir.products import MatMul
from pooldnn.graph.ir.values import Value
from pooldnn.graph.operators import blocks, views
from pooldnn.graph.operators.elementwise import computed_in, mapped
from pooldnn.graph.operators.windows import convolve, windowed


def matmul(
    graph: Builder,
    a: Value,
    b: Value,
    bias: Value | None = None,
    *,
    wide: bool = False,
    precision: Precision = Precision.full,
    **fields: Any,
) -> Value:
    """`a @ b` as in NumPy. A bias is a constant vector, and goes with a constant matrix b.

    With `wide` the result is not rounded to 16 bits. The fields are for a `BlockProduct`.
    """
    if not a.shape or not b.shape:
        raise InvalidArguments("a matrix product takes no scalars")
    x, fixed, axis = (a, b, -1) if b.is_constant else (b, a, max(-2, -len(b.shape)))
    is_matrix = fixed.is_constant and prod(fixed.shape[:-2]) == 1 and fixed.dtype == x.dtype
    packed = blocks.along(b, 0) if a.dtype != DType.f64 else None
    if packed or not is_matrix or len(fixed.shape) > max(2, len(x.shape)):
        dtype = computed_in(a) if wide or bias else a.dtype
        if packed:
            y = blocks.multiplied(graph, a, packed, dtype, precision=precision, **fields)
        else:
            y = _product(graph, a, b, dtype=dtype, precision=precision)
        if bias:
            y = mapped(graph, Formula.__add__, y, bias, dtype=dtype if wide else a.dtype)
        return y
    is_vector = len(fixed.shape) == 1
    weights = views.reshape(graph, fixed, (1, *fixed.shape)[-2:])
    weights = views.transpose(graph, weights, (1, 0)) if fixed is b and not is_vector else weights
    if weights.shape[1] != x.shape[axis]:
        raise InvalidArguments(f"the shapes {a.shape} and {b.shape} do not multiply")
    axis = views.axis_of(x, axis)
    x = views.with_extent(graph, x, axis, weights.shape[1])
    dtype = computed_in(x) if wide else x.dtype
    y = _layer(graph, x, weights, bias, axis, dtype=dtype, precision=precision)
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


def _product(graph: Builder, a: Value, b: Value, **fields: Any) -> Value:
    """`a @ b` as a `MatMul`, which packs neither of them."""
    if a.shape[-1] != b.shape[max(-2, -len(b.shape))]:
        raise InvalidArguments(f"the shapes {a.shape} and {b.shape} do not multiply")
    right = b if b.shape[1:] else views.reshape(graph, b, (*b.shape, 1))
    factors = views.broadcastable(graph, [a, right], matrices=True)
    batch = batch_of({"a": factors[0].shape[:-2], "b": factors[1].shape[:-2]})
    if len(batch) + 2 not in DESCRIBED_RANKS:
        wholes = (views.expand(graph, x, batch + x.shape[-2:]) for x in factors)
        factors = [views.reshape(graph, x, (prod(batch), *x.shape[-2:])) for x in wholes]
    y = windowed(graph, MatMul, *factors, **fields)
    return views.reshape(graph, y, batch + a.shape[-2:-1] + b.shape[1:][-1:])


def _layer(
    graph: Builder, x: Value, weights: Value, bias: Value | None, axis: int, **fields: Any
) -> Value:
    """A fully connected layer along one axis. `weights` is (outputs, inputs)."""
    outputs, whole = weights.shape[0], views.unreshaped(graph, x)
    was_merged = len(x.shape) < len(whole.shape) <= DESCRIBED_RANKS[-1]
    if was_merged and axis == len(x.shape) - 1 and same(whole.shape[-1], x.shape[-1]):
        # PyTorch merges the rows for a product, and splits them again before the next map.
        y = _layer(graph, whole, weights, bias, len(whole.shape) - 1, **fields)
        return views.reshape(graph, y, (*x.shape[:-1], outputs))
    if len(x.shape) in DESCRIBED_RANKS[1:]:
        # As a convolution, it keeps the pixels apart for what follows.
        filters = views.reshape(graph, weights, weights.shape + (1,) * (len(x.shape) - 2))
        image = views.move_axis(graph, x, axis, 1)
        if all(extent > 0 for extent in image.shape[2:]):
            y = convolve(graph, Convolution, image, filters, bias, **fields)
            return views.move_axis(graph, y, 1, axis)
    x, bias = views.move_axis(graph, x, axis, -1), bias or views.zeros(outputs, weights)
    rows = views.reshape(graph, x, (prod(x.shape[:-1]), x.shape[-1]))
    y = windowed(graph, InnerProduct, rows, weights, bias, out_channels=outputs, **fields)
    return views.move_axis(graph, views.reshape(graph, y, (*x.shape[:-1], outputs)), -1, axis)
