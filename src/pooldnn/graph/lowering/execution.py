"""A timetable's steps as functions of the buffers' addresses."""

from __future__ import annotations

import ctypes as ct
import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import NoReturn

import numpy as np

from pooldnn.core.descriptor import tensors_of
from pooldnn.core.dtypes import Array
from pooldnn.core.errors import own_memory_errors
from pooldnn.core.memory import Memory
from pooldnn.core.memory_desc import MemoryDesc
from pooldnn.graph.ir.program import blaming
from pooldnn.graph.lowering.timetable import ARENA, SizedStep, Timetable, words_of
from pooldnn.runtime.call import KernelCall
from pooldnn.runtime.dispatch import arguments_of, implementation_of
from pooldnn.runtime.float_mode import default_mode

Run = Callable[..., None]


def calls_of(timetable: Timetable, threads: int, buffers: int) -> list[Run]:
    """Its steps, in order. Neighbours that are generated code are one call: mostly all."""
    if timetable.lineup.is_generated:
        table = timetable.lineup.table(timetable.values)
        return [_Call.of_table(table, (timetable, None), threads, buffers)]
    if timetable.lineup.jumps:
        each = [call_of(timetable, [step], threads, buffers) for step in timetable.steps]
        return [partial(run_in_turn, timetable, each)]
    calls: list[Run] = []
    for is_python, group in itertools.groupby(timetable.steps, _is_python):
        steps = list(group)
        parts = [[each] for each in steps] if is_python else [steps]
        calls += (call_of(timetable, part, threads, buffers) for part in parts)
    return calls


def call_of(timetable: Timetable, steps: Sequence[SizedStep], threads: int, buffers: int) -> Run:
    """One of its steps, or several that are generated code."""
    if _is_python(steps[0]):
        return _PythonStep(*steps)
    return _Call.of_table(np.array(words_of(steps), np.int64), (timetable, steps), threads, buffers)


def run_in_turn(timetable: Timetable, runs: Sequence[Run], *addresses: int) -> None:
    """With a run for each of its steps. Python takes the jumps."""
    number, jumps = 0, timetable.lineup.jumps
    while number < len(runs):
        runs[number](*addresses)
        flag = addresses[ARENA] + timetable.steps[number].offsets[1]
        is_taken = number in jumps and not ct.c_uint8.from_address(flag).value
        number = jumps[number] if is_taken else number + 1


class _Call(KernelCall):
    """It holds a timetable, and those of its steps that it runs unless they are all."""

    def _fault(self, step: int, addresses: Sequence[int]) -> NoReturn:
        timetable, steps = self.held
        at_fault = (steps or timetable.steps)[step].step
        index = (ct.c_int64 * 2).from_address(addresses[ARENA])[1]
        with blaming(at_fault.names):
            raise at_fault.descriptor().error(index)


def _is_python(step: SizedStep) -> bool:
    return not step.packed.size_class.program


class _PythonStep:
    """A step of the reference or of a user's implementation, which take arrays."""

    def __init__(self, step: SizedStep) -> None:
        pd = step.packed.size_class.pd
        assert pd
        self._kernel, self._weights = implementation_of(pd).build(pd.desc), step.packed.weights
        self._names = step.packed.step.names
        places = zip(tensors_of(pd.desc), step.packed.buffers, step.offsets, strict=False)
        self._places = [(name, n, at, arguments_of(pd)[name].md) for name, n, at in places]

    @own_memory_errors()
    @default_mode()
    def __call__(self, *addresses: int) -> None:
        arrays = {
            name: _array_at(offset + (0 if buffer is None else addresses[buffer]), md)
            for name, buffer, offset, md in self._places
        }
        with blaming(self._names):
            self._kernel(arrays | dict(zip(["weights"], self._weights, strict=False)), 0, 1)


def _array_at(address: int, md: MemoryDesc) -> Array:
    """`address` is the first element's, which negative strides put above the lowest."""
    axes = zip(md.shape, md.strides, strict=False)
    below = sum((1 - extent) * step for extent, step in axes if step < 0) * md.dtype.size
    return Memory(md, (ct.c_char * md.nbytes).from_address(address - below)).array
