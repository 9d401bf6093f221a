"""Ranks over footprints, and the filters that are made of others, against SciPy."""

import numpy as np
import pytest
import scipy.ndimage
from numpy.testing import assert_allclose, assert_array_equal

import pooldnn as dnn
from pooldnn import ndimage
from pooldnn.filtering import ranking
from pooldnn.functional import arrays
from tools.fuzz.ndimage import assert_as_scipy
from tools.fuzz.running import ISAS, engine_for

RNG = np.random.default_rng(0)
RING = abs(np.hypot(*np.ogrid[-7:8, -6:7]) - 5) < 2
CROSS = scipy.ndimage.generate_binary_structure(2, 1)


def picture(shape, dtype):
    return RNG.uniform(0, 250, shape).astype(dtype)


def both(name, *arguments, **options):
    return [getattr(each, name)(*arguments, **options) for each in (ndimage, scipy.ndimage)]


@pytest.fixture
def no_sorting(monkeypatch):
    monkeypatch.delattr(ranking, "_selected")


@pytest.mark.usefixtures("no_sorting")
@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("dtype", ["u1", "i2", "f4"])
def test_any_rank_over_a_large_footprint(isa, dtype, monkeypatch):
    monkeypatch.setattr(arrays, "default_engine", lambda: engine_for(isa, threads=2))
    x = picture((2, 110, 400), dtype)
    for rank, footprint in (0, RING), (40, RING.T), (-1, RING[:12]):
        assert_as_scipy("rank_filter", x, rank, footprint=footprint, axes=(1, 2), origin=(2, -1))


@pytest.mark.usefixtures("no_sorting")
@pytest.mark.parametrize(
    ("shape", "dtype", "window"),
    [
        ((9000,), "f8", {"size": 1000}),
        ((90, 300), "u1", {"size": (20, 22)}),
        ((40, 90, 3), "u1", {"footprint": CROSS[..., None], "mode": "constant", "cval": 99}),
        ((5, 6, 7, 8), "f4", {"size": (2, 3, 2, 3)}),
        ((4, 3, 2, 5, 9), "i4", {"footprint": RNG.random((2, 2, 1, 3, 2)) < 0.6}),
    ],
)
def test_no_window_is_sorted_whatever_its_axes(shape, dtype, window):
    assert_as_scipy("percentile_filter", picture(shape, dtype), 30, **window)


def test_a_nan_spoils_only_the_footprints_that_hold_it():
    x = picture((40, 50), "f4")
    x[20, 25] = np.nan
    for footprint in RING, CROSS:
        own = scipy.ndimage.maximum_filter(np.isnan(x), footprint=footprint)
        assert_array_equal(np.isnan(ndimage.rank_filter(x, 1, footprint=footprint)), own)


@pytest.mark.parametrize("name", ["white_tophat", "black_tophat", "morphological_gradient"])
@pytest.mark.parametrize("dtype", ["u1", "f4"])
@pytest.mark.parametrize("window", [{"size": (3, 4)}, {"footprint": RING, "mode": "nearest"}])
def test_differences_of_grey_morphology(name, dtype, window):
    x = picture((30, 70), dtype)
    ours, theirs = both(name, x, **window)
    assert_array_equal(ours, theirs, strict=True)
    assert getattr(ndimage, name)(x, output=x, **window) is x
    assert_array_equal(x, theirs)


@pytest.mark.parametrize("name", ["gaussian_laplace", "gaussian_gradient_magnitude"])
@pytest.mark.parametrize("options", [{}, {"axes": (2, 0), "truncate": 2}, {"mode": ["wrap"] * 3}])
def test_sums_of_gaussian_derivatives(name, options):
    x = picture((9, 20, 30), "f4")
    ours, theirs = both(name, x, 1.5, **options)
    if "axes" in options and name == "gaussian_gradient_magnitude":
        # SciPy's blurs the axis that is left out too, unless it is told not to.
        theirs = getattr(scipy.ndimage, name)(x, (1.5, 0, 1.5), **options)
    assert_allclose(ours, theirs, atol=1e-4, strict=True)
    assert_array_equal(getattr(ndimage, name)(x, 1.5, output=x, **options), ours)


@pytest.mark.parametrize("step", ["erosion", "dilation", "opening", "closing"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"structure": RING[1:7, 2:7], "origin": (1, -1), "border_value": 1},
        {"structure": np.ones((2, 3)), "iterations": 2},
        {"structure": np.zeros((3, 3))},
        {"iterations": -1, "mask": RNG.random((30, 80)) < 0.6},
        {"axes": [1]},
    ],
)
def test_binary_morphology(step, options):
    x = scipy.ndimage.uniform_filter(RNG.normal(size=(30, 80)), 7).clip(0)
    assert_array_equal(*both(f"binary_{step}", x, **options), strict=True)


@pytest.mark.parametrize("step", ["erosion", "dilation"])
@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((60, 90), {}),
        ((60, 90), {"structure": [[1, 1, 0, 0], [0, 1, 1, 1]], "origin": (0, -1)}),
        ((3, 40, 50), {"axes": (1, 2), "border_value": 1}),
    ],
)
def test_a_flood_reaches_what_many_steps_would(step, shape, options):
    x = (RNG.random(shape) < 0.003) ^ (step == "erosion")
    options = options | {"iterations": -1, "mask": RNG.random(shape) < 0.8}
    assert_array_equal(*both(f"binary_{step}", x, **options), strict=True)


@pytest.mark.parametrize("rank", range(4))
@pytest.mark.parametrize("connectivity", [0, 1, 2])
def test_binary_structures(rank, connectivity):
    assert_array_equal(*both("generate_binary_structure", rank, connectivity), strict=True)


@pytest.mark.parametrize(
    ("name", "options", "kind"),
    [
        ("rank_filter", {"rank": 9, "size": 3}, RuntimeError),
        ("rank_filter", {"rank": -10, "size": 3}, RuntimeError),
        ("rank_filter", {"rank": 1.5, "size": 3}, TypeError),
        ("percentile_filter", {"percentile": 101, "size": 3}, RuntimeError),
        ("percentile_filter", {"percentile": "50", "size": 3}, (TypeError, ValueError)),
        ("median_filter", {"footprint": np.zeros((3, 3))}, RuntimeError),
        ("binary_erosion", {"structure": np.ones(3)}, RuntimeError),
        ("binary_closing", {"mask": np.ones(3)}, RuntimeError),
        ("binary_dilation", {"iterations": 0.5}, TypeError),
        ("white_tophat", {"footprint": np.zeros((3, 3))}, ValueError),
        ("sobel", {"axis": 2}, ValueError),
    ],
)
def test_bad_input_gets_scipys_kind_of_error_and_writes_nothing(name, options, kind):
    x, out = picture((5, 6), "f4"), np.full((5, 6), 7, "f4")
    with pytest.raises(kind):
        getattr(scipy.ndimage, name)(x, **options)
    with pytest.raises(kind) as error:
        getattr(ndimage, name)(x, output=out, **options)
    assert isinstance(error.value, dnn.Error) and (out == 7).all()


def test_a_function_that_we_lack_says_where_to_get_it():
    with pytest.raises(AttributeError, match="'label'.* take it from scipy.ndimage"):
        ndimage.label  # noqa: B018
    with pytest.raises(ImportError, match="'zoom'.* take it from scipy.ndimage"):
        from pooldnn.ndimage import zoom  # noqa: F401
