"""Steps fused after a primitive, for `Attributes(post_ops=[...])`. They act on the real value.

The operand of a binary step is a tensor that broadcasts to dst, passed in `bind(operands=[...])`.
With `quant`, its integers stand for real values. What `__all__` leaves out serves the front ends.
"""

from pooldnn.core.attributes import PostOp, Quantization
from pooldnn.core.errors import invalid
from pooldnn.core.memory_desc import MemoryDesc

__all__ = [
    "abs",
    "add",
    "clip",
    "div",
    "exp",
    "gelu",
    "hardsigmoid",
    "hardswish",
    "linear",
    "maximum",
    "minimum",
    "mul",
    "pow",
    "prelu",
    "relu",
    "sigmoid",
    "sqrt",
    "sub",
    "swish",
    "tanh",
]


def relu(alpha: float = 0) -> PostOp:
    """Keep positive values and multiply negative ones by `alpha`."""
    return PostOp(kind="relu", alpha=alpha)


def clip(low: float, high: float) -> PostOp:
    """Limit values to the range from `low` to `high`."""
    return PostOp(kind="clip", alpha=low, beta=high)


def linear(alpha: float, beta: float) -> PostOp:
    """Compute `alpha * x + beta`."""
    return PostOp(kind="linear", alpha=alpha, beta=beta)


def sigmoid() -> PostOp:
    """Compute `1 / (1 + exp(-x))`."""
    return PostOp(kind="sigmoid")


def tanh() -> PostOp:
    """Take the hyperbolic tangent."""
    return PostOp(kind="tanh")


def swish() -> PostOp:
    """Compute `x * sigmoid(x)`, also called SiLU."""
    return PostOp(kind="swish")


def hardswish() -> PostOp:
    """Compute `x * clip(x / 6 + 1 / 2, 0, 1)`."""
    return PostOp(kind="hardswish")


def hardsigmoid(alpha: float, beta: float) -> PostOp:
    """Compute `clip(alpha * x + beta, 0, 1)`."""
    return PostOp(kind="hardsigmoid", alpha=alpha, beta=beta)


def gelu(approximate: str = "none") -> PostOp:
    """Multiply x by the normal distribution function at x, or by its `"tanh"` approximation."""
    if not isinstance(approximate, str) or approximate not in ("none", "tanh"):
        raise invalid("approximate", approximate, "must be none or tanh")
    return PostOp(kind="gelu" if approximate == "none" else "gelu_tanh")


def exp() -> PostOp:
    """Raise e to the power x."""
    return PostOp(kind="exp")


def sqrt() -> PostOp:
    """Take the square root."""
    return PostOp(kind="sqrt")


def abs() -> PostOp:
    """Take the absolute value."""
    return PostOp(kind="abs")


def pow(exponent: float) -> PostOp:
    """Raise x to a constant power."""
    return PostOp(kind="pow", alpha=exponent)


def erf() -> PostOp:
    """Take the error function."""
    return PostOp(kind="erf")


def log() -> PostOp:
    """Take the natural logarithm."""
    return PostOp(kind="log")


def floor() -> PostOp:
    """Round down."""
    return PostOp(kind="floor")


def ceil() -> PostOp:
    """Round up."""
    return PostOp(kind="ceil")


def round() -> PostOp:
    """Round to the nearest whole number, and a tie to the even one."""
    return PostOp(kind="round")


def elu(alpha: float = 1) -> PostOp:
    """Keep positive values, and take `alpha * (exp(x) - 1)` of the others."""
    return PostOp(kind="elu", alpha=alpha)


def softplus() -> PostOp:
    """Compute `log(1 + exp(x))`."""
    return PostOp(kind="softplus")


def add(md: MemoryDesc, quant: Quantization | None = None) -> PostOp:
    """Add a tensor."""
    return PostOp(kind="add", operand=md, quant=quant)


def sub(md: MemoryDesc, quant: Quantization | None = None) -> PostOp:
    """Subtract a tensor."""
    return PostOp(kind="sub", operand=md, quant=quant)


def mul(md: MemoryDesc, quant: Quantization | None = None) -> PostOp:
    """Multiply by a tensor."""
    return PostOp(kind="mul", operand=md, quant=quant)


def div(md: MemoryDesc, quant: Quantization | None = None) -> PostOp:
    """Divide by a tensor."""
    return PostOp(kind="div", operand=md, quant=quant)


def maximum(md: MemoryDesc, quant: Quantization | None = None) -> PostOp:
    """Take the greater of x and a tensor. A NaN in either gives NaN."""
    return PostOp(kind="maximum", operand=md, quant=quant)


def minimum(md: MemoryDesc, quant: Quantization | None = None) -> PostOp:
    """Take the lesser of x and a tensor. A NaN in either gives NaN."""
    return PostOp(kind="minimum", operand=md, quant=quant)


def prelu(md: MemoryDesc, quant: Quantization | None = None) -> PostOp:
    """Keep positive values and multiply negative ones by a tensor."""
    return PostOp(kind="prelu", operand=md, quant=quant)


def rsub(md: MemoryDesc, quant: Quantization | None = None) -> PostOp:
    """Compute `operand - x`."""
    return PostOp(kind="rsub", operand=md, quant=quant)


def rdiv(md: MemoryDesc, quant: Quantization | None = None) -> PostOp:
    """Compute `operand / x`."""
    return PostOp(kind="rdiv", operand=md, quant=quant)
