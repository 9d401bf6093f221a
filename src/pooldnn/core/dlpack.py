"""CPU tensors of other libraries as ndarrays, with no copy."""

from __future__ import annotations

import ctypes as ct
from typing import Any

import numpy as np

from pooldnn.core.dtypes import Array, DType
from pooldnn.core.errors import invalid

_UNSIGNED_CODE, _BFLOAT_CODE = 1, 4
_TYPE_CODE_OFFSET = 20  # in DLTensor: after the data pointer, the device and the rank
_VERSIONED_HEADER = 32  # in DLManagedTensorVersioned: version, context, deleter and flags

_capsule_name = ct.PYFUNCTYPE(ct.c_char_p, ct.py_object)(("PyCapsule_GetName", ct.pythonapi))
_capsule_pointer = ct.PYFUNCTYPE(ct.c_void_p, ct.py_object, ct.c_char_p)(
    ("PyCapsule_GetPointer", ct.pythonapi)
)


class _BfloatAsUnsigned:
    """Relabels a bfloat16 export as uint16, since NumPy cannot import the former."""

    def __init__(self, tensor: Any) -> None:
        self.tensor, self.relabelled = tensor, False

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self.tensor.__dlpack__(**options)
        name = _capsule_name(capsule)
        header = _VERSIONED_HEADER if name.endswith(b"versioned") else 0
        code = ct.c_uint8.from_address(_capsule_pointer(capsule, name) + header + _TYPE_CODE_OFFSET)
        if code.value == _BFLOAT_CODE:
            code.value, self.relabelled = _UNSIGNED_CODE, True
        return capsule


def from_dlpack(field: str, tensor: object) -> Array:
    if not hasattr(tensor, "__dlpack__"):
        raise invalid(field, tensor, "must be a Memory, an ndarray or a CPU DLPack tensor")
    export: Any = _BfloatAsUnsigned(tensor)
    try:
        array = np.from_dlpack(export)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise invalid(field, type(tensor), f"cannot be shared through DLPack: {error}") from None
    return array.view(DType.bf16.numpy) if export.relabelled else array
