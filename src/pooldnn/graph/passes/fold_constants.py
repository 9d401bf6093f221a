"""Compute a node whose inputs are all constant, while the results stay within a budget."""

from __future__ import annotations

import numpy as np

from pooldnn.core.descriptor import Descriptor
from pooldnn.core.dtypes import Array
from pooldnn.graph.lowering import blaming
from pooldnn.graph.nodes import Concat, Draft, Node, Slice, Transpose, Value
from pooldnn.graph.passes.rewriting import Answer, Sweep
from pooldnn.runtime.dispatch import PrimitiveDesc
from pooldnn.runtime.primitive import Primitive

# What is left runs as steps, whose memory is counted against the limit before it is allocated.
_BUDGET_BYTES = 64 << 20


def fold_constants(draft: Draft) -> Draft:
    budget = _BUDGET_BYTES

    def fold(node: Node, _: Sweep) -> Answer:
        nonlocal budget
        arrays = [value.constant for value in node.inputs if value.constant is not None]
        cost = max(value.nbytes for value in (node.output, *node.inputs))
        if len(arrays) < len(node.inputs) or cost > budget:
            return None
        budget -= cost
        with blaming(node.names):
            return Value.of(_compute(node, arrays))

    return Sweep(draft).apply(fold)


def _compute(node: Node, arrays: list[Array]) -> Array:
    match node.op:
        case Concat(axis):
            return np.concatenate(arrays, axis)
        case Transpose(axes):
            return arrays[0].transpose(axes)
        case Slice(axis, indices):
            return arrays[0].take(np.arange(indices.start, indices.stop, indices.step), axis)
        case Descriptor():
            dst, *mds = (Value(v.shape, v.dtype).desc for v in (node.output, *node.inputs))
            pd = PrimitiveDesc(node.described(dst, mds), impl="ref")
            weights = None if node.weights is None else pd.pack_weights(node.weights, node.bias)
            src, *operands = map(np.ascontiguousarray, arrays)
            return np.asarray(Primitive(pd)(src, weights=weights, operands=operands))
    return arrays[0].reshape(node.output.shape)
