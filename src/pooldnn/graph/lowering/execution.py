"""A timetable's steps as functions of the buffers' addresses."""

from __future__ import annotations

import ctypes as ct
import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import NoReturn

import numpy as np

from pooldnn.core.errors import blaming
from pooldnn.core.lazy import compiling
from pooldnn.graph.lowering.timetable import ARENA, SizedStep, Timetable, words_of
from pooldnn.runtime.call import KernelCall

Run = Callable[..., None]


def calls_of(timetable: Timetable, threads: int, buffers: int) -> list[Run]:
    """The calls that run a timetable. Neighbouring steps of generated code are one call."""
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
    """The call that runs one of a timetable's steps, or several that are generated code."""
    if _is_python(steps[0]):
        with compiling:
            from pooldnn.graph.lowering.python_steps import PythonStep

        return PythonStep(*steps)
    return _Call.of_table(np.array(words_of(steps), np.int64), (timetable, steps), threads, buffers)


def run_in_turn(timetable: Timetable, runs: Sequence[Run], *addresses: int) -> None:
    """Run a timetable from Python, which takes the jumps. `runs` has a call for each step."""
    number, jumps = 0, timetable.lineup.jumps
    while number < len(runs):
        runs[number](*addresses)
        flag = addresses[ARENA] + timetable.steps[number].offsets[1]
        is_taken = number in jumps and not ct.c_uint8.from_address(flag).value
        number = jumps[number] if is_taken else number + 1


class _Call(KernelCall):
    """A call that names the step at fault. It holds a timetable, and its steps unless all run."""

    def _fault(self, step: int, addresses: Sequence[int]) -> NoReturn:
        timetable, steps = self.held
        at_fault = (steps or timetable.steps)[step]
        index = (ct.c_int64 * 2).from_address(addresses[ARENA])[1]
        with blaming(at_fault.packed.names):
            raise at_fault.fault.error(index)


def _is_python(step: SizedStep) -> bool:
    return not step.packed.size_class.is_generated
