"""Which elements take no part in a window, and what stands in the result where too few do."""

from __future__ import annotations

import math
import numbers
from dataclasses import dataclass
from typing import Any

import numpy as np

from pooldnn.core import checks
from pooldnn.core.dtypes import Array, DType
from pooldnn.core.errors import invalid


@dataclass(frozen=True)
class Gaps:
    skips_nan: bool = False
    nodata: float | None = None  # as src holds it
    fewest: int = 0  # values that a window needs, or 0 if every window has enough
    fill: float | None = None  # as dst holds it, for a window with fewer. None is NaN
    reserved: float | None = None  # nodata as dst holds it, if it marks the result's gaps too

    @property
    def in_src(self) -> bool:
        return self.skips_nan or self.nodata is not None

    def values_in(self, x: Array) -> Array:
        """True where `x` holds no gap."""
        is_value = x == x if self.skips_nan else np.ones(x.shape, bool)
        return is_value if self.nodata is None else is_value & (x != x.dtype.type(self.nodata))

    def stand_ins(self, dtype: DType) -> tuple[float, float]:
        """What replaces `reserved` for a true result below it, and for any other."""
        value = self.reserved
        assert value is not None
        if dtype.is_float:
            near = float(np.nextafter(*np.array([value, value == 0], dtype.numpy)))
            return near, near
        low, high = dtype.bounds
        return value - 1 if value > low else value + 1, value + 1 if value < high else value - 1


def is_nan(value: object) -> bool:
    return isinstance(value, numbers.Real) and value != value


def held_by(dtype: DType, field: str, value: Any) -> float:
    """`value` as `dtype` stores it. A float is rounded, as NumPy does to compare with it."""
    number = int(value) if isinstance(value, bool | np.bool_) else value
    number = math.nan if is_nan(number) else checks.real(field, number)
    if dtype.is_float:
        with np.errstate(all="ignore"):
            stored = float(dtype.numpy.type(number))
        if (math.isinf(stored), stored == 0) == (math.isinf(number), number == 0):
            return stored
    elif number.is_integer() and dtype.bounds[0] <= int(value) <= dtype.bounds[1]:
        return int(value)
    raise invalid(field, value, f"{dtype.long_name} cannot hold it")
