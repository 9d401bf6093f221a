"""Adding the kernels that read several elements for each result."""

from __future__ import annotations

from typing import Any

from pooldnn.core import checks
from pooldnn.core.attributes import Attributes
from pooldnn.core.descriptor import axes_of
from pooldnn.core.dtypes import DType
from pooldnn.core.errors import InvalidArguments, Unimplemented
from pooldnn.core.layouts import DESCRIBED_RANKS
from pooldnn.core.window import Axis
from pooldnn.graph.ir.builder import Builder
from pooldnn.graph.ir.kernels import BaseConvolution, Deconvolution, Windowed, bare_formula
from pooldnn.graph.ir.values import Value
from pooldnn.graph.operators import views


def windowed(
    graph: Builder, kind: type[Windowed], *inputs: Value, dtype: DType | None = None, **fields: Any
) -> Value:
    """The op of these fields, whose result is rounded once, to `dtype` or else to that of src."""
    x = inputs[0]
    if len(x.shape) > DESCRIBED_RANKS[-1]:
        raise Unimplemented("it has more than three spatial axes")
    return graph.add(kind(formula=bare_formula(x.dtype, dtype or x.dtype), **fields), *inputs)


def convolve(
    graph: Builder,
    kind: type[BaseConvolution],
    x: Value,
    weights: Value,
    bias: Value | None,
    *,
    groups: int = 1,
    **fields: Any,
) -> Value:
    """A convolution or its transpose, by constant weights in PyTorch's order."""
    if len(x.shape) < 3 or len(weights.shape) != len(x.shape):
        raise InvalidArguments(f"weights of the shape {weights.shape} do not fit {x.shape}")
    checks.integer("groups", groups)
    whole, in_group, *kernel = weights.shape
    outputs, inputs = whole, in_group * groups
    if kind is Deconvolution:
        outputs, inputs = inputs, outputs
    x, bias = views.with_extent(graph, x, 1, inputs), bias or views.zeros(outputs, weights)
    fields |= {"out_channels": outputs, "kernel": tuple(kernel), "groups": groups}
    return windowed(graph, kind, x, weights, bias, **fields)


def windows_of(
    kind: type[BaseConvolution], x: Value, weights: Value, **fields: Any
) -> tuple[Axis, ...]:
    """The spatial axes of what `convolve` would add, with their padding worked out."""
    scratch, (x, weights) = Builder(), (Value(each.shape, DType.f32) for each in (x, weights))
    node = scratch.producer(convolve(scratch, kind, x, weights, None, **fields))
    assert node
    return axes_of(node.op.described(node.src.desc, None, Attributes()))
