"""`pooldnn run` on files as their usual programs save them."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile
import xarray as xr
import zarr
from numpy.testing import assert_array_equal
from PIL import Image
from samples import GREY, HALVE, RGB, RGBA, halved, opened, warning_of

OPAQUE = RGBA | np.uint8([0, 0, 0, 1])


@pytest.mark.parametrize(
    "x", [GREY, RGB, OPAQUE, OPAQUE[..., 2:], GREY * np.uint16(250), GREY > 200]
)
def test_pictures_go_through_every_lossless_format(pooldnn, x):
    Image.fromarray(x).save("in.PNG")
    for name in "out.png", "out.TIF", "out.zarr", "out.nc", "out.dat":
        assert not warning_of("in.PNG", name, *HALVE)
    results = (
        opened("out.png"),
        tifffile.imread("out.TIF"),
        zarr.load("out.zarr"),
        xr.load_dataarray("out.nc"),
        np.load("out.dat"),
    )
    for result in results:
        assert_array_equal(np.asarray(result), halved(x), strict=True)


@pytest.mark.parametrize(("name", "kind"), [("out.webp", "WEBP"), ("out.bmp", "BMP")])
def test_the_extension_tells_what_is_written(pooldnn, name, kind):
    np.save("in.npy", RGB)
    pooldnn("run", "in.npy", name, *HALVE, "--axes=0,1")
    with Image.open(name) as picture:
        assert picture.format == kind
        assert_array_equal(picture, halved(RGB))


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
        (GREY[0], "out.tif", "--alg=max", "shape (24,)"),
        (GREY, "out.nc", "--dt=f16", "float16"),
        (GREY, "out.tif", "--dt=s8", "int8 cannot hold"),
        *((GREY, f"out.{kind}", "--alg=max", f".{kind} files") for kind in ("h5", "npz", "csv")),
        (GREY, "missing/out.nc", "--alg=max", "missing"),
        (GREY, "missing/out.zarr", "--alg=max", "missing"),
    ],
)
def test_what_cannot_be_stored_writes_nothing(pooldnn, x, target, option, message):
    np.save("in.npy", x)
    assert message in pooldnn("run", "in.npy", target, *HALVE, option, code=2)
    assert os.listdir() == ["in.npy"]


@pytest.mark.parametrize("name", ["in.png", "in.jpg", "in.tif", "in.zarr", "in.nc"])
def test_a_missing_or_damaged_file_gets_one_line(pooldnn, name):
    assert "No such file" in pooldnn("run", name, "out.npy", *HALVE, code=2)
    is_picture = name not in ("in.zarr", "in.nc")
    if is_picture:
        Image.fromarray(RGB).save(name)
        assert "also an input" in pooldnn("run", name, name, *HALVE, code=2)
    Path(name).write_bytes(Path(name).read_bytes()[:900] if is_picture else b"text")
    assert name in pooldnn("run", name, "out.npy", *HALVE, code=2)
    assert os.listdir() == [name]


@pytest.mark.parametrize(
    ("source", "target", "message"),
    [
        ("in.zarr", "./in.zarr/", "also an input"),
        ("in.zarr", "in.zarr/x.npy", "lies in the input"),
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


@pytest.mark.parametrize(
    ("name", "module", "package", "extra"),
    [
        ("in.tif", "tiff", "tifffile", "images"),
        ("in.zarr", "zarr", "zarr", "zarr"),
        ("in.nc", "netcdf", "netCDF4", "netcdf"),
    ],
)
def test_a_missing_library_names_its_extra(pooldnn, monkeypatch, name, module, package, extra):
    monkeypatch.delitem(sys.modules, f"pooldnn.cli.formats.{module}", raising=False)
    monkeypatch.setitem(sys.modules, package, None)
    assert f"pooldnn[{extra}]" in pooldnn("run", name, "out.npy", *HALVE, code=2)


def test_a_plain_picture_imports_no_other_formats_library(tmp_path):
    Image.fromarray(GREY).save(tmp_path / "in.png")
    code = """if True:
        import sys, pooldnn.cli
        pooldnn.cli.shell.app(["run", "in.png", "out.png", "-k2"], standalone_mode=False)
        assert not sys.modules.keys() & {"rasterio", "xarray", "netCDF4", "zarr", "tifffile"}
    """
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
