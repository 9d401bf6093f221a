"""Pooling a masked array: a number that it does not hold stands in for its gaps."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from pooldnn.core import checks
from pooldnn.core.dtypes import Array, DType
from pooldnn.functional.axes import Keywords
from pooldnn.functional.pooling_plan import PoolingPlan, plan_for
from pooldnn.pooling.desc import gaps_of
from pooldnn.pooling.gaps import is_nan
from pooldnn.runtime.engine import Engine

_WINDOW = ("kernel", "stride", "padding", "padding_mode", "dilation", "ceil_mode", "output_size")
# Checks and plans a call as one with gaps, whose result need not say where they are.
WITH_A_MASK = {"skipna": True, "fill_value": 0}


def pool_masked(x: Array, mask: Array, options: Keywords, engine: Engine) -> tuple[Any, Any]:
    """The result, masked where a window has too few values, and any indices."""

    def plan_of(array: Array, options: Keywords) -> PoolingPlan:
        return plan_for(options, engine, array.shape, array.strides, array.dtype, None)

    asked = plan_of(x, options | WITH_A_MASK)
    skipna = checks.flag("skipna", options["skipna"]) or is_nan(options["nodata"])
    is_value = replace(gaps_of(asked.plane), skips_nan=skipna).values_in(x) & ~mask
    filled, nodata = _with_stand_in(x, is_value)
    dtype = DType.u8 if asked.dtype == DType.boolean else asked.dtype
    own = {"skipna": False, "nodata": nodata, "fill_value": 0, "dtype": dtype}
    plan = plan_of(filled, options | own)
    values = plan.new_result()
    indices = plan.run(filled, values)

    window = {name: options[name] for name in (*_WINDOW, "axes") if name in options}
    fewest = gaps_of(plan.plane).fewest
    counter = DType.u8 if fewest <= DType.u8.bounds[1] else DType.s64  # it saturates
    counting = plan_of(is_value, window | {"alg": "sum", "dtype": counter})
    counts = counting.new_result()
    counting.run(is_value, counts)
    return np.ma.MaskedArray(values.view(asked.dtype.numpy), counts < fewest), indices


def _with_stand_in(x: Array, is_value: Array) -> tuple[Array, float]:
    """A copy whose gaps hold a number that none of its values is, and that number."""
    if x.dtype == bool:
        x = (x != 0).view(np.uint8)
    elif x.itemsize < 4 and x.dtype.kind not in "iu":
        x = x.astype(np.float32)
    stand_in = x.dtype.type((np.finfo if x.dtype.kind == "f" else np.iinfo)(x.dtype).max)
    if ((x == stand_in) & is_value).any():
        if x.itemsize < 4:  # it may hold every number of its type
            return _with_stand_in(x.astype(f"i{2 * x.itemsize}"), is_value)
        bits = np.dtype(f"u{x.itemsize}")
        greatest = stand_in.view(bits) - np.arange(x.size + 1, dtype=bits)
        stand_in = np.setdiff1d(greatest.view(x.dtype), x[is_value])[-1]
    return np.where(is_value, x, stand_in), stand_in.item()
