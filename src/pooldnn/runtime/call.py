"""The one way to call kernels: any number of them, in turn, as one call into compiled code."""

from __future__ import annotations

import struct
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import accumulate, chain
from operator import itemgetter
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, Self

import numpy as np

from pooldnn.core.dtypes import Array
from pooldnn.core.errors import OutOfMemory
from pooldnn.core.pointers import address_of
from pooldnn.core.symbols import least
from pooldnn.runtime.array_calls import runner
from pooldnn.runtime.entry import entry_points
from pooldnn.runtime.native import NativeKernel, scratch_stride
from pooldnn.runtime.words import Frame, Job, Table

if TYPE_CHECKING:
    from pooldnn.kernel.program import KernelProgram

_NANOSECONDS_A_THREAD = 2500  # less work than this does not repay waking another thread
_NANOSECONDS_A_CHUNK = 4000  # nor this a second claim by the same thread
_HEAD = int(Job.ARGUMENTS)
_OUT_OF_MEMORY = 1


class Place(NamedTuple):
    """Where a tensor's first element lies, in one of the buffers that each run is given."""

    buffer: int
    offset: int = 0  # in bytes


class Launch(NamedTuple):
    kernel: NativeKernel
    tensors: Mapping[str, Place | Array]  # by their names; an array is the same on every run


class KernelCall:
    """Steps that run in order, each once the one before is complete. Nothing here is checked.

    It keeps its kernels and arrays alive, and threads may run it at once on buffers of their own.
    `parallel_for` is the address of another library's threads to use in place of the pool:
    `int f(i64 begin, i64 end, i64 grain, void (*body)(i64, i64, void *), void *context)`.
    """

    def __init__(
        self,
        steps: Sequence[Launch],
        threads: int,
        *,
        buffers: int = 0,
        scratchpad: Array | None = None,
        parallel_for: int = 0,
    ) -> None:
        words = table_of([_job(step, buffers, scratchpad) for step in steps], parallel_for)
        self._set_up(np.array(words, np.int64), (steps, scratchpad), threads, buffers)

    @classmethod
    def of_table(cls, table: Array, held: object, threads: int, buffers: int) -> Self:
        """A call of what `table_of` gave. It keeps `held` alive, which holds its kernels."""
        call = cls.__new__(cls)
        call._set_up(table, held, threads, buffers)  # noqa: SLF001
        return call

    def _set_up(self, table: Array, held: object, threads: int, buffers: int) -> None:
        self.held: Any = held
        self._table, self._threads, self._address = table, threads, address_of(table)
        self._pack = struct.Struct(f"{Frame.BUFFERS + buffers}q").pack
        self._run = entry_points().run if len(table) > Table.JOBS else lambda _: 0

    def __call__(self, *addresses: int, threads: int = 0) -> None:
        """Run on the buffers at these addresses. `threads` is for this run only."""
        threads, status = threads or self._threads, 0
        while status := self._run(self._pack(self._address, threads, 0, status, *addresses)):
            if status < 0:
                self._fault(self._job_at(~status), addresses)
            if status == _OUT_OF_MEMORY:
                raise_out_of_memory()

    def _job_at(self, place: int) -> int:
        number, start = 0, int(Table.JOBS)
        while start < place:
            number, start = number + 1, start + _HEAD + 2 * self._table[start + Job.ARGUMENT_COUNT]
        return number

    def _fault(self, step: int, addresses: Sequence[int]) -> NoReturn:
        """Raise for the job of that number. Only a table that watches a buffer gets here."""
        raise NotImplementedError

    @property
    def on_arrays(self) -> Callable[..., None]:
        """The call as a function of arrays, which takes the least time: for one-line calls."""
        return runner(self._address, self._threads, raise_out_of_memory, self)

    def bound(self, *addresses: int) -> partial[int]:
        """A run with no Python in it, valid while this object lives. Nonzero is no memory."""
        return partial(self._run, self._pack(self._address, self._threads, 0, 0, *addresses))

    @property
    def first_job(self) -> int:
        """The address that `entry.share` takes, if the step has no `Place`."""
        return self._address + 8 * Table.JOBS


def raise_out_of_memory() -> None:
    raise OutOfMemory("cannot allocate a thread's scratch memory")


def table_of(
    jobs: Sequence[list[int]],
    parallel_for: int = 0,
    watched: int | None = None,
    jumps: Mapping[int, int] | None = None,
    patience: int = 2**62,
) -> list[int]:
    """All the words of a call. `watched` is a buffer in which a job may report a fault.

    `jumps` gives the jobs that may jump, and the number of each one's target.
    """
    places = list(accumulate(map(len, jobs), initial=int(Table.JOBS)))
    for number, target in (jumps or {}).items():
        jobs[number][Job.JUMP] = places[target]
    watched = 0 if watched is None else int(Frame.BUFFERS) + watched
    words = [places[-1], 1, 0, parallel_for, watched, patience]
    maxima = (Table.MOST_THREADS, Job.THREADS), (Table.MOST_ARGUMENTS, Job.ARGUMENT_COUNT)
    for ours, theirs in maxima:
        words[ours] = int(max([words[ours], *map(itemgetter(theirs), jobs)]))
    return [*words, *chain.from_iterable(jobs)]


def work_of(program: KernelProgram) -> list[int]:
    """The words of a job that depend on sizes: those before its tensors, and then the sizes."""
    head = [0] * Job.ARGUMENTS
    head[Job.ITEMS], head[Job.SCRATCH_BYTES] = program.items, scratch_stride(program)
    head[Job.THREADS] = least(program.items, program.nanoseconds // _NANOSECONDS_A_THREAD)
    head[Job.MOST_CHUNKS] = least(program.items, program.nanoseconds // _NANOSECONDS_A_CHUNK)
    head[Job.NANOSECONDS] = least(program.nanoseconds, 2**40)
    head[Job.ARGUMENT_COUNT] = len(program.tensors) + len(program.sizes)
    return [*head, *program.sizes]


def bases_of(program: KernelProgram, buffers: Sequence[int | None]) -> list[int]:
    """The words of a job that say in which buffer each tensor lies. None is for a fixed address."""
    bases = [Frame.ZERO if each is None else Frame.BUFFERS + each for each in buffers]
    return list(map(int, bases + [Frame.ZERO] * len(program.sizes)))


def job(
    kernel: NativeKernel, work: Sequence[int], offsets: Sequence[int], bases: list[int]
) -> list[int]:
    """All the words of one step."""
    return [kernel.address, *work[1:_HEAD], *offsets, *work[_HEAD:], *bases]


def _job(step: Launch, buffers: int, scratchpad: Array | None) -> list[int]:
    program = step.kernel.program
    tensors = map(step.tensors.__getitem__, program.tensors)
    places = [at if isinstance(at, Place) else (None, address_of(at)) for at in tensors]
    assert all(buffer is None or 0 <= buffer < buffers for buffer, _ in places)
    work = work_of(program)
    if scratchpad is not None and work[Job.SCRATCH_BYTES]:
        work[Job.SCRATCHPAD] = address_of(scratchpad)
        work[Job.SCRATCHPAD_SLOTS] = scratchpad.size // work[Job.SCRATCH_BYTES]
    bases = bases_of(program, [buffer for buffer, _ in places])
    return job(step.kernel, work, [offset for _, offset in places], bases)
