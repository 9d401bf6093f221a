"""Operators on indices, sequences and optionals, at the edges that ONNX's evaluator gets wrong."""

from __future__ import annotations

from typing import Any

import numpy as np

from pooldnn.core.dtypes import Array
from pooldnn.core.errors import InvalidArguments, invalid
from pooldnn.integrations.onnx.corrections.operation import Correction, Operation, Outputs
from pooldnn.integrations.onnx.fields import flattened_shape


def _slice(
    op: Operation, x: Array, starts: Array, ends: Array, axes: Array | None = None, *steps: Any
) -> Outputs:
    """Slice that takes the first element going backwards from before it, as Python does not."""
    sizes = np.array(x.shape)[slice(starts.size) if axes is None else axes]
    return op.uncorrected(x, np.maximum(starts, -sizes), ends, axes, *steps)


def _one_hot(op: Operation, indices: Array, depth: Array, values: Array) -> Outputs:
    return op.uncorrected(indices.astype(np.int64), int(depth.item()), values)


def _top_k(op: Operation, x: Array, k: Array) -> Outputs:
    if k.item():
        return op.uncorrected(x, k.reshape(1))
    nothing = x.take([], op.get("axis", -1))
    return nothing, nothing.astype(np.int64)


def _sequence_insert(op: Operation, sequence: list[Array], x: Array, at: Any = None) -> Outputs:
    """SequenceInsert that can insert at the end, which ONNX's own takes for the start."""
    index = len(sequence) if at is None else at.item()
    if abs(index) > len(sequence):
        raise invalid("position", index, f"the sequence has {len(sequence)} tensors")
    return ([*sequence[:index], x, *sequence[index:]],)


def _element(op: Operation, optional: Any) -> Outputs:
    if optional is None:
        raise InvalidArguments("its optional input is empty")
    return (optional,)


CORRECTIONS: dict[str, Correction] = {
    "Flatten": lambda op, x: (x.reshape(flattened_shape(x.shape, op.attributes)),),
    "OneHot": _one_hot,
    "SequenceInsert": _sequence_insert,
    "Slice": _slice,
    "TopK": _top_k,
    # An optional is its element, or None. ONNX's own wraps it in a list that nothing unwraps.
    "Optional": lambda op, x=None: (x,),
    "OptionalGetElement": _element,
    # Exporters put these on weights. ONNX's own first node would import 200 modules.
    "Identity": lambda op, x: (x,),
    "Unsqueeze": lambda op, x, axes: (np.expand_dims(x, tuple(np.ravel(axes).tolist())),),
}
