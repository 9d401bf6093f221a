"""Running a kernel on PyTorch's own threads.

Its workers spin for a while after each operator. A second pool would have to share their cores,
so the shares go to that team instead, through `torch_parallel_for` of PyTorch's stable C interface.
"""

from __future__ import annotations

import ctypes as ct
from enum import IntEnum
from functools import cache

import torch

from pooldnn.codegen import llvm
from pooldnn.codegen.builder import Builder, module
from pooldnn.codegen.values import I32, I64, PTR
from pooldnn.runtime.implementation import NativeKernel, require_success
from pooldnn.runtime.primitive import Primitive
from pooldnn.runtime.threads import Job, entry_points

_parallel_for = ct.CFUNCTYPE(ct.c_int32, *[ct.c_int64] * 3, ct.c_void_p, ct.c_void_p)(
    ("torch_parallel_for", ct.CDLL(torch._C.__file__))
)


class _Call(IntEnum):
    """The 64-bit words that the team's threads are given."""

    SHARE_FUNCTION = 0
    JOB = 1
    SHARES = 2
    FAILED = 3


@cache
def _shares() -> llvm.Library:
    """`shares(begin, end, call)`, the callback that `torch_parallel_for` takes."""
    b = Builder("shares", [I64, I64, PTR])
    begin, end, call = b.parameters
    word = {field: call.at(int(field), I64) for field in _Call}
    function, job = b.load(word[_Call.SHARE_FUNCTION], PTR), b.load(word[_Call.JOB], PTR)
    count = b.load(word[_Call.SHARES], I64).to(I32)
    with b.loop(begin, end) as share:
        arguments = f"{job}, {b.value(share, I64).to(I32)}, {count}"
        failed = b.effect(I64, f"call i64 {function.name}({arguments})")
        with b.when(failed.ne(0)):
            b.store(word[_Call.FAILED], failed)
    library = llvm.Library(module(b), None, ["shares"])
    library.keep_forever()
    return library


def run(primitive: Primitive, **tensors: torch.Tensor) -> None:
    """Run on tensors that are known to fit the primitive's descriptors."""
    kernel = primitive._kernel
    if not isinstance(kernel, NativeKernel):
        names = primitive._arguments
        primitive.bind(**{name: tensors[name].detach() for name in names})()
        return
    addresses = [tensors[name].data_ptr() for name in kernel.program.tensors]
    job = kernel.job(addresses, torch.get_num_threads())
    shares = job[Job.THREADS]
    if shares <= 1:
        require_success(kernel.entry.run(job))
        return
    call = (ct.c_int64 * len(_Call))(entry_points().share_address, ct.addressof(job), shares)
    failed = _parallel_for(0, shares, 1, _shares().addresses["shares"], call)
    require_success(failed or call[_Call.FAILED])
