"""What the one-line calls share: reading array-likes, checking `out`, and remembering plans."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any, TypeVar

import numpy as np

from pooldnn.core import checks
from pooldnn.core.dlpack import from_dlpack
from pooldnn.core.dtypes import Array, DType
from pooldnn.core.errors import InvalidArguments, invalid
from pooldnn.core.memory import aligned_bytes, require_writable
from pooldnn.core.memory import as_array as as_array
from pooldnn.runtime.engine import Engine

Plan = TypeVar("Plan")

_PLANS_KEPT = 256
_SMALL_BYTES = 1 << 14  # below this, aligning an output costs more than it saves

default_engine = cache(Engine)


def engine_or_default(engine: Engine | None) -> Engine:
    return default_engine() if engine is None else checks.instance("engine", engine, Engine)


def empty(shape: tuple[int, ...], dtype: DType) -> Array:
    nbytes = math.prod(shape) * dtype.size
    if 0 < nbytes < _SMALL_BYTES:
        return np.empty(shape, dtype.numpy)
    try:
        return aligned_bytes(nbytes, zeroed=False).view(dtype.numpy).reshape(shape)
    except ValueError:
        raise invalid("shape", shape, "is too large for an array") from None


def as_output(out: Any) -> Array:
    if isinstance(out, np.ma.MaskedArray):
        raise InvalidArguments("out is a masked array")
    return np.asarray(out) if isinstance(out, np.ndarray) else from_dlpack("out", out)


def check_output(out: Array, shape: tuple[int, ...], dtype: DType, **inputs: Array) -> None:
    if out.shape != shape or out.dtype != dtype.numpy:
        raise InvalidArguments(
            f"out has shape {out.shape} and dtype {out.dtype}, "
            f"but the result has {shape} and {dtype.numpy}"
        )
    if any(stride % out.itemsize for stride in out.strides):
        raise invalid("out.strides", out.strides, "must be whole elements")
    require_writable("out", out, inputs)


def _frozen(value: Any, depth: int = 2) -> Any:
    if isinstance(value, np.ndarray) and value.size <= 16:
        value = value.tolist()
    if depth and isinstance(value, list | tuple):
        return tuple(_frozen(item, depth - 1) for item in value)
    return value


def remembered(make_plan: Callable[..., Plan]) -> Callable[..., Plan]:
    """Cache plans by their positional arguments, lists among them."""
    cached = lru_cache(_PLANS_KEPT, typed=True)(make_plan)

    def plan(*arguments: Any) -> Plan:
        try:
            return cached(*arguments)
        except TypeError:
            frozen = tuple(map(_frozen, arguments))
        try:
            hash(frozen)
        except TypeError:
            return make_plan(*arguments)  # which says what is wrong with them
        return cached(*frozen)

    return plan
