"""Inputs that are dst itself, byte for byte: the in-place residual sum, and in-place eltwise."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np

from pooldnn.core.dtypes import Array
from pooldnn.core.memory_desc import MemoryDesc
from pooldnn.kernel.view import moving_strides
from pooldnn.runtime.dispatch import PrimitiveDesc, arguments_of, program_of
from pooldnn.runtime.implementation import Kernel, Tensors


def may_be_dst(pd: PrimitiveDesc) -> list[str]:
    """The inputs that are read element for element, and have dst's form."""
    arguments = arguments_of(pd)
    return [
        name
        for name, spec in arguments.items()
        if (spec.may_be_dst or name.startswith("operands["))
        and _lie_alike(spec.md, arguments["dst"].md)
    ]


def writes_once(pd: PrimitiveDesc) -> bool:
    """Whether it can run with such an input in dst. Other kernels keep partial results there."""
    program = program_of(pd)
    return bool(program and program.plan.writes_once)


def _lie_alike(first: MemoryDesc, second: MemoryDesc) -> bool:
    """Whether, from one address, each element of one takes the bytes of its like in the other."""
    ours, its = ((md.dims, md.dtype.size, md.block, moving_strides(md)) for md in (first, second))
    return ours == its


def copying_first(copies: Mapping[str, Array], run: Callable[[], object]) -> Kernel:
    """Refreshes the copies that `run` reads. Shares meet at no barrier, so the first does all."""

    def kernel(tensors: Tensors, thread_id: int, num_threads: int) -> None:
        if thread_id == 0:
            for name, copy in copies.items():
                np.copyto(copy, tensors[name])
            run()

    return kernel
