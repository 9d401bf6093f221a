"""Conversions against NumPy's casts, and roundings against Python's decimals."""

import decimal
import itertools

import numpy as np
import pytest
from tiny_functions import mapped

from pooldnn.codegen import conversions
from pooldnn.core.dtypes import DType
from pooldnn.core.precision import Rounding
from tools.fuzz.running import ISAS

each_isa = pytest.mark.parametrize("isa", ISAS)
each_half = pytest.mark.parametrize("dtype", [DType.f16, DType.bf16])
each_rounding = pytest.mark.parametrize("rounding", Rounding)

EVERY_HALF = np.arange(2**16, dtype=np.uint16)
PRECISE = decimal.Context(prec=200)


def rounded(number, rounding, divisor=1):
    exact = PRECISE.divide(decimal.Decimal(number), divisor)
    mode = {
        "floor": decimal.ROUND_FLOOR,
        "half_even": decimal.ROUND_HALF_EVEN,
        "half_away": decimal.ROUND_HALF_UP,
        "half_up": decimal.ROUND_HALF_UP if exact > 0 else decimal.ROUND_HALF_DOWN,
    }[rounding]
    return int(exact.to_integral_value(mode))


def narrowed(x, dtype, isa):
    bits = mapped(lambda b, x: conversions.from_float(b, x, dtype), x, dtype="u2", isa=isa)
    return bits.view(dtype.numpy).astype(np.float32)


@each_isa
@each_half
def test_every_half_widens(isa, dtype):
    got = mapped(lambda b, x: conversions.to_float(b, x, dtype), EVERY_HALF, dtype="f4", isa=isa)
    np.testing.assert_array_equal(got, EVERY_HALF.view(dtype.numpy).astype(np.float32))


@each_isa
@each_half
@pytest.mark.parametrize("source", ["f4", "f8"])
@np.errstate(all="ignore")
def test_narrowing_rounds_once_at_every_tie(isa, dtype, source):
    halves = EVERY_HALF[: 2**15].view(dtype.numpy).astype(np.float64)
    halves = halves[np.isfinite(halves)]
    ties = (halves + np.diff(halves, append=2 * halves[-1] - halves[-2]) / 2).astype(source)
    above = np.append(halves[1:], np.inf)
    even = np.where(np.arange(len(halves)) % 2, above, halves)
    odd = [np.inf, np.nan, np.finfo(source).max]
    x = np.concatenate([np.nextafter(ties, 0), ties, np.nextafter(ties, np.inf), odd], dtype=source)
    expected = np.concatenate([halves, even, above, [np.inf, np.nan, np.inf]])
    np.testing.assert_array_equal(narrowed(np.append(x, -x), dtype, isa), [*expected, *-expected])


@each_rounding
@pytest.mark.parametrize("dtype", [DType.u8, DType.s8, DType.u16, DType.s32, DType.s64])
def test_floats_round_and_saturate(dtype, rounding):
    ties = np.float32([0.5, 1.5, 2.5, 127.5, 254.5, 255.5, 65535.5, 2**23 + 1, 2**31, 2**63])
    x = np.concatenate([ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
    x = np.concatenate([x, -x, np.float32([np.inf, -np.inf, np.nan])])
    got = mapped(lambda b, x: conversions.from_float(b, x, dtype, rounding), x, dtype=dtype.numpy)
    info = np.iinfo(dtype.numpy)
    finite = [min(max(rounded(each, rounding), info.min), info.max) for each in x[:-3].tolist()]
    assert got.tolist() == [*finite, info.max, info.min, 0]


@pytest.mark.parametrize(
    ("source", "dtype"), [("i4", DType.u8), ("i4", DType.s16), ("u2", DType.s8), ("i8", DType.s32)]
)
def test_integers_saturate(source, dtype):
    ours, theirs = np.iinfo(source), np.iinfo(dtype.numpy)
    near = [edge + step for edge in (theirs.min, 0, theirs.max) for step in (-1, 0, 1)]
    x = [ours.min, ours.max, *(n for n in near if n >= ours.min)]
    got = mapped(
        lambda b, x: conversions.saturate(b, x, dtype), np.array(x, source), dtype=dtype.numpy
    )
    assert got.tolist() == [min(max(n, theirs.min), theirs.max) for n in x]


@each_rounding
@pytest.mark.parametrize("bits", [23, 31, 52, 62])  # the most that each way of dividing takes
def test_exact_division(bits, rounding):
    most, pairs = 2**bits - 1, []
    for divisor in 1, 2, 3, 6, 49, 1000, 65534:
        ties = divisor // 2, (most // divisor - 1) * divisor + divisor // 2
        totals = [most, *(tie + step for tie in ties for step in (-1, 0, 1))]
        pairs += [(sign * total, divisor) for total in totals for sign in (1, -1)]

    def divide(b, total, divisor):
        return conversions.divide_exactly(b, total, divisor, rounding, most).to(total.type.element)

    got = mapped(divide, *np.int64(pairs).T)
    assert got.tolist() == [rounded(total, rounding, divisor) for total, divisor in pairs]


@each_rounding
def test_rounding_shifts(rounding):
    numbers = [*range(-12, 13), -(2**31), -(2**30), 2**30, 2**31 - 1]
    pairs = list(itertools.product(numbers, [0, 1, 2, 3, 30, 31]))
    got = mapped(lambda b, x, by: conversions.shift_right(b, x, by, rounding), *np.int32(pairs).T)
    assert got.tolist() == [rounded(x, rounding, 2**shift) for x, shift in pairs]
