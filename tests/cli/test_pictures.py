"""`pooldnn run` keeps a picture's colours, brightness and transparency."""

from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageCms, ImageOps, PngImagePlugin
from samples import CLASSES, COLOURS, GREY, HALVE, MEAN, RGB, RGBA, halved, opened, warning_of

import pooldnn as dnn

RED = 200, 30, 30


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


@pytest.mark.parametrize("target", ["out.png", "out.tif"])
@pytest.mark.parametrize("mode", ["YCbCr", "CMYK", "LAB", "P", "PA", "JPEG"])
def test_red_stays_red(pooldnn, mode, target):
    picture = Image.new("RGB", (16, 16), RED)
    if mode == "JPEG":
        picture.convert("YCbCr").save("in.tif", compression="jpeg")
    else:
        (picture.quantize() if mode[0] == "P" else picture).convert(mode).save("in.tif")
    pooldnn("run", "in.tif", target, *MEAN)
    assert_allclose(opened(target).convert("RGBA").getpixel((0, 0)), (*RED, 255), atol=3)


@pytest.mark.parametrize("name", ["in.png", "in.tif"])
@pytest.mark.parametrize("mode", ["RGBA", "LA"])
def test_a_mean_weighs_colours_by_their_opacity(pooldnn, mode, name):
    x = RGBA.copy()
    x[:, ::2, 3], x[:, 1::2, 3] = x[:, ::2, 3] // 128 * 100, 255
    picture = Image.fromarray(x).convert(mode)
    picture.save(name)
    pooldnn("run", name, "out.png", *MEAN)
    assert_allclose(opened("out.png"), np.asarray(picture.reduce(2), int), atol=3)


@pytest.mark.parametrize("alg", ["min", "max", "median", "mode"])
def test_a_hidden_colour_stays_hidden(pooldnn, alg):
    x = np.uint8([[(*RED, 255), (0, 0, 0, 0)], [(255, 255, 255, 0), (0, 0, 0, 0)]])
    Image.fromarray(x).save("in.png")
    pooldnn("run", "in.png", "out.png", *HALVE, f"--alg={alg}")
    assert opened("out.png").getpixel((0, 0))[:3] == RED


@pytest.mark.parametrize("mode", ["L", "RGB", "P"])
def test_a_transparent_colour_takes_no_part(pooldnn, mode):
    picture = Image.fromarray(np.uint8([[0, 90, 0, 0], [0, 90, 0, 0]])).convert(mode)
    picture.save("in.png", transparency=picture.getpixel((0, 0)))
    pooldnn("run", "in.png", "out.png", *MEAN)
    seen, hidden = np.asarray(opened("out.png").convert("LA"))[0]
    assert seen[0] == 90 and seen[1] > 0 and hidden[1] == 0


def test_a_palette_stays_translucent(pooldnn):
    picture = Image.new("P", (2, 2))
    picture.putpalette([*RED, 128], "RGBA")
    picture.save("in.png")
    pooldnn("run", "in.png", "out.png", *HALVE, "--alg=mode")
    assert opened("out.png").convert("RGBA").getpixel((0, 0)) == (*RED, 128)
    assert "transparent" in pooldnn("run", "in.png", "out.tif", *HALVE, "--alg=mode", code=2)


def test_premultiplied_colours_are_not_darkened(pooldnn):
    x = np.full((2, 2, 4), (100, 20, 0, 128), np.uint8)
    tifffile.imwrite("in.tif", x, photometric="rgb", extrasamples=["assocalpha"])
    for target in "out.png", "out.tif":
        pooldnn("run", "in.tif", target, *MEAN)
        assert_allclose(opened(target).getpixel((0, 0)), (199, 40, 0, 128), atol=1)


@pytest.mark.parametrize(
    ("x", "alg", "wanted"),
    [
        (np.uint16([[4000, 4000]] * 2), "mean", 16),
        (np.uint16([[7, 7]] * 2), "mode", 7),  # a label
        (np.array([[True, False]] * 2), "mean", 128),
        (np.array([[True, True]] * 2), "mode", 255),
    ],
)
def test_fewer_or_more_bits_keep_the_brightness(pooldnn, x, alg, wanted):
    Image.fromarray(x).save("in.png")
    assert "--dt u8" in pooldnn("run", "in.png", "out.jpg", *HALVE, f"--alg={alg}", code=2)
    pooldnn("run", "in.png", "out.jpg", *HALVE, f"--alg={alg}", "--dt=u8")
    assert opened("out.jpg").getpixel((0, 0)) == wanted


@pytest.mark.parametrize("target", ["out.png", "out.tif", "out.jpg"])
def test_a_print_keeps_its_size_and_its_profile(pooldnn, target):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    Image.fromarray(RGB).save("in.jpg", dpi=(300, 600), icc_profile=profile)
    assert not warning_of("in.jpg", target, *HALVE)
    assert opened(target).info["icc_profile"] == profile
    assert_allclose(np.array(opened(target).info["dpi"], float), (150, 300), atol=0.1)


@pytest.mark.parametrize("x", [RGB, RGB * np.uint16(257)])
def test_a_png_keeps_its_gamma_and_its_text(pooldnn, x):
    chunks = PngImagePlugin.PngInfo()
    chunks.add(b"gAMA", (100_000).to_bytes(4))
    chunks.add_text("Author", "Zoë")
    Image.fromarray(RGB).save("in.png", pnginfo=chunks)
    pooldnn("run", "in.png", "out.png", *HALVE, f"--dt={x.dtype}")
    assert opened("out.png").info.items() >= {"gamma": 1, "Author": "Zoë"}.items()
    assert_array_equal(imagecodecs.png_decode(Path("out.png").read_bytes()), halved(x), strict=True)


@pytest.mark.parametrize("name", ["in.png", "in.webp"])
def test_no_frame_of_an_animation_is_dropped(pooldnn, name):
    Image.fromarray(GREY).save(name, save_all=True, append_images=[Image.fromarray(~GREY)])
    assert "2 frames" in pooldnn("run", name, "out.png", *HALVE, code=2)
