"""The one way to call kernels: any number of them, in turn, as one call into compiled code."""

from __future__ import annotations

import ctypes as ct
import struct
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

from pooldnn.core.dtypes import Array
from pooldnn.core.errors import OutOfMemory
from pooldnn.core.pointers import address_of
from pooldnn.runtime.native import NativeKernel, scratch_stride
from pooldnn.runtime.words import Frame, Job, Table

_NANOSECONDS_A_THREAD = 2500  # less work than this does not repay waking another thread
_NANOSECONDS_A_CHUNK = 4000  # nor this a second claim by the same thread


class Place(NamedTuple):
    """Where a tensor's first element lies, in one of the buffers that each run is given."""

    buffer: int
    offset: int = 0  # in bytes


class Step(NamedTuple):
    kernel: NativeKernel
    tensors: Mapping[str, Place | Array]  # by `Program.tensors`; an array is the same on every run


class KernelCall:
    """Steps that run in order, each once the one before is complete. Nothing here is checked.

    It keeps its kernels and arrays alive, and threads may run it at once on buffers of their own.
    `parallel_for` is the address of another library's threads to use in place of the pool:
    `int f(i64 begin, i64 end, i64 grain, void (*body)(i64, i64, void *), void *context)`.
    """

    def __init__(
        self,
        steps: Sequence[Step],
        threads: int,
        *,
        buffers: int = 0,
        scratchpad: Array | None = None,
        parallel_for: int = 0,
    ) -> None:
        self._kept_alive, self._threads = (steps, scratchpad), threads
        words = [len(steps), 1, 0, parallel_for]
        for step in steps:
            job = _job(step, buffers, scratchpad)
            words[Table.MOST_THREADS] = max(words[Table.MOST_THREADS], job[Job.THREADS])
            words[Table.MOST_ARGUMENTS] = max(words[Table.MOST_ARGUMENTS], job[Job.ARGUMENT_COUNT])
            words += job
        self._table = (ct.c_int64 * len(words))()
        struct.pack_into(f"{len(words)}q", self._table, 0, *words)
        self._address = ct.addressof(self._table)
        self._pack = struct.Struct(f"{Frame.BUFFERS + buffers}q").pack
        self._run = steps[0].kernel.entry.run if steps else lambda _: 0

    def __call__(self, *addresses: int, threads: int = 0) -> None:
        """Run on the buffers at these addresses. `threads` is for this run only."""
        if self._run(self._pack(self._address, threads or self._threads, 0, *addresses)):
            raise_out_of_memory()

    def on_arrays(self, first: Array, second: Array) -> None:
        """The same for two buffers, in the least time: the way of one-line calls."""
        frame = self._pack(self._address, self._threads, 0, address_of(first), address_of(second))
        if self._run(frame):
            raise_out_of_memory()

    def bound(self, *addresses: int) -> partial[int]:
        """A run with no Python in it, valid while this object lives. Nonzero is no memory."""
        return partial(self._run, self._pack(self._address, self._threads, 0, *addresses))

    @property
    def first_job(self) -> int:
        """The address that `entry.share` takes, if the step has no `Place`."""
        return self._address + 8 * Table.JOBS


def raise_out_of_memory() -> None:
    raise OutOfMemory("cannot allocate a thread's scratch memory")


def _job(step: Step, buffers: int, scratchpad: Array | None) -> list[int]:
    program = step.kernel.program
    numbers, bases = [], []
    for name in program.tensors:
        tensor = step.tensors[name]
        if isinstance(tensor, Place):
            assert 0 <= tensor.buffer < buffers, f"{name} is in none of {buffers} buffers"
            numbers.append(tensor.offset)
            bases.append(Frame.BUFFERS + tensor.buffer)
        else:
            numbers.append(address_of(tensor))
            bases.append(Frame.ZERO)
    numbers += program.sizes
    bases += [Frame.ZERO] * len(program.sizes)

    job = [0] * Job.ARGUMENTS
    job[Job.KERNEL], job[Job.ITEMS] = step.kernel.address, program.items
    job[Job.SCRATCH_BYTES] = stride = scratch_stride(program)
    if scratchpad is not None and stride:
        job[Job.SCRATCHPAD] = address_of(scratchpad)
        job[Job.SCRATCHPAD_SLOTS] = scratchpad.size // stride
    job[Job.THREADS] = min(program.items, program.nanoseconds // _NANOSECONDS_A_THREAD)
    job[Job.MOST_CHUNKS] = min(program.items, program.nanoseconds // _NANOSECONDS_A_CHUNK)
    job[Job.ARGUMENT_COUNT] = len(numbers)
    return job + numbers + bases
