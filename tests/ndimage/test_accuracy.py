"""Means and weighted sums on flat regions, far from zero, and at the ends of each dtype."""

import ml_dtypes
import numpy as np
import pytest
import scipy.ndimage
from numpy.testing import assert_allclose, assert_array_equal
from skimage.filters import threshold_local

import pooldnn as dnn
from pooldnn import ndimage
from pooldnn.functional import arrays
from tools.fuzz.running import ISAS, engine_for

rng = np.random.default_rng(0)
UNEVEN = rng.random((3, 4))
BLURS = {
    "box": ("uniform_filter", {"size": 3}),
    "long box": ("uniform_filter", {"size": (7, 49), "axes": (-2, -1)}),
    "gaussian": ("gaussian_filter", {"sigma": 0.6}),
    "long gaussian": ("gaussian_filter", {"sigma": 7, "axes": (-2, -1)}),
    "line": ("convolve1d", {"weights": [0.1, 0.7, 0.2], "axis": -2}),
    "stencil": ("correlate", {"weights": UNEVEN / UNEVEN.sum(), "axes": (-2, -1)}),
}
DERIVATIVES = {
    "down": ("gaussian_filter", {"sigma": 0.6, "order": (1, 0), "axes": (-2, -1)}),
    "across": ("gaussian_filter", {"sigma": (0.6, 7), "order": (0, 3), "axes": (-2, -1)}),
    "second": ("correlate1d", {"weights": np.array([-1, 16, -30, 16, -1]) / 12}),
    "one-sided": ("convolve1d", {"weights": [-11 / 6, 3, -1.5, 1 / 3], "axis": -2}),
    "slopes": ("correlate", {"weights": UNEVEN - UNEVEN.mean(), "axes": (-2, -1)}),
}
FILTERS = BLURS | DERIVATIVES
SHAPE = 2, 12, 70


@pytest.fixture(params=[next(iter(ISAS)), "any"])
def each_engine(request, monkeypatch):
    """The fuzzer takes the other ISAs."""
    engine = dnn.Engine(isa="any") if request.param == "any" else engine_for(request.param)
    monkeypatch.setattr(arrays, "default_engine", lambda: engine)


def run(case, x, module=ndimage, **more):
    name, options = FILTERS[case]
    return getattr(module, name)(x, **options, **more)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_an_adaptive_threshold_finds_only_the_ink(dtype, monkeypatch):
    page = np.full((200, 200), 240 / 255, dtype)
    page[90:110, 50:150] = 20 / 255
    monkeypatch.setattr(scipy.ndimage, "gaussian_filter", ndimage.gaussian_filter)
    assert_array_equal(page < threshold_local(page, 35), page < 0.5)


@pytest.mark.usefixtures("each_engine")
@pytest.mark.parametrize("case", FILTERS)
def test_a_flat_region_keeps_its_value_and_has_no_slope(case):
    for dtype in np.float32, np.float16, ml_dtypes.bfloat16:
        info = ml_dtypes.finfo(dtype)
        for value in dtype(240 / 255), dtype(1234.567), info.min, info.smallest_subnormal:
            x = np.full(SHAPE, value)
            assert_array_equal(run(case, x), x * (case in BLURS), strict=True)


@pytest.mark.parametrize("case", ["box", "gaussian", "across", "slopes"])
@pytest.mark.parametrize(("dtype", "output"), [("f4", "f4"), ("f4", "f8"), ("u1", "f4")])
def test_flat_stays_flat_in_another_dtype_and_under_its_own_constant(case, dtype, output):
    x = np.full(SHAPE[1:], 201.7).astype(dtype)
    got = run(case, x, output=output, mode="constant", cval=x[0, 0])
    assert_array_equal(got, x * (case in BLURS))


@pytest.mark.usefixtures("each_engine")
@pytest.mark.parametrize("case", FILTERS)
def test_the_error_does_not_follow_the_offset(case):
    x = np.float32(1e6 + rng.standard_normal(SHAPE))
    right = run(case, x - np.float64(1e6), scipy.ndimage) + 1e6 * (case in BLURS)
    assert_allclose(run(case, x), right, rtol=2**-24, atol=1e-8)


@pytest.mark.usefixtures("each_engine")
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("case", FILTERS)
def test_a_result_that_fits_does_not_overflow(case, dtype):
    signs, largest = rng.choice([-1.0, 1, 1], SHAPE), float(np.finfo(dtype).max)
    x, right = (signs * largest).astype(dtype), run(case, signs, scipy.ndimage)
    fits = abs(right) < 0.999
    assert fits.any()
    assert_allclose(run(case, x)[fits] / largest, right[fits], atol=1e-7)
    assert_array_equal(run(case, x), run(case, x, output=x))
    x[...] = -largest
    assert_allclose(run(case, x), x * (case in BLURS), rtol=1e-15)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("case", ["box", "long box", "gaussian", "second", "stencil"])
def test_a_fill_value_leaves_other_windows_bit_for_bit(case, dtype):
    x, hole = (rng.random(SHAPE) * np.finfo(dtype).tiny).astype(dtype), np.zeros(SHAPE)
    hole[0, :2, :2] = np.nan
    name, options = FILTERS[case]
    reach = run(case, hole, scipy.ndimage)
    if name == "uniform_filter":  # SciPy's running sum keeps a NaN
        reach = np.where(scipy.ndimage.maximum_filter(np.isnan(hole), **options), np.nan, 0)
    clean, x[0, :2, :2] = run(case, x), np.finfo(dtype).min
    assert_array_equal(run(case, x)[reach == 0], clean[reach == 0])


@pytest.mark.usefixtures("each_engine")
@pytest.mark.parametrize("case", ["gaussian", "down", "second", "stencil", "slopes"])
def test_infinities_keep_their_signs(case):
    x = rng.random(SHAPE)
    x[0, 5, 10], x[1, 5, 40] = np.inf, -np.inf
    assert_allclose(run(case, x), run(case, x, scipy.ndimage), atol=1e-14)


def test_a_constant_that_float32_cannot_hold_is_not_rounded():
    x = np.full((9, 9), 1e6, np.float32)
    options = {"sigma": 1, "order": (1, 0), "mode": ("constant", "nearest"), "cval": 1e6 + 0.01}
    right = scipy.ndimage.gaussian_filter(np.float64(x), **options)
    assert_allclose(ndimage.gaussian_filter(x, **options), right, rtol=1e-6)
    assert ndimage.uniform_filter1d(x, 3, 0, mode="constant", cval=6e38)[0, 0] == np.float32(2e38)


@pytest.mark.usefixtures("each_engine")
@pytest.mark.parametrize("dtype", ["i8", "u8"])
def test_the_ends_of_64_bit_integers_do_not_wrap(dtype):
    for end in np.iinfo(dtype).min, np.iinfo(dtype).max:
        x = np.full((5, 9), end, dtype)
        assert_array_equal(ndimage.uniform_filter(x, 3), x)
        assert_array_equal(ndimage.gaussian_filter(x, 0.6), x)


@pytest.mark.parametrize("scalar", [np.array, lambda number: np.array(number)[()]])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("gaussian_filter", {"sigma": 0.6, "order": 1, "truncate": 3.0, "axes": 0}),
        ("gaussian_filter", {"sigma": [0.6, 0.0], "radius": 2, "cval": 1.0}),
        ("gaussian_filter1d", {"sigma": 0.6, "axis": 0, "order": 1, "radius": 2}),
        ("uniform_filter", {"size": 3, "origin": [1, 0], "axes": [0, 1]}),
        ("uniform_filter1d", {"size": 3, "axis": 0, "origin": -1}),
        ("maximum_filter1d", {"size": 3, "axis": 0, "origin": 1}),
        ("median_filter", {"size": [1, 2], "origin": 0}),
    ],
)
def test_a_number_may_be_a_0d_array_or_a_numpy_scalar(name, options, scalar):
    x = rng.random(SHAPE[1:])
    given = {k: [*map(scalar, v)] if type(v) is list else scalar(v) for k, v in options.items()}
    right = getattr(scipy.ndimage, name)(x, **options)
    assert_allclose(getattr(ndimage, name)(x, **given), right, atol=1e-14)
