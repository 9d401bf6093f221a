"""Mistakes that other libraries have made, on every implementation."""

import numpy as np
import pytest
from convolution_cases import assert_close, describe, every_result, normal
from numpy.testing import assert_array_equal

import pooldnn as dnn
from tools.fuzz.running import ISAS, engine_for, run_once, run_reference


@pytest.mark.parametrize(
    ("x", "w", "channels"),
    [
        (np.uint8(255), np.int8(127), 2),  # 64770
        (np.uint8(255), np.int8(-128), 67),
        (np.int8(-128), np.int8(-128), 2),
        (np.uint8(255), np.uint8(255), 301),  # odd, and above 2**24
    ],
)
def test_pairs_of_products_do_not_saturate(x, w, channels):
    arrays = np.full((1, channels, 1, 1), x), np.full((1, channels, 1, 1), w)
    for label, y in every_result(*arrays, dtype="s32"):
        assert y.item() == int(x) * int(w) * channels, label


@pytest.mark.parametrize("fields", [{}, {"groups": 3}, {"transposed": True, "stride": 2}])
def test_padding_is_a_real_zero(fields):
    x = np.full((1, 3, 5, 5), 128, np.uint8)
    w = np.full((3, 3 // fields.get("groups", 1), 3, 3), 7, np.int8)
    attr = dnn.Attributes(src_quant=dnn.Quantization(1.0, 128))
    for label, y in every_result(x, w, padding=1, dtype="s32", attr=attr, **fields):
        assert_array_equal(y, 0, label)


def test_depthwise_with_stride_and_dilation():
    x, w = normal(1, 4, 10, 10), normal(4, 1, 3, 3)
    windows = [[x[0, :, i : i + 7 : 3, j : j + 7 : 3] for j in (0, 2)] for i in (0, 2)]
    expected = np.einsum("ijchw,chw->cij", windows, w[:, 0])[None]
    for label, y in every_result(x, w, groups=4, stride=2, dilation=3):
        assert y.shape == (1, 4, 2, 2)
        assert_close(y, expected, label)


@pytest.mark.parametrize("channels", [1, 3])
def test_wide_padding_reads_nothing_outside_the_row(channels):
    x, w = normal(1, channels, 3, 16), normal(1, channels, 1, 8)
    x[:, :, ::2] = np.nan
    expected = sum(np.correlate(x[0, c, 1], w[0, c, 0], "full") for c in range(channels))
    for label, y in every_result(x, w, padding=(0, 7)):
        assert_close(y[0, 0, 1], expected, label)


def test_each_transposed_group_has_its_own_bias():
    x, w = np.zeros((1, 2, 3, 3), np.float32), normal(2, 1, 3, 3)
    for label, y in every_result(x, w, np.float32([1, 2]), transposed=True, groups=2):
        assert_array_equal(y[0], np.broadcast_to([[[1]], [[2]]], (2, 5, 5)), label)


def test_transposed_same_padding_keeps_the_size():
    x, w = np.float32([[[[1, 2], [3, 4]]]]), np.arange(9, dtype=np.float32).reshape(1, 1, 3, 3)
    for label, y in every_result(x, w, transposed=True, padding="same"):
        assert_close(y, np.float32([[[[13, 23], [43, 53]]]]), label)


@pytest.mark.parametrize("groups", [1, 2, 6])
def test_a_nan_stays_in_its_windows_and_its_group(groups):
    x, w = normal(1, 6, 9, 19), normal(6, 6 // groups, 3, 3)
    x[0, 3, 4, 8] = np.nan
    expected = np.zeros(x.shape, bool)
    expected[0, {1: slice(6), 2: slice(3, 6), 6: 3}[groups], 3:6, 7:10] = True
    for label, y in every_result(x, w, groups=groups, padding=1, alg="direct"):
        assert_array_equal(np.isnan(y), expected, label)


@pytest.mark.parametrize("inputs", [6, 8])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_transposed_input_reaches_only_its_own_outputs(value, inputs):
    """Ragged phases, and steps of several inputs, must not be filled out with zero weights."""
    x, w = normal(1, inputs, 5, 37), normal(inputs, 1, 3, 5)
    x[0, 0, 2, 16] = value
    expected = np.zeros((1, 1, 11, 77), bool)
    expected[..., 4:7, 32:37] = True
    for label, y in every_result(x, w, transposed=True, stride=2, alg="direct"):
        assert_array_equal(~np.isfinite(y), expected, label)


@pytest.mark.parametrize("isa", ISAS)
def test_blocked_src_with_run_time_channels_into_channels_last(isa):
    inputs = {"src": normal(1, 32, 5, 5), "weights": normal(64, 32, 3, 3), "bias": None}
    desc = describe(inputs["src"], inputs["weights"], "last", alg="direct")
    desc = desc.model_copy(update={"src": dnn.MemoryDesc(desc.src.dims, "f32", "nChw8c")})
    got = run_once(dnn.PrimitiveDesc(desc, engine_for(isa)), inputs)["dst"]
    assert_close(got, run_reference(desc, inputs)["dst"])
