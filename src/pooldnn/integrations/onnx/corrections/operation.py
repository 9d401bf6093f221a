"""What a correction is given."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pooldnn.core.dtypes import Array

Outputs = tuple[Any, ...]


@dataclass(frozen=True)
class Operation:
    """One node, with the attributes that it spells out."""

    name: str
    attributes: Mapping[str, Any]
    outputs: Sequence[str]
    uncorrected: Callable[..., Outputs]  # ONNX's own code, from the inputs in order

    def get(self, attribute: str, default: Any) -> Any:
        return self.attributes.get(attribute, default)


# It takes an `Operation` and the node's inputs, with None for one that is left out.
Correction = Callable[..., Outputs]


def is_half(x: Array | None) -> bool:
    return x is not None and x.dtype.name in ("float16", "bfloat16")


def in_f32(correction: Correction) -> Correction:
    """The correction, with 16-bit floats widened first and the results rounded once."""

    def widened(op: Operation, *inputs: Array | None) -> Outputs:
        x = inputs[0]
        if x is None or not is_half(x):
            return correction(op, *inputs)
        wide = (np.asarray(each, np.float32) if is_half(each) else each for each in inputs)
        return tuple(y.astype(x.dtype) if y.dtype.kind == "f" else y for y in correction(op, *wide))

    return widened


def unchanged(op: Operation, *inputs: Any) -> Outputs:
    return op.uncorrected(*inputs)
