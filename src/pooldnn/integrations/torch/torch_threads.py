"""Running kernels on PyTorch's own threads.

Its workers spin for a while after each operator. A second pool would have to share their cores,
so the shares go to those instead, through `torch_parallel_for` of PyTorch's stable C interface.
"""

from __future__ import annotations

import ctypes as ct
import sys
from typing import Any

import torch

from pooldnn.runtime.call import KernelCall, Launch, Place
from pooldnn.runtime.dispatch import arguments_of
from pooldnn.runtime.primitive import Primitive, native_kernel

# Windows does not look for a symbol among a library's dependencies.
_LIBRARY = "torch_cpu.dll" if sys.platform == "win32" else torch._C.__file__
PARALLEL_FOR = ct.cast(ct.CDLL(_LIBRARY).torch_parallel_for, ct.c_void_p).value or 0


class OnTorchThreads:
    """Runs a primitive on PyTorch's threads, for tensors that are known to fit its descriptors."""

    def __init__(self, primitive: Primitive) -> None:
        self.primitive, self._names, self._call = primitive, list(arguments_of(primitive.pd)), None
        if kernel := native_kernel(primitive):
            step = Launch(kernel, {name: Place(index) for index, name in enumerate(self._names)})
            self._call = KernelCall([step], 1, buffers=len(self._names), parallel_for=PARALLEL_FOR)

    def __call__(self, **tensors: Any) -> None:
        if self._call is None:
            self.primitive.bind(**{name: tensors[name].detach() for name in self._names})()
        else:
            addresses = [tensors[name].data_ptr() for name in self._names]
            self._call(*addresses, threads=torch.get_num_threads())
