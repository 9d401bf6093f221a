"""PNG and JPEG, through Pillow. It has no 16-bit colour, which goes through imagecodecs."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from pooldnn.cli.formats.base import (
    PALETTE,
    PROFILE,
    Result,
    Source,
    cannot_store,
    reading,
    upright,
)
from pooldnn.cli.output import replacing
from pooldnn.integrations.extras import requiring

with requiring("images", "a PNG or JPEG file"):
    import imagecodecs
    from PIL import ExifTags, Image

Image.MAX_IMAGE_PIXELS = None  # a guard for servers; a mosaic that its owner names may be larger

_JPEG_QUALITY, _JPEG_SIDE = 95, 65500
_LOST = {"dpi": "the resolution", "xmp": "XMP", "comment": "the comment", "gamma": "the gamma"}
_DEPTH_AND_COLOUR = slice(24, 26)  # in a PNG file
_GREY = 0


def read(path: Path, as_classes: bool) -> Source:
    with reading(path, "PNG or JPEG file"), Image.open(path, formats=["PNG", "JPEG"]) as picture:
        exif, info = picture.getexif(), picture.info
        metadata: dict[str, Any] = {words: None for key, words in _LOST.items() if key in info}
        if exif.keys() - {ExifTags.Base.Orientation}:
            metadata["EXIF"] = None
        if getattr(picture, "text", None):
            metadata["the text fields"] = None
        if getattr(picture, "n_frames", 1) > 1:
            metadata["every frame but the first"] = None
        if info.get("icc_profile"):
            metadata[PROFILE] = None if picture.mode == "CMYK" else info["icc_profile"]
        with path.open("rb") as file:
            depth, colour = file.read(_DEPTH_AND_COLOUR.stop)[_DEPTH_AND_COLOUR]
        has_colours = picture.mode == "CMYK" or (picture.mode == "P" and not as_classes)
        if "transparency" in info and not has_colours:
            metadata["the transparent colour"] = None
        if picture.format == "PNG" and depth == 16 and colour != _GREY:
            x = imagecodecs.png_decode(path.read_bytes())
        elif has_colours:
            x = np.asarray(picture.convert("RGBA" if picture.has_transparency_data else "RGB"))
        else:
            x = np.asarray(picture)
            if picture.mode == "P":
                metadata[PALETTE] = np.array(picture.getpalette(), np.uint8).reshape(-1, 3)
    letters = "YXS"[: x.ndim]
    x = upright(x, letters, exif.get(ExifTags.Base.Orientation))
    return Source(path, x, letters, metadata, is_colour=x.shape[2:] >= (3,))


def write(path: Path, result: Result) -> list[str]:
    is_png, letters = path.suffix.lower() == ".png", result.source.letters
    order = (1, 2, 0) if letters == "SYX" else tuple(range(len(result.tiling.shape)))
    _require_storable(path, is_png, tuple(result.tiling.shape[axis] for axis in order), result)
    with replacing(path, [result.source.path]) as file:
        y = np.ascontiguousarray(result.whole().transpose(order))
        y = y[..., 0] if y.shape[2:] == (1,) else y
        if y.dtype == np.uint16 and y.ndim == 3:
            file.write(imagecodecs.png_encode(y))
            return []
        picture, kept = Image.fromarray(y), []
        options: dict[str, Any] = {} if is_png else {"quality": _JPEG_QUALITY}
        if is_png and picture.mode == "L" and (palette := result.kept(PALETTE)) is not None:
            picture.putpalette(palette.tobytes())
            kept.append(PALETTE)
        if profile := result.kept(PROFILE):
            options["icc_profile"] = profile
            kept.append(PROFILE)
        picture.save(file, "PNG" if is_png else "JPEG", **options)
    return kept


def _require_storable(path: Path, is_png: bool, shape: tuple[int, ...], result: Result) -> None:
    dtype, elsewhere = result.tiling.dtype, "write a .tif or .npy file"
    if dtype.name not in (("uint8", "uint16", "bool") if is_png else ("uint8",)):
        raise cannot_store(path, f"{dtype} values", f"pass --dt u8, or {elsewhere}")
    samples = (1,) if dtype.kind == "b" else (1, 2, 3, 4) if is_png else (1, 3)
    is_stack = result.source.letters not in ("", "YX", "YXS", "SYX")
    if is_stack or len(shape) not in (2, 3) or 0 in shape:
        raise cannot_store(path, f"an array of shape {shape}, which is not one picture", elsewhere)
    if (*shape, 1)[2] not in samples:
        raise cannot_store(path, f"{shape[2]} channels of {dtype}", elsewhere)
    if not is_png and max(shape) > _JPEG_SIDE:
        raise cannot_store(path, f"a side of {max(shape)} pixels", elsewhere)
