"""Arrays in place of pointers."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from pooldnn.core.dtypes import Array, DType
from pooldnn.core.errors import InvalidArguments, invalid
from pooldnn.core.memory import Memory, shared_array


def typed(field: str, buffer: Any) -> Array | None:
    """A view of an array, a CPU tensor or a buffer of numbers. None for raw bytes."""
    if isinstance(buffer, Memory):
        return buffer.array
    if hasattr(buffer, "__dlpack__"):
        return shared_array(field, buffer)
    try:
        view = memoryview(buffer)
        return None if view.format.lstrip("<") in ("B", "c") else np.asarray(view)
    except (TypeError, ValueError):
        raise invalid(field, buffer, "must be an array, a CPU tensor or a buffer") from None


def raw_bytes(field: str, buffer: Any) -> Array:
    """A flat byte view, whatever the element type."""
    array = typed(field, buffer)
    array = np.asarray(memoryview(buffer)) if array is None else array
    if not array.flags.c_contiguous or array.dtype.hasobject:
        raise InvalidArguments(f"{field} must be a contiguous buffer of numbers")
    return array.reshape(-1).view(np.uint8)


def elements(field: str, buffer: Any, dtype: DType, count: int) -> Array:
    """A flat view of the first `count` elements of a contiguous array, or of raw bytes."""
    # C has no bf16, so ported code holds it in 16-bit words.
    accepted = (dtype.numpy, np.uint16) if dtype == DType.bf16 else (dtype.numpy,)
    if (array := typed(field, buffer)) is not None and array.dtype not in accepted:
        raise InvalidArguments(f"{field} has dtype {array.dtype}, but needs {dtype.numpy}")
    raw = raw_bytes(field, buffer)
    if raw.size < count * dtype.size:
        raise InvalidArguments(
            f"{field} is too short: it has {raw.size // dtype.size} elements of {dtype}, "
            f"but its layout spans {count}"
        )
    return raw[: count * dtype.size].view(dtype.numpy)


def shaped(field: str, buffer: Any, dtype: DType, shape: tuple[int, ...]) -> Array:
    """A view in `shape` of an array that has it already, or of flat data that is long enough."""
    array = typed(field, buffer)
    if array is not None and array.ndim != 1 and array.shape != shape:
        raise InvalidArguments(f"{field} has shape {array.shape}, but needs {shape}, or that flat")
    return elements(field, buffer, dtype, math.prod(shape)).reshape(shape)
