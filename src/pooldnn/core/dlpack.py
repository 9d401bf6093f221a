"""CPU tensors of other libraries as ndarrays, with no copy."""

from __future__ import annotations

import ctypes as ct
import re
import sys
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from pooldnn.core.dtypes import Array, DType
from pooldnn.core.errors import invalid

_UNSIGNED_CODE, _BFLOAT_CODE = 1, 4
_TYPE_CODE_OFFSET = 20  # in DLTensor: after the data pointer, the device and the rank
_VERSIONED_HEADER = 32  # in DLManagedTensorVersioned: version, context, deleter and flags
_FLAGS_OFFSET, _READ_ONLY, _IS_COPIED = 24, 1, 2
_NO_EXPORT = re.compile(r"torch\.(qu?int.*|bits.*|u?int[1-7])")
_NO_MEMORY = "it has no memory of its own that holds its elements"

_capsule_name = ct.PYFUNCTYPE(ct.c_char_p, ct.py_object)(("PyCapsule_GetName", ct.pythonapi))
_capsule_pointer = ct.PYFUNCTYPE(ct.c_void_p, ct.py_object, ct.c_char_p)(
    ("PyCapsule_GetPointer", ct.pythonapi)
)


def is_torch_tensor(value: object) -> bool:
    """Whether it is one. This imports no PyTorch: whoever has a tensor has done that."""
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


class TorchPlace:
    """Where a PyTorch tensor lies. An export holds the tensor, which can still change storage."""

    def __init__(self, tensor: Any) -> None:
        self._tensor, self._storage = tensor, tensor.untyped_storage()
        self._first = self._now()

    def _now(self) -> tuple[int, int, int]:
        return self._tensor.data_ptr(), self._storage.data_ptr(), self._storage.nbytes()

    def has_moved(self) -> bool:
        return self._now() != self._first

    def holds(self, array: Array) -> bool:
        (_, start, nbytes), (low, high) = self._first, byte_bounds(array)
        return start <= low and high <= start + nbytes


class Export:
    """The base of an imported array. It stands between NumPy and the producer.

    NumPy cannot import bfloat16, and takes every export without a version for read-only.
    """

    def __init__(self, tensor: Any) -> None:
        self._tensor, self._flags, self._is_bfloat = tensor, 0, False
        self.place: TorchPlace | None = None

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self._tensor.__dlpack__(**options)
        name = _capsule_name(capsule)
        address = _capsule_pointer(capsule, name)
        if name == b"dltensor_versioned":
            self._flags = ct.c_uint64.from_address(address + _FLAGS_OFFSET).value
            address += _VERSIONED_HEADER
        elif name != b"dltensor":
            raise BufferError(f"its capsule is named {name!r}")
        code = ct.c_uint8.from_address(address + _TYPE_CODE_OFFSET)
        if code.value == _BFLOAT_CODE:
            code.value, self._is_bfloat = _UNSIGNED_CODE, True
        return capsule

    def array(self, may_copy: bool) -> Array:
        self._imported = imported = np.from_dlpack(self)
        if self._flags & _IS_COPIED and not may_copy:
            raise BufferError("it exports a copy")
        if imported.size and imported.flags.owndata:  # NumPy's answer to a null pointer
            raise BufferError(_NO_MEMORY)
        if imported.size and is_torch_tensor(self._tensor):
            self.place = TorchPlace(self._tensor)
            if not self.place.holds(imported):
                raise BufferError(_NO_MEMORY)
        interface = imported.__array_interface__
        data = interface["data"][0], bool(self._flags & _READ_ONLY)
        self.__array_interface__ = interface | {"data": data, "strides": imported.strides}
        array = np.asarray(self)
        return array.view(DType.bf16.numpy) if self._is_bfloat else array


def _as_stored(tensor: Any, may_copy: bool) -> Any:
    """A PyTorch tensor whose memory says all. Its export would drop these two in silence."""
    if sys.modules["torch"].autograd.forward_ad.unpack_dual(tensor).tangent is not None:
        raise BufferError("it carries a forward-mode tangent; use tensor.detach()")
    # On Windows, PyTorch corrupts the heap as it refuses these exports.
    if tensor.is_meta:
        raise BufferError("it is on the meta device")
    if _NO_EXPORT.fullmatch(str(tensor.dtype)):
        raise BufferError(f"DLPack has no {tensor.dtype}")
    if not tensor.is_neg():
        return tensor
    if not may_copy:
        raise BufferError("it is lazily negated; use tensor.resolve_neg()")
    return tensor.resolve_neg()


def from_dlpack(field: str, tensor: object, *, may_copy: bool = False) -> Array:
    if not hasattr(tensor, "__dlpack__"):
        raise invalid(field, tensor, "must be a Memory, an ndarray or a CPU DLPack tensor")
    try:
        stored = _as_stored(tensor, may_copy) if is_torch_tensor(tensor) else tensor
        return Export(stored).array(may_copy)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise invalid(field, type(tensor), f"cannot be shared through DLPack: {error}") from None
