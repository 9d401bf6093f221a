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
from pooldnn.filtering import calls, filters, pieces, separable
from pooldnn.functional import arrays
from tools.fuzz.running import ISAS, engine_for

SEEDS = range(int(os.environ.get("POOLDNN_TEST_SEEDS", "2")))
MODES = ["reflect", "constant", "nearest", "mirror", "wrap"]
DTYPES = ["u1", "u1", "u2", "i2", "f4", "f4", "f8", "i4", "i8", "i1", "u4", ">i2", ">f4"]
LINEAR = ("uniform", "gaussian", "correlate", "convolve")


def guarded(values, side):
    array = guarded_bytes(values.nbytes, side).view(values.dtype).reshape(values.shape)
    array[...] = values
    return array


def picture(shape, dtype, seed=0):
    return np.random.default_rng(seed).uniform(20, 100, shape).astype(dtype)


def assert_as_scipy(name, x, *arguments, output=None, **options):
    """An integer mean or sum is SciPy's f64 one, rounded."""
    dtype = x.dtype.newbyteorder("=") if output is None else output.dtype
    is_linear = name.startswith(LINEAR)
    source = x.astype(np.float64 if is_linear else x.dtype.newbyteorder("="))
    expected = getattr(scipy.ndimage, name)(source, *arguments, **options)
    got = getattr(ndimage, name)(x, *arguments, output=output, **options)
    assert got.dtype == dtype
    assert output is None or got is output
    if not is_linear:
        np.testing.assert_array_equal(got, expected.astype(dtype))
    elif dtype.kind == "f":
        np.testing.assert_allclose(got, expected, atol=3e3 * np.finfo(dtype).eps, rtol=1e-6)
    else:
        nearest = [
            np.rint(expected + error).astype(np.int64).astype(dtype) for error in (-1e-3, 1e-3)
        ]
        assert np.all((got == nearest[0]) | (got == nearest[1]))


def random_call(name, dice, rng, rank):
    axes = sorted(dice.sample(range(rank), 1 if name.endswith("1d") else dice.randint(1, rank)))
    takes_all_taps = not name.startswith(("uniform", "gaussian", "maximum", "minimum"))
    lengths = [1, 2, 3, 4] if takes_all_taps and len(axes) > 1 else [1, 2, 3, 5, 6, 9, 20, 75]
    sizes = [dice.choice(lengths) for _ in axes]
    origins = [dice.randint(-(size // 2), (size - 1) // 2) for size in sizes]
    options = {"mode": dice.choice(MODES), "cval": dice.choice([0, 7, 90])}
    if name.startswith(LINEAR):
        options["cval"] = dice.choice([0, 7, -2.5])
    per_axis = {"size": sizes, "origin": origins}
    if name.startswith("gaussian"):
        per_axis = {
            "sigma": [size / 8 for size in sizes],
            "order": [size % 3 // 2 * (size > 2) for size in sizes],
        }
    elif name.startswith(("correlate", "convolve")):
        options["weights"], per_axis = rng.integers(-3, 4, sizes) / 4, {"origin": origins}
    elif (
        not name.endswith("1d") and max(sizes) < 7 and "uniform" not in name and dice.random() < 0.6
    ):
        options["footprint"], per_axis = rng.random(sizes) < 0.7, {"origin": origins}
        options["footprint"].flat[-1] = True
        if name.startswith("grey") and dice.random() < 0.6:
            options["structure"] = rng.integers(0, 60, sizes)
    if name.endswith("1d"):
        return options | {key: values[0] for key, values in per_axis.items()} | {"axis": axes[0]}
    if name in ("uniform_filter", "gaussian_filter"):
        options["mode"] = [dice.choice(MODES) for _ in axes]
    return options | per_axis | {"axes": axes}


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", ndimage.__all__)
def test_random_call(name, seed, monkeypatch):
    dice = random.Random(f"{name} {seed}")
    rng, rank = np.random.default_rng(dice.getrandbits(32)), dice.choice([1, 2, 2, 3, 3, 4])
    rank += name == "median_filter" and rank == 1  # there SciPy ignores the holes of a footprint
    options = random_call(name, dice, rng, rank)
    shape = [dice.choice([1, 2, 3, 5, 17, 40, 70][: 7 if rank < 4 else 5]) for _ in range(rank)]
    if not name.startswith(("uniform", "gaussian", "maximum", "minimum")) or "footprint" in options:
        # SciPy's windows over several axes read garbage once they pass the array several times.
        for axis in options.get("axes", ()):
            shape[axis] = max(shape[axis], 17 if len(options["axes"]) == 1 else 3)
    x = guarded(picture(shape, dice.choice(DTYPES), seed), dice.choice(["start", "end"]))
    x = dice.choice([x, x, x, x[::-1], np.asfortranarray(x), x.repeat(2, -1)[..., ::2]])
    other = guarded(np.zeros(shape, dice.choice(["f4", "f8", "i4"])), "end")
    output = dice.choice([None, None, x, other, np.asfortranarray(other)])
    engine = dice.choice([*(engine_for(isa, 2) for isa in ISAS), dnn.Engine(isa="any")])
    monkeypatch.setattr(arrays, "default_engine", lambda: engine)
    monkeypatch.setattr(pieces, "_PIECE_BYTES", dice.choice([256, 4096, 1 << 20]))
    assert_as_scipy(name, x, output=output, **options)


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize(
    ("name", "shape", "dtype", "size", "mode"),
    [
        ("maximum_filter", (70, 3000, 3), "u1", 3, "constant"),
        ("minimum_filter", (150, 4001), "f4", (7, 301), "mirror"),
        ("uniform_filter", (140, 2500, 3), "u1", (14, 15), "reflect"),
        ("uniform_filter", (70, 5000), "u2", (6, 300), "wrap"),
        ("gaussian_filter", (75, 2100), "u1", (1, 7), "nearest"),
    ],
)
def test_bands_and_strips_stay_between_guard_pages(
    isa, name, shape, dtype, size, mode, monkeypatch
):
    engine = engine_for(isa, threads=2)
    monkeypatch.setattr(arrays, "default_engine", lambda: engine)
    uncached = inspect.unwrap(calls.separable_call)
    for side, cached_bytes in ("start", 0), ("end", 1 << 30):
        monkeypatch.setattr(separable, "_CACHED_BYTES", cached_bytes)
        monkeypatch.setattr(filters, "separable_call", uncached)
        x, out = (guarded(picture(shape, dtype), side) for _ in range(2))
        assert_as_scipy(name, x, size, output=out, mode=mode, axes=(0, 1))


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
