"""PNG, JPEG, WebP and BMP, through Pillow."""

from __future__ import annotations

import io
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pooldnn.cli.formats import georeferencing, meaning as parts, png
from pooldnn.cli.formats.base import Result, cannot_store, only, reading
from pooldnn.cli.formats.display import dots_per_inch, spacing_of, upright
from pooldnn.cli.formats.meaning import FULL_SCALE, Meaning, Source
from pooldnn.cli.formats.sidecars import has_sidecar, replacing_image
from pooldnn.cli.formats.values import Holds
from pooldnn.core.dtypes import Array
from pooldnn.core.errors import InvalidArguments
from pooldnn.integrations.extras import requiring

with requiring("images", "a picture"):
    import imagecodecs
    from PIL import ExifTags, Image

__all__ = ["Image", "holds", "read", "write"]

Image.MAX_IMAGE_PIXELS = None  # a guard for servers; a mosaic that its owner names may be larger


class _Kind(NamedTuple):
    """What one format holds, and how it is saved."""

    name: str
    dtypes: tuple[str, ...]
    samples: tuple[int, ...]
    side: int
    options: dict[str, Any]


_JPEG = _Kind("JPEG", ("uint8",), (1, 3), 65500, {"quality": 95})
_PNG = _Kind("PNG", ("uint8", "uint16", "bool"), (1, 2, 3, 4), 2**31 - 1, {})
_WEBP = _Kind("WEBP", ("uint8",), (1, 2, 3, 4), 16383, {"lossless": True, "exact": True})
_BMP = _Kind("BMP", ("uint8", "bool"), (1, 3), 2**31 - 1, {})
_KINDS = {".png": _PNG, ".jpg": _JPEG, ".jpeg": _JPEG, ".webp": _WEBP, ".bmp": _BMP}

_NOTES = {"xmp": "XMP", "comment": "the comment"}
_MOST_DPI = 65535
_ELSEWHERE = "write a .tif or .npy file"


@contextmanager
def read(path: Path) -> Iterator[list[Source]]:
    with ExitStack() as stack:
        with reading(path, "picture"):
            picture = stack.enter_context(Image.open(path, formats=["PNG", "JPEG", "WEBP", "BMP"]))
            frames = getattr(picture, "n_frames", 1)
            if frames > 1 and picture.format != "MPO":  # a camera's JPEG, with previews
                raise InvalidArguments(f"{path} is an animation; save its {frames} frames as TIFF")
            source = _as_raster(stack, path, picture) or _source(path, picture)
        yield [source]


def _as_raster(stack: ExitStack, path: Path, picture: Any) -> Source | None:
    if not has_sidecar(path):
        return None
    from pooldnn.cli.formats import raster  # which imports GDAL

    source = raster.read(stack, path, picture.format.replace("MPO", "JPEG"))
    return source if raster.says_more(source) else None


def _source(path: Path, picture: Any) -> Source:
    exif, info = picture.getexif(), dict(picture.info)
    native: dict[str, Any] = {words: None for key, words in _NOTES.items() if key in info}
    if exif.keys() - {ExifTags.Base.Orientation}:
        native["EXIF"] = None
    if picture.format == "MPO":
        native["the previews"] = None
    if picture.format == "PNG":
        native |= png.native(picture)
    meaning = Meaning(is_picture=True, profile=info.get("icc_profile"), native=native)
    x, meaning = _pixels(path, picture, meaning)
    letters, samples = "YXS"[: x.ndim], x.shape[2] if x.ndim == 3 else 1
    orientation = exif.get(ExifTags.Base.Orientation, 1)
    meaning = replace(
        meaning,
        letters=letters,
        colour="rgb" if samples >= 3 else "grey",
        alpha=samples - 1 if samples in (2, 4) else None,
        spacing=spacing_of(info["dpi"], "inch", orientation) if "dpi" in info else {},
    )
    return Source(path, upright(x, letters, orientation), meaning)


def _pixels(path: Path, picture: Any, meaning: Meaning) -> tuple[Array, Meaning]:
    clear = picture.info.get("transparency")
    if picture.mode == "CMYK":
        return _without_inks(picture, meaning.profile), replace(meaning, profile=None)
    if picture.mode == "P":
        palette = np.array(picture.getpalette("RGBA"), np.uint8).reshape(-1, 4)
        if isinstance(clear, bytes):
            palette[: len(clear), 3] = list(clear[: len(palette)])
        elif clear is not None:
            palette[clear : clear + 1, 3] = 0
        return np.asarray(picture), replace(meaning, palette=palette)
    depth = png.depth(path) if picture.format == "PNG" else 8
    if depth == 16 and picture.mode != "I;16":
        return imagecodecs.png_decode(path.read_bytes()), meaning
    if clear is not None and (picture.mode == "RGB" or depth < 8):
        return imagecodecs.png_decode(path.read_bytes()), meaning  # which makes an alpha of it
    return np.asarray(picture), replace(meaning, missing=() if clear is None else (clear,))


def _without_inks(picture: Any, profile: bytes | None) -> Array:
    """CMYK as RGB."""
    if profile:
        from PIL import ImageCms

        inks, screen = io.BytesIO(profile), ImageCms.createProfile("sRGB")
        picture = ImageCms.profileToProfile(picture, inks, screen, outputMode="RGB")
    return np.asarray(picture.convert("RGB"))


def holds(path: Path, source: Source) -> Holds:
    """What a picture can say of the values. A PNG can name one transparent colour."""
    shape, axis = source.data.shape, source.meaning.samples_axis
    has_one_colour = len(shape) == 2 or (axis is not None and shape[axis] == 3)
    return Holds(marker=_KINDS[path.suffix.lower()] is _PNG and has_one_colour, brightness=True)


def write(path: Path, results: Sequence[Result]) -> set[str]:
    result, kind = only(path, results), _KINDS[path.suffix.lower()]
    meaning, kept = georeferencing.as_image(path, result)
    order, bands = _arrangement(path, kind, result)
    sidecar = _sidecar(path, meaning)
    with replacing_image(path, result.source.path, sidecar, bool(meaning.grid)) as file:
        y = result.whole().transpose(order)
        y = y if bands is None else y[..., bands]
        if meaning.is_premultiplied:
            y = _straight(y)
        if meaning.colour == "cmyk":
            inks = Image.frombytes("CMYK", y.shape[1::-1], y.tobytes())
            y, meaning = _without_inks(inks, meaning.profile), replace(meaning, profile=None)
            kept |= {parts.INKS, parts.PROFILE}
        y = np.ascontiguousarray(y[..., 0] if y.ndim > 2 and y.shape[-1] == 1 else y)
        kept |= _save(file, kind, y, meaning)
    return kept | {parts.PLACE} | ({parts.ATTRIBUTES} if sidecar else set())


def _save(file: Any, kind: _Kind, y: Array, meaning: Meaning) -> set[str]:
    options, kept = dict(kind.options), set()
    if meaning.profile and kind is not _BMP:
        options["icc_profile"] = meaning.profile
        kept.add(parts.PROFILE)
    dpi = dots_per_inch(meaning.spacing)
    if dpi and kind is not _WEBP and 1 <= min(dpi) <= max(dpi) <= _MOST_DPI:
        options["dpi"] = dpi
        kept.add(parts.SPACING)
    if kind is _PNG:
        options["pnginfo"] = png.info(meaning.native)
        kept |= {png.TEXT, png.TONES}
        if meaning.marker is not None and (y.ndim == 2 or y.shape[2:] == (3,)):
            options["transparency"] = meaning.marker if y.ndim == 2 else (meaning.marker,) * 3
        if y.dtype == np.uint16 and y.ndim == 3:
            file.write(png.of_deep_colour(y, options))
            return kept
    picture = Image.fromarray(y)
    if meaning.palette is not None and picture.mode == "L":
        palette = meaning.palette[:256].copy()
        if (clear := options.pop("transparency", None)) is not None:
            palette[clear : clear + 1, 3] = 0
        has_alpha = palette[:, 3].min() < 255
        picture.putpalette(palette[:, : 3 + has_alpha].tobytes(), "RGBA" if has_alpha else "RGB")
        picture = picture.convert("RGB") if kind in (_JPEG, _WEBP) and not has_alpha else picture
        kept.add(parts.PALETTE)
    picture.save(file, kind.name, **options)
    return kept


def _straight(y: Array) -> Array:
    """Colours that are no longer multiplied by their alpha, which is the last sample."""
    full, alpha = FULL_SCALE[y.dtype.name], y[..., -1:]
    colours = np.rint(y[..., :-1] * (full / np.maximum(alpha, 1))).clip(0, full)
    return np.concatenate([colours.astype(y.dtype), alpha], axis=-1)


def _sidecar(path: Path, meaning: Meaning) -> bytes:
    if not meaning.grid:
        return b""
    if meaning.grid.rpcs:
        raise cannot_store(path, "a sensor's RPCs", "write a .tif file")
    from pooldnn.cli.formats import raster  # which imports GDAL

    placed = Meaning(grid=meaning.grid, attrs=meaning.attrs)
    with raster.described(placed, 1, in_tags=False) as (_, sidecar):
        return sidecar


def _arrangement(path: Path, kind: _Kind, result: Result) -> tuple[list[int], list[int] | None]:
    """The order of the axes and of the samples that makes the result a picture, or a refusal."""
    meaning, dtype = result.meaning, result.dtype
    order = [1, 2, 0] if meaning.letters == "SYX" else list(range(len(result.shape)))
    shape = [result.shape[axis] for axis in order]
    if dtype.name not in kind.dtypes:
        has_white = meaning.is_picture and result.source.data.dtype.name in FULL_SCALE
        instead = f"pass --dt u8, or {_ELSEWHERE}" if has_white else _ELSEWHERE
        raise cannot_store(path, f"{dtype} values", instead)
    if meaning.letters not in ("", "YX", "YXS", "SYX") or len(shape) not in (2, 3) or 0 in shape:
        what = f"an array of shape {tuple(shape)}, which is not one picture"
        raise cannot_store(path, what, _ELSEWHERE)
    rows, columns, samples, *_ = *shape, 1
    if max(rows, columns) > kind.side:
        raise cannot_store(path, f"a side of {max(rows, columns)} pixels", _ELSEWHERE)
    if meaning.colour == "cmyk":
        if samples != 4 or dtype != np.uint8:
            raise cannot_store(path, f"{samples} inks of {dtype}", _ELSEWHERE)
        return order, None
    if samples not in ((1,) if dtype.kind == "b" else kind.samples):
        raise cannot_store(path, f"{samples} channels of {dtype}", _ELSEWHERE)
    is_known = meaning.colour or meaning.coords is not None
    if is_known and meaning.alpha != (samples - 1 if samples in (2, 4) else None):
        raise cannot_store(path, f"{samples} bands that are not colours and an alpha", _ELSEWHERE)
    if meaning.palette is not None and dtype != np.uint8:
        raise cannot_store(path, f"a palette for {dtype} indices", _ELSEWHERE)
    if meaning.palette is not None and meaning.palette[:, 3].min() < 255 and 4 not in kind.samples:
        raise cannot_store(path, "a palette with transparent colours", "write a .png file")
    roles, wanted = [band.role for band in meaning.bands], ["red", "green", "blue", "alpha"]
    is_shuffled = roles and sorted(roles) == sorted(wanted[:samples])
    return order, list(map(roles.index, wanted[:samples])) if is_shuffled else None
