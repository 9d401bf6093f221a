import random
from functools import partial

import numpy as np
import pytest
from convolution_cases import describe, every_result, normal

import pooldnn as dnn
from pooldnn.convolution.winograd.cook_toom import transforms
from tools.bench.winograd_error import error
from tools.fuzz.convolution_oracle import torch_sums
from tools.fuzz.running import ISAS, run_once

TILES = [(tile, taps) for tile in (4, 6, 8) for taps in range(2, tile)]


@pytest.mark.parametrize(("tile", "taps"), TILES)
def test_the_transforms_correlate_exactly(tile, taps):
    dice = random.Random(tile * taps)
    d, g = ([dice.randint(-(10**9), 10**9) for _ in range(n)] for n in (tile, taps))
    inputs, weights, outputs = (np.array(matrix, object) for matrix in transforms(tile, taps))
    expected = [sum(d[i + k] * g[k] for k in range(taps)) for i in range(tile - taps + 1)]
    assert (
        list(outputs @ ((weights @ np.array(g, object)) * (inputs @ np.array(d, object))))
        == expected
    )


@pytest.mark.parametrize(("tile", "taps"), TILES)
def test_the_error_of_a_tile(tile, taps):
    assert error(taps, tile, channels=64) < {4: 2e-6, 6: 3e-5, 8: 6e-5}[tile]


@pytest.mark.parametrize(
    ("kernel", "fields", "reason"),
    [
        ((3, 3), {"stride": (1, 2)}, "square"),
        ((3, 3), {"dilation": 2}, "dilation 1"),
        ((3, 5), {}, "square"),
        ((1, 1), {}, "at least 2 taps"),
        ((9, 9), {}, "too small"),
        ((5, 5), {"winograd_unit": 4}, "tile of 4 is too small"),
        ((2, 2), {"transposed": True, "stride": 2}, "phases"),
    ],
)
def test_what_winograd_cannot_do_is_unimplemented(kernel, fields, reason):
    desc = describe(normal(1, 8, 12, 12), normal(8, 8, *kernel), alg="winograd", **fields)
    with pytest.raises(dnn.Unimplemented, match=reason):
        dnn.PrimitiveDesc(desc)


def test_integers_have_no_winograd():
    desc = describe(np.ones((1, 8, 9, 9), np.int8), np.ones((8, 8, 3, 3), np.int8), alg="winograd")
    with pytest.raises(dnn.Unimplemented, match="not exact"):
        dnn.PrimitiveDesc(desc)


EVERY_FORM = pytest.mark.parametrize(
    ("x_shape", "w_shape", "fields"),
    [
        ((2, 8, 15, 13), (20, 8, 3, 3), {"padding": 1, "winograd_unit": 6}),
        ((1, 6, 4, 9, 9), (9, 2, 2, 3, 3), {"groups": 3, "winograd_unit": 4}),
        ((1, 3, 25, 31), (20, 3, 7, 7), {"stride": 2, "padding": 3, "winograd_unit": 8}),
        ((1, 6, 13, 17), (8, 3, 3, 3), {"stride": 2, "groups": 2, "winograd_unit": 4}),
        ((1, 5, 40), (70, 5, 5), {"padding": 2, "winograd_unit": 8}),
        ((1, 8, 7, 9), (8, 5, 4, 4), {"transposed": True, "stride": 2, "winograd_unit": 6}),
    ],
)


@EVERY_FORM
def test_what_is_not_finite_stays_in_its_own_windows(x_shape, w_shape, fields):
    x, w = normal(*x_shape), normal(*w_shape)
    x.flat[[3, x.size // 3, x.size // 2, -1]] = np.inf, np.nan, -np.inf, np.inf
    (_, expected), *results = every_result(x, w, isas=list(ISAS)[:1], **fields)
    assert 0 < np.isfinite(expected).mean() < 1
    assert any("winograd" in label for label, _ in results)
    for label, got in results:
        np.testing.assert_allclose(got, expected, atol=1e-3, err_msg=label)


def assert_clean_elsewhere(run, x, filled, reach):
    """Outputs that `reach` finds untouched move by a thousandth of the usual size at most."""
    clean, untouched = run(x).copy(), reach((filled != x).astype(np.float32)) == 0
    assert untouched.any()
    assert np.abs(run(filled) - clean)[untouched].max() < 1e-3 * np.abs(clean).mean()


@EVERY_FORM
def test_a_fill_value_of_any_size_stays_in_its_own_windows(x_shape, w_shape, fields):
    x, w, rng = normal(*x_shape), normal(*w_shape), np.random.default_rng(0)
    pd = dnn.PrimitiveDesc(describe(x, w, **fields))
    assert "winograd" in pd.impl_name

    def run(src):
        return run_once(pd, {"src": src, "weights": w, "bias": None})["dst"]

    for fill in (*-(10 ** np.arange(1, 6, 0.25)), 1e12, 1e25, np.finfo(np.float32).min):
        filled = x.copy()
        filled.flat[rng.integers(x.size, size=2)] = fill
        assert_clean_elsewhere(run, x, filled, lambda at: torch_sums(pd.desc, at, abs(w)))


@pytest.mark.parametrize("usual", [1e-6, 1, 1e6])
@pytest.mark.parametrize("where", [np.s_[..., 21, 21], np.s_[:, 63, 5:30, :17], np.s_[..., 55, :]])
def test_the_default_algorithm_keeps_fill_values_in_their_windows(where, usual):
    x, w = usual * abs(normal(1, 64, 56, 56)), normal(64, 64, 3, 3)
    assert "winograd" in dnn.PrimitiveDesc(describe(x, w, padding=1)).impl_name
    filled = x.copy()
    filled[where] = -9999 * usual
    conv, reach = partial(dnn.conv, padding=1), partial(dnn.conv, padding=1, alg="direct")
    assert_clean_elsewhere(lambda src: conv(src, w), x, filled, lambda at: reach(at, abs(w)))


def test_one_groups_fill_value_does_not_hide_anothers():
    x, w = normal(1, 8, 6, 6), normal(8, 4, 3, 3)
    filled = x.copy()
    filled[0, 0, 1, 1] = filled[0, 7, 4, 4] = 1e6
    conv, reach = (partial(dnn.conv, groups=2, alg=alg) for alg in ("winograd", "direct"))
    assert_clean_elsewhere(lambda src: conv(src, w), x, filled, lambda at: reach(at, abs(w)))


@pytest.mark.parametrize("call", [dnn.conv, dnn.conv_transpose])
def test_windows_of_zeros_give_exactly_zero(call):
    x, w = np.zeros((1, 64, 24, 24), np.float32), np.abs(normal(64, 64, 3, 3))
    x[0, :, 10, 10] = 0.3
    assert np.count_nonzero(call(x, w, alg="winograd")) == 64 * 9


def test_huge_inputs_overflow_only_where_the_direct_sum_does():
    x, w = np.full((1, 4, 12, 12), 1e37, np.float32), np.full((4, 4, 3, 3), 0.5, np.float32)
    x[..., ::2, :] *= -1
    np.testing.assert_allclose(np.abs(dnn.conv(x, w, alg="winograd")), 6e37, rtol=1e-4)


def test_a_one_line_call_can_ask_for_winograd():
    with pytest.raises(dnn.Unimplemented, match="dilation 1"):
        dnn.conv(normal(1, 8, 12, 12), normal(8, 8, 3, 3), dilation=2, alg="winograd")
