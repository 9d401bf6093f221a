"""The rarer functions of one number, such as `atan`, as formulas over those that kernels have."""

from __future__ import annotations

import math

from pooldnn.core.formula import Constant, Formula, select

_EIGHTH_TURN = math.tan(math.pi / 8)
_ATAN_TERMS = 9  # of its series, which is then exact in f32 up to `_EIGHTH_TURN`
_HUGE = 2.0**60  # adding 1 changes nothing, even in f64


def atan(x: Formula) -> Formula:
    """The arctangent, to the precision of f32."""
    size = x.then("abs")
    is_small, is_middling = size.then("less", _EIGHTH_TURN), size.then("less", 1 / _EIGHTH_TURN)

    def by_range(*three: Formula | float) -> Formula:
        terms = (y if isinstance(y, Formula) else Constant.of(y, x.dtype) for y in three)
        small, middling, large = terms
        return select(is_small, small, select(is_middling, middling, large))

    t = by_range(size, size - 1, -1) / by_range(1, size + 1, size)
    series: Formula = Constant.of(0, x.dtype)
    for n in reversed(range(_ATAN_TERMS)):
        series = t * t * series + (-1) ** n / (2 * n + 1)
    return _signed_as(x, t * series + by_range(0, math.pi / 4, math.pi / 2))


def tangent_of_asin(x: Formula) -> Formula:
    return x / ((x * -1 + 1) * (x + 1)).then("sqrt")


def tangent_of_half_acos(x: Formula) -> Formula:
    return ((x * -1 + 1) / (x + 1)).then("sqrt")


def cosh(x: Formula) -> Formula:
    root = (x.then("abs") * 0.5).then("exp")  # whose square may overflow before it is halved
    half = root * 0.5 * root
    return half + half.then("pow", -1) * 0.25


def sinh(x: Formula) -> Formula:
    return x.then("tanh") * cosh(x)


def asinh(x: Formula) -> Formula:
    size = x.then("abs")
    inverse = size.then("pow", -1)
    rest = size / ((inverse * inverse + 1).then("sqrt") + inverse)
    return _signed_as(x, _log1p_of_sum(size, rest))


def acosh(x: Formula) -> Formula:
    return _log1p_of_sum(x - 1, (x - 1).then("sqrt") * (x + 1).then("sqrt"))


def atanh(x: Formula) -> Formula:
    size = x.then("abs")
    return _signed_as(x, log1p(size * 2 / (size * -1 + 1)) * 0.5)


def log1p(x: Formula) -> Formula:
    """`log(1 + x)`. The quotient makes up for the rounding of the sum."""
    logarithm, added = (x + 1).then("log"), x + 1 - 1
    mended = select(added.then("equal", x), logarithm, logarithm * (x / added))
    return select(added.then("equal", 0), x, mended)


def expm1(x: Formula) -> Formula:
    """`exp(x) - 1`. ELU is that below 0, and `-expm1(-x) * exp(x)` is the same above it."""
    above = (x * -1).then("elu", 1) * -1 * x.then("exp")
    return select(x.then("less_or_equal", 0), x.then("elu", 1), above)


def _log1p_of_sum(x: Formula, y: Formula) -> Formula:
    """`log(1 + x + y)`, for a y that equals x where that is so large that the sum may overflow."""
    is_huge = Constant.of(_HUGE, x.dtype).then("less", x)
    doubling = select(is_huge, Constant.of(math.log(2), x.dtype), Constant.of(0, x.dtype))
    return log1p(select(is_huge, x, x + y)) + doubling


def _signed_as(x: Formula, size: Formula) -> Formula:
    return select(x.then("less", 0), size * -1, select(x.then("equal", 0), x, size))
