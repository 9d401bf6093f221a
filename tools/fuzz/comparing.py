"""Telling a wrong result from one that rounded differently."""

import numpy as np

from pooldnn.core import numerics


class Mismatch(AssertionError):
    """A kernel did something wrong."""


def _require(good, what, got, **expected):
    if good.all():
        return
    first = tuple(np.argwhere(~good)[0].tolist())
    wanted = ", ".join(f"{name} {values[first]}" for name, values in expected.items())
    raise Mismatch(
        f"{what}: {np.count_nonzero(~good)} of {good.size} are wrong; "
        f"the first, at {first}, is {got[first]} ({wanted})"
    )


@np.errstate(all="ignore")
def require_equal(what, got, expected):
    """By value: any NaN is as good as another, and so is a zero of either sign."""
    same = (got == expected) | ((got != got) & (expected != expected))
    _require(same, what, got, expected=expected)


@np.errstate(all="ignore")
def require_between(what, got, low, high):
    inside = ((low <= got) & (got <= high)) | ((got != got) & ((low != low) | (high != high)))
    _require(inside, what, got, least=low, most=high)


@np.errstate(all="ignore")
def stored_range(real, error, post_ops, operands, dtype, quant, rounding, arithmetic):
    """The least and greatest stored value of `real ± error`, after the output stage.

    `arithmetic` is the `finfo` of the type that a kernel computes that stage in.
    """
    eps, operands = float(arithmetic.eps), list(operands)

    def widened(error, x):
        return np.where(np.isfinite(x), error + 2 * eps * np.abs(x) + float(arithmetic.tiny), 0)

    error = widened(error, real)
    for op in post_ops:
        operand = [operands.pop(0).astype(np.float64)] if op.operand else []
        slope = {"relu": max(1, abs(op.alpha)), "linear": abs(op.alpha)}.get(op.kind, 1)
        error = widened(error, real) * (np.abs(operand[0]) if op.kind == "mul" else slope)
        real = numerics.apply_post_ops(real, [op], operand)
        error = widened(error + eps * abs(op.beta) if op.kind == "linear" else error, real)
    scale, zero_point = quant
    error = widened(error + 2 * eps * abs(zero_point) * scale, real)
    return tuple(
        numerics.quantize(bound, dtype, scale, zero_point, rounding)
        for bound in (real - error, real + error)
    )
