"""Arrays in place of pointers."""

from __future__ import annotations

from typing import Any

import numpy as np

from pooldnn.core.dtypes import Array, DType
from pooldnn.core.errors import InvalidArguments
from pooldnn.core.memory import bytes_of


def elements(field: str, buffer: Any, dtype: DType, count: int) -> Array:
    """A flat view of the first `count` elements of a contiguous array, or of raw bytes."""
    # C has no bf16, so ported code holds it in 16-bit words.
    accepted = (dtype.numpy, np.uint16) if dtype == DType.bf16 else (dtype.numpy,)
    if isinstance(buffer, np.ndarray) and buffer.dtype not in accepted:
        raise InvalidArguments(f"{field} has dtype {buffer.dtype}, but needs {dtype.numpy}")
    raw = bytes_of(field, buffer)
    if raw.size < count * dtype.size:
        raise InvalidArguments(
            f"{field} is too short: it has {raw.size // dtype.size} elements of {dtype}, "
            f"but its layout spans {count}"
        )
    return raw[: count * dtype.size].view(dtype.numpy)
