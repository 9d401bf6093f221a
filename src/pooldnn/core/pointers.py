"""The address of an array's first element, at a fifth of the cost of `array.ctypes.data`."""

from __future__ import annotations

import ctypes as ct
import sys

import numpy as np

from pooldnn.core.dtypes import Array

_OBJECT_HEADER, _word_at = object.__basicsize__, ct.c_size_t.from_address


def _read_from_object(array: Array) -> int:
    """In CPython an id is an address, and NumPy's C interface puts the pointer first."""
    return _word_at(id(array) + _OBJECT_HEADER).value


def _asked_of_numpy(array: Array) -> int:
    return array.ctypes.data


def _can_read_objects() -> bool:
    whole = np.arange(4)
    return sys.implementation.name == "cpython" and all(
        _read_from_object(array) == _asked_of_numpy(array) for array in (whole, whole[::-1])
    )


address_of = _read_from_object if _can_read_objects() else _asked_of_numpy
