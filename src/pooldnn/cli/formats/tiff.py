"""TIFF, through tifffile. An array has the shape that `tifffile.imread` gives it."""

from __future__ import annotations

import logging
from pathlib import Path
from typing import Any

import numpy as np

from pooldnn.cli.formats import base
from pooldnn.cli.formats.base import PALETTE, PROFILE, Result, Source, cannot_store, reading
from pooldnn.cli.output import replacing
from pooldnn.core.dtypes import Array, DType
from pooldnn.integrations.extras import requiring

with requiring("images", "a TIFF file"):
    import tifffile
    from tifffile import PHOTOMETRIC

logging.getLogger("tifffile").addHandler(logging.NullHandler())  # what matters is raised

_GDAL_NODATA, _ASCII = 42113, 2
_GEOREFERENCING = "ModelPixelScaleTag", "ModelTiepointTag", "ModelTransformationTag"
_LOST = {
    **dict.fromkeys((*_GEOREFERENCING, "GeoKeyDirectoryTag"), "the georeferencing"),
    "GDAL_METADATA": "GDAL's metadata",
    "ExifTag": "EXIF",
    "GPSTag": "the GPS position",
    "XMP": "XMP",
}


def read(path: Path, as_classes: bool) -> Source:
    with reading(path, "TIFF file"), tifffile.TiffFile(path) as file:
        first, *others = file.series
        page, letters = first.keyframe, first.axes
        metadata = _metadata(file, page)
        x: Array = first.asarray(out="memmap" if first.nbytes > base.TILE_BYTES else None)
        if others and all((s.shape, s.dtype) == (first.shape, first.dtype) for s in others):
            x, letters = np.stack([x, *(series.asarray() for series in others)]), f"I{letters}"
        elif others:
            metadata["the pages of other shapes"] = None
        is_colour = page.photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR)
        if page.photometric == PHOTOMETRIC.PALETTE and page.colormap is not None:
            shift = 8 if page.colormap.max() > 255 else 0  # some programs write 8-bit colours
            palette = (page.colormap.T >> shift).astype(np.uint8)
            if as_classes:
                metadata[PALETTE] = palette
            else:
                x, letters, is_colour = palette.take(x, axis=0), f"{letters}S", True
        elif page.photometric == PHOTOMETRIC.MINISWHITE and x.dtype.kind in "bu":
            x = ~x if x.dtype.kind == "b" else (1 << page.bitspersample) - 1 - x
        elif not is_colour and page.photometric != PHOTOMETRIC.MINISBLACK:
            metadata["the colour space"] = None
        if "Y" not in letters or "X" not in letters:
            return Source(path, x, "", metadata)
        x = base.upright(x, letters, page.tags.valueof("Orientation"))
        return Source(path, x, letters, metadata, is_colour)


def _metadata(file: Any, page: Any) -> dict[str, Any]:
    metadata: dict[str, Any] = {words: None for tag, words in _LOST.items() if tag in page.tags}
    if page.description and not file.is_shaped:
        metadata["the description"] = None
    if page.resolution != (1, 1):
        metadata["the resolution"] = None
    if page.iccprofile:
        metadata[PROFILE] = page.iccprofile
    if nodata := page.tags.valueof(_GDAL_NODATA):
        metadata[f"the no-data value (pass --nodata {nodata.strip()})"] = _GDAL_NODATA
    return metadata


def write(path: Path, result: Result) -> list[str]:
    shape, dtype, source = result.tiling.shape, result.tiling.dtype, result.source
    if dtype == DType.bf16.numpy or 0 in shape:
        raise cannot_store(path, f"{dtype} values in the shape {shape}", "write a .npy file")
    options, kept = _layout(result), []
    palette = result.kept(PALETTE)
    if palette is not None and dtype.kind == "u" and dtype.itemsize <= 2:
        colours = np.zeros((3, 256**dtype.itemsize), np.uint16)
        colours[:, : len(palette)] = palette.T.astype(np.uint16) * 257
        options |= {"photometric": "palette", "colormap": colours}
        kept.append(PALETTE)
    if profile := result.kept(PROFILE):
        options["iccprofile"] = profile
        kept.append(PROFILE)
    if result.nodata is not None:
        options["extratags"] = [(_GDAL_NODATA, _ASCII, 0, str(result.nodata), True)]
        kept += [name for name, value in source.metadata.items() if value is _GDAL_NODATA]
    with replacing(path, [source.path]) as file:
        named = tifffile.FileHandle(file, "wb", name=path.name)
        if dtype.kind == "b":  # eight to a byte
            tifffile.imwrite(named, result.whole(), **options)
        else:
            place = tifffile.imwrite(named, shape=shape, dtype=dtype, returnoffset=True, **options)
            assert place
            file.seek(place[0])
            result.write_raw(file)
    return kept


def _layout(result: Result) -> dict[str, Any]:
    """Which axis, if any, holds a pixel's samples. A bare H×W×3 or H×W×4 array is a picture."""
    shape, letters, is_colour = result.tiling.shape, result.source.letters, result.source.is_colour
    if not letters and shape[2:] in ((3,), (4,)) and 2 not in result.tiling.pooled:
        letters, is_colour = "YXS", True
    samples = shape[letters.index("S")] if "S" in letters else 1
    if samples == 1:
        return {"photometric": "minisblack"}
    return {
        "photometric": "rgb" if is_colour and samples >= 3 else "minisblack",
        "planarconfig": "contig" if letters.endswith("S") else "separate",
    }
