"""Reading TIFF, through tifffile. An array has the shape that `tifffile.imread` gives it."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from pooldnn.cli.formats import base, microscopy
from pooldnn.cli.formats.display import spacing_of, upright
from pooldnn.cli.formats.meaning import Lazy, Meaning, Source, Spacing, Where, markers
from pooldnn.cli.formats.palettes import opaque
from pooldnn.cli.formats.sidecars import has_sidecar
from pooldnn.cli.formats.tiff_writer import GDAL_TAGS, NODATA_TAG, SPACING_KEY, holds, write
from pooldnn.core.dtypes import Array
from pooldnn.core.errors import InvalidArguments
from pooldnn.integrations.extras import requiring

with requiring("images", "a TIFF file"):
    import tifffile
    from tifffile import EXTRASAMPLE, PHOTOMETRIC, RESUNIT

__all__ = ["holds", "read", "write"]

logging.getLogger("tifffile").addHandler(logging.NullHandler())  # what matters is raised

_NOTES = {"ExifTag": "EXIF", "GPSTag": "the GPS position", "XMP": "XMP"}
_UNITS = {RESUNIT.INCH: "inch", RESUNIT.CENTIMETER: "cm"}
_COLOURS = {
    **dict.fromkeys((PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.PALETTE), "grey"),
    **dict.fromkeys((PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR, PHOTOMETRIC.CIELAB), "rgb"),
    PHOTOMETRIC.SEPARATED: "cmyk",
}
_ALPHAS = EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA


@contextmanager
def read(path: Path) -> Iterator[list[Source]]:
    with ExitStack() as stack:
        with base.reading(path, "TIFF file"):
            file = stack.enter_context(tifffile.TiffFile(path))
            images = _images(file)
            raster = _as_raster(stack, path, file, images)
            sources = [raster] if raster else [_source(path, file, each) for each in images]
        yield sources if file.is_ome else _stacked(sources)


def _images(file: Any) -> list[Any]:
    """The series, but for masks and overviews. Pages that differ in any way stay apart."""
    series = [each for each in file.series if _is_image(each.keyframe)] or file.series
    if series[0].kind not in ("generic", "uniform"):
        return list(series)
    pages = list(filter(_is_image, (page.aspage() for page in file.pages)))
    names = "Orientation", "XResolution", "YResolution", "ColorMap"
    kinds = {
        (page.hash, *(np.array(page.tags.valueof(n, 0)).tobytes() for n in names)) for page in pages
    }
    return list(series) if len(kinds) <= 1 and not _is_for_pillow(series[0].keyframe) else pages


def _is_image(page: Any) -> bool:
    return not (page.is_mask or page.is_reduced)


def _as_raster(stack: ExitStack, path: Path, file: Any, images: Sequence[Any]) -> Source | None:
    """The file as GDAL reads it, if it has anything that only GDAL knows."""
    first, is_single = images[0], len(images) == 1 and images[0].axes in ("YX", "YXS", "SYX")
    has_tags = any(code in first.keyframe.tags for code in GDAL_TAGS)
    has_mask = any(series.keyframe.is_mask for series in file.series)
    if not is_single and (has_tags or has_mask):
        raise InvalidArguments(
            f"{path} has several pages with georeferencing or masks; pool each as its own file"
        )
    if not (is_single and (has_tags or has_mask or has_sidecar(path))):
        return None
    from pooldnn.cli.formats import raster  # which imports GDAL

    source = raster.read(stack, path, "GTiff", is_planar=first.axes == "SYX")
    return source if has_tags or raster.says_more(source) else None


def _source(path: Path, file: Any, image: Any) -> Source:
    page, letters, shape = image.keyframe, image.axes, image.shape
    is_signed_negative = page.photometric == PHOTOMETRIC.MINISWHITE and image.dtype.kind not in "bu"
    if page.photometric not in _COLOURS or is_signed_negative:
        name = getattr(page.photometric, "name", page.photometric)
        raise InvalidArguments(f"{path} has {name} colours in {image.dtype}, which are not pooled")
    if page.samplesperpixel > 1 and "S" not in letters:  # its writer gave them another name
        at = len(letters) - len(page.axes) + page.axes.index("S")
        letters = f"{letters[:at]}S{letters[at + 1 :]}"
    meaning = _meaning(page, letters if "Y" in letters and "X" in letters else "", image.dtype)
    if by_pillow := _is_for_pillow(page):
        shape = page.imagelength, page.imagewidth, 3 if meaning.alpha is None else 4
        alpha = None if meaning.alpha is None else 3
        meaning = replace(meaning, letters="YXS", colour="rgb", alpha=alpha, palette=None)
    orientation = page.tags.valueof("Orientation", 1) if meaning.letters else 1

    def decoded() -> Array:
        if by_pillow:
            return _in_rgb(path, page.index, shape[-1])
        x: Array = image.asarray(out="memmap" if image.nbytes > base.TILE_BYTES else None)
        return upright(x, letters, orientation)

    whole = cache(decoded) if image.nbytes > base.TILE_BYTES else partial(_recent, decoded)
    turned = upright(np.broadcast_to(0, shape), meaning.letters, orientation).shape
    data = Lazy(turned, image.dtype, lambda where: whole()[where])
    if page.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE):
        data = _from_black(data, page, meaning.samples_axis)
    return Source(path, data, _with_description(meaning, file, image))


@lru_cache(maxsize=2)
def _recent(decoded: Callable[[], Array]) -> Array:
    """A small image's pixels. They are in memory, and a file may have thousands of images."""
    return decoded()


def _meaning(page: Any, letters: str, dtype: np.dtype[Any]) -> Meaning:
    alphas = [n for n, kind in enumerate(page.extrasamples) if kind in _ALPHAS]
    palette = None
    if page.photometric == PHOTOMETRIC.PALETTE and page.colormap is not None:
        shift = 8 if page.colormap.max() > 255 else 0  # some programs write 8-bit colours
        palette = opaque(page.colormap.T >> shift)
    nodata = page.tags.valueof(NODATA_TAG)
    has_resolution = letters and page.resolution != (1, 1)
    unit, orientation = _UNITS.get(page.resolutionunit, ""), page.tags.valueof("Orientation", 1)
    return Meaning(
        letters=letters,
        missing=markers(dtype, [_number(nodata)] if nodata else []),
        colour=_COLOURS[page.photometric],
        is_picture=not nodata,
        alpha=page.samplesperpixel - len(page.extrasamples) + alphas[0] if alphas else None,
        is_premultiplied=EXTRASAMPLE.ASSOCALPHA in page.extrasamples,
        palette=palette,
        profile=page.iccprofile if page.photometric != PHOTOMETRIC.CIELAB else None,
        spacing=spacing_of(page.resolution, unit, orientation) if has_resolution else {},
        native={words: None for tag, words in _NOTES.items() if tag in page.tags},
    )


def _number(text: str) -> float:
    return int(text) if text.strip().lstrip("-").isdigit() else float(text.replace(",", "."))


def _with_description(meaning: Meaning, file: Any, image: Any) -> Meaning:
    """The meaning with what the program that wrote the file put into its description."""
    kind = getattr(image, "kind", None)
    if kind == "imagej":
        return microscopy.with_imagej(meaning, file.imagej_metadata)
    if kind == "ome":
        return microscopy.with_ome(meaning, file.ome_metadata, file.series.index(image))
    if kind == "shaped":
        attrs = dict(file.shaped_metadata[file.series.index(image)])
        spacing = {letter: Spacing(*step) for letter, step in attrs.pop(SPACING_KEY, {}).items()}
        attrs = {name: x for name, x in attrs.items() if name not in ("shape", "axes", "truncated")}
        return replace(meaning, attrs=attrs, spacing=meaning.spacing | spacing)
    if image.keyframe.description:
        return replace(meaning, native=meaning.native | {"the description": None})
    return meaning


def _is_for_pillow(page: Any) -> bool:
    """Whether tifffile gives samples that are not yet colours. Its JPEG decoder gives RGB."""
    if page.photometric == PHOTOMETRIC.YCBCR:
        return not (page.compression in (6, 7) and page.axes == "YXS")
    is_palette = page.photometric == PHOTOMETRIC.PALETTE
    return bool(page.photometric == PHOTOMETRIC.CIELAB or (is_palette and page.extrasamples))


def _in_rgb(path: Path, index: int, samples: int) -> Array:
    """One page as RGB or RGBA, through Pillow, which turns it upright as it loads it."""
    from pooldnn.cli.formats.pictures import Image

    with Image.open(path, formats=["TIFF"]) as picture:
        picture.seek(index)
        return np.asarray(picture.convert("RGBA"[:samples]))


def _from_black(data: Lazy, page: Any, samples_axis: int | None) -> Lazy:
    """Grey in which 0 is black. Two or four bits are stretched to eight, as in a PNG."""
    white, is_negative = (1 << page.bitspersample) - 1, page.photometric == PHOTOMETRIC.MINISWHITE
    gain = 255 // white if page.bitspersample in (2, 4) else 1

    def fetch(where: Where) -> Array:
        x = data[where].copy()
        if is_negative and (samples_axis is None or where[samples_axis].start == 0):
            grey = x if samples_axis is None else np.moveaxis(x, samples_axis, 0)[0]
            grey ^= x.dtype.type(white)
        return x if gain == 1 else x * gain

    return replace(data, fetch=fetch) if is_negative or gain > 1 else data


def _stacked(sources: list[Source]) -> list[Source]:
    """Pages that were appended one by one are one array, if they are alike."""
    first = sources[0]
    kinds = {(each.data.shape, each.data.dtype, repr(each.meaning)) for each in sources}
    if len(sources) == 1 or len(kinds) > 1 or first.meaning.palette is not None:
        return sources

    def pages(where: Where) -> Array:
        return np.stack([each.data[where[1:]] for each in sources[where[0]]])

    data = Lazy((len(sources), *first.data.shape), first.data.dtype, pages)
    letters = first.meaning.letters and f"I{first.meaning.letters}"
    return [Source(first.path, data, replace(first.meaning, letters=letters))]
