"""The output stages of 8-bit convolution, against models in Python's own integers."""

import math
from fractions import Fraction

import numpy as np
import pytest
from convolution_cases import describe, every_result
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_array_equal

import pooldnn as dnn
from pooldnn.core.attributes import FixedPointAttributes

CHANNELS, SRC_ZERO, DST_ZERO = 19, -7, 5


def _arrays(groups, reach=127):
    rng = np.random.default_rng(groups)
    x = rng.integers(SRC_ZERO - min(reach, 121), reach, (1, CHANNELS, 6, 21), np.int8)
    w = rng.integers(-reach, reach, (CHANNELS, CHANNELS // groups, 3, 3), np.int8)
    return x, w, rng.integers(-9 * reach, 9 * reach, CHANNELS, np.int32)


def _sums(x, w, bias):
    """(H, W, channels), for kernel 3 and padding 1."""
    padded = np.pad(x[0].astype(np.int64) - SRC_ZERO, [(0, 0), (1, 1), (1, 1)])
    windows = sliding_window_view(padded, (3, 3), (1, 2))
    formula = "ohwij,ocij->hwo" if w.shape[1] == 1 else "chwij,ocij->hwo"
    return np.einsum(formula, windows, w.astype(np.int64)) + bias


def _split(real):
    """A ratio of scales as a multiplier of 31 bits and an exponent."""
    fraction, exponent = math.frexp(real)
    multiplier = math.floor(fraction * 2**31 + 0.5)
    return (multiplier // 2, exponent + 1) if multiplier == 2**31 else (multiplier, exponent)


def _requantized(total, multiplier, exponent):
    high = min((total * 2 ** max(exponent, 0) * multiplier + 2**30) >> 31, 2**31 - 1)
    quotient = Fraction(high, 2 ** max(-exponent, 0))
    away = math.floor(abs(quotient) + Fraction(1, 2))
    return DST_ZERO + (away if quotient > 0 else -away)


@pytest.mark.parametrize("groups", [1, CHANNELS])
@pytest.mark.parametrize(
    ("reach", "ratios", "bounds"),
    [
        (127, np.geomspace(1e-4, 1e-2, CHANNELS), (-128, 127)),
        (3, 2.0 ** np.resize([-1, -2, -3, 0, 1], CHANNELS) * 1.0, (DST_ZERO, 90)),
        (3, 2.0 ** np.resize([-2, -3, -4, -5], CHANNELS), (-128, 127)),
    ],
    ids=["ordinary", "left shifts and relu6", "ties of either sign"],
)
def test_fixed_point_stage(groups, reach, ratios, bounds):
    x, w, bias = _arrays(groups, reach)
    multipliers, exponents = zip(*map(_split, ratios), strict=True)
    stage = {
        "left_shift": [max(e, 0) for e in exponents],
        "right_shift": [max(-e, 0) for e in exponents],
        "multiplier": multipliers,
        "low": bounds[0],
        "high": bounds[1],
    }
    attr = FixedPointAttributes(
        src_quant=dnn.Quantization(1.0, SRC_ZERO),
        dst_quant=dnn.Quantization(1.0, DST_ZERO),
        rounding="half_away",
        fixed_point=stage,
    )
    model = np.frompyfunc(_requantized, 3, 1)(_sums(x, w, bias), multipliers, exponents)
    expected = np.clip(model.astype(np.int64), *bounds).transpose(2, 0, 1)
    assert len(np.unique(expected)) > 20
    for label, y in every_result(x, w, bias, groups=groups, padding=1, attr=attr):
        assert_array_equal(y[0], expected, label)


@pytest.mark.parametrize("groups", [1, CHANNELS])
def test_float_stage_with_a_scale_and_a_zero_point_for_each_channel(groups):
    """The scales are powers of two, so that the model's float64 rounds nowhere."""
    x, w, bias = _arrays(groups, 60)
    scales, zeros = 2.0 ** -np.resize([5, 6, 7], CHANNELS), np.arange(CHANNELS) - 9
    attr = dnn.Attributes(
        src_quant=dnn.Quantization(0.5, SRC_ZERO),
        weights_quant=dnn.Quantization(scales.tolist(), zeros.tolist()),
        dst_quant=dnn.Quantization(2.0, DST_ZERO),
        post_ops=[dnn.post_op.relu(0.25)],
    )
    real = _sums(x, w - zeros.reshape(-1, 1, 1, 1), bias) * 0.5 * scales
    stored = np.rint(np.where(real < 0, real / 4, real) / 2 + DST_ZERO)
    for label, y in every_result(x, w, bias, groups=groups, padding=1, attr=attr):
        assert_array_equal(y[0], np.clip(stored, -128, 127).transpose(2, 0, 1), label)


@pytest.mark.parametrize("dtype", ["s8", "s32"])
@pytest.mark.parametrize("shift", [0, 31])
def test_the_fixed_point_stage_saturates_at_the_ends_of_32_bits(dtype, shift):
    least, greatest = -(2**31), 2**31 - 1
    x, w = np.ones((1, 1, 1), np.int8), np.int8([-1, 1, -1, 1]).reshape(4, 1, 1)
    bias, multipliers = [least, greatest, least, greatest], [least, least, greatest, greatest]
    attr = FixedPointAttributes(
        dst_quant=dnn.Quantization(1.0, DST_ZERO),
        rounding="half_away",
        fixed_point={"multiplier": multipliers, "right_shift": shift},
    )
    model = [_requantized(total, m, -shift) for total, m in zip(bias, multipliers, strict=True)]
    for label, y in every_result(x, w, np.int32(bias), dtype=dtype, attr=attr):
        assert_array_equal(
            y.ravel(), np.clip(model, np.iinfo(y.dtype).min, np.iinfo(y.dtype).max), label
        )


def test_a_sum_that_could_wrap_is_left_to_the_reference():
    x, w = np.full((1, 40_000, 1), 255, np.uint8), np.full((1, 40_000, 1), 255, np.uint8)
    assert "8-bit products" in dnn.PrimitiveDesc(describe(x, w)).explain()
    assert dnn.conv(x, w, dtype="s32").item() == 2**31 - 1


@pytest.mark.parametrize("inputs", [30_000, 40_000])
@pytest.mark.parametrize("dtype", ["s64", "f64"])
def test_a_wide_result_holds_the_whole_sum(inputs, dtype):
    x = w = np.full((1, inputs, 1), 255, np.uint8)
    bias = np.int32([2**31 - 1])
    assert dnn.conv(x, w, bias, dtype=dtype).item() == inputs * 255 * 255 + 2**31 - 1
