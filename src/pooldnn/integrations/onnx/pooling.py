"""The pooling operators."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from pooldnn.core import checks
from pooldnn.core.dtypes import Array
from pooldnn.core.errors import InvalidArguments
from pooldnn.functional.pooling import avg_pool, lp_pool, max_pool, max_unpool
from pooldnn.integrations.onnx.base import Operator
from pooldnn.integrations.onnx.fields import (
    pooling_fields,
    spatial_rank,
    unpooled_shape,
)

Outputs = tuple[Array, ...]

_CALLS: dict[str, Callable[..., Any]] = {
    "max": max_pool,
    "lp": lp_pool,
    "avg_include_padding": partial(avg_pool, count_include_pad=True),
    "avg_exclude_padding": partial(avg_pool, count_include_pad=False),
}


class _Pooling(Operator):
    def _run(self, x: Array, **attributes: Any) -> Outputs:
        return (self._pool(x, attributes),)

    def _pool(self, x: Array, attributes: dict[str, Any], **options: Any) -> Any:
        fields = pooling_fields(self.op_type, x.shape, attributes)
        pool = _CALLS[fields.pop("alg")]
        axes = tuple(range(2, x.ndim))
        return pool(x, axes=axes, engine=self.options.engine, **fields, **options)


class _GlobalPooling(_Pooling):
    def _run(self, x: Array, **attributes: Any) -> Outputs:
        rank = spatial_rank(x.shape)
        planes = x if rank <= 3 else x.reshape(*x.shape[:2], math.prod(x.shape[2:]))
        return (self._pool(planes, attributes).reshape(x.shape[:2] + (1,) * rank),)


class MaxPool(_Pooling):
    def _run(self, x: Array, **attributes: Any) -> Outputs:
        if len(self.output) == 1:
            return (self._pool(x, attributes),)
        y, indices = self._pool(x, attributes, return_indices=True)
        plane = x.shape[2:]
        if attributes.get("storage_order"):
            indices = np.ravel_multi_index(np.unravel_index(indices, plane), plane, order="F")
        planes_before = np.arange(math.prod(x.shape[:2])).reshape(x.shape[:2] + (1,) * len(plane))
        return y, indices + planes_before * math.prod(plane)


class AveragePool(_Pooling):
    pass


class LpPool(_Pooling):
    pass


class GlobalMaxPool(_GlobalPooling):
    pass


class GlobalAveragePool(_GlobalPooling):
    pass


class GlobalLpPool(_GlobalPooling):
    pass


class MaxUnpool(Operator):
    def _run(
        self, x: Array, indices: Array, output_shape: Array | None = None, **attributes: Any
    ) -> Outputs:
        if indices.shape != x.shape:
            raise InvalidArguments(f"I has shape {indices.shape}, but X has {x.shape}")
        given = unpooled_shape(x.shape, attributes) if output_shape is None else output_shape
        shape = checks.integers("output_shape", given, x.ndim, 0)
        if x.size == 0:
            return (np.zeros(shape, x.dtype),)
        # ONNX's indices count through the whole tensor, N and C included.
        return (max_unpool(x.ravel(), indices.ravel(), math.prod(shape)).reshape(shape),)
