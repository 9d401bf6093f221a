"""The pooling operators."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from pooldnn.core import checks
from pooldnn.core.dtypes import Array
from pooldnn.core.errors import InvalidArguments
from pooldnn.functional.pooling import avg_pool, lp_pool, max_pool, max_unpool
from pooldnn.integrations.onnx.base import Operator, spatial_rank, window

Outputs = tuple[Array, ...]


class _Pooling(Operator):
    def _sliding(self, x: Array, attributes: dict[str, Any]) -> dict[str, Any]:
        options = window(x, attributes)
        # ONNX's output sizes for `auto_pad` are the same in both modes.
        ceil_mode = bool(attributes.get("ceil_mode")) and not isinstance(options["padding"], str)
        return options | {
            "kernel": tuple(attributes["kernel_shape"]),
            "ceil_mode": ceil_mode,
            "axes": tuple(range(2, x.ndim)),
            "engine": self.engine,
        }

    def _globally(self, pool: Any, x: Array, **options: Any) -> Outputs:
        rank = spatial_rank(x)
        planes = x if rank <= 3 else x.reshape(*x.shape[:2], math.prod(x.shape[2:]))
        axes = tuple(range(2, planes.ndim))
        y = pool(planes, planes.shape[2:], axes=axes, engine=self.engine, **options)
        return (y.reshape(x.shape[:2] + (1,) * rank),)


class MaxPool(_Pooling):
    def _run(self, x: Array, **attributes: Any) -> Outputs:
        if len(self.output) == 1:
            return (max_pool(x, **self._sliding(x, attributes)),)
        y, indices = max_pool(x, return_indices=True, **self._sliding(x, attributes))
        plane = x.shape[2:]
        if attributes.get("storage_order"):
            indices = np.ravel_multi_index(np.unravel_index(indices, plane), plane, order="F")
        planes_before = np.arange(math.prod(x.shape[:2])).reshape(x.shape[:2] + (1,) * len(plane))
        return y, indices + planes_before * math.prod(plane)


class AveragePool(_Pooling):
    def _run(self, x: Array, count_include_pad: int = 0, **attributes: Any) -> Outputs:
        options = self._sliding(x, attributes)
        # ONNX's conformance tests count what `ceil_mode` overhangs in a dilated window. They
        # leave dense windows open, and those follow ONNX Runtime and PyTorch, which do not.
        if count_include_pad and options["ceil_mode"] and max(options["dilation"]) > 1:
            options["divisor_override"] = math.prod(options["kernel"])
        return (avg_pool(x, count_include_pad=bool(count_include_pad), **options),)


class LpPool(_Pooling):
    def _run(self, x: Array, p: float = 2, **attributes: Any) -> Outputs:
        return (lp_pool(x, p=p, **self._sliding(x, attributes)),)


class GlobalMaxPool(_Pooling):
    def _run(self, x: Array) -> Outputs:
        return self._globally(max_pool, x)


class GlobalAveragePool(_Pooling):
    def _run(self, x: Array) -> Outputs:
        return self._globally(avg_pool, x)


class GlobalLpPool(_Pooling):
    def _run(self, x: Array, p: float = 2) -> Outputs:
        return self._globally(lp_pool, x, p=p)


class MaxUnpool(Operator):
    def _run(
        self, x: Array, indices: Array, output_shape: Array | None = None, **attributes: Any
    ) -> Outputs:
        if indices.shape != x.shape:
            raise InvalidArguments(f"I has shape {indices.shape}, but X has {x.shape}")
        given = _unpooled_shape(x, attributes) if output_shape is None else output_shape
        shape = checks.integers("output_shape", given, x.ndim, 0)
        if x.size == 0:
            return (np.zeros(shape, x.dtype),)
        # ONNX's indices count through the whole tensor, N and C included.
        return (max_unpool(x.ravel(), indices.ravel(), math.prod(shape)).reshape(shape),)


def _unpooled_shape(x: Array, attributes: dict[str, Any]) -> tuple[int, ...]:
    options, rank = window(x, attributes), spatial_rank(x)
    kernel = checks.integers("kernel_shape", attributes["kernel_shape"], rank)
    stride = checks.integers("strides", options["stride"], rank)
    axes = zip(x.shape[2:], kernel, stride, options["padding"], strict=True)
    return (
        *x.shape[:2],
        *((size - 1) * step + taps - sum(pads) for size, taps, step, pads in axes),
    )
