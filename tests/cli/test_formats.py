"""`pooldnn run` on files as their usual programs save them."""

import os
import sys
import tracemalloc
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
import zarr
from numpy.testing import assert_array_equal
from PIL import Image, ImageOps
from typer.testing import CliRunner

import pooldnn as dnn
from pooldnn.cli.formats import base
from pooldnn.cli.shell import app

RGBA = np.random.default_rng(0).integers(0, 256, (32, 48, 4), np.uint8)
RGB, GREY = RGBA[..., :3].copy(), RGBA[..., 0].copy()
CLASSES, COLOURS = GREY % 5, RGB[0, :5]
HALVE = "-k", "2", "--isa=any"


def halved(x):
    return x.reshape(len(x) // 2, 2, -1, 2, *x.shape[2:]).max((1, 3))


def opened(name):
    with Image.open(name) as picture:
        return picture.copy()


def warning_of(*arguments):
    result = CliRunner().invoke(app, ["run", *arguments], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stderr


@pytest.mark.parametrize("x", [GREY, RGB, RGBA, RGBA[..., :2], GREY * np.uint16(250), GREY > 200])
def test_pictures_go_through_every_lossless_format(pooldnn, x):
    Image.fromarray(x).save("in.PNG")
    for name in "out.png", "out.TIF", "out.zarr", "out.dat":
        assert not warning_of("in.PNG", name, *HALVE)
    results = (
        opened("out.png"),
        tifffile.imread("out.TIF"),
        zarr.load("out.zarr"),
        np.load("out.dat"),
    )
    for result in results:
        assert_array_equal(np.asarray(result), halved(x), strict=True)


def test_colour_keeps_its_sixteen_bits(pooldnn):
    x = RGB * np.uint16(251)
    Path("in.png").write_bytes(imagecodecs.png_encode(x))
    pooldnn("run", "in.png", "out.png", *HALVE)
    assert_array_equal(imagecodecs.png_decode(Path("out.png").read_bytes()), halved(x), strict=True)


@pytest.mark.parametrize("name", ["map.png", "map.tif"])
def test_a_palette_is_colours_or_classes(pooldnn, name):
    picture = Image.fromarray(CLASSES)
    picture.putpalette(COLOURS.tobytes())
    picture.save(name)
    pooldnn("run", name, "out.png", *HALVE)
    assert_array_equal(opened("out.png"), halved(COLOURS[CLASSES]))
    for target in "out.png", "out.tif":
        assert "palette" not in warning_of(name, target, *HALVE, "--alg=mode")
        assert_array_equal(opened(target).convert("RGB"), COLOURS[dnn.mode_pool(CLASSES, 2)])
    assert "palette" in warning_of(name, "out.npy", *HALVE, "--alg=mode")


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_photograph_is_turned_upright(pooldnn, orientation):
    exif = Image.Exif()
    exif.update({0x0112: orientation, 0x010F: "a camera"})
    Image.fromarray(RGB).save("in.JPG", exif=exif)
    assert "EXIF" in warning_of("in.JPG", "out.png", *HALVE)
    with Image.open("in.JPG") as picture:
        assert_array_equal(opened("out.png"), halved(np.asarray(ImageOps.exif_transpose(picture))))


def test_a_jpeg_is_written(pooldnn):
    np.save("in.npy", np.full((32, 32, 3), (200, 90, 20), np.uint8))
    pooldnn("run", "in.npy", "out.jpeg", *HALVE, "--axes=0,1")
    with Image.open("out.jpeg") as picture:
        assert (picture.format, picture.size) == ("JPEG", (16, 16))
        np.testing.assert_allclose(picture.getpixel((8, 8)), (200, 90, 20), atol=3)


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


def test_a_geotiff_is_warned_of_and_keeps_its_nodata(pooldnn):
    x = np.where(GREY < 150, -9999, GREY.astype(np.int16))
    tags = [(33550, "d", 3, (30, 30, 0), True), (42113, "s", 0, "-9999", True)]
    tifffile.imwrite("in.tif", x, extratags=tags)
    assert "--nodata -9999" in warning_of("in.tif", "out.tif", *HALVE)
    warning = warning_of(
        "in.tif", "out.tif", *HALVE, "--alg=mean", "--nodata=-9999", "--min-count=2"
    )
    assert "georeferencing" in warning and "nodata" not in warning
    with tifffile.TiffFile("out.tif") as file:
        assert file.pages[0].nodata == -9999
        assert_array_equal(file.asarray(), dnn.avg_pool(x, 2, nodata=-9999, min_count=2))


@pytest.mark.parametrize("target", ["out.zarr", "out.npy"])
def test_an_array_of_a_group_in_tiles_with_a_wrapped_border(pooldnn, monkeypatch, target):
    monkeypatch.setattr(base, "TILE_BYTES", 1000)
    x = np.where(GREY < 50, np.nan, GREY)
    fields = {"chunks": (7, 9), "dimension_names": ("y", "x"), "attributes": {"units": "K"}}
    zarr.open_group("in.zarr").create_array("sst", data=x, **fields)
    assert "group of sst" in pooldnn("run", "in.zarr", target, *HALVE, code=2)
    options = "-k3", "-s1", "-psame", "--padding-mode=wrap", "--skipna", "--alg=std", "--ddof=1"
    for _ in "new", "replaced":
        assert "'units'" in warning_of("in.zarr/sst", target, *options, "--isa=any")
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


@pytest.mark.parametrize(
    ("x", "target", "option", "message"),
    [
        (GREY, "out.png", "--alg=std", "float64"),
        (GREY, "out.jpg", "--dt=u16", "uint16"),
        (RGBA, "out.jpg", "--axes=0,1", "4 channels"),
        (GREY[0], "out.png", "--alg=max", "one picture"),
        (GREY, "out.tif", "--dt=bf16", "bfloat16"),
        (GREY, "out.zarr", "--dt=bf16", "bf16"),
        (GREY, "out.zarr", "--nodata=-1", "nodata=-1"),
        (GREY, "out.tif", "--nodata=none", "--nodata='none'"),
        (GREY, "out.tif", "--min-count=-1", "min_count=-1"),
        (GREY, "out.tif", "--padding-mode=mirror", "padding_mode='mirror'"),
        (GREY, "missing/out.zarr", "--alg=max", "missing"),
    ],
)
def test_what_cannot_be_stored_writes_nothing(pooldnn, x, target, option, message):
    np.save("in.npy", x)
    assert message in pooldnn("run", "in.npy", target, *HALVE, option, code=2)
    assert os.listdir() == ["in.npy"]


@pytest.mark.parametrize("name", ["in.png", "in.jpg", "in.tif", "in.zarr"])
def test_a_missing_or_damaged_file_gets_one_line(pooldnn, name):
    assert "No such file" in pooldnn("run", name, "out.npy", *HALVE, code=2)
    if name != "in.zarr":
        Image.fromarray(RGB).save(name)
        assert "also an input" in pooldnn("run", name, name, *HALVE, code=2)
    Path(name).write_bytes(Path(name).read_bytes()[:900] if name != "in.zarr" else b"text")
    assert name in pooldnn("run", name, "out.npy", *HALVE, code=2)
    assert os.listdir() == [name]


@pytest.mark.parametrize(
    ("source", "target", "message"),
    [
        ("in.zarr", "./in.zarr/", "also an input"),
        ("in.zarr", "in.zarr/zarr.json", "lies in the input"),
        ("in.zarr", "in.zarr/c/out.zarr", "lies in the input"),
        ("in.zarr/x.npy", "in.zarr", "holds one"),
        ("in.zarr", "group.zarr", "is a group"),
        ("in.zarr", "notes.zarr", "not replaced"),
    ],
)
def test_no_input_or_other_folder_is_destroyed(pooldnn, source, target, message):
    zarr.create_array("in.zarr", data=GREY)
    np.save("in.zarr/x.npy", GREY)
    zarr.open_group("group.zarr")
    Path("notes.zarr").mkdir()
    Path("notes.zarr/thesis.txt").write_text("mine")
    before = {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}
    assert message in pooldnn("run", source, target, *HALVE, code=2)
    assert {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")} == before


def test_a_missing_library_names_its_extra(pooldnn, monkeypatch):
    monkeypatch.delitem(sys.modules, "pooldnn.cli.formats.tiff", raising=False)
    monkeypatch.setitem(sys.modules, "tifffile", None)
    assert "pooldnn[images]" in pooldnn("run", "in.tif", "out.npy", *HALVE, code=2)
