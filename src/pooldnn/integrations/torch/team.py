"""Running a kernel on PyTorch's own threads.

Its workers spin for a while after each operator. A second pool would have to share their cores,
so the shares go to that team instead, through `torch_parallel_for` of PyTorch's stable C interface.
"""

from __future__ import annotations

import ctypes as ct
from enum import IntEnum
from functools import cache
from typing import Any

import torch

from pooldnn.codegen import llvm
from pooldnn.codegen.builder import Builder, module
from pooldnn.codegen.isa import BASELINES
from pooldnn.codegen.values import I32, I64, PTR
from pooldnn.runtime.native import NativeKernel, require_success
from pooldnn.runtime.primitive import Primitive
from pooldnn.runtime.threads import MAX_THREADS, Job, entry_points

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
    library = llvm.Library(llvm.host_code(module(b), BASELINES[llvm.host_arch()]), ["shares"])
    library.keep_forever()
    return library


class Runner:
    """Runs a primitive on tensors that are known to fit its descriptors."""

    def __init__(self, primitive: Primitive) -> None:
        self.primitive, kernel = primitive, primitive._kernel
        self._job = None
        if isinstance(kernel, NativeKernel):
            self._names, self._share = kernel.program.tensors, kernel.entry.share
            self._job = kernel.job([0] * len(self._names), MAX_THREADS)
            self._addresses = slice(int(Job.ARGUMENTS), Job.ARGUMENTS + len(self._names))
            self._useful_threads = self._job[Job.THREADS]

    def __call__(self, **tensors: Any) -> None:
        if self._job is None:
            names = self.primitive._arguments
            self.primitive.bind(**{name: tensors[name].detach() for name in names})()
            return
        job = type(self._job).from_buffer_copy(self._job)  # other threads may run it too
        job[self._addresses] = [tensors[name].data_ptr() for name in self._names]
        shares = min(self._useful_threads, torch.get_num_threads())
        if shares <= 1:
            require_success(self._share(job, 0, 1))
            return
        call = (ct.c_int64 * len(_Call))(entry_points().share_address, ct.addressof(job), shares)
        failed = _parallel_for(0, shares, 1, _shares().addresses["shares"], call)
        require_success(failed or call[_Call.FAILED])
