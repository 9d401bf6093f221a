"""The table of element types."""

from __future__ import annotations

from collections.abc import Callable
from enum import StrEnum
from functools import lru_cache
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pooldnn.core.errors import invalid
from pooldnn.core.lazy import cached_property, lock

Array = NDArray[Any]
# A shape, strides and a dtype. It is a plain tuple because every one-line call builds some.
ArrayForm = tuple[tuple[int, ...], tuple[int, ...], np.dtype[Any]]
layout_of: Callable[[Array], ArrayForm] = attrgetter("shape", "strides", "dtype")


class DType(StrEnum):
    """An element type, named by kind and bits: `s8` is one signed byte."""

    long_name: str
    size: int

    def __new__(cls, name: str, long_name: str, size: int) -> DType:
        member = str.__new__(cls, name)
        member._value_, member.long_name, member.size = name, long_name, size
        return member

    f64 = "f64", "float64", 8
    f32 = "f32", "float32", 4
    f16 = "f16", "float16", 2
    bf16 = "bf16", "bfloat16", 2
    s64 = "s64", "int64", 8
    s32 = "s32", "int32", 4
    s16 = "s16", "int16", 2
    s8 = "s8", "int8", 1
    u64 = "u64", "uint64", 8
    u32 = "u32", "uint32", 4
    u16 = "u16", "uint16", 2
    u8 = "u8", "uint8", 1
    boolean = "bool", "bool", 1

    def __repr__(self) -> str:
        return repr(self.value)

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        if self is DType.bf16:
            with lock:
                import ml_dtypes  # noqa: F401 - it teaches NumPy the name, and is slow to import
        return np.dtype(self.long_name)

    @cached_property
    def is_float(self) -> bool:
        return "float" in self.long_name

    @property
    def bounds(self) -> tuple[int, int]:
        """The least and greatest value of an integer type."""
        if self is DType.boolean:
            return 0, 1
        info = np.iinfo(self.numpy)
        return int(info.min), int(info.max)


# NumPy's short codes are left out: its "u8" and "f16" count bytes.
_BY_NAME = {name: dtype for dtype in DType for name in (dtype.value, dtype.long_name)}


@lru_cache(64)  # `memoized` would take as long as what this saves
def _name_of(dtype: np.dtype[Any]) -> str:
    """NumPy works it out anew each time."""
    return dtype.name


def parse_dtype(value: object, field: str = "dtype") -> DType:
    """The dtype of our name, a NumPy dtype or scalar type, or NumPy's long name."""
    name = value
    if isinstance(value, type) and (value in np.ScalarType or value.__name__ in _BY_NAME):
        name = np.dtype(value).name
    elif isinstance(value, np.dtype) and value.isnative:
        name = _name_of(value)
    if not isinstance(name, str) or name not in _BY_NAME:
        raise invalid(field, value, f"must be one of {', '.join(DType)}, or its NumPy dtype")
    return _BY_NAME[name]
