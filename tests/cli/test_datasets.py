"""`pooldnn run` keeps what a Zarr store or a netCDF file means to xarray."""

import os
import tracemalloc

import netCDF4
import numpy as np
import pytest
import rasterio
import tifffile
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from samples import GREY, HALVE, MEAN, RGB, blocks, warning_of

import pooldnn as dnn
from pooldnn.cli.formats import base

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")

SST = np.where(RGB < 150, np.nan, 270 + RGB / 10).transpose(2, 0, 1)[:2, :8, :12]
OCEAN = xr.Dataset(
    {"sst": (("time", "lat", "lon"), SST, {"units": "K"}), "ice": (("lat", "lon"), SST[0] - 270)},
    {
        "time": np.array(["2020-01-01", "2020-01-02"], "M8[ns]"),
        "lat": ("lat", np.arange(8.0, 0, -1), {"units": "degrees_north"}),
        "lon": ("lon", np.arange(12.0), {"units": "degrees_east"}),
    },
    {"title": "Océan"},
)
ENCODING = {
    "sst": {"dtype": "i2", "scale_factor": 0.01, "add_offset": 280.0, "_FillValue": -32768},
    "ice": {"dtype": "f4", "_FillValue": -9999.0},
}


def save(dataset, name, **options):
    if name.endswith(".zarr"):
        dataset.to_zarr(name, zarr_format=int(name[1]), **options)
    else:
        dataset.to_netcdf(name, format=f"NETCDF{name[1]}_CLASSIC", **options)


@pytest.mark.parametrize(
    ("name", "target", "alg"),
    [
        ("v2.zarr", "out.zarr", "mean"),
        ("v3.zarr", "out.zarr", "std"),
        ("v3.zarr", "out.nc", "min"),
        ("v3.nc", "out.nc", "mean"),
        ("v4.nc", "out.zarr", "max"),
    ],
)
def test_a_dataset_is_coarsened_as_by_xarray(pooldnn, name, target, alg):
    save(OCEAN, name, encoding=ENCODING)
    assert not warning_of(name, target, *HALVE, f"--alg={alg}")
    result = xr.load_dataset(target)
    xr.testing.assert_allclose(result, getattr(OCEAN.coarsen(lat=2, lon=2), alg)(), atol=0.01)
    assert (result.title, result.sst.units, result.lat.units) == ("Océan", "K", "degrees_north")


@pytest.mark.parametrize("name", ["v2.zarr", "v3.zarr", "v4.nc"])
def test_one_variable_is_named_by_a_path(pooldnn, name):
    save(OCEAN, name, encoding=ENCODING)
    wanted = OCEAN.coarsen(lat=2, lon=2).mean()
    assert "variables sst, ice" in pooldnn("run", name, "out.npy", *MEAN, code=2)
    assert "sst" in pooldnn("run", f"{name}/sst/more", "out.npy", *MEAN, code=2)
    for variable in "sst", "ice":
        pooldnn("run", f"{name}/{variable}", "out.npy", *MEAN)
        assert_allclose(np.load("out.npy"), wanted[variable], atol=1e-4)
    pooldnn("run", f"{name}/ice", "out.tif", *MEAN)
    with rasterio.open("out.tif") as file:
        assert (file.crs, file.xy(0, 0)) == ("EPSG:4326", (0.5, 7.5))
        assert_allclose(file.read(1, masked=True).filled(np.nan), wanted.ice, atol=1e-4)


@pytest.mark.parametrize("version", [2, 3])
def test_an_array_with_no_coordinates_stays_an_array(pooldnn, version):
    save(OCEAN.drop_vars(OCEAN.coords), name := f"v{version}.zarr", encoding=ENCODING)
    pooldnn("run", f"{name}/ice", "out.zarr/", *MEAN)
    wanted = OCEAN.ice.coarsen(lat=2, lon=2).mean().fillna(-9999)
    assert_allclose(zarr.open_array("out.zarr")[:], wanted, atol=1e-4)


@pytest.mark.parametrize(("fill", "wanted"), [(-9999, 8), (0, 2)])
def test_a_fill_value_is_a_gap_unless_it_is_the_default(pooldnn, fill, wanted):
    zarr.create_array("in.zarr", shape=(2, 2), dtype="i2", fill_value=fill)[0, 0] = 8
    pooldnn("run", "in.zarr", "out.zarr", *MEAN)
    assert (zarr.open("out.zarr")[0, 0], zarr.open("out.zarr").fill_value) == (wanted, fill)


@pytest.mark.parametrize(
    ("dtype", "stored", "attrs"),
    [
        ("f4", [9, 5, 9.969209968386869e36, 7], {}),  # what was never written
        ("i4", [9, 5, -2147483647, 7], {}),
        ("i2", [9, 5, -1, -2], {"missing_value": np.int16([-1, -2])}),
        ("i2", [9, 5, 999, -5], {"valid_range": np.int16([0, 100])}),
        ("i1", [-56, 100, -56, 100], {"_Unsigned": "true"}),
        ("i2", [9, 5, 1, 1], {"scale_factor": -2.0}),
    ],
)
@pytest.mark.parametrize("alg", ["mean", "max"])
def test_numbers_mean_what_netcdf_reads(pooldnn, dtype, stored, attrs, alg):
    with netCDF4.Dataset("in.nc", "w") as file:
        file.createDimension("n", 4)
        variable = file.createVariable("a", dtype, "n")
        variable[:] = stored
        variable.setncatts(attrs)
    pooldnn("run", "in.nc", "out.nc", "-k4", f"--alg={alg}")
    with netCDF4.Dataset("in.nc") as old, netCDF4.Dataset("out.nc") as new:
        assert new["a"][0] == getattr(old["a"][:], alg)()


def test_axes_are_found_by_their_names(pooldnn):
    data = OCEAN[["sst"]].transpose("lon", "lat", "time")
    data.to_netcdf("in.nc")
    for options, window in ([], {"lat": 2, "lon": 2}), (["--axes=time"], {"time": 2}):
        pooldnn("run", "in.nc", "out.nc", *MEAN, *options)
        xr.testing.assert_allclose(xr.load_dataset("out.nc"), data.coarsen(window).mean())
    assert "lon, lat, time" in pooldnn("run", "in.nc", "out.nc", *MEAN, "--axes=z", code=2)


def test_bounds_and_longitudes_across_the_date_line(pooldnn):
    coords = {
        "lon": ("lon", [177.0, 178, 179.5, -179.5], {"bounds": "edges"}),
        "edges": (("lon", "side"), [[0, 1], [1, 2], [2, 3], [3, 4]]),
    }
    xr.Dataset({"a": ("lon", np.ones(4))}, coords).to_netcdf("in.nc")
    pooldnn("run", "in.nc", "out.nc", *MEAN)
    result = xr.load_dataset("out.nc")
    assert_array_equal(result.lon % 360, [177.5, 180])
    assert_array_equal(result.edges, [[0, 2], [2, 4]])


def test_attributes_of_the_old_grid_do_not_outlive_it(pooldnn):
    OCEAN.assign_attrs(geospatial_lat_resolution=1).to_netcdf("in.nc")
    assert "geospatial_lat_resolution" in warning_of("in.nc", "out.nc", *MEAN)
    assert xr.load_dataset("out.nc").attrs == OCEAN.attrs


def test_flags_are_not_averaged(pooldnn):
    flags = xr.DataArray(GREY % 2, dims=("y", "x"), attrs={"flag_values": [0, 1]}, name="cloud")
    flags.to_netcdf("in.nc")
    assert "holds flags" in pooldnn("run", "in.nc", "out.nc", *MEAN, code=2)
    pooldnn("run", "in.nc", "out.nc", *HALVE)
    assert_array_equal(xr.load_dataarray("out.nc"), blocks(GREY % 2).max(-1))


def test_uneven_coordinates_make_no_raster(pooldnn):
    OCEAN[["ice"]].assign_coords(lat=OCEAN.lat**2).to_netcdf("in.nc")
    assert "no even grid" in pooldnn("run", "in.nc", "out.tif", *MEAN, code=2)


@pytest.mark.parametrize("consolidated", [True, False])
@pytest.mark.parametrize("name", ["v2.zarr", "v3.zarr"])
def test_a_group_stays_readable(pooldnn, name, consolidated):
    data = OCEAN.drop_vars(OCEAN.coords)
    save(data, name, consolidated=consolidated)
    assert "own" in pooldnn("run", f"{name}/sst", f"{name}/ice", *HALVE, code=2)
    xr.testing.assert_identical(xr.load_dataset(name, consolidated=consolidated), data)


def test_a_plain_group_takes_another_array(pooldnn):
    zarr.create_group("in.zarr", zarr_format=2).create_array("fine", data=GREY)
    pooldnn("run", "in.zarr/fine", "in.zarr/coarse", *HALVE)
    assert_array_equal(zarr.open_group("in.zarr")["coarse"][:], blocks(GREY).max(-1))


def test_a_result_replaces_only_a_group_of_its_own_variables(pooldnn):
    OCEAN.to_netcdf("in.nc")
    for _ in "new", "replaced":
        pooldnn("run", "in.nc", "out.zarr", *HALVE)
    assert "lose sst" in pooldnn("run", "in.nc/ice", "out.zarr", *HALVE, code=2)
    assert "also an input" in pooldnn("run", "in.nc/ice", "in.nc", *HALVE, code=2)
    assert sorted(os.listdir()) == ["in.nc", "out.zarr"]


@pytest.mark.parametrize("target", ["out.zarr", "out.npy"])
def test_an_array_of_a_group_in_tiles_with_a_wrapped_border(pooldnn, monkeypatch, target):
    monkeypatch.setattr(base, "TILE_BYTES", 1000)
    x = np.where(GREY < 50, np.nan, GREY)
    fields = {"chunks": (7, 9), "dimension_names": ("y", "x"), "attributes": {"units": "K"}}
    zarr.open_group("in.zarr").create_array("sst", data=x, **fields)
    options = "-k3", "-s1", "-psame", "--padding-mode=wrap", "--skipna", "--alg=std", "--ddof=1"
    for _ in "new", "replaced":
        warning = warning_of("in.zarr/sst", target, *options)
        assert ("'units'" in warning) == (target == "out.npy")
    wanted = dnn.std_pool(x, 3, 1, "same", padding_mode="wrap", skipna=True, ddof=1)
    np.testing.assert_allclose((zarr if "zarr" in target else np).load(target), wanted)
    assert sorted(os.listdir()) == ["in.zarr", target]


def test_a_store_streams(pooldnn, monkeypatch):
    monkeypatch.setattr(base, "TILE_BYTES", 1 << 20)
    store = zarr.create_array("in.zarr", shape=(4096, 4096), chunks=(512, 512), dtype="f4")
    store[-1, -1] = 7
    tracemalloc.start()
    try:
        pooldnn("run", "in.zarr", "out.zarr", "-k", "8")
        assert tracemalloc.get_traced_memory()[1] < store.nbytes / 3
    finally:
        tracemalloc.stop()
    assert zarr.load("out.zarr").sum() == 7


def save_map(units="m", code=32633, **mapping):
    coords = {
        "y": ("y", [3.5, 2.5, 1.5, 0.5], {"units": units}),
        "x": ("x", [0.5, 1.5, 2.5, 3.5], {"units": units}),
        "crs": ((), 0, {"crs_wkt": rasterio.CRS.from_epsg(code).to_wkt()} | mapping),
    }
    xr.Dataset({"a": (("y", "x"), GREY[:4, :4], {"grid_mapping": "crs"})}, coords).to_netcdf(
        "in.nc"
    )


@pytest.mark.parametrize(
    ("units", "code", "factor"),
    [
        ("km", 32633, 1000),
        ("Meters", 32633, 1),
        ("100 km", 32633, 1e5),
        ("m", 2263, 3937 / 1200),
        ("US_survey_foot", 2263, 1),
        ("degrees", 4326, 1),
    ],
)
def test_coordinates_go_into_the_units_of_the_crs(pooldnn, units, code, factor):
    save_map(units, code)
    pooldnn("run", "in.nc", "out.tif", *HALVE)
    with rasterio.open("out.tif") as file:
        assert_allclose(file.bounds, np.multiply([0, 0, 4, 4], factor), atol=1e-9)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"units": "rad"}, "'rad'"),
        ({"units": "km", "code": 4326}, "'km'"),
        ({"crs_wkt": "nowhere"}, "WKT"),
        ({"GeoTransform": "0 1 0"}, "GeoTransform"),
        ({"GeoTransform": "unknown"}, "GeoTransform"),
    ],
)
def test_a_place_that_cannot_be_told_is_refused(pooldnn, fields, cause):
    save_map(**fields)
    assert cause in pooldnn("run", "in.nc", "out.tif", *HALVE, code=2)


@pytest.mark.parametrize("transform", [[0.0, 1, 0, 4, 0, -1], "0, 1, 0, 4, 0, -1"])
def test_a_geotransform_in_another_form(pooldnn, transform):
    save_map(GeoTransform=transform)
    pooldnn("run", "in.nc", "out.nc", *HALVE)
    assert xr.load_dataset("out.nc").crs.GeoTransform == "0.0 2.0 0.0 4.0 0.0 -2.0"


@pytest.mark.parametrize(("dtype", "end"), [("u2", 65535), ("u4", 2**32 - 1), ("i2", -32767)])
def test_a_default_fill_that_data_can_reach_is_a_value(pooldnn, dtype, end):
    xr.DataArray(np.array([end, 3], dtype), name="a").to_netcdf("in.nc")
    pooldnn("run", "in.nc", "out.nc", *MEAN)
    assert xr.load_dataarray("out.nc") == xr.load_dataarray("in.nc").mean()


@pytest.mark.parametrize("target", ["out.npy", "out.tif"])
def test_each_chunk_is_read_once(pooldnn, monkeypatch, target):
    monkeypatch.setattr(base, "TILE_BYTES", 1000)
    x = np.random.default_rng(0).random((6, 12, 20), "f4")
    zarr.create_array("in.zarr", data=x, chunks=(6, 4, 4))
    keys, get = [], zarr.storage.LocalStore.get

    def counted(store, key, *arguments, **options):
        keys.append(key)
        return get(store, key, *arguments, **options)

    monkeypatch.setattr(zarr.storage.LocalStore, "get", counted)
    pooldnn("run", "in.zarr", target, *HALVE, "--axes=1,2")
    assert sum(key.startswith("c/") for key in keys) == 15
    assert_array_equal((np.load if "npy" in target else tifffile.imread)(target), blocks(x).max(-1))


@pytest.mark.parametrize("dims", [("day", "station"), ("x", "y")])
def test_a_zarr_array_that_is_no_image_becomes_netcdf(pooldnn, dims):
    zarr.create_array("in.zarr", data=GREY, dimension_names=dims, attributes={"seed": 2**70})
    pooldnn("run", "in.zarr", "out.nc", *HALVE)
    with xr.open_dataarray("out.nc") as result:
        assert (result.dims, result.attrs) == (dims, {"seed": str(2**70)})
        assert_array_equal(result, dnn.max_pool(GREY, 2))
