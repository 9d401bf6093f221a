"""Steps fused after a primitive, for `Attributes(post_ops=[...])`. They act on the real value."""

from pooldnn.core.attributes import PostOp
from pooldnn.core.memory_desc import MemoryDesc

__all__ = ["add", "clip", "linear", "mul", "relu"]


def relu(alpha: float = 0) -> PostOp:
    """Keep positive values and multiply negative ones by `alpha`."""
    return PostOp(kind="relu", alpha=alpha)


def clip(low: float, high: float) -> PostOp:
    """Limit values to the range from `low` to `high`."""
    return PostOp(kind="clip", alpha=low, beta=high)


def linear(alpha: float, beta: float) -> PostOp:
    """Compute `alpha * x + beta`."""
    return PostOp(kind="linear", alpha=alpha, beta=beta)


def add(md: MemoryDesc) -> PostOp:
    """Add a tensor that broadcasts to dst. It is passed in `bind(operands=[...])`."""
    return PostOp(kind="add", operand=md)


def mul(md: MemoryDesc) -> PostOp:
    """Multiply by a tensor that broadcasts to dst. It is passed in `bind(operands=[...])`."""
    return PostOp(kind="mul", operand=md)
