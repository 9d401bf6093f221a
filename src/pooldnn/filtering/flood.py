"""Spreading from some elements through those that are open, with one visit to each."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from typing import ClassVar

import numpy as np

from pooldnn.codegen.isa import Isa
from pooldnn.codegen.values import I64, U8
from pooldnn.core.dtypes import Array, DType
from pooldnn.core.pointers import address_of
from pooldnn.kernel.plan import KernelBuilder, Plan
from pooldnn.kernel.program import KernelProgram
from pooldnn.kernel.view import View
from pooldnn.runtime.call import KernelCall, Launch, Place
from pooldnn.runtime.native import load


def flood(seeds: Array, is_open: Array, moves: Array, isa: Isa) -> Array:
    """The open elements that some series of `moves` reaches. Each row of those is an offset."""
    margins = np.abs(moves).max(0)
    inside = tuple(slice(at, at + size) for at, size in zip(margins, seeds.shape, strict=True))
    cells = np.zeros(seeds.shape + 2 * margins, bool)
    cells[inside] = seeds
    starts = np.flatnonzero(cells)
    cells[inside] = is_open
    stack = np.empty(len(starts) + np.count_nonzero(is_open), np.int64)
    stack[: len(starts)] = starts
    numbers = np.array([len(starts), len(moves), *moves @ cells.strides], np.int64)
    _call(isa)(*map(address_of, (cells, stack, numbers)))
    return np.asarray(is_open ^ cells[inside])


@dataclass(frozen=True)
class _Problem:
    """`numbers` has the height of the stack, the count of the moves, and the moves."""

    isa: Isa
    label: ClassVar = "filter_bool"
    planes: ClassVar = (1,)
    views: ClassVar = View("cells", DType.u8), View("stack", DType.s64), View("numbers", DType.s64)


@dataclass(frozen=True)
class _Flood(Plan):
    """It closes each cell that it reaches. A margin of closed ones keeps it inside."""

    name, cycles, grid = "flood", 0, ()

    @classmethod
    def of(cls, problem: _Problem) -> _Flood:
        return cls(problem)

    def emit(self, b: KernelBuilder) -> None:
        cells, stack, numbers = b.tensors
        height, moves = b.var(b.load(numbers, I64)), b.load(numbers.at(1, I64), I64)
        with b.when(height.value > 0), b.repeat() as again:
            height.value -= 1
            cell = b.load(stack.at(height.value, I64), I64)
            with b.loop(0, moves) as move:
                neighbour = cell + b.load(numbers.at(move + 2, I64), I64)
                with b.when(b.load(cells.at(neighbour), U8).ne(0)):
                    b.store(cells.at(neighbour), b.constant(U8, 0))
                    b.store(stack.at(height.value, I64), neighbour)
                    height.value += 1
            again.value = height.value > 0


@cache
def _call(isa: Isa) -> KernelCall:
    (kernel,) = load([KernelProgram.of(_Flood.of(_Problem(isa)), isa)])
    places = {view.name: Place(number) for number, view in enumerate(_Problem.views)}
    return KernelCall([Launch(kernel, places)], 1, buffers=len(places))
