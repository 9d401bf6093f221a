"""Writing TIFF, through tifffile: it lays out an uncompressed file, and the tiles fill that in."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

import numpy as np

from pooldnn.cli.formats import georeferencing, meaning as parts, microscopy
from pooldnn.cli.formats.base import Result, cannot_store, only
from pooldnn.cli.formats.cf import as_json
from pooldnn.cli.formats.display import dots_per_inch, resolution_of
from pooldnn.cli.formats.meaning import Source
from pooldnn.cli.formats.sidecars import replacing_image
from pooldnn.cli.formats.values import Holds
from pooldnn.core.dtypes import DType
from pooldnn.core.errors import Error
from pooldnn.integrations.extras import requiring

with requiring("images", "a TIFF file"):
    import tifffile
    from tifffile import FILETYPE, PHOTOMETRIC

# GeoTIFF's scale, tie points, matrix and three tags of keys, then GDAL's metadata and the RPCs.
GDAL_TAGS = 33550, 33922, 34264, 34735, 34736, 34737, 42112, 50844
NODATA_TAG = 42113
SPACING_KEY = "pixel_size"  # in tifffile's own description

_TEXT_TAGS = 269, 270, 305, 306, 315, 316, 33432  # which GDAL counts as metadata, as the copyright
_OWN_TEXT = {270: "description", 305: "software"}  # which tifffile takes as arguments
_CLASSIC_BYTES = 2**32 - 2**25  # beyond this, offsets need 64 bits
_STRIP_BYTES, _MASK_TILE = 1 << 18, (256, 256)
_PHOTOMETRICS = {"rgb": ("rgb", 3), "cmyk": ("separated", 4)}


def holds(path: Path, source: Source) -> Holds:
    meaning, flavour = source.meaning, microscopy.flavour(path, source.meaning)
    return Holds(
        marker=True,
        packing=bool(meaning.bands) or flavour == microscopy.IMAGEJ,
        brightness=meaning.colour in _PHOTOMETRICS or source.data.dtype == bool,
        widest=microscopy.DTYPES[flavour][-1] if flavour else None,
    )


def write(path: Path, results: Sequence[Result]) -> set[str]:
    for result in results:
        if result.dtype == DType.bf16.numpy or 0 in result.shape or len(result.shape) < 2:
            what = f"{result.dtype} values in the shape {result.shape}"
            raise cannot_store(path, what, "write a .npy file")
        palette = result.meaning.palette  # of which the no-data value can hide one colour
        if palette is not None and palette[palette[:, 3] < 255, 3].tolist() not in ([], [0]):
            raise cannot_store(path, "a palette with transparent colours", "write a .png file")
    first = results[0]
    kept = {parts.PLACE, parts.SPACING, parts.BANDS, parts.ATTRIBUTES, parts.PROFILE, parts.INKS}
    if first.meaning.dims:
        meaning, places = georeferencing.as_image(path, only(path, results))
        first = replace(first, meaning=meaning)
        results, kept = [first], kept | places
    flavour, sidecar = microscopy.flavour(path, first.meaning), b""
    if first.meaning.grid or first.meaning.bands:
        options, sidecar = _as_raster(path, first)
        images, flavour = [options], None
    elif flavour and all(each.dtype.name in microscopy.DTYPES[flavour] for each in results):
        images = [_layout(each) | microscopy.options(flavour, each) for each in results]
        kept.add(flavour)
    elif first.meaning.packing:
        raise cannot_store(path, f"a calibration of {first.dtype} values", "pass --dt f32")
    else:
        images, flavour = [_layout(each) | _described(each) for each in results], None
    if all("colormap" in options for options in images):
        kept.add(parts.PALETTE)
    with replacing_image(path, first.source.path, sidecar, bool(first.meaning.grid)) as file:
        try:
            _write_images(file, path.name, flavour, results, images)
        except (ValueError, tifffile.OmeXmlError) as error:
            if isinstance(error, Error):
                raise
            what = f"the axes {first.meaning.letters or first.shape} ({error})"
            raise cannot_store(path, what, "write a .zarr file") from None
    return kept


def _write_images(
    file: IO[bytes], name: str, flavour: str | None, results: Sequence[Result], images: list[Any]
) -> None:
    nbytes = sum(math.prod(each.shape) * each.dtype.itemsize for each in results)
    is_imagej = flavour == microscopy.IMAGEJ  # which has its own way to be large
    with tifffile.TiffWriter(
        tifffile.FileHandle(file, "wb", name=name),
        bigtiff=nbytes > _CLASSIC_BYTES and not is_imagej,
        imagej=is_imagej,
        ome=flavour == microscopy.OME,
    ) as writer:
        for result, options in zip(results, images, strict=True):
            if result.dtype == bool:  # eight to a byte
                writer.write(result.whole().reshape(options["shape"]), **options)
                continue
            place = writer.write(dtype=result.dtype, returnoffset=True, **options)
            assert place
            end = file.tell()
            file.seek(place[0])
            if result.source.mask and result.meaning.marker is None:
                _write_masked(file, writer, result, end)
            else:
                result.write_raw(file)
                file.seek(end)


def _write_masked(file: IO[bytes], writer: Any, result: Result, end: int) -> None:
    """Write the pixels, and then from `end` the page in which GDAL looks for their mask."""
    with TemporaryFile() as scratch:
        gaps = np.memmap(scratch, bool, "w+", shape=result.shape)
        result.write_raw(file, gaps)
        file.seek(end)
        axis = result.meaning.samples_axis
        plane = gaps if axis is None else np.moveaxis(gaps, axis, 0)[0]
        writer.write(
            np.logical_not(plane, out=plane),
            subfiletype=FILETYPE.MASK,
            photometric=PHOTOMETRIC.MASK,
            tile=_MASK_TILE,
            compression="zlib",
            metadata=None,
        )


def _layout(result: Result) -> dict[str, Any]:
    """The options that say what a pixel is. A bare H×W×3 or H×W×4 array is a picture."""
    shape, dtype, meaning = result.shape, result.dtype, result.meaning
    if not meaning.colour and shape[2:] in ((3,), (4,)) and 2 not in result.values.tiling.pooled:
        if not meaning.letters:
            meaning = replace(meaning, letters="YXS", alpha=3 if shape[2] == 4 else None)
        meaning = replace(meaning, colour="rgb" if meaning.letters == "YXS" else "")
    photometric, colours = _PHOTOMETRICS.get(meaning.colour, ("minisblack", 1))
    options: dict[str, Any] = {"shape": shape, "photometric": photometric, "extratags": []}
    samples = 1 if meaning.samples_axis is None else shape[meaning.samples_axis]
    if samples > 1:
        alpha = "assocalpha" if meaning.is_premultiplied else "unassalpha"
        extras = [alpha if n == meaning.alpha else "unspecified" for n in range(colours, samples)]
        options["planarconfig"] = "contig" if meaning.letters.endswith("S") else "separate"
        options["extrasamples"] = extras
    marker = meaning.marker
    if meaning.palette is not None and dtype.kind == "u" and dtype.itemsize <= 2:
        palette = meaning.palette[: 256**dtype.itemsize]
        table = np.zeros((3, 256**dtype.itemsize), np.uint16)
        table[:, : len(palette)] = palette.T[:3].astype(np.uint16) * 257
        options |= {"photometric": "palette", "colormap": table}
        if marker is None and (clear := np.flatnonzero(palette[:, 3] == 0)).size:
            marker = int(clear[0])
    if marker is not None:
        options["extratags"].append((NODATA_TAG, "s", 0, str(marker), True))
    if dpi := dots_per_inch(meaning.spacing):
        options |= {"resolution": dpi, "resolutionunit": "inch"}
    elif resolution := resolution_of(meaning.spacing):
        options |= {"resolution": resolution, "resolutionunit": "none"}
    return options | {"iccprofile": meaning.profile}


def _described(result: Result) -> dict[str, Any]:
    """tifffile's own description, with the axes, and the sizes that the resolution cannot tell."""
    meaning = result.meaning
    metadata = {name: x for name, x in as_json(meaning.attrs).items() if name != "shape"}
    if meaning.letters:
        metadata["axes"] = meaning.letters
    if meaning.spacing and not (meaning.is_picture and len(meaning.spacing) == 2):
        metadata[SPACING_KEY] = meaning.spacing
    return {"metadata": metadata}


def _as_raster(path: Path, result: Result) -> tuple[dict[str, Any], bytes]:
    """The options for one page of bands with GDAL's tags, and the text of a sidecar."""
    from pooldnn.cli.formats import raster  # which imports GDAL

    shape, meaning, options = result.shape, result.meaning, _layout(result)
    rows, columns = (shape[meaning.letters.index(letter)] for letter in "YX")
    count = math.prod(shape) // (rows * columns)
    others = [n for n, letter in zip(shape, meaning.letters, strict=True) if letter not in "YX"]
    if sum(n > 1 for n in others) > 1:
        raise cannot_store(path, f"a map with the axes {meaning.letters}", "write a .nc file")
    if count == 1 or "S" not in meaning.letters:  # a dataset's times or levels become the bands
        options["shape"] = (rows, columns) if count == 1 else (count, rows, columns)
        options["planarconfig"] = None if count == 1 else "separate"
    options |= {"metadata": None, "software": False}
    options["rowsperstrip"] = max(1, _STRIP_BYTES // (columns * count * result.dtype.itemsize))
    with raster.described(meaning, count, in_tags=True) as (pixel, sidecar):
        with tifffile.TiffFile(pixel) as file:
            tags = file.pages.first.tags
            for tag in (tags[code] for code in (*GDAL_TAGS, *_TEXT_TAGS) if code in tags):
                if tag.code in _OWN_TEXT:
                    options[_OWN_TEXT[tag.code]] = tag.value.encode()
                else:
                    options["extratags"].append(tag.astuple())
    return options, sidecar
