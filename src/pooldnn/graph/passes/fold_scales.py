"""Put a scale and a shift of each channel into the float weights and bias just before them.

The weights are a new array, since other nodes may share the old one.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from pooldnn.convolution.desc import DeconvolutionDesc
from pooldnn.core.dtypes import Array
from pooldnn.graph.nodes import Node
from pooldnn.graph.passes.arithmetic import Affine
from pooldnn.graph.passes.rewriting import Answer, Sweep, at_every_node


@at_every_node
def fold_scales(node: Node, sweep: Sweep) -> Answer:
    layer = sweep.private_producer(node.src)
    if not layer or layer.weights is None or layer.links or not (affine := Affine.of(node)):
        return None
    dtype, channels = node.output.dtype.numpy, node.output.shape[1]
    is_by_channel = all(not part.ndim or part.size == part.shape[1] for part in affine)
    if not is_by_channel or layer.weights.dtype != dtype or not layer.weights.size:
        return None
    scale, shift = (np.broadcast_to(part.ravel(), channels) for part in affine)
    try:
        # A weight that became infinite or zero would make NaN of what was none.
        with np.errstate(over="raise", under="raise", invalid="raise"):
            weights = _scaled(layer, layer.weights, scale.astype(dtype))
            bias = (shift if layer.bias is None else layer.bias * scale + shift).astype(dtype)
    except FloatingPointError:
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
