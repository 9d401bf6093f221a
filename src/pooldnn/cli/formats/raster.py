"""Images that lie on the earth, through rasterio: GeoTIFF, and any image with GDAL's sidecars.

GDAL reads them. To write one, GDAL describes an image of one pixel, and that description goes into
or beside the real file. So the file is still written a tile at a time, under no name.
"""

from __future__ import annotations

import base64
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from pooldnn.cli.formats.grid import Grid
from pooldnn.cli.formats.meaning import Band, Lazy, Meaning, ScaleOffset, Source, Where, markers
from pooldnn.core.dtypes import Array
from pooldnn.core.errors import InvalidArguments
from pooldnn.integrations.extras import requiring

with requiring("images", "a georeferenced image"):
    import rasterio
    from rasterio.control import GroundControlPoint
    from rasterio.crs import CRS
    from rasterio.enums import ColorInterp, MaskFlags
    from rasterio.errors import NotGeoreferencedWarning
    from rasterio.rpc import RPC

_CACHE_BYTES = 1 << 26  # GDAL's own default is a twentieth of all memory
_KNOWN_DOMAINS = {"IMAGE_STRUCTURE", "DERIVED_SUBDATASETS", "RPC", "COLOR_PROFILE"}
_OF_THE_FILE = "STATISTICS_", "TIFFTAG_XRES", "TIFFTAG_YRES", "TIFFTAG_RES", "TIFFTAG_M"


@contextmanager
def _gdal() -> Iterator[None]:
    with rasterio.Env(GDAL_CACHEMAX=_CACHE_BYTES), warnings.catch_warnings():
        warnings.simplefilter("ignore", NotGeoreferencedWarning)
        yield


def read(stack: ExitStack, path: Path, driver: str, is_planar: bool = False) -> Source:
    """The image as GDAL sees it. `stack` keeps it open."""
    stack.enter_context(_gdal())
    raster = stack.enter_context(rasterio.open(path.absolute(), driver=driver))
    letters = "YX" if raster.count == 1 else "SYX" if is_planar else "YXS"
    meaning, mask = _meaning(raster, letters), None
    if raster.mask_flag_enums[0] == [MaskFlags.per_dataset]:  # and not an alpha band
        valid = _lazy(raster, raster.read_masks, letters, np.dtype(np.uint8))
        mask = Lazy(valid.shape, np.dtype(bool), lambda where: valid[where] == 0)
    if len(set(map(repr, raster.nodatavals))) > 1:
        raise InvalidArguments(f"{path} has a no-data value for each band; give them all one")
    data = _lazy(raster, raster.read, letters, np.dtype(raster.dtypes[0]))
    bits = int(raster.tags(1, "IMAGE_STRUCTURE").get("NBITS", 8))
    source = Source(path, data, meaning, mask)
    is_shallow = bits < 8 and raster.count == 1 and meaning.palette is None and not meaning.packing
    return _deepened(source, bits, is_picture=driver != "GTiff") if is_shallow else source


def _deepened(source: Source, bits: int, is_picture: bool) -> Source:
    """Grey of under 8 bits, with white at its dtype's full scale. A GeoTIFF keeps its numbers."""
    stored, meaning = source.data, replace(source.meaning, is_picture=is_picture)
    if bits == 1 and not (meaning.missing or source.mask):
        data = Lazy(stored.shape, np.dtype(bool), lambda where: stored[where] != 0)
    else:
        gain = 255 // (2**bits - 1) if is_picture else 1
        data = replace(stored, fetch=lambda where: stored[where] * gain)
        meaning = replace(meaning, missing=markers(data.dtype, (n * gain for n in meaning.missing)))
    return replace(source, data=data, meaning=meaning)


def says_more(source: Source) -> bool:
    """Whether GDAL knows more than the image's own format. Many a sidecar has only statistics."""
    meaning = source.meaning
    has_gaps = meaning.missing or source.mask
    return bool(meaning.grid or meaning.packing or meaning.has_band_labels or has_gaps)


def unit_of(crs: str) -> tuple[str, float | None]:
    """The name of a CRS's unit, and its metres if it is a length."""
    with _gdal():
        system = CRS.from_wkt(crs)
        name, size = system.units_factor
        return name, None if system.is_geographic else size


def _lazy(raster: Any, read: Any, letters: str, dtype: np.dtype[Any]) -> Lazy:
    """The bands, or their masks, with their axes in the order of `letters`."""
    sizes = {"S": raster.count, "Y": raster.height, "X": raster.width}

    def fetch(where: Where) -> Array:
        spans = {"S": slice(0, 1)} | dict(zip(letters, where, strict=True))
        x = np.empty([each.stop - each.start for each in where], dtype)
        bands = x[None] if letters == "YX" else x.transpose([*map(letters.index, "SYX")])
        window = tuple((spans[letter].start, spans[letter].stop) for letter in "YX")
        read(raster.indexes[spans["S"]], window=window, out=bands)
        return x

    return Lazy(tuple(map(sizes.__getitem__, letters)), dtype, fetch)


def _meaning(raster: Any, letters: str) -> Meaning:
    roles = [role.name for role in raster.colorinterp]
    tags = [_lasting(raster.tags(index)) for index in raster.indexes]
    scale, offset = np.array(raster.scales), np.array(raster.offsets)
    structure = raster.tags(ns="IMAGE_STRUCTURE")
    palette = None
    is_bilevel = raster.tags(1, "IMAGE_STRUCTURE").get("NBITS") == "1"  # GDAL makes up its palette
    if roles == ["palette"] and not (is_bilevel and raster.colormap(1)[1] == (255,) * 4):
        palette = np.array(list(raster.colormap(1).values()), np.uint8)
    profile = raster.tags(ns="COLOR_PROFILE").get("SOURCE_ICC_PROFILE")
    others = set(raster.tag_namespaces()) - _KNOWN_DOMAINS
    return Meaning(
        letters=letters,
        missing=markers(np.dtype(raster.dtypes[0]), {raster.nodata} - {None}),
        packing=ScaleOffset(scale, offset) if (scale != 1).any() or offset.any() else None,
        colour="rgb" if roles[:3] == ["red", "green", "blue"] else "grey",
        alpha=roles.index("alpha") if "alpha" in roles[1:] else None,
        is_premultiplied=structure.get("ALPHA") == "PREMULTIPLIED",
        palette=palette,
        profile=base64.b64decode(profile) if profile else None,
        grid=_grid(raster),
        bands=tuple(map(Band, raster.descriptions, raster.units, roles, tags)),
        attrs=_lasting(raster.tags()),
        native={f"the {domain} metadata": None for domain in sorted(others)},
    )


def _lasting(tags: dict[str, str]) -> dict[str, str]:
    """The tags without those that describe the input's own pixels."""
    return {name: text for name, text in tags.items() if not name.startswith(_OF_THE_FILE)}


def _grid(raster: Any) -> Grid | None:
    points, their_crs = raster.gcps
    crs = raster.crs or their_crs
    grid = Grid(
        crs=crs.to_wkt() if crs else None,
        transform=None if raster.transform.is_identity else tuple(raster.transform)[:6],
        control_points=tuple((each.row, each.col, each.x, each.y, each.z) for each in points),
        rpcs=raster.rpcs.to_dict() if raster.rpcs else None,
    )
    return None if grid == Grid() else grid


@contextmanager
def described(meaning: Meaning, count: int, in_tags: bool) -> Iterator[tuple[Path, bytes]]:
    """A TIFF of one pixel in `count` bands that has this meaning, and the text of its sidecar.

    The sidecar has all of the meaning, or with `in_tags` only what GeoTIFF has no tag for.
    """
    grid = meaning.grid or Grid()
    options = {"profile": "GDALGeoTIFF" if in_tags else "BASELINE"}
    options["photometric"] = "RGB" if meaning.colour == "rgb" else "MINISBLACK"
    with TemporaryDirectory() as folder, _gdal():
        path, crs = Path(folder, "pixel.tif"), CRS.from_wkt(grid.crs) if grid.crs else CRS()
        with rasterio.open(path, "w", "GTiff", 1, 1, count, dtype="uint8", **options) as raster:
            if grid.transform:
                raster.transform = rasterio.Affine(*grid.transform)
            if grid.control_points and not grid.transform:
                raster.gcps = [GroundControlPoint(*each) for each in grid.control_points], crs
            elif crs:
                raster.crs = crs
            if grid.rpcs:
                raster.rpcs = RPC(**grid.rpcs)
            _label(raster, meaning)
        sidecar = Path(f"{path}.aux.xml")
        yield path, sidecar.read_bytes() if sidecar.exists() else b""


def _label(raster: Any, meaning: Meaning) -> None:
    _tag(raster, 0, meaning.attrs)
    if meaning.packing:
        raster.scales, raster.offsets = (
            np.broadcast_to(numbers, raster.count).tolist() for numbers in meaning.packing
        )
    for index, band in enumerate(meaning.bands, 1):
        raster.set_band_description(index, band.name or "")
        raster.set_band_unit(index, band.units or "")
        _tag(raster, index, band.tags)
    if len(meaning.bands) > 1:
        raster.colorinterp = [ColorInterp[band.role] for band in meaning.bands]


def _tag(raster: Any, band: int, tags: dict[str, Any]) -> None:
    """Add tags. rasterio takes them as keywords, so two names that it uses become capitals."""
    named = {name.upper() if name in ("bidx", "ns") else name: x for name, x in tags.items()}
    raster.update_tags(band, **named)
