"""Long and large weights, which go through Fourier transforms."""

import numpy as np
import pytest
import scipy.ndimage
from numpy.testing import assert_allclose, assert_array_equal

import pooldnn as dnn
from pooldnn import ndimage
from pooldnn.filtering import fourier, spectra
from pooldnn.functional import arrays
from tools.fuzz.ndimage import assert_as_scipy

RNG = np.random.default_rng(0)
WEIGHTS = RNG.random((9, 12))
BELL = np.exp(-(np.hypot(*np.ogrid[-5:6, -5:6]) ** 2))


@pytest.fixture(autouse=True, params=[0, 9], ids=["every axis", "all but the first"])
def transforms(monkeypatch, request):
    """Small weights and tiles stand for large ones."""
    done, transformed = [], spectra.Correlation.__call__
    monkeypatch.setattr(spectra, "_MOST_TAPS_A_LANE", request.param)
    monkeypatch.setattr(arrays, "default_engine", lambda: dnn.Engine(threads=2))
    for name, number in {"_A_VECTOR": 8, "_A_TILE": 0, "_TILE_ELEMENTS": 3000}.items():
        monkeypatch.setattr(fourier, name, number)
    monkeypatch.setattr(fourier, "_length", fourier._length.__wrapped__)
    monkeypatch.setattr(
        spectra.Correlation, "__call__", lambda *a: done.append(1) or transformed(*a)
    )
    yield
    assert done


@pytest.mark.parametrize("mode", ["reflect", "constant", "nearest", "mirror", "wrap"])
@pytest.mark.parametrize(
    ("name", "shape", "dtype", "options"),
    [
        ("correlate", (150, 210), "f4", {"weights": WEIGHTS, "origin": (-2, 3)}),
        ("convolve", (70, 100, 3), "u1", {"weights": WEIGHTS / 99, "axes": (0, 1)}),
        ("convolve", (20, 30, 40), "f8", {"weights": RNG.normal(size=(5, 6, 5))}),
        ("correlate", (7, 14, 2, 19), "f8", {"weights": WEIGHTS, "axes": (1, 3)}),
        ("convolve1d", (20_000,), "f8", {"weights": RNG.normal(size=301), "origin": 7}),
        ("correlate1d", (3, 900, 50), "i2", {"weights": RNG.normal(size=100), "axis": 1}),
        ("gaussian_filter", (30, 700), "f4", {"sigma": (1, 30), "order": (1, 0)}),
    ],
)
def test_they_give_scipys_sums(name, shape, dtype, options, mode):
    x = RNG.uniform(20, 100, shape).astype(dtype)
    assert_as_scipy(name, x, mode=mode, cval=30, **options)
    assert_as_scipy(name, x, output=x, mode=mode, cval=30, **options)


@pytest.mark.parametrize("weights", [WEIGHTS, WEIGHTS * (WEIGHTS > 0.2)], ids=["dense", "holes"])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("value", [np.nan, np.inf, 1e30, -9.9e36, 1e9])
def test_an_odd_value_stays_in_its_own_windows(value, dtype, weights):
    x = RNG.uniform(1, 2, (200, 300)).astype(dtype)
    x[50, 70] = value
    with np.errstate(over="ignore"):
        expected = scipy.ndimage.correlate(x, weights)
    assert_allclose(ndimage.correlate(x, weights), expected, 9 * np.finfo(dtype).eps)


def test_what_a_direct_sum_gives_exactly_stays_exact():
    flat, mask = np.full((100, 130), 240 / 255), RNG.random((100, 130)) < 0.3
    assert_array_equal(ndimage.correlate(flat, WEIGHTS / WEIGHTS.sum()), flat)
    assert not ndimage.correlate(flat, WEIGHTS - WEIGHTS[::-1]).any()
    counts = [each.correlate(mask * 1.0, np.ones((9, 12))) for each in (ndimage, scipy.ndimage)]
    assert_array_equal(*counts)
    flat[:] = 0
    flat[40, 50] = 1e4
    blurred = ndimage.correlate(flat, BELL)
    assert blurred.min() == 0 and not blurred[:35].any()


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("corner", [0, 1e-30], ids=["hole", "faint"])
def test_fill_values_that_are_in_every_box_but_not_in_every_window(dtype, corner):
    x, weights = RNG.uniform(1, 2, (100, 130)).astype(dtype), WEIGHTS.copy()
    x[::9, ::12], weights[:3, :4] = 1e20, corner
    assert_allclose(ndimage.correlate(x, weights), scipy.ndimage.correlate(x, weights), 1e-6)


def test_integers_keep_exact_sums_and_ties():
    x, ones = RNG.integers(0, 2**44, (100, 130)), np.ones((8, 16))
    assert_array_equal(ndimage.correlate(x, ones), scipy.ndimage.correlate(x, ones))
    weights = RNG.integers(1, 9, (8, 16)) / 64  # no rounding may be taken for a tie
    exact = np.rint(scipy.ndimage.correlate(x >> 6, weights, float))
    assert_array_equal(ndimage.correlate(x >> 6, weights), exact)
    x = RNG.integers(0, 256, (100, 130), np.int32)
    means = scipy.ndimage.correlate(x, ones / 128, float)
    assert_array_equal(ndimage.correlate(x, ones / 128), np.rint(means))


def test_the_error_follows_the_variation_and_not_the_offset():
    variation, weights = RNG.integers(0, 1024, (100, 130)) / 1024, np.ones((9, 12))
    weights[4, 6] = -107
    expected = scipy.ndimage.correlate(variation, weights)
    assert_allclose(ndimage.correlate(1e12 + variation, weights), expected, atol=1e-12)
