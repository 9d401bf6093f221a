"""`pooldnn run` keeps a raster's place, gaps, scale and bands, as GDAL reads them."""

import os
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import rasterio
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from rasterio.control import GroundControlPoint
from rasterio.enums import ColorInterp
from rasterio.rpc import RPC
from rasterio.transform import RPCTransformer
from samples import CLASSES, GREY, HALVE, MEAN, RGBA, blocks, opened, warning_of

import pooldnn as dnn
from pooldnn.cli.formats import base

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

PLACE = rasterio.Affine(30, 0, 5e5, 0, -30, 4e6)
WORLD = "30\n0\n0\n-30\n500015\n3999985\n"  # the same, as a world file
BANDS = np.moveaxis(RGBA, 2, 0)
HEIGHTS = np.ma.masked_less(BANDS[:1], 150)


def save(name, bands, valid=None, labels=(), **options):
    count, height, width = bands.shape
    options = {"crs": "EPSG:32633", "transform": PLACE, "dtype": bands.dtype} | options
    with rasterio.open(name, "w", width=width, height=height, count=count, **options) as file:
        file.write(bands)
        if valid is not None:
            file.write_mask(valid)
        for label in labels:
            setattr(file, label, labels[label])


def values_of(name):
    """What the numbers stand for, with NaN for a gap."""
    with rasterio.open(name) as file:
        scales, offsets = (np.reshape(each, (-1, 1, 1)) for each in (file.scales, file.offsets))
        return (file.read(masked=True) * scales + offsets).filled(np.nan)


@pytest.mark.parametrize("alg", ["mean", "min", "sum", "std"])
@pytest.mark.parametrize(
    ("dtype", "nodata", "options"),
    [
        ("i2", -9999, {"driver": "COG", "overview_count": 1}),
        ("u2", 0, {"compress": "lzw"}),
        ("f4", float(np.finfo("f4").min), {"endianness": "big"}),
        ("f4", np.nan, {}),
        ("u1", None, {"valid": ~HEIGHTS.mask[0]}),
    ],
)
def test_declared_gaps_take_no_part(pooldnn, dtype, nodata, options, alg):
    save("in.tif", HEIGHTS.astype(dtype).filled(nodata or 0), nodata=nodata, **options)
    assert not warning_of("in.tif", "out.tif", *HALVE, f"--alg={alg}")
    wanted = getattr(blocks(HEIGHTS), alg)(-1).astype(float).filled(np.nan)
    assert_allclose(values_of("out.tif"), wanted, atol=0.5 if alg == "mean" else 1e-4)


def test_a_gap_never_becomes_a_number(pooldnn):
    save("in.tif", HEIGHTS.astype("i2").filled(-9999), nodata=-9999)
    assert "has gaps" in pooldnn("run", "in.tif", "out.npy", *MEAN, code=2)
    assert os.listdir() == ["in.tif"]
    pooldnn("run", "in.tif", "out.npy", *MEAN, "--dt=f32")
    assert_allclose(np.load("out.npy"), blocks(HEIGHTS[0]).mean(-1).filled(np.nan), rtol=1e-6)


@pytest.mark.parametrize(
    ("options", "first", "step"),
    [
        (["-k2"], (0.5, 0.5), (2, 2)),
        (["-k3", "-s1"], (1, 1), (1, 1)),
        (["-k3", "-s1", "-psame"], (0, 0), (1, 1)),
        (["-k3x5", "-s2x3", "-p1:0,0", "--dilation=2,1", "--ceil-mode"], (1, 2), (2, 3)),
    ],
)
def test_a_pixel_lies_at_the_centre_of_its_window(pooldnn, options, first, step):
    turned = rasterio.Affine(28, 10, 5e5, 10, -28, 4e6)
    save("in.tif", BANDS[:1], transform=turned)
    pooldnn("run", "in.tif", "out.tif", *options)
    with rasterio.open("in.tif") as old, rasterio.open("out.tif") as new:
        assert new.crs == old.crs
        for at in (0, 0), (3, 0), (0, 5):
            assert_allclose(new.xy(*at), old.xy(*np.multiply(at, step) + first), rtol=1e-12)


@pytest.mark.parametrize("crs", ["EPSG:32633", "+proj=eqearth"])  # which GeoTIFF has no tags for
def test_a_raster_of_points_stays_in_place(pooldnn, crs):
    save("in.tif", BANDS[:1], crs=crs)
    with rasterio.open("in.tif", "r+") as file:
        file.update_tags(AREA_OR_POINT="Point", survey="Zürich")
    pooldnn("run", "in.tif", "out.tif", *HALVE)
    with rasterio.open("in.tif") as old, rasterio.open("out.tif") as new:
        assert (new.crs, new.bounds) == (old.crs, old.bounds)
        assert new.tags().items() >= old.tags().items()


def test_control_points_and_a_sensors_model_follow_the_pixels(pooldnn):
    one, east, north = np.eye(20)[:3].tolist()
    rpcs = RPC(0, 1, 40, 1, one, north, 16, 16, 10, 1, one, east, 24, 24)
    points = [GroundControlPoint(0, 0, 1, 2), GroundControlPoint(32, 48, 7, 5)]
    save("in.tif", BANDS[:1], transform=None, gcps=points, rpcs=rpcs)
    pooldnn("run", "in.tif", "out.tif", *HALVE)
    with rasterio.open("out.tif") as file:
        points, crs = file.gcps
        assert [(p.row, p.col, p.x, p.y) for p in points] == [(0, 0, 1, 2), (16, 24, 7, 5)]
        assert crs == "EPSG:32633"
        with RPCTransformer(rpcs) as old, RPCTransformer(file.rpcs) as new:
            assert_allclose(
                new.rowcol(10.3, 40.2, op=float), np.divide(old.rowcol(10.3, 40.2, op=float), 2)
            )
    assert "control points" in pooldnn("run", "in.tif", "out.nc", *HALVE, code=2)


def test_a_picture_with_a_world_file(pooldnn):
    Image.fromarray(GREY).save("in.png")
    Path("in.pgw").write_text(WORLD)
    for target in "out.png", "out.tif":
        pooldnn("run", "in.png", target, *HALVE)
        with rasterio.open(target) as file:
            assert file.transform == rasterio.Affine(60, 0, 5e5, 0, -60, 4e6)
    np.save("in.npy", GREY)
    pooldnn("run", "in.npy", "out.png", *HALVE)
    with rasterio.open("out.png") as file:
        assert file.transform.is_identity  # and not the earlier result's


@pytest.mark.parametrize("interleave", ["pixel", "band"])
@pytest.mark.parametrize("roles", ["red green blue undefined", "blue green red undefined"])
def test_bands_keep_their_order_and_their_labels(pooldnn, roles, interleave):
    labels = {
        "colorinterp": tuple(ColorInterp[role] for role in roles.split()),
        "descriptions": ("a", "b", "<c>", "près"),
        "units": ("K", "K", "m", "m"),
    }
    save("in.tif", BANDS, labels=labels, alpha="unspecified", interleave=interleave)
    assert not warning_of("in.tif", "out.tif", *MEAN)
    with rasterio.open("out.tif") as file:
        assert {label: getattr(file, label) for label in labels} == labels
        assert_allclose(file.read(), blocks(BANDS).mean(-1), atol=0.5)
    assert "4 bands" in pooldnn("run", "in.tif", "out.png", *MEAN, code=2)


def test_pooled_bands_stay_in_place(pooldnn):
    save("in.tif", BANDS)
    pooldnn("run", "in.tif", "out.tif", "-k4", "--axes=2")
    assert_array_equal(values_of("out.tif"), BANDS.max(0, keepdims=True))


def test_a_full_window_does_not_read_as_a_gap(pooldnn):
    save("in.tif", np.int16([[[-1, 1, 0, 0]] * 2]), nodata=0)
    for extra in [], ["--nodata=0", "--dt=s8"], ["--alg=sum"]:
        pooldnn("run", "in.tif", "out.tif", *MEAN, *extra)
        assert np.isnan(values_of("out.tif")).tolist() == [[[False, True]]]


@pytest.mark.parametrize("place", [{}, {"crs": None, "transform": None}])
def test_a_picture_gets_its_bands_in_its_own_order(pooldnn, place):
    roles = ColorInterp.blue, ColorInterp.green, ColorInterp.red
    save("in.tif", BANDS[:3], labels={"colorinterp": roles}, photometric="minisblack", **place)
    pooldnn("run", "in.tif", "out.png", *HALVE)
    assert_array_equal(opened("out.png"), np.dstack(blocks(BANDS[2::-1]).max(-1)))


@pytest.mark.parametrize("alg", ["mean", "max", "sum", "var"])
@pytest.mark.parametrize("scales", [(0.5, 0.25), (0.5, -0.25)])
def test_scales_and_offsets_hold(pooldnn, scales, alg):
    save("in.tif", BANDS[:2].astype("i2"), labels={"scales": scales, "offsets": (273, -5)})
    pooldnn("run", "in.tif", "out.tif", *HALVE, f"--alg={alg}")
    wanted = getattr(blocks(values_of("in.tif")), alg)(-1)
    assert_allclose(values_of("out.tif"), wanted, atol=0.25 if alg == "mean" else 1e-9)


def test_land_cover_keeps_its_classes_and_their_colours(pooldnn):
    colours = {n: (50 * n, 9, 99, 255) for n in range(1, 5)}
    save("in.tif", CLASSES[None], nodata=0)
    with rasterio.open("in.tif", "r+") as file:
        file.write_colormap(1, colours)
    pooldnn("run", "in.tif", "out.tif", *HALVE, "--alg=mode")
    with rasterio.open("out.tif") as file:
        assert file.nodata == 0 and file.colormap(1).items() >= colours.items()
        assert_array_equal(file.read(1), dnn.mode_pool(CLASSES, 2, nodata=0))


@pytest.mark.parametrize("middle", ["middle.nc", "middle.zarr"])
def test_a_raster_goes_to_a_dataset_and_back(pooldnn, middle):
    labels = {"scales": [0.5], "offsets": [10]}
    save("in.tif", HEIGHTS.astype("i2").filled(-1), nodata=-1, labels=labels)
    pooldnn("run", "in.tif", middle, *HALVE)
    data = xr.load_dataset(middle)["data"]
    assert_array_equal(data, (blocks(HEIGHTS[0]).max(-1) / 2 + 10).filled(np.nan))
    assert (data.x[0], data.y[0]) == (5e5 + 30, 4e6 - 30)
    pooldnn("run", middle, "out.tif", *HALVE)
    assert_array_equal(values_of("out.tif")[0], np.fmax.reduce(blocks(data.values), -1))
    with rasterio.open("in.tif") as old, rasterio.open("out.tif") as new:
        assert (new.crs, new.bounds) == (old.crs, old.bounds)


def test_a_raster_streams(pooldnn, monkeypatch):
    monkeypatch.setattr(base, "TILE_BYTES", 1 << 18)
    x = np.zeros((1, 2048, 2048), "f4")
    x[0, -1, -1] = 7
    save("in.tif", x, nodata=0, tiled=True, compress="packbits")
    pooldnn("run", "in.tif", "out.tif", *HALVE)  # which compiles
    tracemalloc.start()
    try:
        pooldnn("run", "in.tif", "out.tif", *HALVE)
        assert tracemalloc.get_traced_memory()[1] < x.nbytes / 5
    finally:
        tracemalloc.stop()
    assert np.nansum(values_of("out.tif")) == 7


@pytest.mark.parametrize("target", ["out.tif", "out.png", "out.zarr", "out.nc"])
@pytest.mark.parametrize("nodata", [0, None])
def test_a_norm_that_does_not_fit_is_refused(pooldnn, nodata, target):
    save("in.tif", np.full((1, 2, 2), 200, "u1"), nodata=nodata)
    assert "gives 400" in pooldnn("run", "in.tif", target, *HALVE, "--alg=lp", code=2)
    assert os.listdir() == ["in.tif"]


@pytest.mark.parametrize(
    ("row", "options", "wanted"),
    [([153, 204], ["--alg=lp"], 254), ([255] * 257, ["--alg=sum", "--dt=u16"], 65534)],
)
def test_a_result_moves_off_a_new_marker(pooldnn, row, options, wanted):
    save("in.tif", np.uint8([[row, [0] * len(row)]]), nodata=0)
    pooldnn("run", "in.tif", "out.tif", f"-k1x{len(row)}", *options)
    assert_array_equal(values_of("out.tif").ravel(), [wanted, np.nan])


@pytest.mark.parametrize("sign", [1, -1])
def test_a_sum_of_64_bits_is_exact_or_refused(pooldnn, sign):
    save("in.tif", np.full((1, 2, 2), sign * (2**61 + 1)))
    assert "cannot hold" in pooldnn("run", "in.tif", "out.tif", *HALVE, "--alg=sum", code=2)
    pooldnn("run", "in.tif", "out.tif", "-k1x2", "--alg=sum")
    with rasterio.open("out.tif") as file:
        assert file.read(1).tolist() == [[sign * (2**62 + 2)]] * 2


@pytest.mark.parametrize("options", [[], ["--dt=f32"]])
def test_tags_do_not_decode_a_result_again(pooldnn, options):
    save("in.tif", BANDS[:1].astype("i2") * 4, labels={"scales": [1e-4]}, nodata=-1)
    tags = {"scale_factor": "0.0001", "_FillValue": "-1", "valid_range": "{0,1020}"}
    with rasterio.open("in.tif", "r+") as file:
        file.update_tags(**tags)
        file.update_tags(1, **tags)
    wanted = blocks(values_of("in.tif")[0]).mean(-1)
    for target in "out.zarr", "out.nc":
        assert "valid_range" in warning_of("in.tif", target, *MEAN, *options)
        assert_allclose(xr.load_dataset(target)["data"], wanted, rtol=1e-6)
    pooldnn("run", "in.tif", "out.tif", *MEAN, *options)
    with rasterio.open("out.tif") as file:
        for found in file.tags(), file.tags(1):
            assert ("scale_factor" in found) == (file.scales == (1e-4,)) == (not options)


@pytest.mark.parametrize(
    ("name", "bits", "nodata"),
    [
        ("in.png", 1, None),
        ("in.png", 1, 0),
        ("in.png", 2, 1),
        ("in.png", 4, None),
        ("in.tif", 1, None),
    ],
)
def test_a_placed_picture_of_few_bits_keeps_its_white(pooldnn, name, bits, nodata):
    x = np.repeat(np.repeat(BANDS[:1, :4, :4] >> (8 - bits), 2, 1), 2, 2)
    save(name, x, nbits=bits, nodata=nodata)
    pooldnn("run", name, "out.png", *HALVE)
    wanted = x[0, ::2, ::2]
    assert_array_equal(opened("out.png").convert("L"), wanted * (255 // (2**bits - 1)))
    assert_array_equal(np.isnan(values_of("out.png")[0]), wanted == nodata)
    pooldnn("run", name, "out.tif", *HALVE)
    with rasterio.open("out.tif") as file:
        assert (file.crs, file.res) == ("EPSG:32633", (60, 60))


@pytest.mark.parametrize(("target", "world"), [("out.png", "out.pgw"), ("out.tif", "out.TIFW")])
def test_an_earlier_images_world_file_goes_with_it(pooldnn, target, world):
    np.save("in.npy", GREY)
    Image.fromarray(GREY).save(target)
    Path(world).write_text(WORLD)
    pooldnn("run", "in.npy", target, *HALVE)
    assert sorted(os.listdir()) == ["in.npy", target]


@pytest.mark.parametrize("world", ["map.wld", "map.jgw"])
def test_a_world_file_that_may_be_anothers_stays(pooldnn, world):
    np.save("in.npy", GREY)
    Image.fromarray(GREY).save("map.jpeg")
    Path(world).write_text(WORLD)
    assert world in pooldnn("run", "in.npy", "map.jpg", *HALVE, code=2)
    for _ in "new", "replaced":
        pooldnn("run", "map.jpeg", "map.jpg", *HALVE)
    with rasterio.open("map.jpeg") as old, rasterio.open("map.jpg") as new:
        assert (old.transform, old.bounds) == (PLACE, new.bounds)
