"""The address of an array's first element.

`array.ctypes.data` takes five times as long, which would add half to the call of a tiny network.
"""

from __future__ import annotations

import ctypes as ct

from pooldnn.core.dtypes import Array

OBJECT_HEADER, _word_at = object.__basicsize__, ct.c_size_t.from_address


def address_of(array: Array) -> int:
    """The pointer that begins NumPy's C struct. In CPython an id is an address."""
    return _word_at(id(array) + OBJECT_HEADER).value
