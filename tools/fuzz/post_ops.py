"""The post-ops as the manual states them, in f64, and how far an error may move their results."""

import math

import numpy as np

RELATIVE, ABSOLUTE = 2e-6, 1e-7  # what a transcendental function may be off by


def _gated(x, gate):
    return np.where(x == -np.inf, 0, x * gate)


_erf = np.vectorize(math.erf, otypes=[float])
TRANSCENDENTAL = {
    "sigmoid": lambda x, *_: 1 / (1 + np.exp(-x)),
    "tanh": lambda x, *_: np.tanh(x),
    "swish": lambda x, *_: _gated(x, 1 / (1 + np.exp(-x))),
    "gelu": lambda x, *_: _gated(x, (1 + _erf(x / 2**0.5)) / 2),
    "gelu_tanh": lambda x, *_: _gated(
        x, (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))) / 2
    ),
    "exp": lambda x, *_: np.exp(x),
    "pow": lambda x, op, _: np.sqrt(x) if op.alpha == 0.5 else np.float_power(x, op.alpha),
    "erf": lambda x, *_: _erf(x),
    "log": lambda x, *_: np.log(x),
    "elu": lambda x, op, _: np.where(x > 0, x, op.alpha * (np.exp(x) - 1)),
    "softplus": lambda x, *_: np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))),
}
FUNCTIONS = TRANSCENDENTAL | {
    "relu": lambda x, op, _: np.where(x < 0, op.alpha * x if op.alpha else 0, x),
    "clip": lambda x, op, _: np.minimum(np.maximum(x, op.alpha), op.beta),
    "linear": lambda x, op, _: op.alpha * x + op.beta,
    "hardswish": lambda x, *_: _gated(x, np.clip(x / 6 + 0.5, 0, 1)),
    "hardsigmoid": lambda x, op, _: np.clip(op.alpha * x + op.beta, 0, 1),
    "sqrt": lambda x, *_: np.sqrt(x),
    "abs": lambda x, *_: np.abs(x),
    "floor": lambda x, *_: np.floor(x),
    "ceil": lambda x, *_: np.ceil(x),
    "round": lambda x, *_: np.rint(x),
    "add": lambda x, _, y: x + y,
    "sub": lambda x, _, y: x - y,
    "mul": lambda x, _, y: x * y,
    "div": lambda x, _, y: x / y,
    "maximum": lambda x, _, y: np.maximum(x, y),
    "minimum": lambda x, _, y: np.minimum(x, y),
    "prelu": lambda x, _, y: np.where(x < 0, x * y, x),
    "rsub": lambda x, _, y: y - x,
    "rdiv": lambda x, _, y: y / x,
}
_DIPPING = "swish", "gelu", "gelu_tanh", "hardswish"  # not monotonic, and no steeper than 1.5


def _has_pole(op):
    return op.kind == "rdiv" or (op.kind == "pow" and op.alpha < 0)


def shows_sign_of_zero(attr):
    return any(map(_has_pole, attr.post_ops))


def is_approximate(attr):
    """Whether a kernel's bits may differ from the reference's, even on integers."""
    return any(op.kind in TRANSCENDENTAL for op in attr.post_ops)


def propagate(op, x, error, operand, eps):
    """The result, its error before it is rounded, and where nothing can be said of it."""
    function = FUNCTIONS[op.kind]
    y = function(x, op, operand)
    others = [function(end, op, operand) for end in (x - error, x + error)]
    if operand is not None:
        others += [function(x, op, operand * (1 + sign * 2 * eps)) for sign in (-1, 1)]
    moves = [np.where((it == y) | (np.isnan(it) & np.isnan(y)), 0, abs(it - y)) for it in others]
    moved = np.maximum(*moves[:2]) + (np.maximum(*moves[2:]) if moves[2:] else 0)
    if op.kind in _DIPPING:
        moved = 1.5 * error
    if op.kind in TRANSCENDENTAL:
        moved = moved + np.maximum(RELATIVE * np.abs(np.where(np.isfinite(y), y, 0)), ABSOLUTE)
    if op.kind in ("linear", "hardsigmoid"):
        moved = moved + eps * abs(op.beta)
    return y, moved, ~np.isfinite(moved) | (_has_pole(op) & (np.abs(x) <= error))
