"""Post-ops on values of any rank, with NumPy's broadcasting."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import groupby

import numpy as np

from pooldnn import post_op
from pooldnn.core.attributes import Attributes, PostOp, Quantization
from pooldnn.core.descriptor import Descriptor
from pooldnn.core.dtypes import DType
from pooldnn.core.errors import InvalidArguments, Unimplemented
from pooldnn.core.memory_desc import dense_like
from pooldnn.core.post_ops import MIRRORED
from pooldnn.eltwise.desc import EltwiseDesc
from pooldnn.graph.graph import Graph
from pooldnn.graph.nodes import PRIMITIVE_RANKS, Shape, Value, inverse
from pooldnn.graph.operators import views
from pooldnn.graph.operators.views import Operand

# A post-op with no operand, or the kind of a binary one and its operand.
Step = PostOp | tuple[str, Operand]


def apply(
    graph: Graph, x: Value, *steps: Step, dtype: DType | None = None, **quants: Quantization
) -> Value:
    """One node for all the steps. Their operands broadcast to x. `quants` are attributes."""
    simple = [_simplified(x, step) for step in steps]
    operands = [_operand(graph, x, step[1]) for step in simple if isinstance(step, tuple)]
    src, axes = views.untransposed(graph, x)
    operands = [views.transpose(graph, each, inverse(axes)) for each in operands]
    shape = src.shape
    src, *operands = _at_a_primitive_rank(graph, src, operands)
    descs = (each.desc for each in operands)
    post_ops = [
        PostOp(kind=s[0], operand=next(descs)) if isinstance(s, tuple) else s for s in simple
    ]
    dst = dense_like(src.desc, src.shape, dtype) if dtype else None
    desc = EltwiseDesc(src.desc, dst, Attributes(post_ops=tuple(post_ops), **quants))
    y = graph.add(desc, src=src, operands=operands)
    return views.transpose(graph, views.reshape(graph, y, shape), axes)


def binary(graph: Graph, kind: str, a: Operand, b: Operand) -> Value:
    """`add`, `sub`, `mul`, `div`, `maximum` or `minimum`. Either operand may broadcast, or both."""
    shape = _broadcast_shape(a.shape, b.shape)
    if _weight(b, shape) > _weight(a, shape):
        a, b, kind = b, a, MIRRORED[kind]
    return apply(graph, expand(graph, views.as_value(a), shape), (kind, b))


def cast(graph: Graph, x: Value, dtype: DType) -> Value:
    """To an integer type it rounds and saturates."""
    return x if x.dtype == dtype else apply(graph, x, dtype=dtype)


def widened(graph: Graph, x: Value) -> Value:
    """In the dtype that it is computed in, for an operator of several nodes that rounds once."""
    return cast(graph, x, computed_in(x))


def computed_in(x: Value) -> DType:
    return DType.f64 if x.dtype == DType.f64 else DType.f32


def with_dst_dtype(desc: Descriptor, dtype: DType) -> Descriptor:
    dst = desc.dst_desc
    return (
        desc
        if dst.dtype == dtype
        else desc.model_copy(update={"dst": dense_like(dst, dst.dims, dtype)})
    )


def expand(graph: Graph, x: Value, shape: Shape) -> Value:
    """Repeat x along the axes on which it broadcasts to `shape`."""
    if x.size == math.prod(shape):
        return views.reshape(graph, x, shape)
    if not x.dtype.is_float:
        raise Unimplemented(f"networks repeat floats, and not {x.dtype}")
    # Adding to -0 changes no number, not even a zero's sign.
    return apply(graph, views.filled(graph, shape, x, -0.0), ("add", x))


def _weight(x: Operand, shape: Shape) -> tuple[bool, bool]:
    """How good a src it makes."""
    return x.size == math.prod(shape), isinstance(x, Value) and x.constant is None


def _broadcast_shape(a: Shape, b: Shape) -> Shape:
    try:
        return np.broadcast_shapes(a, b)
    except ValueError:
        raise InvalidArguments(f"the shapes {a} and {b} do not broadcast") from None


def _simplified(x: Value, step: Step) -> Step:
    """A step with one finite number needs no operand."""
    if not isinstance(step, tuple):
        return step
    kind, operand = step
    if _broadcast_shape(x.shape, operand.shape) != x.shape:
        raise InvalidArguments(f"the shape {operand.shape} does not broadcast to {x.shape}")
    array = operand.constant if isinstance(operand, Value) else operand
    if array is None or array.size != 1 or not math.isfinite(number := float(array.item())):
        return step
    if not number and kind not in ("maximum", "minimum"):
        return step  # a post-op's own numbers do not tell 0 from -0
    if kind == "div" and math.frexp(number)[0] in (0.5, -0.5) and 1e-30 < abs(number) < 1e30:
        kind, number = "mul", 1 / number  # which is exact for a power of two
    return {
        "add": lambda: post_op.linear(1, number),
        "sub": lambda: post_op.linear(1, -number),
        "rsub": lambda: post_op.linear(-1, number),
        "mul": lambda: post_op.linear(number, 0),
        "maximum": lambda: post_op.clip(number, math.inf),
        "minimum": lambda: post_op.clip(-math.inf, number),
        "prelu": lambda: post_op.relu(number),
    }.get(kind, lambda: step)()


def _operand(graph: Graph, x: Value, operand: Operand) -> Value:
    if isinstance(operand, np.ndarray) and x.dtype.is_float:
        operand = operand.astype(computed_in(x).numpy, copy=False)
    return views.with_rank(graph, views.as_value(operand), len(x.shape))


def _at_a_primitive_rank(graph: Graph, x: Value, operands: Sequence[Value]) -> list[Value]:
    """Neighbouring axes merge where every operand broadcasts on both or on neither."""
    values = [x, *operands]
    if len(x.shape) in PRIMITIVE_RANKS:
        return values
    long_axes = [axis for axis, size in enumerate(x.shape) if size != 1]
    runs = [list(run) for _, run in groupby(long_axes, lambda i: [v.shape[i] == 1 for v in values])]
    if len(runs) > PRIMITIVE_RANKS[-1]:
        return [views.reshape(graph, _spread(graph, v, x.shape), (1, x.size)) for v in values]
    runs = [[]] * (PRIMITIVE_RANKS[0] - len(runs)) + runs
    shapes = ([math.prod(v.shape[i] for i in run) for run in runs] for v in values)
    return [views.reshape(graph, v, shape) for v, shape in zip(values, shapes, strict=True)]


def _spread(graph: Graph, x: Value, shape: Shape) -> Value:
    """`expand`, one axis at a time, so that each step's axes merge into three."""
    for axis in range(len(shape)):
        x = expand(graph, x, (*shape[: axis + 1], *x.shape[axis + 1 :]))
    return x
