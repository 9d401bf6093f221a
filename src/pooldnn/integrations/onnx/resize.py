"""Resize's sizes and nearest neighbours, worked out in f32 as ONNX Runtime does.

The evaluator works in f64, where 5 pixels times the f32 scale 1.4 make 6, not 7.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from onnx.reference.ops import op_resize

from pooldnn.core.dtypes import Array
from pooldnn.core.errors import invalid

_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda position: np.ceil(position - 0.5),
    "round_prefer_ceil": lambda position: np.floor(position + 0.5),
}
_TRANSFORMATIONS = "asymmetric", "half_pixel", "pytorch_half_pixel", "align_corners"


def scaled_size(size: int, scale: float) -> int:
    return int(np.float32(size) * np.float32(scale))


def source_positions(size: int, out: int, scale: float, transformation: str) -> Array:
    """Where in the input each of `out` outputs lies."""
    outputs = np.arange(out, dtype=np.float32)
    if transformation == "align_corners":
        return outputs * (size - 1) / max(out - 1, 1)
    if transformation == "asymmetric" or (transformation == "pytorch_half_pixel" and out == 1):
        return outputs / np.float32(scale)
    return (outputs + 0.5) / np.float32(scale) - 0.5


def nearest_indices(positions: Array, size: int, rounding: str) -> Array:
    if rounding not in _ROUNDINGS:
        raise invalid("nearest_mode", rounding, f"must be one of {', '.join(_ROUNDINGS)}")
    return _ROUNDINGS[rounding](positions.astype(np.float64)).astype(np.intp).clip(0, size - 1)


class Resize(op_resize.Resize):
    def _run(self, x: Array, *inputs: Any, **attributes: Any) -> Any:  # type: ignore[override]
        padded = (*inputs, None, None, None)[:3]
        roi, scales, sizes = (each if each is not None and each.size else None for each in padded)
        axes = attributes["axes"] or range(x.ndim)
        given = scales if sizes is None else sizes
        if given is None or given.shape != (len(axes),):
            raise invalid("scales or sizes", given, f"needs one value for each of {len(axes)} axes")
        ins = np.take(x.shape, axes)
        if sizes is None:
            outs = np.array(list(map(scaled_size, ins, given)))
            # The least change that gives the evaluator the same sizes.
            scales = np.maximum(given, np.nextafter(outs / np.maximum(ins, 1), np.inf))
            scales = np.where((given * ins).astype(int) == outs, given, scales)
        else:
            outs, scales = sizes, None
        transformation = attributes["coordinate_transformation_mode"]
        is_plain = attributes["keep_aspect_ratio_policy"] == "stretch" and x.size
        if (
            attributes["mode"] != "nearest"
            or transformation not in _TRANSFORMATIONS
            or not is_plain
        ):
            return super()._run(x, roi, scales, sizes, **attributes)  # type: ignore[no-untyped-call]
        steps = given if sizes is None else outs / ins
        for axis, size, out, scale in zip(axes, ins.tolist(), outs.tolist(), steps, strict=True):
            if scale != 1:
                positions = source_positions(size, out, scale, transformation)
                x = x.take(nearest_indices(positions, size, attributes["nearest_mode"]), axis)
        return (x,)
