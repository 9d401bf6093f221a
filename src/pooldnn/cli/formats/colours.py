"""What pictures need in any format: their orientation, and the colours of a palette."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from pooldnn.cli.formats.meaning import Lazy, Source, Step, Where
from pooldnn.core.dtypes import Array

_FLIPS = {2: "X", 3: "YX", 4: "Y", 6: "X", 7: "YX", 8: "Y"}
_TURNED = 5, 6, 7, 8
_PER_INCH = {"inch": 1, "cm": 2.54, "mm": 25.4, "µm": 25400, "um": 25400, "micron": 25400}


def upright(x: Array, letters: str, orientation: int) -> Array:
    """As a viewer shows a picture with this EXIF or TIFF orientation."""
    if orientation not in range(2, 9):
        return x
    x = x.swapaxes(letters.index("Y"), letters.index("X")) if orientation in _TURNED else x
    return np.flip(x, tuple(map(letters.index, _FLIPS.get(orientation, ""))))


def spacing_of(resolution: tuple[float, float], unit: str, orientation: int) -> dict[str, Step]:
    """From the pixels in one `unit`, across and down as they are stored."""
    pairs = zip("YX" if orientation in _TURNED else "XY", map(float, resolution), strict=True)
    return {letter: Step(1 / count, unit) for letter, count in pairs if count > 0}


def resolution_of(spacing: dict[str, Step]) -> list[float] | None:
    """The pixels in one unit, across and down. Programs write a size of 0 for an unknown one."""
    sizes = [spacing[letter].size if letter in spacing else 0 for letter in "XY"]
    return [1 / size for size in sizes] if min(sizes) > 0 else None


def dots_per_inch(spacing: dict[str, Step]) -> tuple[float, ...] | None:
    """The resolution across and down, if both are known in a unit of length."""
    if not resolution_of(spacing) or any(spacing[at].unit not in _PER_INCH for at in "XY"):
        return None
    return tuple(_PER_INCH[spacing[at].unit] / spacing[at].size for at in "XY")


def opaque(colours: Array) -> Array:
    """A palette from rows of red, green and blue."""
    return np.pad(colours.astype(np.uint8), [(0, 0), (0, 1)], constant_values=255)


def with_colours(source: Source, nodata: float | None) -> Source:
    """A palette's colours in place of its indices. A gap becomes transparent."""
    meaning, indices, mask = source.meaning, source.data, source.mask
    assert meaning.palette is not None
    palette = meaning.palette.copy()
    gaps = meaning.missing if nodata is None else (nodata, *meaning.missing)
    palette[np.isin(range(len(palette)), gaps), 3] = 0
    samples = 4 if mask or palette[:, 3].min() < 255 else 3
    palette = palette[:, :samples]

    def colours(where: Where) -> Array:
        x = palette[:, where[-1]].take(indices[where[:-1]], axis=0, mode="clip")
        if mask:
            x[mask[where[:-1]]] = 0
        return np.asarray(x)

    coloured = replace(
        meaning,
        letters=f"{meaning.letters}S",
        colour="rgb",
        alpha=3 if samples == 4 else None,
        is_picture=True,
        palette=None,
        missing=(),
        packing=None,
        bands=(),
    )
    return Source(source.path, Lazy((*indices.shape, samples), palette.dtype, colours), coloured)
