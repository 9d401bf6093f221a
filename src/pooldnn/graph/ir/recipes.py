"""Tensors whose elements follow from open sizes, such as a shape or a range.

A small one lists its elements as expressions. One that a kernel reads is filled in for each new
size, before the run. A warm start does that too, so nothing here needs an op.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from pooldnn.core.dtypes import Array, DType
from pooldnn.core.errors import InvalidArguments
from pooldnn.core.symbols import called, greatest, is_open
from pooldnn.graph.ir.values import Recipe, Shape, Value

MOST_LISTED = 64  # elements


@dataclass(frozen=True)
class _Listed:
    """A recipe whose sizes are the elements themselves."""

    shape: Shape

    def __call__(self, *elements: Any) -> Array:
        return np.array(elements).reshape(self.shape)


def listed(elements: Any, dtype: DType) -> Value:
    """A value of these numbers or open sizes, which may be nested as for an array."""
    array = np.asarray(elements, object)
    if not any(map(is_open, array.flat)):
        return Value.of(array.astype(dtype.numpy))
    return Value(array.shape, dtype, contents=Recipe(_Listed(array.shape), (*array.flat,)))


def is_listed(x: Value) -> bool:
    """Whether `listed` made it of at least one open size."""
    return isinstance(x.contents, Recipe) and isinstance(x.contents.make, _Listed)


def elements_of(x: Value) -> Array:
    """The elements of a constant or a listed value, as an array of objects."""
    if isinstance(x.contents, Recipe):
        return np.array(x.contents.sizes, object).reshape(x.shape)
    return x.constant.astype(object)


def evenly_spaced(start: Any, stop: Any, step: Any, dtype: DType) -> Value:
    """The numbers from `start` on that come before `stop`."""
    if dtype.is_float:
        count = called(_count_of_floats, start, stop, step)
    else:
        count = -1 if step == 0 else greatest(-((start - stop) // step), 0)
    if count < 0:
        raise InvalidArguments(f"steps of {step} do not lead from {start} to {stop}")
    number = dtype.numpy.type

    def make(start: Any, step: Any, count: int) -> Array:
        return np.asarray(number(start) + np.arange(count, dtype=number) * number(step))

    return Value((count,), dtype, contents=Recipe(make, (start, step, count)))


def positions(count: int) -> Value:
    """The numbers from 0 to `count - 1`, in s64."""
    return evenly_spaced(0, count, 1, DType.s64)


def _count_of_floats(start: float, stop: float, step: float) -> int:
    """A range's length, or -1 if it has no end. Expressions could compare only as integers."""
    count = (stop - start) / step if step else math.nan
    return max(math.ceil(count), 0) if math.isfinite(count) else -1
