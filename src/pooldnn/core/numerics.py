"""Rounding and casting in NumPy, as `codegen.conversions` does them in kernels."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from pooldnn.core.dtypes import Array, DType


def round_float(x: Array, rounding: str) -> Array:
    below: Array = np.floor(x)
    if rounding == "floor":
        return below
    if rounding == "half_even":
        return np.asarray(np.rint(x))
    tie_goes_up = (x > 0) | (rounding == "half_up")
    half = below + x.dtype.type(0.5)
    return np.where((x > half) | ((x == half) & (x != below) & tie_goes_up), below + 1, below)


def divide_exactly(total: Array, divisor: Any, rounding: str) -> Array:
    """The rounded quotient of integers, which may be Python's own in an object array."""
    total, divisor = total * np.sign(divisor), abs(divisor)
    below, twice_rest = total // divisor, 2 * (total % divisor)
    if rounding == "floor":
        return np.asarray(below)
    tie_goes_up = {"half_even": below % 2 == 1, "half_away": total > 0, "half_up": True}[rounding]
    return np.asarray(below + ((twice_rest > divisor) | ((twice_rest == divisor) & tie_goes_up)))


def _round_to_odd(x: Array) -> Array:
    """f64 to f32 in a way that a second rounding, to 16 bits, cannot tell from a direct one."""
    near = x.astype(np.float32)
    toward_zero = near.view(np.int32) - (np.abs(near) > np.abs(x))
    return np.asarray(toward_zero | (near != x)).view(np.float32)


@np.errstate(all="ignore")
def cast(x: Array, dtype: DType, rounding: str = "half_even") -> Array:
    """Convert with one rounding. Integers saturate, and NaN becomes 0."""
    if x.dtype == dtype.numpy:
        return x
    if dtype.is_float:
        if dtype.size == 2 and x.dtype != np.float32:
            x = _round_to_odd(x.astype(np.float64))
        return x.astype(dtype.numpy)
    low, high = dtype.bounds
    if x.dtype.kind in "iubO":
        whole = x.view(np.uint8) if x.dtype == bool else x
        return np.asarray(np.clip(whole, low, high)).astype(dtype.numpy)
    x = round_float(np.nan_to_num(x.astype(np.float64)), rounding)
    inside = np.where(x >= high, 0, np.maximum(x, low)).astype(dtype.numpy)
    return np.where(x >= high, dtype.numpy.type(high), inside)


@np.errstate(all="ignore")
def narrowest_float(x: Array) -> DType:
    """bf16 or f16 if that gives back every bit of these f32 numbers, and else f32."""
    pieces: Any = partial(
        np.nditer, x, ["external_loop", "buffered", "zerosize_ok"], buffersize=1 << 16
    )
    for dtype in DType.bf16, DType.f16:
        pairs = ((piece, piece.astype(dtype.numpy).astype(np.float32)) for piece in pieces())
        if all(np.array_equal(a.view(np.uint32), b.view(np.uint32)) for a, b in pairs):
            return dtype
    return DType.f32
