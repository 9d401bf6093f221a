"""A schedule's steps as functions of the buffers' addresses."""

from __future__ import annotations

import ctypes as ct
import itertools
from collections.abc import Callable, Sequence

from pooldnn.core.dtypes import Array
from pooldnn.core.errors import own_memory_errors
from pooldnn.core.memory import Memory
from pooldnn.core.memory_desc import MemoryDesc
from pooldnn.graph.schedule import PlacedStep
from pooldnn.runtime import call
from pooldnn.runtime.dispatch import arguments_of, implementation_of, program_of
from pooldnn.runtime.float_mode import default_mode
from pooldnn.runtime.native import load

Run = Callable[..., None]


class Executable:
    """Compiled steps. Neighbours that are generated code are one call, and mostly all are."""

    def __init__(self, steps: Sequence[PlacedStep], threads: int, buffers: int) -> None:
        programs = [program_of(step.pd) for step in steps]
        kernels = iter(load([program for program in programs if program]))
        self._threads, self._buffers = threads, buffers
        self._steps = [
            call.Step(next(kernels), step.tensors) if program else _PythonStep(step)
            for step, program in zip(steps, programs, strict=True)
        ]
        self.runs = self._joined(self._steps)

    def one_by_one(self) -> list[Run]:
        return [run for step in self._steps for run in self._joined([step])]

    def _joined(self, steps: Sequence[call.Step | _PythonStep]) -> list[Run]:
        runs: list[Run] = []
        for _, neighbours in itertools.groupby(steps, type):
            group = list(neighbours)
            runs += [step for step in group if isinstance(step, _PythonStep)]
            if native := [step for step in group if isinstance(step, call.Step)]:
                runs.append(call.KernelCall(native, self._threads, buffers=self._buffers))
        return runs


class _PythonStep:
    """A step of the reference or of a user's implementation, which take arrays."""

    def __init__(self, step: PlacedStep) -> None:
        self._kernel = implementation_of(step.pd).build(step.pd.desc)
        self._tensors, self._arguments = step.tensors, arguments_of(step.pd)

    @own_memory_errors()
    @default_mode()
    def __call__(self, *addresses: int) -> None:
        arrays = {
            name: _array_at(addresses[at.buffer] + at.offset, self._arguments[name].md)
            if isinstance(at, call.Place)
            else at
            for name, at in self._tensors.items()
        }
        self._kernel(arrays, 0, 1)


def _array_at(address: int, md: MemoryDesc) -> Array:
    """`address` is the first element's, which negative strides put above the lowest."""
    axes = zip(md.shape, md.strides, strict=False)
    below = sum((1 - extent) * step for extent, step in axes if step < 0) * md.dtype.size
    return Memory(md, (ct.c_char * md.nbytes).from_address(address - below)).array
