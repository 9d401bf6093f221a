"""Put a scale and a shift of each channel into the float weights and bias just before them.

That rounds differently, so it is left undone where a rounding would show: before a step function,
and beside a bias so large that the sum must cancel it.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from pooldnn.convolution.desc import DeconvolutionDesc
from pooldnn.core.descriptor import Descriptor
from pooldnn.core.dtypes import Array
from pooldnn.graph.nodes import Draft, Node, Value
from pooldnn.graph.passes.arithmetic import Affine
from pooldnn.graph.passes.rewriting import Answer, Sweep

_STEP_FUNCTIONS = "floor", "ceil", "round"
_LARGEST_BIAS = 256  # which f32 rounds by 1e-5


def fold_scales(draft: Draft) -> Draft:
    stepped = _before_step_functions(draft)

    def fold(node: Node, sweep: Sweep) -> Answer:
        layer = sweep.private_producer(node.src)
        if not layer or layer.weights is None or layer.links or node.output in stepped:
            return None
        affine = Affine.of(node)
        return affine and _folded(layer, layer.weights, node, affine)

    return Sweep(draft).apply(fold)


def _before_step_functions(draft: Draft) -> set[Value]:
    """The values that reach a step function with no layer between."""
    found: set[Value] = set()
    for node in reversed(draft.nodes):
        ops = node.desc.attr.post_ops if isinstance(node.op, Descriptor) else ()
        is_stepped = node.output in found or any(op.kind in _STEP_FUNCTIONS for op in ops)
        if is_stepped and node.weights is None:
            found.update(node.inputs)
    return found


def _folded(layer: Node, weights: Array, node: Node, affine: Affine) -> list[Node] | None:
    """The weights are a new array, since other nodes may share the old one."""
    dtype, channels = node.output.dtype.numpy, node.output.shape[1]
    is_by_channel = all(not part.ndim or part.size == part.shape[1] for part in affine)
    if not is_by_channel or weights.dtype != dtype or not weights.size:
        return None
    scale, shift = (np.broadcast_to(part.ravel(), channels) for part in affine)
    try:
        # A weight that became infinite or zero would make NaN of what was none.
        with np.errstate(over="raise", under="raise", invalid="raise"):
            weights = _scaled(layer, weights, scale.astype(dtype))
            bias = (shift if layer.bias is None else layer.bias * scale + shift).astype(dtype)
    except FloatingPointError:
        return None
    if any(each is not None and np.abs(each).max() > _LARGEST_BIAS for each in (layer.bias, bias)):
        return None
    names = layer.names + node.names
    return [replace(layer, output=node.output, names=names, weights=weights, bias=bias)]


def _scaled(layer: Node, weights: Array, scale: Array) -> Array:
    if (scale == 1).all():
        return weights
    if isinstance(layer.op, DeconvolutionDesc):
        groups = layer.op.groups
        grouped = weights.reshape(groups, len(weights) // groups, len(scale) // groups, -1)
        return np.reshape(grouped * scale.reshape(groups, 1, -1, 1), weights.shape)
    return np.asarray(weights * scale.reshape(-1, *(1,) * (weights.ndim - 1)))
