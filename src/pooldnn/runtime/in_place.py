"""Inputs that are dst itself, byte for byte: the in-place residual sum, and in-place eltwise."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np

from pooldnn.core.dtypes import Array
from pooldnn.core.memory_desc import MemoryDesc
from pooldnn.kernel.view import moving_strides
from pooldnn.runtime.implementation import Argument, Kernel, Tensors


def lie_alike(first: MemoryDesc, second: MemoryDesc) -> bool:
    """Whether, from one address, each element of one takes the bytes of its like in the other."""
    ours, its = ((md.dims, md.dtype.size, md.block, moving_strides(md)) for md in (first, second))
    return ours == its


def inputs_in_dst(arguments: Mapping[str, Argument], arrays: Tensors) -> list[str]:
    """The names of the inputs that may be dst, and are."""
    return [
        name
        for name, spec in arguments.items()
        if (spec.may_be_dst or name.startswith("operands["))
        and arrays[name].ctypes.data == arrays["dst"].ctypes.data
        and lie_alike(spec.md, arguments["dst"].md)
    ]


def copying_first(copies: Mapping[str, Array], run: Callable[[], object]) -> Kernel:
    """Refreshes the copies that `run` reads. Shares meet at no barrier, so the first does all."""

    def kernel(tensors: Tensors, thread_id: int, num_threads: int) -> None:
        if thread_id == 0:
            for name, copy in copies.items():
                np.copyto(copy, tensors[name])
            run()

    return kernel
