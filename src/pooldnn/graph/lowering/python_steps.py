"""The steps that are no generated code: those of the reference, and of users' implementations."""

from __future__ import annotations

import ctypes as ct

from pooldnn.core.descriptor import tensors_of
from pooldnn.core.dtypes import Array
from pooldnn.core.errors import blaming, own_memory_errors
from pooldnn.core.memory import Memory
from pooldnn.core.memory_desc import MemoryDesc
from pooldnn.graph.lowering.timetable import SizedStep
from pooldnn.runtime.dispatch import arguments_of, implementation_of
from pooldnn.runtime.float_mode import default_mode


class PythonStep:
    """A function of the buffers' addresses, which gives its implementation arrays."""

    def __init__(self, step: SizedStep) -> None:
        pd = step.packed.size_class.pd
        assert pd
        self._kernel, self._weights = implementation_of(pd).build(pd.desc), step.packed.weights
        self._names = step.packed.names
        places = zip(tensors_of(pd.desc), step.packed.buffers, step.offsets, strict=False)
        self._places = [(name, n, at, arguments_of(pd)[name].md) for name, n, at in places]

    @own_memory_errors()
    @default_mode()
    def __call__(self, *addresses: int) -> None:
        arrays = {
            name: _array_at(offset + (0 if buffer is None else addresses[buffer]), md)
            for name, buffer, offset, md in self._places
        }
        with blaming(self._names):
            self._kernel(arrays | dict(zip(["weights"], self._weights, strict=False)), 0, 1)


def _array_at(address: int, md: MemoryDesc) -> Array:
    """`address` is the first element's, which negative strides put above the lowest."""
    axes = zip(md.shape, md.strides, strict=False)
    below = sum((1 - extent) * step for extent, step in axes if step < 0) * md.dtype.size
    return Memory(md, (ct.c_char * md.nbytes).from_address(address - below)).array
