"""`pooldnn run` keeps a TIFF's pages, and a microscope's axes and voxel size."""

import numpy as np
import pytest
import tifffile
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageSequence
from samples import GREY, HALVE, MEAN, RGB, blocks, halved, opened, warning_of

from pooldnn.cli.formats import base

TZCYX = np.random.default_rng(0).integers(0, 4000, (2, 4, 2, 8, 12), np.uint16)
BINNED = blocks(TZCYX).max(-1).reshape(2, 2, 2, 2, 4, 6).max(2)
CUBE = "-k", "2x2x2"


@pytest.mark.parametrize("tile_bytes", [500, 1 << 20])
@pytest.mark.parametrize(
    "options",
    [{"tile": (16, 16), "compression": "zlib"}, {"compression": "lzw"}, {"byteorder": ">"}],
)
def test_tiffs_of_several_pages(pooldnn, monkeypatch, options, tile_bytes):
    monkeypatch.setattr(base, "TILE_BYTES", tile_bytes)
    stack = np.moveaxis(RGB, 2, 0) * np.int16(-99)
    tifffile.imwrite("in.tiff", stack, photometric="minisblack", **options)
    pooldnn("run", "in.tiff", "out.tif", *HALVE)
    with tifffile.TiffFile("out.tif") as file:
        assert_array_equal([page.asarray() for page in file.pages], list(map(halved, stack)))
    assert "one picture" in pooldnn("run", "in.tiff", "out.png", *HALVE, "--dt=u8", code=2)


def test_pages_that_were_appended_and_planar_colour(pooldnn):
    for page in GREY, ~GREY:
        tifffile.imwrite("pages.tif", page, append=True)
    pooldnn("run", "pages.tif", "out.npy", *HALVE)
    assert_array_equal(np.load("out.npy"), [halved(GREY), halved(~GREY)])
    tifffile.imwrite(
        "planes.tif", np.moveaxis(RGB, 2, 0), photometric="rgb", planarconfig="separate"
    )
    for target in "out.png", "out.tif":
        pooldnn("run", "planes.tif", target, *HALVE)
        assert_array_equal(opened(target), halved(RGB))


@pytest.mark.parametrize("modes", [("1", "1", "1"), ("L", "RGB", "L")])
def test_every_page_of_a_scan_is_pooled_in_its_order(pooldnn, modes):
    arrays = RGB, RGB[:16], ~RGB
    first, *others = (Image.fromarray(x).convert(m) for x, m in zip(arrays, modes, strict=True))
    compression = "group4" if modes[0] == "1" else "tiff_lzw"
    first.save("in.tif", save_all=True, append_images=others, compression=compression)
    pooldnn("run", "in.tif", "out.tif", *HALVE)
    with Image.open("out.tif") as file:
        for page, source in zip(ImageSequence.Iterator(file), [first, *others], strict=True):
            assert_array_equal(page, halved(np.asarray(source)))
    assert "3 images" in pooldnn("run", "in.tif", "out.npy", *HALVE, code=2)


def test_white_is_not_black(pooldnn):
    tifffile.imwrite("in.tif", GREY, photometric="miniswhite")
    pooldnn("run", "in.tif", "out.png", *HALVE)
    assert_array_equal(opened("out.png"), halved(np.asarray(opened("in.tif"))))


@pytest.mark.parametrize("flavour", [{"imagej": True}, {"ome": True}, {}])
def test_a_third_side_is_depth_and_the_axes_stay(pooldnn, flavour):
    tifffile.imwrite("in.tif", TZCYX, metadata={"axes": "TZCYX"}, **flavour)
    for options, wanted in (CUBE, BINNED), (HALVE, blocks(TZCYX).max(-1)):
        assert not warning_of("in.tif", "out.tif", *options)
        with tifffile.TiffFile("out.tif") as file:
            assert file.series[0].axes == "TZCYX"
            assert_array_equal(file.asarray(), wanted)


def test_channels_are_pooled_only_by_name(pooldnn):
    x = TZCYX[0, 0]
    tifffile.imwrite("in.tif", x, imagej=True, metadata={"axes": "CYX"})
    assert "channels" in pooldnn("run", "in.tif", "out.tif", *CUBE, code=2)
    pooldnn("run", "in.tif", "out.tif", *CUBE, "--axes=c,y,x")
    assert_array_equal(tifffile.imread("out.tif"), blocks(x).max((0, -1)))


def test_imagej_has_the_new_voxel_size(pooldnn):
    metadata = {"axes": "TZCYX", "unit": "um", "spacing": 1.5, "finterval": 3}
    tifffile.imwrite("in.tif", TZCYX, imagej=True, resolution=(4, 4), metadata=metadata)
    for target in "out.tif", "out.ome.tif", "out.nc":
        pooldnn("run", "in.tif", target, *CUBE)
    with tifffile.TiffFile("out.tif") as file:
        assert file.pages.first.resolution == (2, 2)
        assert [file.imagej_metadata[key] for key in ("unit", "spacing", "finterval")] == [
            "um",
            3,
            3,
        ]
    pixels = ome_pixels("out.ome.tif")
    assert (pixels["PhysicalSizeX"], pixels["PhysicalSizeZ"]) == (0.5, 3)
    assert_allclose(xr.load_dataarray("out.nc").z, [1.5, 4.5])


def test_imagej_keeps_its_calibration(pooldnn):
    x = TZCYX[0, 0, 0]
    tifffile.imwrite("in.tif", x, imagej=True, metadata={"cf": 0, "c0": -100, "c1": 0.5})
    pooldnn("run", "in.tif", "out.tif", *HALVE)
    with tifffile.TiffFile("out.tif") as file:
        assert file.imagej_metadata.items() >= {"cf": 0, "c0": -100, "c1": 0.5}.items()
    pooldnn("run", "in.tif", "out.npy", *MEAN)
    assert_allclose(np.load("out.npy"), blocks(x / 2 - 100).mean(-1))


def ome_pixels(name):
    return tifffile.xml2dict(tifffile.tiffcomment(name))["OME"]["Image"]["Pixels"]


def test_ome_has_the_new_voxel_size_and_its_channels(pooldnn):
    sizes = {"PhysicalSizeX": 250, "PhysicalSizeXUnit": "nm", "PhysicalSizeZ": 2}
    metadata = {"axes": "TZCYX", "Channel": {"Name": ["DAPI", "α-tubulin"]}} | sizes
    tifffile.imwrite("in.ome.tif", TZCYX, metadata=metadata)
    pooldnn("run", "in.ome.tif", "out.ome.tif", *CUBE)
    pixels = ome_pixels("out.ome.tif")
    assert [pixels[key] for key in sizes] == [500, "nm", 4]
    assert [channel["Name"] for channel in pixels["Channel"]] == ["DAPI", "α-tubulin"]


def test_ome_zarr_has_the_new_voxel_size_and_place(pooldnn):
    level = {
        "path": "0",
        "coordinateTransformations": [{"type": "scale", "scale": [1, 1, 2, 4, 4]}],
    }
    image = {"version": "0.4", "axes": [{"name": name} for name in "tczyx"], "datasets": [level]}
    group = zarr.create_group("in.zarr", zarr_format=2, attributes={"multiscales": [image]})
    group.create_array("0", data=TZCYX.swapaxes(1, 2))
    pooldnn("run", "in.zarr/0", "out.zarr", *CUBE)
    (level,) = zarr.open("out.zarr").attrs["multiscales"][0]["datasets"]
    scale, shift = level["coordinateTransformations"]
    assert (scale["scale"], shift["translation"]) == ([1, 1, 4, 8, 8], [0, 0, 1, 2, 2])
    assert_array_equal(zarr.load("out.zarr/0"), BINNED.swapaxes(1, 2))


@pytest.mark.parametrize("version", [2, 3])
def test_an_ome_zarr_group_is_not_left_with_a_wrong_voxel_size(pooldnn, version):
    levels = [
        {"path": name, "coordinateTransformations": [{"type": "scale", "scale": [size, size]}]}
        for name, size in (("0", 1), ("1", 4))
    ]
    attrs = {"multiscales": [{"axes": [{"name": "y"}, {"name": "x"}], "datasets": levels}]}
    attrs, names = (attrs, None) if version == 2 else ({"ome": attrs}, ("y", "x"))
    group = zarr.create_group("in.zarr", zarr_format=version, attributes=attrs)
    group.create_array("0", data=GREY, dimension_names=names)
    assert "name one" in pooldnn("run", "in.zarr", "out.zarr", *HALVE, code=2)
    group.create_array("1", data=GREY[::4, ::4], dimension_names=names)
    np.save("in.npy", GREY)
    for name in "in.zarr/0", "in.npy":
        assert "level" in pooldnn("run", name, "in.zarr/1", *HALVE, code=2)
    assert_array_equal(zarr.load("in.zarr/1"), GREY[::4, ::4])


@pytest.mark.parametrize("target", ["out.tif", "out.png"])
def test_a_pixel_size_of_zero_is_unknown(pooldnn, target):
    tifffile.imwrite("in.ome.tif", GREY, metadata={"PhysicalSizeX": 0.0, "PhysicalSizeY": 0.0})
    pooldnn("run", "in.ome.tif", target, *HALVE)
    with Image.open(target) as picture:
        assert_array_equal(picture, halved(GREY))


def test_a_depth_of_zero_is_unknown(pooldnn):
    metadata = {"axes": "TZCYX", "unit": "um", "spacing": 0, "zorigin": 1}
    tifffile.imwrite("in.tif", TZCYX, imagej=True, metadata=metadata)
    pooldnn("run", "in.tif", "out.tif", *CUBE)
    assert_array_equal(tifffile.imread("out.tif"), BINNED)
