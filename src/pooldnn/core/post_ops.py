"""The kinds of post-op. Stored pickles name this module."""

from __future__ import annotations

from enum import StrEnum

from pooldnn.core.functions import CURVES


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
        return self not in CURVES
