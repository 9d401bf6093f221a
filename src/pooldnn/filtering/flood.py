"""Spreading from some elements through those that are open, with one visit to each."""

from __future__ import annotations

import numpy as np

from pooldnn.codegen.isa import Isa
from pooldnn.codegen.values import I64, U8
from pooldnn.core.dtypes import Array
from pooldnn.filtering.routine import Routine
from pooldnn.kernel.plan import KernelBuilder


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
    _Flood.run(isa, cells, stack, numbers)
    return np.asarray(is_open ^ cells[inside])


class _Flood(Routine):
    """A walk that closes each cell that it reaches. A margin of closed ones keeps it inside."""

    name, tensors = "flood", ("cells", "stack", "numbers")

    def emit(self, b: KernelBuilder) -> None:
        (cells, stack, numbers), (seeds, moves) = b.tensors, self.sizes(b, 2)
        height = b.var(seeds)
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
