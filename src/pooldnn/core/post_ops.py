"""The kinds of post-op, and what each means in NumPy. `kernel.post_ops` emits them."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import numpy as np

from pooldnn.core.dtypes import Array

# GELU's approximation is x * sigmoid(slope * (x + cubic * x³)).
GELU_SLOPE, GELU_CUBIC = math.sqrt(8 / math.pi), 0.044715
# As the alpha of swish, hardswish or GELU: NaN at -inf, like the product that a graph spelled out.
AS_PRODUCT = 1.0
# What does the same with its two sides exchanged.
MIRRORED = {kind: kind for kind in ("add", "mul", "maximum", "minimum")}
MIRRORED |= {"sub": "rsub", "rsub": "sub", "div": "rdiv", "rdiv": "div"}


class PostOpKind(StrEnum):
    relu = "relu"
    clip = "clip"
    linear = "linear"
    add = "add"
    mul = "mul"
    sigmoid = "sigmoid"
    tanh = "tanh"
    swish = "swish"
    hardswish = "hardswish"
    hardsigmoid = "hardsigmoid"
    gelu = "gelu"
    gelu_tanh = "gelu_tanh"
    exp = "exp"
    sqrt = "sqrt"
    abs = "abs"
    pow = "pow"
    erf = "erf"
    log = "log"
    floor = "floor"
    ceil = "ceil"
    elu = "elu"
    softplus = "softplus"
    sub = "sub"
    div = "div"
    maximum = "maximum"
    minimum = "minimum"
    prelu = "prelu"
    rsub = "rsub"
    rdiv = "rdiv"
    round = "round"

    @property
    def takes_operand(self) -> bool:
        return self in _BINARY


def _sigmoid(x: Array) -> Array:
    return np.asarray(np.exp(-np.logaddexp(0, -x)))


def _gated(x: Array, gate: Array, alpha: float) -> Array:
    """`x * gate`, with its limit where the gate closes on -inf."""
    return x * gate if alpha == AS_PRODUCT else np.where(gate == 0, -0.0, x * gate)


_erf, _erfc = (np.vectorize(function, otypes=[float]) for function in (math.erf, math.erfc))

# Of an x in f64. The result is rounded once.
_FUNCTIONS: dict[str, Callable[[Array, float], Array]] = {
    "sigmoid": lambda x, _: _sigmoid(x),
    "tanh": lambda x, _: np.tanh(x),
    "swish": lambda x, alpha: _gated(x, _sigmoid(x), alpha),
    "gelu": lambda x, alpha: _gated(x, _erfc(-x / math.sqrt(2)) / 2, alpha),
    "gelu_tanh": lambda x, alpha: _gated(x, _sigmoid(GELU_SLOPE * (x + GELU_CUBIC * x**3)), alpha),
    "exp": lambda x, _: np.exp(x),
    "pow": lambda x, exponent: np.sqrt(x) if exponent == 0.5 else np.float_power(x, exponent),
    "erf": lambda x, _: _erf(x),
    "log": lambda x, _: np.log(x),
    "elu": lambda x, alpha: np.where(x < 0, alpha * np.expm1(x), x),
    "softplus": lambda x, _: np.logaddexp(0, x),
}
# From x, alpha and beta, all of one float type.
_UNARY: dict[str, Callable[[Array, Any, Any], Array]] = {
    "relu": lambda x, alpha, _: np.where(x < 0, x * alpha if alpha else alpha, x),
    "clip": np.clip,
    "linear": lambda x, alpha, beta: x * alpha + beta if beta else x * alpha,
    "hardswish": lambda x, alpha, _: _gated(x, np.clip(x + 3, 0, 6) * (1 / 6), alpha),
    "hardsigmoid": lambda x, alpha, beta: np.clip(x * alpha + beta, 0, 1),
    "sqrt": lambda x, *_: np.sqrt(x),
    "abs": lambda x, *_: np.abs(x),
    "floor": lambda x, *_: np.floor(x),
    "ceil": lambda x, *_: np.ceil(x),
    "round": lambda x, *_: np.rint(x),
}
_BINARY: dict[str, Callable[[Array, Array], Array]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "prelu": lambda x, y: np.where(x < 0, x * y, x),
    "rsub": lambda x, y: y - x,
    "rdiv": lambda x, y: y / x,
}


@dataclass(frozen=True)
class Step:
    """A post-op less its operand's shape, so that a new batch size finds the same kernel."""

    kind: PostOpKind
    alpha: float
    beta: float
    scale: float = 1.0  # of the operand
    zero_point: int = 0

    @property
    def takes_operand(self) -> bool:
        return self.kind.takes_operand

    def apply(self, x: Array, operand: Array | None) -> Array:
        """The operand is as it is stored."""
        number = x.dtype.type
        if operand is not None:
            if self.zero_point:
                operand = operand.astype(np.float64) - self.zero_point
            return _BINARY[self.kind](x, operand.astype(number) * number(self.scale))
        if self.kind in _FUNCTIONS:
            return _FUNCTIONS[self.kind](x.astype(np.float64), self.alpha).astype(number)
        return _UNARY[self.kind](x, number(self.alpha), number(self.beta))
