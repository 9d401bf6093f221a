"""The table of element types."""

from __future__ import annotations

from enum import StrEnum
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from pooldnn.core.errors import invalid

Array = NDArray[Any]


class DType(StrEnum):
    """An element type, named by kind and bits: `s8` is one signed byte."""

    numpy: np.dtype[Any]

    def __new__(cls, name: str, scalar: type) -> DType:
        member = str.__new__(cls, name)
        member._value_ = name
        member.numpy = np.dtype(scalar)
        return member

    f64 = "f64", np.float64
    f32 = "f32", np.float32
    f16 = "f16", np.float16
    bf16 = "bf16", ml_dtypes.bfloat16
    s64 = "s64", np.int64
    s32 = "s32", np.int32
    s16 = "s16", np.int16
    s8 = "s8", np.int8
    u64 = "u64", np.uint64
    u32 = "u32", np.uint32
    u16 = "u16", np.uint16
    u8 = "u8", np.uint8
    boolean = "bool", np.bool_

    def __repr__(self) -> str:
        return repr(self.value)

    @property
    def size(self) -> int:
        return self.numpy.itemsize

    @property
    def is_float(self) -> bool:
        return self.numpy.kind not in "iub"

    @property
    def bounds(self) -> tuple[int, int]:
        """The least and greatest value of an integer type."""
        if self is DType.boolean:
            return 0, 1
        info = np.iinfo(self.numpy)
        return int(info.min), int(info.max)


# NumPy's short codes are left out: its "u8" and "f16" count bytes.
_BY_NAME = {name: dtype for dtype in DType for name in (dtype.value, dtype.numpy.name)}


def parse_dtype(value: object, field: str = "dtype") -> DType:
    """From our name, a NumPy dtype or scalar type, or NumPy's long name."""
    name = value
    if isinstance(value, type):
        name = value.__name__
    elif isinstance(value, np.dtype) and value.isnative:
        name = value.name
    if not isinstance(name, str) or name not in _BY_NAME:
        raise invalid(field, value, f"must be one of {', '.join(DType)}, or its NumPy dtype")
    return _BY_NAME[name]
