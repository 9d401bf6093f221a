"""Resize on the evaluator."""

from __future__ import annotations

from typing import Any

import numpy as np
from onnx.numpy_helper import saturate_cast
from onnx.reference.op_run import OpRun

from pooldnn.core.dtypes import Array
from pooldnn.integrations.onnx.resize import resized_axes


class Resize(OpRun):
    def _run(
        self, x: Array, roi: Any = None, scales: Any = None, sizes: Any = None, **attributes: Any
    ) -> tuple[Array]:
        y, outside = x, np.zeros((), bool)
        for axis in resized_axes(x.shape, roi, scales, sizes, attributes):
            if axis.is_kept:
                continue
            pixels, weights, is_outside = axis.taps(attributes)
            along = (axis.out,) + (1,) * (x.ndim - 1 - axis.index)
            outside, taps = outside | is_outside.reshape(along), zip(pixels, weights, strict=True)
            terms = (y.take(at, axis.index) * w.reshape(along) for at, w in taps)
            y = y.take(pixels[0], axis.index) if len(pixels) == 1 else np.asarray(sum(terms))
        if outside.any():
            y = np.where(outside, attributes["extrapolation_value"], y)
        return (y if y.dtype == x.dtype else saturate_cast(y, x.dtype),)
