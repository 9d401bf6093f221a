"""`pooldnn.ndimage` against SciPy, on seeded calls and between guard pages."""

import inspect
import os
import random
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
import scipy.ndimage
from guard import guarded_bytes

import pooldnn as dnn
from pooldnn import ndimage
from pooldnn.filtering import calls, stencil, tiling
from pooldnn.functional import arrays
from tools.fuzz.ndimage import NAMES, assert_as_scipy, exercise, generate
from tools.fuzz.running import ISAS, engine_for

SEEDS = range(int(os.environ.get("POOLDNN_TEST_SEEDS", "2")))
DISK = np.hypot(*np.ogrid[-5:6, -5:6]) <= 5


def guarded(values, side):
    array = guarded_bytes(values.nbytes, side).view(values.dtype).reshape(values.shape)
    array[...] = values
    return array


def picture(shape, dtype, seed=0):
    return np.random.default_rng(seed).uniform(20, 100, shape).astype(dtype)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", NAMES)
def test_random_call(name, seed):
    engines = [*(engine_for(isa, 2) for isa in ISAS), dnn.Engine(isa="any")]
    exercise(generate(seed, name), random.Random(f"{name} {seed}").choice(engines))


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize(
    ("name", "shape", "dtype", "size", "mode"),
    [
        ("maximum_filter", (70, 3000, 3), "u1", 3, "constant"),
        ("minimum_filter", (150, 4001), "f4", (7, 301), "mirror"),
        ("uniform_filter", (140, 2500, 3), "u1", (14, 15), "reflect"),
        ("uniform_filter", (70, 5000), "u2", (6, 300), "wrap"),
        ("gaussian_filter", (75, 2100), "u1", (1, 7), "nearest"),
        ("correlate", (70, 2100, 3), "u1", np.arange(-5, 10).reshape(3, 5) / 64, "mirror"),
        ("convolve", (70, 1001), "f8", DISK[:4] / DISK[:4].sum(), "wrap"),
        ("grey_erosion", (140, 3000), "u1", DISK, "constant"),
        ("maximum_filter", (70, 1500), "f4", DISK[2:], "reflect"),
    ],
)
def test_bands_and_strips_stay_between_guard_pages(
    isa, name, shape, dtype, size, mode, monkeypatch
):
    engine = engine_for(isa, threads=2)
    monkeypatch.setattr(arrays, "default_engine", lambda: engine)
    monkeypatch.setattr(stencil, "_RING_BYTES", 1 << 14)
    uncached = inspect.unwrap(calls._call)
    for side, cached_bytes in ("start", 0), ("end", 1 << 30):
        monkeypatch.setattr(tiling, "CACHED_BYTES", cached_bytes)
        monkeypatch.setattr(calls, "_call", uncached)
        x, out = (guarded(picture(shape, dtype), side) for _ in range(2))
        window = (None, size) if np.asarray(size).dtype.kind == "b" else (size,)
        assert_as_scipy(name, x, *window, output=out, mode=mode, axes=(0, 1))


@pytest.mark.parametrize("order", [(2, 1, 0), (1, 2, 0)])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("gaussian_filter", {"sigma": (1, 2, 0), "order": 1, "mode": "constant", "cval": 9}),
        ("uniform_filter", {"size": (3, 1, 4)}),
        ("convolve", {"weights": np.arange(6).reshape(2, 3, 1)}),
        ("median_filter", {"footprint": DISK[:2, 4:7, None]}),
    ],
)
def test_a_result_lies_as_its_input_does(name, options, order):
    x = picture((9, 70, 80), "f4").transpose(order)
    assert_as_scipy(name, x, **options)
    assert getattr(ndimage, name)(x, **options).strides == x.strides


@pytest.mark.parametrize("name", ndimage.__all__)
def test_signatures_are_scipys(name):
    def described(module):
        parameters = inspect.signature(getattr(module, name)).parameters.values()
        return [(each.name, each.kind, each.default) for each in parameters]

    assert described(ndimage) == described(scipy.ndimage)


@pytest.mark.parametrize("name", ["uniform_filter", "maximum_filter", "median_filter"])
@pytest.mark.parametrize("value", [np.nan, np.inf, 1e30])
def test_an_odd_value_stays_in_its_own_windows(name, value):
    x = np.ones((40, 200), np.float32)
    x[20, 50] = value
    got, own = getattr(ndimage, name)(x, 9), np.zeros(x.shape, bool)
    own[16:25, 46:55] = True
    np.testing.assert_allclose(got[~own], 1, 1e-6)
    assert np.array_equal(np.isnan(got), own & np.isnan(value))


@pytest.mark.parametrize("dtype", ["u1", "u8"])
def test_a_sum_that_does_not_fit_wraps(dtype):
    x = np.array([5, 3, 9, 1], dtype)
    expected = scipy.ndimage.correlate1d(x.astype(np.int64), [-1, 0, 1]).astype(dtype)
    assert np.array_equal(ndimage.correlate1d(x, [-1, 0, 1]), expected)
    assert np.array_equal(ndimage.correlate(x, [-1, 0, 1]), expected)


@pytest.mark.parametrize("name", ["grey_opening", "grey_closing"])
@pytest.mark.parametrize("element", [{"size": 3}, {"structure": np.ones((3, 3), bool)}])
def test_booleans_are_as_scipys(name, element):
    x = picture((20, 30), "u1") > 30
    expected = getattr(scipy.ndimage, name)(x, **element).view(np.uint8) != 0
    got = getattr(ndimage, name)(x, **element)
    assert got.dtype == bool
    assert np.array_equal(got, expected)


def test_an_integer_mean_rounds_ties_to_even():
    x = np.arange(200, dtype=np.uint8)
    assert np.array_equal(ndimage.uniform_filter1d(x, 2)[1:], np.rint(x[1:] - 0.5))


@pytest.mark.parametrize("shape", [(3000, 2000), (200, 150, 200)])
def test_filtering_in_place_takes_a_few_bands(shape):
    x = np.ones(shape, np.float32)
    ndimage.gaussian_filter(x, 0.5, output=x)
    tracemalloc.start()
    ndimage.gaussian_filter(x, 0.5, output=x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 2


@pytest.mark.parametrize(
    ("options", "error", "named"),
    [
        ({"sigma": -1}, dnn.InvalidArguments, "sigma=-1"),
        ({"sigma": 1, "mode": "edge"}, RuntimeError, "mode='edge'"),
        ({"sigma": [1, 2, 3]}, dnn.InvalidArguments, "sigma="),
        ({"sigma": 1, "axes": (0, 2)}, dnn.InvalidArguments, "axes=2"),
        ({"sigma": 1, "order": -1}, dnn.InvalidArguments, "order=-1"),
        ({"sigma": 1, "cval": 1j}, dnn.Unimplemented, "complex"),
    ],
)
def test_a_bad_argument_is_named_and_nothing_is_written(options, error, named):
    out = np.zeros((4, 5))
    with pytest.raises(error, match=named):
        ndimage.gaussian_filter(np.ones((4, 5)), output=out, **options)
    assert not out.any()


def test_scipy_is_not_imported():
    script = "import sys, pooldnn.ndimage; sys.exit('scipy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
