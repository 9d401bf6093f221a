"""How a picture of any format is shown: its orientation and its resolution."""

from __future__ import annotations

import numpy as np

from pooldnn.cli.formats.meaning import Spacing
from pooldnn.core.dtypes import Array

_FLIPS = {2: "X", 3: "YX", 4: "Y", 6: "X", 7: "YX", 8: "Y"}
_TURNED = 5, 6, 7, 8
_PER_INCH = {"inch": 1, "cm": 2.54, "mm": 25.4, "µm": 25400, "um": 25400, "micron": 25400}


def upright(x: Array, letters: str, orientation: int) -> Array:
    """The picture as a viewer shows it, given its EXIF or TIFF orientation."""
    if orientation not in range(2, 9):
        return x
    x = x.swapaxes(letters.index("Y"), letters.index("X")) if orientation in _TURNED else x
    return np.flip(x, tuple(map(letters.index, _FLIPS.get(orientation, ""))))


def spacing_of(resolution: tuple[float, float], unit: str, orientation: int) -> dict[str, Spacing]:
    """The upright picture's spacing, from the pixels in one `unit` across and down as stored."""
    pairs = zip("YX" if orientation in _TURNED else "XY", map(float, resolution), strict=True)
    return {letter: Spacing(1 / count, unit) for letter, count in pairs if count > 0}


def resolution_of(spacing: dict[str, Spacing]) -> list[float] | None:
    """The pixels in one unit, across and down. Programs write a size of 0 for an unknown one."""
    sizes = [spacing[letter].size if letter in spacing else 0 for letter in "XY"]
    return [1 / size for size in sizes] if min(sizes) > 0 else None


def dots_per_inch(spacing: dict[str, Spacing]) -> tuple[float, ...] | None:
    """The resolution across and down, if both are known in a unit of length."""
    if not resolution_of(spacing) or any(spacing[at].unit not in _PER_INCH for at in "XY"):
        return None
    return tuple(_PER_INCH[spacing[at].unit] / spacing[at].size for at in "XY")
