"""A compiled kernel, and the words that hand it its tensors."""

from __future__ import annotations

import ctypes as ct
from collections.abc import Callable, Sequence

from pooldnn.core.dtypes import Array
from pooldnn.core.errors import OutOfMemory
from pooldnn.core.memory import ALIGNMENT
from pooldnn.core.window import round_up
from pooldnn.kernel.program import Program
from pooldnn.runtime.cache import kernels
from pooldnn.runtime.implementation import Tensors
from pooldnn.runtime.threads import Job, entry_points

_FIRST = int(Job.ARGUMENTS)
_OBJECT_HEADER, _word_at = object.__basicsize__, ct.c_size_t.from_address
_NANOSECONDS_A_THREAD = 2500  # less work than this does not repay waking another thread


def scratch_stride(program: Program) -> int:
    """One thread's scratch in whole cache lines, so that no two threads share one."""
    return round_up(program.scratch_bytes, ALIGNMENT)


def require_success(failed: int) -> None:
    if failed:
        raise OutOfMemory("cannot allocate a thread's scratch memory")


def _address(array: Array) -> int:
    """`array.ctypes.data` at a fifth of its cost: the pointer that follows the object's header."""
    return _word_at(id(array) + _OBJECT_HEADER).value


class NativeKernel:
    """A compiled program."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self._library = kernels.get(program)
        self.entry = entry_points()

    def job(
        self, addresses: Sequence[int], threads: int = 1, scratchpad: Array | None = None
    ) -> ct.Array[ct.c_int64]:
        """The words that `entry.run` and `entry.share` take. They live no longer than `self`."""
        program, stride = self.program, scratch_stride(self.program)
        worthwhile = program.nanoseconds // _NANOSECONDS_A_THREAD
        job = (ct.c_int64 * (Job.ARGUMENTS + len(addresses) + len(program.sizes)))()
        job[Job.KERNEL] = self._library.addresses[program.name]
        job[Job.ITEMS] = program.items
        job[Job.SCRATCH_BYTES] = stride
        if scratchpad is not None and stride:
            job[Job.SCRATCHPAD] = scratchpad.ctypes.data
            job[Job.SCRATCHPAD_SLOTS] = scratchpad.size // stride
        job[Job.THREADS] = min(threads, program.items, worthwhile)
        job[Job.ARGUMENTS :] = [*addresses, *program.sizes]
        return job

    def unchecked(self, threads: int, *others: Array) -> Callable[[Array, Array], None]:
        """Runs on any two tensors and then `others`, trusting all: the way of one-line calls."""
        job = self.job([0, 0, *map(_address, others)], threads)
        copy = type(job).from_buffer_copy

        def run(first: Array, second: Array, _kept_alive: object = others) -> None:
            words = copy(job)
            words[_FIRST], words[_FIRST + 1] = _address(first), _address(second)
            if self.entry.run(words):
                require_success(True)

        return run

    def addresses(self, tensors: Tensors) -> list[int]:
        return [_address(tensors[name]) for name in self.program.tensors]

    def __call__(self, tensors: Tensors, thread_id: int, num_threads: int) -> None:
        require_success(self.entry.share(self.job(self.addresses(tensors)), thread_id, num_threads))
