"""Where a result's elements lie: each is centred on its window, and is one stride wide."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from pooldnn.core.errors import InvalidArguments
from pooldnn.core.window import Axis


def leading_edge(axis: Axis) -> float:
    """Where the first output starts, in inputs from the start of the first."""
    return (axis.extent - axis.stride) / 2 - axis.before


def is_moved(axis: Axis) -> bool:
    """Whether any output lies elsewhere than the input of the same index, or there is none."""
    return axis.stride > 1 or axis.out != axis.size or leading_edge(axis) != 0


def is_pooled(axis: Axis) -> bool:
    return axis.kernel > 1 or is_moved(axis)


@dataclass(frozen=True)
class Grid:
    """A raster's place on the earth, in any of the three ways that GDAL has to say it."""

    crs: str | None = None  # as WKT
    # x = a·column + b·row + c and y = d·column + e·row + f, from the first pixel's outer corner
    transform: tuple[float, ...] | None = None
    control_points: tuple[tuple[float, ...], ...] = ()  # each a row, a column, x, y and z
    rpcs: dict[str, Any] | None = None  # a sensor's model, by rasterio's names

    def moved(self, rows: Axis, columns: Axis) -> Grid:
        """The grid of the result of these windows."""
        top, left, down, across = *map(leading_edge, (rows, columns)), rows.stride, columns.stride
        transform, rpcs = self.transform, self.rpcs and dict(self.rpcs)
        if transform:
            a, b, c, d, e, f = transform
            x, y = a * left + b * top + c, d * left + e * top + f
            transform = a * across, b * down, x, d * across, e * down, y
        if rpcs:  # which count from the first pixel's centre
            for name, edge, stride in ("line", top, down), ("samp", left, across):
                rpcs[f"{name}_off"] = (rpcs[f"{name}_off"] + 0.5 - edge) / stride - 0.5
                rpcs[f"{name}_scale"] /= stride
        points = tuple(
            ((row - top) / down, (column - left) / across, *place)
            for row, column, *place in self.control_points
        )
        return replace(self, transform=transform, control_points=points, rpcs=rpcs)


def from_geotransform(attribute: Any) -> tuple[float, ...]:
    """A `Grid`'s transform, from a GeoTransform attribute of text or of numbers."""
    numbers = attribute.replace(",", " ").split() if isinstance(attribute, str) else attribute
    try:
        c, a, b, f, d, e = map(float, numbers)
    except (TypeError, ValueError):
        raise InvalidArguments(f"the GeoTransform {attribute} is not six numbers") from None
    return a, b, c, d, e, f


def as_geotransform(grid: Grid) -> str:
    """The GeoTransform attribute that GDAL and rioxarray put into a grid mapping."""
    assert grid.transform
    a, b, c, d, e, f = map(float, grid.transform)
    return " ".join(map(repr, (c, a, b, f, d, e)))
