import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import pooldnn as dnn
from pooldnn.functional import arrays
from pooldnn.integrations import xarray as _registers  # noqa: F401

NAMES = "sum", "mean", "min", "max", "var", "std", "median"
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture(autouse=True)
def plain(monkeypatch):
    """The reference compiles no window, and xarray's accelerators differ in dtypes."""
    reference = dnn.Engine(isa="any")
    monkeypatch.setattr(arrays, "engine_or_default", lambda engine: reference)
    with xr.set_options(use_bottleneck=False, use_numbagg=False), dask.config.set(scheduler="sync"):
        yield


def ocean(rng, dtype="f8"):
    values = rng.integers(0, 99, (7, 6, 9)).astype(dtype)
    if values.dtype.kind == "f":
        values[rng.random(values.shape) < 0.3] = np.nan
    coords = {
        "time": pd.date_range("2020-01-01", periods=7),
        "lat": ("lat", np.arange(6.0), {"units": "degrees_north"}),
        "area": (("lat", "lon"), rng.random((6, 9))),
        "depth": 5,
    }
    return xr.DataArray(values, coords, ("time", "lat", "lon"), "sst", {"units": "K"})


def random_windows(rng):
    dims = rng.permutation(["time", "lat", "lon"])[: rng.integers(1, 4)].tolist()
    return {dim: int(rng.integers(1, 9)) for dim in dims}


def assert_same(got, wanted):
    xr.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-4)
    assert (got.name, got.attrs, got.lat.attrs) == (wanted.name, wanted.attrs, wanted.lat.attrs)


@pytest.mark.parametrize("name", NAMES)
def test_coarsen_agrees_with_xarray(name):
    rng = np.random.default_rng(list(name.encode()))
    for dtype in ["f8", "f4", "u1", "i4", ">f4"] * 3:
        data, windows = ocean(rng, dtype), random_windows(rng)
        how = {
            "boundary": str(rng.choice(["trim", "pad"])),
            "side": {dim: str(rng.choice(["left", "right"])) for dim in windows},
            "coord_func": str(rng.choice(["mean", "max"])),
        }
        if how["boundary"] == "trim":
            windows = {dim: min(size, data.sizes[dim]) for dim, size in windows.items()}
        keep, skipna, blocks = *map(bool, rng.integers(2, size=2)), data.coarsen(windows, **how)
        wanted = getattr(blocks, name)(keep) if skipna else blocks.reduce(getattr(np, name), keep)
        got = getattr(data.dnn.coarsen(windows, **how), name)(keep, skipna=skipna)
        assert_same(got, wanted)
        is_ragged = any(data.sizes[dim] % size for dim, size in windows.items())
        if is_ragged or how["boundary"] == "trim":  # older xarrays make floats to pad with nothing
            assert got.dtype == wanted.dtype.newbyteorder("=")


@pytest.mark.parametrize("name", NAMES)
def test_rolling_agrees_with_xarray(name):
    rng = np.random.default_rng(list(name.encode()))
    for dtype in ["f8", "f4", "i4"] * 4:
        data, windows = ocean(rng, dtype), random_windows(rng)
        how = {
            "center": {dim: bool(rng.integers(2)) for dim in windows},
            "min_periods": [None, 1, 3][rng.integers(3)],
        }
        options = {"ddof": int(rng.integers(2))} if name in ("var", "std") else {}
        wanted = getattr(data.rolling(windows, **how), name)(**options)
        got = getattr(data.dnn.rolling(windows, **how), name)(**options)
        assert_same(got, wanted)
        assert got.dtype == wanted.dtype


def test_a_dataset_keeps_what_has_no_window_and_coarsens_dates():
    sst = ocean(np.random.default_rng(0))
    data = xr.Dataset({"sst": sst, "land": sst[0].drop_vars("time") > 50}, attrs={"title": "t"})
    data["measured"] = "time", data.time.values
    for keep in True, False:
        wanted = data.coarsen(time=2, boundary="trim").max(keep_attrs=keep)
        xr.testing.assert_identical(data.dnn.coarsen(time=2, boundary="trim").max(keep), wanted)
    data = data.drop_vars("measured")
    xr.testing.assert_identical(data.dnn.rolling(time=3).max(), data.rolling(time=3).max())


def test_ddof_and_min_count_in_blocks():
    data = xr.DataArray([1, 3, np.nan, 5, np.nan, np.nan], dims="x", coords={"x": range(6)})
    blocks = data.dnn.coarsen(x=2)
    np.testing.assert_array_equal(blocks.var(ddof=1), [2, np.nan, np.nan])
    np.testing.assert_array_equal(blocks.sum(), [4, 5, 0])
    np.testing.assert_array_equal(blocks.sum(min_count=1), [4, 5, np.nan])


def test_dask_stays_lazy():
    data = ocean(np.random.default_rng(0))
    chunked = data.chunk(time=2, lon=4)
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("it computed")):
        rolled = chunked.dnn.rolling(time=5, center=True, min_periods=2).std()
        blocks = chunked.dnn.coarsen(lat=4, lon=2, boundary="pad").median()
    assert rolled.chunks and blocks.chunks
    assert_same(rolled.compute(), data.rolling(time=5, center=True, min_periods=2).std())
    assert_same(blocks.compute(), data.coarsen(lat=4, lon=2, boundary="pad").median())


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        ("coarsen", {"latitude": 2}, "'latitude'.*'lat'"),
        ("rolling", {"day": 2}, "'day'"),
        ("rolling", {}, "give a window"),
        ("rolling", {"time": 0}, "time=0"),
        ("rolling", {"time": 2, "min_periods": -1}, "min_periods=-1"),
        ("rolling", {"time": 2, "center": {"day": True}}, "'day'"),
        ("coarsen", {"time": 2}, "boundary='trim'"),
        ("coarsen", {"lat": 2, "boundary": "wrap"}, "boundary='wrap'"),
        ("coarsen", {"lat": 2, "side": "top"}, "side='top'"),
    ],
)
def test_bad_windows_are_named(method, options, message):
    with pytest.raises(dnn.InvalidArguments, match=message):
        getattr(ocean(np.random.default_rng(0)).dnn, method)(**options)


@pytest.mark.parametrize("method", ["rolling", "coarsen"])
def test_a_variable_with_no_window_is_a_copy_with_its_encoding(method):
    data = xr.Dataset({"a": ("x", np.arange(4.0)), "b": ("z", np.zeros(2), {"units": "m"})})
    data.b.encoding["scale_factor"] = 0.5
    got = getattr(data.dnn, method)(x=2).mean(keep_attrs=True)
    assert got.b.encoding == getattr(data, method)(x=2).mean().b.encoding
    got.b[0], got.b.attrs["units"] = 1, "km"
    assert (data.b.values.tolist(), data.b.attrs) == ([0, 0], {"units": "m"})


@pytest.mark.parametrize("key", ["lat", "area"])
def test_a_coarsened_coordinate_stays_its_own_coordinate(key):
    coord = ocean(np.random.default_rng(0))[key]
    xr.testing.assert_identical(coord.dnn.coarsen(lat=2).max(), coord.coarsen(lat=2).max())


def test_a_window_may_be_a_result_of_xarrays():
    data, two = ocean(np.random.default_rng(0)), xr.DataArray([1, 2]).max()
    got = data.dnn.rolling(lon=two, min_periods=two).var(ddof=two - 1)
    assert_same(got, data.rolling(lon=2).var(ddof=1))


@pytest.mark.filterwarnings("ignore:All-NaN")
@pytest.mark.parametrize("chunks", [None, 4])
def test_a_rolling_quantile_is_numpys(chunks):
    x = np.random.default_rng(0).normal(size=(40, 3))
    series = xr.DataArray(np.where(x > 1, np.nan, x), dims=("time", "place"))
    wanted = series.rolling(time=7).construct("window").quantile(0.9, "window")
    given = series.chunk(time=chunks) if chunks else series
    np.testing.assert_allclose(given.dnn.rolling(time=7, min_periods=1).quantile(0.9), wanted)


def test_a_quantile_of_no_numbers():
    data = ocean(np.random.default_rng(0))
    assert data.dnn.coarsen(lat=7, boundary="trim").quantile(0.5).shape == (7, 0, 9)
    assert data[:0].dnn.rolling(lat=2).quantile(0.5).shape == (0, 6, 9)
    for windows in data.time.dnn.rolling(time=2), data.time.dnn.coarsen(time=7):
        with pytest.raises(dnn.InvalidArguments, match=r"datetime64.* has no quantile"):
            windows.quantile(0.5)


def test_a_reductions_own_arguments_are_checked():
    windows = ocean(np.random.default_rng(0)).dnn.rolling(lat=2)
    with pytest.raises(dnn.InvalidArguments, match="q=None"):
        windows.quantile(None)
    with pytest.raises(dnn.InvalidArguments, match="min_count='2'"):
        windows.sum(min_count="2")
