"""Transcendental functions of f32 and f64 vectors, fixed or scalable, with no C library.

Each is within 2e-6 relative or 1e-7 absolute, passes NaN on, and takes its limit at an infinity.
In f64 they are good to about 1e-14. The f32 tables are minimax fits.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from pooldnn.codegen.values import F32, F64, I16, I32, Operand, Type, Value
from pooldnn.codegen.vectors import VectorBuilder
from pooldnn.core.functions import GELU_CUBIC, GELU_SLOPE

_LN2, _LOG2E = math.log(2), math.log2(math.e)
# ln 2 in two parts. The first is short, so its product with an exponent is exact.
_LN2_HIGH, _LN2_LOW = 0.693145751953125, 1.4286068203094173e-06
# (e^r - 1) / r, for |r| ≤ ln 2 / 2.
_EXPM1 = {
    F32: (1, 0.499994016, 0.166668312, 0.0418727368, 0.00833808186),
    F64: tuple(1 / math.factorial(n) for n in range(1, 14)),
}
# 2^f is (f² + odd·f + even) / (f² - odd·f + even) within 4.4e-7, for |f| ≤ 1/2.
_ODD, _EVEN = 8.67779778, 25.0389873
# log2 of the normal distribution's tail beyond a. It turns upward just past its end.
_TAIL = -1, -1.15114168, -0.458921852, -0.0532508868, 0.00799812508, -7.49232174e-4, 3.12648799e-5
_TAIL_END = 13
_TAIL_BEND, _TAIL_DEGREE = 4, 20  # of the fit in f64
# erf(x) / x in powers of x², for |x| < 3/4.
_ERF = tuple(
    2 / math.sqrt(math.pi) * (-1) ** n / math.factorial(n) / (2 * n + 1) for n in range(15)
)
_ERF_TERMS = {F32: 8, F64: 15}
_SINE = tuple((-1) ** n / math.factorial(2 * n + 1) for n in range(7))  # over x, in powers of x²
_TURNS_A_RADIAN = 0x28BE60DB9391054A7F09D5F47D4D377036D8A5664F  # times 2^168
_GATE_CLOSED = -1000  # every gate is exactly 0 here, so -inf may be raised to it
_FAR_BELOW = 200  # 2 to minus this is 0 in f32
_MOST_MULTIPLIED_POWER = 8


def _info(x: Value) -> np.finfo[Any]:
    return np.finfo(np.dtype(f"f{x.type.size}"))


def _fma(b: VectorBuilder, x: Value, factor: Operand, addend: Operand) -> Value:
    return b.fma(x, b.value(factor, x.type), b.value(addend, x.type))


def _polynomial(b: VectorBuilder, x: Value, coefficients: Sequence[float]) -> Value:
    """A polynomial at x, by Horner's rule. The constant term comes first."""
    total = b.constant(x.type, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = _fma(b, total, x, coefficient)
    return total


def at_least(b: VectorBuilder, x: Value, low: float) -> Value:
    """The greater of x and `low`. NaN passes through."""
    return b.max(b.constant(x.type, low), x)


def at_most(b: VectorBuilder, x: Value, high: float) -> Value:
    return b.min(b.constant(x.type, high), x)


def clip(b: VectorBuilder, x: Value, low: float, high: float) -> Value:
    return at_most(b, at_least(b, x, low), high)


# Powers of two


def _nearest_power(b: VectorBuilder, x: Value, factor: float, less: int = 0) -> tuple[Value, Value]:
    """The whole n nearest to `x * factor`, and 2^(n - less): 0 and inf at the exponent's ends."""
    info = _info(x)
    # The sum has no fraction, and its lowest bits are the biased exponent.
    shifter = 1.5 * 2.0**info.nmant + (info.maxexp - 1 - less)
    shifted = x + shifter if factor == 1 else _fma(b, x, factor, shifter)
    return shifted - shifter, (shifted.view(Type("u", x.type.bits)) << info.nmant).view(x.type)


def _has_scalef(b: VectorBuilder, x: Value) -> bool:
    return b.isa.has_fma and "avx512dq" in b.isa.features and x.type == F32.vector(16)


def _avx512(b: VectorBuilder, name: str, x: Value, second: Value) -> Value:
    every_lane, current_rounding = b.constant(I16, -1), b.constant(I32, 4)
    name = f"llvm.x86.avx512.mask.{name}.ps.512"
    return b.call(name, x.type, x, second, x, every_lane, current_rounding)


def _fraction(b: VectorBuilder, t: Value) -> Value:
    """AVX-512's `t - round(t)`, which is 0 at an infinity."""
    return _avx512(b, "reduce", t, b.constant(I32, 8))


def _exp2(b: VectorBuilder, t: Value) -> Value:
    """2^t, where that is a normal number."""
    series = [1, *(term * _LN2**n for n, term in enumerate(_EXPM1[t.type.element], 1))]
    if _has_scalef(b, t):
        f = _fraction(b, t)
        return _avx512(b, "scalef", _polynomial(b, f, series), t - f)
    n, power = _nearest_power(b, t, 1)
    return _polynomial(b, t - n, series) * power


def _remainder(b: VectorBuilder, x: Value, n: Value) -> Value:
    """x - n ln 2."""
    return _fma(b, n, -_LN2_LOW, _fma(b, n, -_LN2_HIGH, x))


def exp(b: VectorBuilder, x: Value) -> Value:
    """e^x. A result under three times the least normal number is 0."""
    info = _info(x)
    x = clip(b, x, info.minexp * _LN2, (info.maxexp + 1) * _LN2)
    n, half_power = _nearest_power(b, x, _LOG2E, less=1)  # 2^n may overflow where e^x does not
    doubled = [2, *(2 * term for term in _EXPM1[x.type.element])]
    return _polynomial(b, _remainder(b, x, n), doubled) * half_power


def exp_below_zero(b: VectorBuilder, x: Value) -> Value:
    """e^x for an x that is at most 0, in fewer steps. Its relative error grows with -x."""
    if x.type.element == F64:
        return exp(b, x)
    return _exp2(b, at_least(b, x * _LOG2E, -_FAR_BELOW if _has_scalef(b, x) else -127))


def expm1(b: VectorBuilder, x: Value) -> Value:
    """e^x - 1, with x limited to ±40, beyond which no float can tell e^x from e^x - 1 or 0."""
    x = clip(b, x, -40, 40)
    n, power = _nearest_power(b, x, _LOG2E)
    r = _remainder(b, x, n)
    return b.fma(_polynomial(b, r, _EXPM1[x.type.element]), r * power, power - 1)


# Activations


def _logistic(b: VectorBuilder, t: Value) -> Value:
    """1 / (1 + 2^t). With 2^f as a ratio, the one division serves for both."""
    if t.type.element == F64:
        return 1 / (exp(b, t * _LN2) + 1)
    if has_scalef := _has_scalef(b, t):
        f = _fraction(b, t)
    else:
        t = clip(b, t, -127, 128)
        n, power = _nearest_power(b, t, 1)
        f = t - n
    above = _fma(b, f + _ODD, f, _EVEN)
    below = _fma(b, f, -2 * _ODD, above)
    if has_scalef:
        return below / (below + _avx512(b, "scalef", above, t - f))
    return below / b.fma(above, power, below)


def sigmoid(b: VectorBuilder, x: Value) -> Value:
    return _logistic(b, x * -_LOG2E)


def swish(b: VectorBuilder, x: Value) -> Value:
    return at_least(b, x, _GATE_CLOSED) * sigmoid(b, x)


def gelu_tanh(b: VectorBuilder, x: Value) -> Value:
    slope = -_LOG2E * GELU_SLOPE
    gate = _logistic(b, x * _fma(b, x * x, slope * GELU_CUBIC, slope))
    return at_least(b, x, _GATE_CLOSED) * gate


def tanh(b: VectorBuilder, x: Value) -> Value:
    grown = expm1(b, x + x)
    return grown / (grown + 2)


def _normal_tail(b: VectorBuilder, x: Value) -> tuple[Value, Value]:
    """|x|, limited so that it is finite, and the chance that a normal variable exceeds it."""
    a = at_most(b, b.intrinsic("fabs", x), _TAIL_END)
    if x.type.element == F64:
        bent = (a - _TAIL_BEND) / (a + _TAIL_BEND)
        tail = exp(b, a * a * -0.5) * _polynomial(b, bent, _tail_over_gaussian())
    else:
        tail = _exp2(b, _polynomial(b, a, _TAIL))
    return a, b.select(a >= _TAIL_END, 0, tail)


@cache
def _tail_over_gaussian() -> list[float]:
    """The tail beyond a over exp(-a²/2), in powers of (a - bend) / (a + bend)."""

    def ratio(bent: float) -> float:
        a = _TAIL_BEND * (1 + bent) / (1 - bent)
        return math.erfc(a / math.sqrt(2)) / 2 * math.exp(a * a / 2)

    ends = -1, (_TAIL_END - _TAIL_BEND) / (_TAIL_END + _TAIL_BEND)
    fit = np.polynomial.Chebyshev.interpolate(np.vectorize(ratio), _TAIL_DEGREE, ends)
    return list(map(float, fit.convert(kind=np.polynomial.Polynomial).coef))


def gelu(b: VectorBuilder, x: Value) -> Value:
    a, tail = _normal_tail(b, x)
    return b.fma(-a, tail, at_least(b, x, 0))


def erf(b: VectorBuilder, x: Value) -> Value:
    _, tail = _normal_tail(b, x * math.sqrt(2))
    far = b.intrinsic("copysign", _fma(b, tail, -2, 1), x)
    is_far, series = x * x > 0.75**2, _ERF[: _ERF_TERMS[x.type.element]]
    return b.select(is_far, far, x * _polynomial(b, x * x, series))


# Logarithms and powers


def _log1p(b: VectorBuilder, u: Value, greatest: float) -> Value:
    """log(1 + u) as 2 atanh(u / (u + 2)), with the terms that a u up to `greatest` needs."""
    terms = math.ceil(math.log(_info(u).eps) / (2 * math.log(greatest / (greatest + 2))))
    s = u / (u + 2)
    return s * _polynomial(b, s * s, [2 / (2 * n + 1) for n in range(terms)])


def softplus(b: VectorBuilder, x: Value) -> Value:
    return at_least(b, x, 0) + _log1p(b, exp(b, -b.intrinsic("fabs", x)), 1)


def log(b: VectorBuilder, x: Value) -> Value:
    info, whole = _info(x), Type("s", x.type.bits)
    is_subnormal = x < float(info.tiny)
    bits = b.select(is_subnormal, x * 2.0**info.nmant, x).view(whole)
    # x is 2^n times a number between √½ and √2.
    n = (bits - b.constant(x.type, math.sqrt(0.5)).view(whole)) >> info.nmant
    rest = _log1p(b, (bits - (n << info.nmant)).view(x.type) - 1, math.sqrt(2) - 1)
    n = n.to(I32).to(x.type)
    y = _fma(b, b.select(is_subnormal, n - info.nmant, n), _LN2, rest)
    y = b.select(x > 0, y, b.select(x.eq(0), b.constant(x.type, -math.inf), math.nan))
    return b.select(x < math.inf, y, x)


def power(b: VectorBuilder, x: Value, exponent: float) -> Value:
    """x to a constant power, as C's `pow`, but that an exponent of 1/2 is the square root."""
    if exponent == 0.5:
        return b.intrinsic("sqrt", x)
    base = b.intrinsic("fabs", x)
    if abs(exponent) <= _MOST_MULTIPLIED_POWER and (4 * exponent).is_integer():
        y = _power_by_quarters(b, base, int(4 * abs(exponent)))
        y = 1 / y if exponent < 0 else y
    else:  # the product's rounding in f32 would be the result's relative error, many times over
        y = exp(b, log(b, base.to(F64)) * exponent).to(x.type)
    if not exponent.is_integer():
        return b.select((x < 0) & (x > -math.inf), math.nan, y)
    return b.intrinsic("copysign", y, x) if exponent % 2 else y


def power_of_lanes(b: VectorBuilder, x: Value, y: Value) -> Value:
    """x^y, as C's `pow`. Whole results of whole numbers are exact up to 2^44."""
    size, is_whole = b.intrinsic("fabs", x), b.intrinsic("floor", y).eq(y)
    wide = exp(b, log(b, size.to(F64)) * y.to(F64))
    is_counted = is_whole & (y > 0) & b.intrinsic("floor", x).eq(x)
    result = b.select(is_counted, b.intrinsic("roundeven", wide), wide).to(x.type)
    result = b.select(size.eq(1) & (y.eq(y) | x.eq(1)), 1, result)
    is_odd = is_whole & b.intrinsic("floor", y * 0.5).ne(y * 0.5)
    result = b.select(is_odd, b.intrinsic("copysign", result, x), result)
    result = b.select((x < 0) & (x > -math.inf) & ~is_whole, math.nan, result)
    return b.select(y.eq(0), 1, result)


def _power_by_quarters(b: VectorBuilder, x: Value, quarters: int) -> Value:
    root, square = b.intrinsic("sqrt", x), x * x
    fourth = square * square
    factors = b.intrinsic("sqrt", root), root, x, square, fourth, fourth * fourth
    used = [factor for bit, factor in enumerate(factors) if quarters >> bit & 1]
    return math.prod(used[1:], start=used[0]) if used else b.constant(x.type, 1)


# Angles


def sine(b: VectorBuilder, x: Value, turns: float = 0) -> Value:
    """The sine of an f32 of any size, plus so many whole circles.

    Its products with the pieces of 1/2π are exact in f64, so their whole turns can be dropped.
    """

    def fraction(t: Value) -> Value:
        return t - b.intrinsic("roundeven", t)

    wide = x.to(F64)
    first, *others = (fraction(wide * piece) for piece in _pieces_of_a_radian())
    t = fraction(sum(others, first + turns))
    # The sine of half a turn less t is the same.
    is_obtuse = b.intrinsic("fabs", t) > 1 / 4
    t = b.select(is_obtuse, b.intrinsic("copysign", b.constant(t.type, 1 / 2), t) - t, t)
    angle = (t * math.tau).to(F32)
    y = angle * _polynomial(b, angle * angle, _SINE)
    return y if turns else b.select(x.eq(0), x, y)


@cache
def _pieces_of_a_radian() -> list[float]:
    """1/2π in pieces of 28 bits. The six reach 40 bits below the point for the greatest f32."""
    return [
        math.ldexp(_TURNS_A_RADIAN >> 28 * (6 - n) & (1 << 28) - 1, -28 * n) for n in range(1, 7)
    ]
