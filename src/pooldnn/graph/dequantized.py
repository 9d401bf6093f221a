"""Float constants that remember the integers they were made of, so that a layer can take those."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from pooldnn.core.dtypes import Array


class Stored(NamedTuple):
    """`scale * (integers - zero_point)`. All three have one rank, and the last two broadcast."""

    integers: Array
    scale: Array
    zero_point: Array

    def with_positive_scales(self) -> Stored:
        """The same real numbers. Where a scale is zero or subnormal, they are 0 at the scale 1.

        Inverting the bits of a number and of its zero point negates their difference, with no
        overflow.
        """
        integers, scale, zero_point = self
        negative, vanishing = scale < 0, np.abs(scale) < np.finfo(np.float32).tiny
        if not (negative | vanishing).any():
            return self
        zero_point = np.where(negative, ~zero_point, zero_point)
        integers = np.where(vanishing, zero_point, np.where(negative, ~integers, integers))
        return Stored(integers, np.where(vanishing, 1, np.abs(scale)), zero_point)


class Dequantized(np.ndarray):
    """`stored` survives a reshape and a transposition, and no more."""

    stored: Stored | None = None

    @classmethod
    @np.errstate(over="ignore", under="ignore")
    def of(cls, stored: Stored) -> Dequantized:
        integers, scale, zero_point = stored
        wide = np.float32 if integers.itemsize < 4 else np.float64
        reals: Array = integers.astype(wide)
        if zero_point.any():
            reals -= zero_point
        reals *= scale
        result = reals.astype(scale.dtype, copy=False).view(cls)
        result.stored, result.flags.writeable = stored, False
        return result

    def reshape(self, *shape: Any, **options: Any) -> Any:
        return self._moved(lambda array: array.reshape(*shape, **options))

    def transpose(self, *axes: Any) -> Any:
        return self._moved(lambda array: array.transpose(*axes))

    @property
    def T(self) -> Any:
        return self.transpose()

    def _moved(self, move: Callable[[Array], Array]) -> Dequantized:
        result = move(np.asarray(self)).view(Dequantized)
        if self.stored:
            integers, *rest = (move(np.broadcast_to(part, self.shape)) for part in self.stored)
            result.stored = Stored(integers, *map(without_repeats, rest))
        return result


def stored_of(array: object) -> Stored | None:
    return array.stored if isinstance(array, Dequantized) else None


def without_repeats(array: Array) -> Array:
    """What broadcasts to it."""
    return array[(..., *(slice(None if step else 1) for step in array.strides))]
