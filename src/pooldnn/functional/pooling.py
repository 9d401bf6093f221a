"""The one-line pooling calls.

`axes` names the axes to pool. Without it, a sequence `kernel` pools that many trailing axes, and an
integer pools every axis at rank 1 and 2 and all but N and C at rank 4 and 5. Rank 3 needs `axes`.

NaN under `skipna`, `nodata` and masked elements are gaps, which take no part. A window with fewer
than `min_count` values is a gap in the result. `padding_mode` takes `np.pad`'s names.

A signature is the one list of a call's options: `locals()` hands them all on by name.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from pooldnn.core import checks
from pooldnn.core.dtypes import Array, parse_dtype
from pooldnn.core.errors import InvalidArguments
from pooldnn.functional import arrays
from pooldnn.functional.axes import pooled_axes
from pooldnn.functional.pieces import pool
from pooldnn.runtime.engine import Engine

Sizes = int | Sequence[int]
Pads = int | str | Sequence[int | Sequence[int]]


def max_pool(
    x: Any,
    kernel: Sizes,
    stride: Sizes | None = None,
    padding: Pads = 0,
    *,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    padding_mode: str = "constant",
    skipna: bool = False,
    nodata: float | None = None,
    min_count: int = 1,
    axes: Sizes | None = None,
    out: Any = None,
    engine: Engine | None = None,
) -> Any:
    """Each window's maximum; NaN propagates. `return_indices` adds where each was, as int64."""
    return pool("max", locals())


def min_pool(
    x: Any,
    kernel: Sizes,
    stride: Sizes | None = None,
    padding: Pads = 0,
    *,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    padding_mode: str = "constant",
    skipna: bool = False,
    nodata: float | None = None,
    min_count: int = 1,
    axes: Sizes | None = None,
    out: Any = None,
    engine: Engine | None = None,
) -> Any:
    """Each window's minimum; NaN propagates. `return_indices` adds where each was, as int64."""
    return pool("min", locals())


def avg_pool(
    x: Any,
    kernel: Sizes,
    stride: Sizes | None = None,
    padding: Pads = 0,
    *,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    dtype: Any = None,
    rounding: str = "half_even",
    padding_mode: str = "constant",
    skipna: bool = False,
    nodata: float | None = None,
    min_count: int = 1,
    axes: Sizes | None = None,
    out: Any = None,
    engine: Engine | None = None,
) -> Any:
    """Each window's mean, in `dtype` or x's (f64 for bool). An integer mean is rounded once."""
    return pool("avg", locals())


def sum_pool(
    x: Any,
    kernel: Sizes,
    stride: Sizes | None = None,
    padding: Pads = 0,
    *,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    dtype: Any = None,
    padding_mode: str = "constant",
    skipna: bool = False,
    nodata: float | None = None,
    min_count: int = 1,
    axes: Sizes | None = None,
    out: Any = None,
    engine: Engine | None = None,
) -> Any:
    """Each window's sum, in `dtype`; by default x's for floats and int64 for the rest."""
    return pool("sum", locals())


def lp_pool(
    x: Any,
    kernel: Sizes,
    stride: Sizes | None = None,
    padding: Pads = 0,
    *,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    p: float = 2,
    dtype: Any = None,
    padding_mode: str = "constant",
    skipna: bool = False,
    nodata: float | None = None,
    min_count: int = 1,
    axes: Sizes | None = None,
    out: Any = None,
    engine: Engine | None = None,
) -> Any:
    """Each window's p-norm, in `dtype` or x's (f64 for bool). p = inf is the largest magnitude."""
    return pool("lp", locals())


def var_pool(
    x: Any,
    kernel: Sizes,
    stride: Sizes | None = None,
    padding: Pads = 0,
    *,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    ddof: int = 0,
    dtype: Any = None,
    padding_mode: str = "constant",
    skipna: bool = False,
    nodata: float | None = None,
    min_count: int = 1,
    axes: Sizes | None = None,
    out: Any = None,
    engine: Engine | None = None,
) -> Any:
    """Each window's variance over its count less `ddof`, in `dtype` or x's (f64 for integers)."""
    return pool("var", locals())


def std_pool(
    x: Any,
    kernel: Sizes,
    stride: Sizes | None = None,
    padding: Pads = 0,
    *,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    ddof: int = 0,
    dtype: Any = None,
    padding_mode: str = "constant",
    skipna: bool = False,
    nodata: float | None = None,
    min_count: int = 1,
    axes: Sizes | None = None,
    out: Any = None,
    engine: Engine | None = None,
) -> Any:
    """Each window's standard deviation: the root of `var_pool`."""
    return pool("std", locals())


def median_pool(
    x: Any,
    kernel: Sizes,
    stride: Sizes | None = None,
    padding: Pads = 0,
    *,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    dtype: Any = None,
    rounding: str = "half_even",
    padding_mode: str = "constant",
    skipna: bool = False,
    nodata: float | None = None,
    min_count: int = 1,
    axes: Sizes | None = None,
    out: Any = None,
    engine: Engine | None = None,
) -> Any:
    """Each window's median. An even count takes the middle two's mean, as `avg_pool` would."""
    return pool("median", locals())


def quantile_pool(
    x: Any,
    kernel: Sizes,
    stride: Sizes | None = None,
    padding: Pads = 0,
    *,
    quantile: float,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    dtype: Any = None,
    rounding: str = "half_even",
    padding_mode: str = "constant",
    skipna: bool = False,
    nodata: float | None = None,
    min_count: int = 1,
    axes: Sizes | None = None,
    out: Any = None,
    engine: Engine | None = None,
) -> Any:
    """Each window's `quantile`, from 0 to 1. Between two values it interpolates, as NumPy does."""
    return pool("median", locals())


def mode_pool(
    x: Any,
    kernel: Sizes,
    stride: Sizes | None = None,
    padding: Pads = 0,
    *,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    dtype: Any = None,
    padding_mode: str = "constant",
    skipna: bool = False,
    nodata: float | None = None,
    min_count: int = 1,
    axes: Sizes | None = None,
    out: Any = None,
    engine: Engine | None = None,
) -> Any:
    """Each window's most frequent value, and the least of several. NaN propagates."""
    return pool("mode", locals())


def adaptive_max_pool(
    x: Any,
    output_size: Sizes,
    *,
    return_indices: bool = False,
    skipna: bool = False,
    nodata: float | None = None,
    min_count: int = 1,
    axes: Sizes | None = None,
    out: Any = None,
    engine: Engine | None = None,
) -> Any:
    """The maximum of each of `output_size` bins. A size of 1 is global pooling."""
    return pool("max", locals())


def adaptive_avg_pool(
    x: Any,
    output_size: Sizes,
    *,
    dtype: Any = None,
    skipna: bool = False,
    nodata: float | None = None,
    min_count: int = 1,
    axes: Sizes | None = None,
    out: Any = None,
    engine: Engine | None = None,
) -> Any:
    """The mean of each of `output_size` bins, in `avg_pool`'s dtype. A size of 1 is global."""
    return pool("avg_exclude_padding", locals())


def max_unpool(
    y: Any,
    indices: Any,
    output_size: Sizes,
    *,
    axes: Sizes | None = None,
    out: Any = None,
    engine: Engine | None = None,
) -> Any:
    """Zeros of `output_size` on the pooled axes, with each value of `y` put back at its index.

    At rank 4 and 5, `output_size` may also be the whole shape.
    """
    arrays.engine_or_default(engine)
    values, positions = arrays.as_array("y", y), arrays.as_array("indices", indices)
    if positions.shape != values.shape or positions.dtype.kind not in "iu":
        raise InvalidArguments(
            f"indices has shape {positions.shape} and dtype {positions.dtype}, "
            f"but must be integers in y's shape {values.shape}"
        )
    sizes, axes = arrays.plain(output_size), arrays.plain(axes)
    whole_shape = axes is None and checks.is_sequence(sizes) and len(sizes) == values.ndim > 3
    if whole_shape and checks.integers("output_size", sizes, len(sizes), 0)[:2] == values.shape[:2]:
        sizes = sizes[2:]
    named = pooled_axes(values.ndim, axes, "output_size", sizes)
    extents = dict(zip(named, checks.integers("output_size", sizes, len(named)), strict=True))
    count = math.prod(extents.values())
    if positions.size and not 0 <= positions.min() <= int(positions.max()) < count:
        worst = positions.min() if positions.min() < 0 else positions.max()
        raise InvalidArguments(f"indices holds {worst}, outside output_size's {count} positions")

    shape = tuple(extents.get(axis, extent) for axis, extent in enumerate(values.shape))
    dtype = parse_dtype(values.dtype)
    result: Array = arrays.empty(shape, dtype) if out is None else arrays.as_output(out)
    arrays.check_output(result, shape, dtype, y=values, indices=positions)
    result[...] = 0
    where: list[Any] = list(np.indices(values.shape, sparse=True))
    pooled = sorted(named)
    coordinates = np.unravel_index(positions.astype(np.intp), [shape[axis] for axis in pooled])
    for axis, coordinate in zip(pooled, coordinates, strict=True):
        where[axis] = coordinate
    result[tuple(where)] = values
    return result if out is None else out
