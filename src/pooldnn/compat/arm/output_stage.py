"""Arm's output stages as our attributes."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pooldnn import post_op
from pooldnn.compat.arm.types import Nothing, Requantize32
from pooldnn.core import checks
from pooldnn.core.attributes import (
    Attributes,
    FixedPoint,
    FixedPointAttributes,
    Quantization,
    output_stage,
)
from pooldnn.core.dtypes import Array, DType
from pooldnn.core.errors import invalid
from pooldnn.core.numerics import cast, divide_exactly

_MAX_SHIFT = 31


class Translation(NamedTuple):
    """An output stage as attributes, and as a table where those cannot say it."""

    attr: Attributes
    table: Array | None = None  # by the byte of a plain max, the byte that replaces it


def translate(stage: object, is_max: bool, src: DType, dst: DType) -> Translation:
    if stage is None or isinstance(stage, Nothing):
        is_plain = is_max or src.is_float or dst.is_float
        return Translation(Attributes() if is_plain else Attributes(rounding="half_up"))
    stage = checks.instance("output_stage", stage, Requantize32)
    if src.is_float or dst.is_float:
        raise invalid("output_stage", stage, f"is for s8 and u8, not for {src} to {dst}")
    src_zero = checks.integer("input_offset", stage.input_offset, *src.bounds)
    dst_zero = checks.integer("output_offset", stage.output_offset, *dst.bounds)
    left, right = (
        checks.integer(name, getattr(stage, name), -_MAX_SHIFT, _MAX_SHIFT)
        for name in ("per_layer_left_shift", "per_layer_right_shift")
    )
    shared = {
        "src_quant": Quantization(1, src_zero),
        "dst_quant": Quantization(1, dst_zero),
        "rounding": "half_up",
    }
    if not is_max:
        # One rounding at the end keeps within 1 of Arm's two, whatever the shifts.
        ratio = stage.per_layer_mul * 2.0 ** (left - right - 31)
        return Translation(Attributes(post_ops=[post_op.linear(ratio, 0)], **shared))
    if left >= 0 >= right:
        fixed = FixedPoint(left_shift=left, multiplier=stage.per_layer_mul, right_shift=-right)
        return Translation(FixedPointAttributes(fixed_point=fixed, **shared))
    # Shifts in the other directions round where our stage does not, but a max has only 256 values.
    x = np.arange(256, dtype=np.uint8).view(src.numpy).astype(np.int64) - src_zero
    attr = FixedPointAttributes(fixed_point=FixedPoint(multiplier=stage.per_layer_mul))
    multiply = output_stage(attr, DType.s32, DType.f32, (1.0, 0))
    x = multiply.apply(_shift(x, left)).astype(np.int64)
    return Translation(Attributes(), cast(_shift(x, right) + dst_zero, dst).view(np.uint8))


def _shift(x: Array, bits: int) -> Array:
    return x << bits if bits >= 0 else divide_exactly(x, 1 << -bits, "half_up")
