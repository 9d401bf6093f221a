"""The two protocols between the runtime and a primitive: descriptors and implementations."""

from __future__ import annotations

import ctypes as ct
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

from pooldnn.codegen.isa import Isa
from pooldnn.codegen.program import Program
from pooldnn.core.dtypes import Array
from pooldnn.core.errors import OutOfMemory, Unimplemented
from pooldnn.core.memory import ALIGNMENT, physical
from pooldnn.core.memory_desc import MemoryDesc
from pooldnn.core.model import Versioned
from pooldnn.runtime.cache import kernels
from pooldnn.runtime.threads import Job, entry_points

Tensors = Mapping[str, Array]
Kernel = Callable[[Tensors, int, int], object]

_FIRST = int(Job.ARGUMENTS)
_OBJECT_HEADER, _word_at = object.__basicsize__, ct.c_size_t.from_address
_NANOSECONDS_A_THREAD = 2500  # less work than this does not repay waking another thread


@runtime_checkable
class Implementation(Protocol):
    """One way to run a primitive. `Engine.register` takes anything of this shape."""

    @property
    def name(self) -> str:
        """`family:isa`, as `impl=` matches it and `explain` prints it."""

    def declines(self, desc: Any) -> str | None:
        """Why it cannot run `desc`, as a sentence, or None if it can."""

    def build(self, desc: Any) -> Kernel:
        """Return `kernel(tensors, thread_id, num_threads)`, which does one share of the work.

        `tensors` maps each argument's name to its physical ndarray.
        """


@dataclass(frozen=True)
class Argument:
    """One tensor that a primitive takes. A subclass may accept other things in `resolve`."""

    md: MemoryDesc
    output: bool = False

    def resolve(self, name: str, given: object) -> Array:
        return physical(name, given, self.md)


class Descriptor(Versioned, ABC):
    """A problem. It tells the runtime all that is particular to its primitive."""

    @property
    @abstractmethod
    def src_desc(self) -> MemoryDesc:
        """The input."""

    @property
    @abstractmethod
    def dst_desc(self) -> MemoryDesc:
        """The output, with its dims and layout resolved."""

    @property
    def workspace_desc(self) -> MemoryDesc | None:
        """What forward training saves for backward, or None."""
        return None

    @abstractmethod
    def _implementations(self, isas: Sequence[Isa]) -> list[Implementation]:
        """The built-in ranking for these ISAs, with the reference last."""

    @abstractmethod
    def _arguments(self, impl: Implementation) -> dict[str, Argument]:
        """By name, the main input first and the main output second. A list's are `name[i]`."""

    def _backward(self) -> Descriptor:
        raise Unimplemented(f"{type(self).__name__} has no backward")

    def _pack_weights(self, impl: Implementation, weights: object, bias: object) -> object:
        raise Unimplemented(f"{type(self).__name__} takes no weights")


@dataclass(frozen=True)
class Tuned:
    """An implementation whose kernel is generated: a family at one ISA."""

    family: str
    isa: Isa
    gate: Callable[[Any, Isa], str | None]
    generator: Callable[[Any, Isa], Program]

    @property
    def name(self) -> str:
        return f"{self.family}:{self.isa.name}"

    def declines(self, desc: Any) -> str | None:
        return self.gate(desc, self.isa)

    def program(self, desc: Any) -> Program:
        return self.generator(desc, self.isa)

    def build(self, desc: Any) -> NativeKernel:
        return NativeKernel(self.program(desc))


def scratch_stride(program: Program) -> int:
    """One thread's scratch in whole cache lines, so that no two threads share one."""
    return -(-program.scratch_bytes // ALIGNMENT) * ALIGNMENT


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
