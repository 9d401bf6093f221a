"""Tensors: allocating them, recognising the caller's, and converting between layouts."""

from __future__ import annotations

from array import ArrayType
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from pooldnn.core.dlpack import from_dlpack
from pooldnn.core.dtypes import Array, parse_dtype
from pooldnn.core.errors import InvalidArguments, OutOfMemory, invalid, own_memory_errors
from pooldnn.core.layouts import c_is_last_axis, require_layout, shape_strides
from pooldnn.core.pointers import address_of

if TYPE_CHECKING:
    from pooldnn.core.memory_desc import MemoryDesc

ALIGNMENT = 64
_MOST_AXES = 64  # NumPy's limit
_COLLIDING_BYTES, _WAYS, _MOST_ROWS, _FEW_ELEMENTS = 1024, 8, 128, 1 << 15
_NUMBERS = bool, int, float, complex, np.generic
_FLAT_SEQUENCES = str, bytes, bytearray, memoryview, range, ArrayType


def aligned_bytes(nbytes: int, *, zeroed: bool = True) -> Array:
    """Bytes that start on a cache line."""
    try:
        raw = (np.zeros if zeroed else np.empty)(nbytes + ALIGNMENT, np.uint8)
    except (MemoryError, ValueError, OverflowError):
        raise OutOfMemory(f"cannot allocate {nbytes} bytes") from None
    start = -address_of(raw) % ALIGNMENT
    return raw[start : start + nbytes]


def copy_transposing(src: Array, dst: Array) -> None:
    """`dst[...] = src`. Where the rows that it reads at once share cache sets, it takes fewer."""
    src, dst = src.squeeze(), dst.squeeze()
    if src.size < _FEW_ELEMENTS or src.strides[-1] % _COLLIDING_BYTES or src.shape[-1] > _MOST_ROWS:
        dst[...] = src
        return
    for first in range(0, src.shape[-1], _WAYS):
        dst[..., first : first + _WAYS] = src[..., first : first + _WAYS]


def bytes_of(field: str, buffer: Any) -> Array:
    """A flat byte view of a contiguous array or of anything with the buffer protocol."""
    if isinstance(buffer, Memory):
        buffer = buffer.array
    _require_unmasked(field, buffer)
    try:
        if isinstance(buffer, np.ndarray) and buffer.flags.c_contiguous:
            return np.asarray(buffer).reshape(-1).view(np.uint8)
        return np.frombuffer(buffer, np.uint8)
    except (TypeError, ValueError, BufferError):
        raise invalid(field, buffer, "must be a contiguous buffer") from None


def _masked(field: str) -> InvalidArguments:
    return InvalidArguments(f"{field} is a masked array; fill its masked values first")


def is_masked(x: object) -> bool:
    """A plain ndarray does not get as far as np.ma, which takes a while to import."""
    return isinstance(x, np.ndarray) and type(x) is not np.ndarray and np.ma.isMaskedArray(x)


def _require_unmasked(field: str, x: object) -> None:
    if is_masked(x):
        raise _masked(field)


def shared_array(field: str, tensor: object) -> Array:
    """An ndarray or a DLPack tensor as a plain ndarray over the same memory."""
    _require_unmasked(field, tensor)
    return np.asarray(tensor) if isinstance(tensor, np.ndarray) else from_dlpack(field, tensor)


def _unwrapped(field: str, x: Any, depth: int = 0) -> Any:
    """`x` as something of which `np.asarray` drops nothing."""
    if isinstance(x, Memory):
        return logical(x.array, x.desc)
    if hasattr(x, "__dlpack__") and not isinstance(x, np.ndarray):
        return from_dlpack(field, x, may_copy=True)
    if hasattr(x, "__array__"):
        _require_unmasked(field, x)
        _require_unmasked(field, getattr(x, "_meta", None))  # Dask's `__array__` drops the mask
        array = np.asanyarray(x)
        # netCDF4 wraps all that it reads, so only a mask that hides something counts here.
        for mask in getattr(x, "mask", None), getattr(array, "mask", None):
            if isinstance(mask, np.ndarray | np.bool_) and mask.dtype == bool and mask.any():
                raise _masked(field)
        return array
    if not isinstance(x, Sequence) or isinstance(x, _FLAT_SEQUENCES):
        return x
    if all(issubclass(kind, _NUMBERS) for kind in set(map(type, x))):
        return x
    if depth == _MOST_AXES:
        raise ValueError("it is nested too deeply")
    return [_unwrapped(field, part, depth + 1) for part in x]


@own_memory_errors()
def as_array(field: str, x: Any) -> Array:
    """Any array-like as an ndarray of numbers in native byte order; a copy only if it must be."""
    try:
        array = np.asarray(_unwrapped(field, x))
    except InvalidArguments:
        raise
    except (ValueError, TypeError, RuntimeError) as error:
        raise InvalidArguments(f"{field} is ragged or no array: {error}") from None
    native = array.dtype if array.dtype.isnative else array.dtype.newbyteorder("=")
    parse_dtype(native, f"{field}.dtype")
    if native != array.dtype or any(stride % array.itemsize for stride in array.strides):
        return array.astype(native)
    return array


class Memory:
    """A tensor that knows its descriptor: zeroed and 64-byte aligned, or over `buffer`.

    `array` is the ndarray, in the descriptor's physical shape.
    """

    def __init__(self, desc: MemoryDesc, buffer: Any = None) -> None:
        self.desc = require_layout("desc", desc)
        raw = aligned_bytes(desc.nbytes) if buffer is None else bytes_of("buffer", buffer)
        if raw.size < desc.nbytes:
            raise InvalidArguments(f"buffer has {raw.size} bytes, but {desc} needs {desc.nbytes}")
        strides = [stride * desc.dtype.size for stride in shape_strides(desc)]
        first = sum((1 - n) * s for n, s in zip(desc.shape, strides, strict=True) if s < 0)
        try:
            self.array: Array = np.ndarray(
                desc.shape, desc.dtype.numpy, raw, first if desc.nbytes else 0, strides
            )
        except (ValueError, OverflowError):
            raise invalid("desc", desc, "is too large for an array") from None

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.array, dtype, copy=copy)

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"array": self._without_repeats()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """NumPy's copies and pickles keep neither strides nor alignment, so lay it out anew."""
        vars(self).update(state)
        Memory.__init__(self, self.desc)
        self._without_repeats()[...] = state["array"]

    def _without_repeats(self) -> Array:
        return self.array[tuple(slice(None if step else 1) for step in shape_strides(self.desc))]

    def __repr__(self) -> str:
        return f"Memory({self.desc})"


def uninitialized(md: MemoryDesc) -> Memory:
    """Memory for an output that a kernel fills. A strided one is zeroed, for its gaps' sake."""
    return Memory(md, aligned_bytes(md.nbytes, zeroed=md.tag is None))


def _fits(array: Array, shape: tuple[int, ...], strides: tuple[int, ...]) -> bool:
    axes = zip(shape, strides, array.strides, strict=True)
    return array.shape == shape and (
        array.size == 0 or all(n == 1 or step * array.itemsize == got for n, step, got in axes)
    )


def is_physical(tensor: object, md: MemoryDesc) -> bool:
    return isinstance(tensor, np.ndarray) and _fits(tensor, md.shape, shape_strides(md))


def physical(field: str, tensor: object, md: MemoryDesc) -> Array:
    """The caller's tensor as a view in `md`'s physical shape. It never copies."""
    if isinstance(tensor, Memory):
        theirs = tensor.desc
        if (theirs.dims, theirs.block) != (md.dims, md.block):
            raise invalid(field, tensor, f"must be laid out as {md}")
        tensor = tensor.array if md.block else logical(tensor.array, theirs)
        may_be_physical = md.block is not None
    else:
        may_be_physical = isinstance(tensor, np.ndarray)
    array = shared_array(field, tensor)
    if array.dtype != md.dtype.numpy:
        raise InvalidArguments(f"{field} has dtype {array.dtype}, but {md} needs {md.dtype.numpy}")
    if (may_be_physical or md.block) and is_physical(array, md):
        return array
    if not md.block and _fits(array, md.dims, md.strides):
        return np.moveaxis(array, 1, -1) if c_is_last_axis(md) else array
    steps = tuple(stride / array.itemsize for stride in array.strides)
    shown = tuple(int(step) if step.is_integer() else step for step in steps)
    wanted = f"shape {md.shape} with strides {shape_strides(md)}"
    if c_is_last_axis(md):
        wanted = f"{wanted} or " * may_be_physical + f"shape {md.dims} with strides {md.strides}"
    raise InvalidArguments(
        f"{field} has shape {array.shape} and strides {shown}, but {md} needs {wanted}"
    )


def logical(array: Array, md: MemoryDesc) -> Array:
    """A physical array in N, C, spatial order: a view, or a copy when channels are blocked."""
    if md.block:
        batch, blocks, *spatial, block = array.shape
        merged = np.moveaxis(array, -1, 2).reshape(batch, blocks * block, *spatial)
        return merged[:, : md.dims[1]]
    return np.moveaxis(array, -1, 1) if c_is_last_axis(md) else array


def assign(array: Array, md: MemoryDesc, values: Array) -> None:
    """Write logical `values` into a physical array, with zeros in a blocked tail."""
    if not md.block:
        logical(array, md)[...] = values
        return
    blocks, (whole, tail) = np.moveaxis(array, -1, 2), divmod(md.dims[1], md.block)
    blocks[:, :whole] = values[:, : whole * md.block].reshape(blocks[:, :whole].shape)
    if tail:
        blocks[:, whole, :tail], blocks[:, whole, tail:] = values[:, -tail:], 0


def in_convention_of(tensor: object, came_physical: bool, result: Memory) -> Any:
    """`result` in the form that `tensor` came in: a Memory, or a physical or logical ndarray."""
    if isinstance(tensor, Memory):
        return result
    if result.desc.block or came_physical:
        return result.array
    return logical(result.array, result.desc)


def require_writable(field: str, array: Array, others: dict[str, Array]) -> None:
    """Refuse an output that is read-only or that shares an element with another tensor."""
    if not array.flags.writeable:
        raise InvalidArguments(f"{field} is read-only")
    for name, other in others.items():
        if name != field and _overlap(array, other):
            raise InvalidArguments(f"{field} overlaps {name}")


def _overlap(first: Array, second: Array) -> bool:
    try:
        return bool(np.shares_memory(first, second, max_work=100_000))  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True
