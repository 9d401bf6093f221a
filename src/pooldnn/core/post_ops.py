"""The kinds of post-op, and what each means in NumPy. `kernel.post_ops` emits them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import numpy as np

from pooldnn.core.dtypes import Array


class PostOpKind(StrEnum):
    relu = "relu"
    clip = "clip"
    linear = "linear"
    add = "add"
    mul = "mul"

    @property
    def takes_operand(self) -> bool:
        return self in _BINARY


# From x, alpha and beta, all of one float type.
_UNARY: dict[str, Callable[[Array, Any, Any], Array]] = {
    "relu": lambda x, alpha, _: np.where(x < 0, x * alpha if alpha else alpha, x),
    "clip": np.clip,
    "linear": lambda x, alpha, beta: x * alpha + beta,
}
_BINARY: dict[str, Callable[[Array, Array], Array]] = {"add": np.add, "mul": np.multiply}


@dataclass(frozen=True)
class Step:
    """A post-op less its operand's shape, so that a new batch size finds the same kernel."""

    kind: PostOpKind
    alpha: float
    beta: float

    @property
    def takes_operand(self) -> bool:
        return self.kind.takes_operand

    def apply(self, x: Array, operand: Array | None) -> Array:
        if operand is not None:
            return _BINARY[self.kind](x, operand)
        return _UNARY[self.kind](x, x.dtype.type(self.alpha), x.dtype.type(self.beta))
