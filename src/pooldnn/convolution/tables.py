"""The tables that begin packed weights. Each has one number an output channel."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from pooldnn.convolution.problem import Problem
from pooldnn.core.dtypes import Array, DType
from pooldnn.core.memory import ALIGNMENT, copy_transposing
from pooldnn.core.output_stage import PER_CHANNEL_FIELDS, OutputStage
from pooldnn.core.window import round_up

BIAS = "bias"
BIAS_EXCESS = "bias excess"  # what might overflow 32 bits beside the sum; it is added as a float


class Derived(NamedTuple):
    """An array of packed weights that `compute(previous, out)` makes from the one before it."""

    shape: tuple[int, ...]
    dtype: np.dtype
    compute: Callable[[Array, Array], object]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


Part = Array | Derived


def _names(problem: Problem) -> list[str]:
    fields = [name for name in PER_CHANNEL_FIELDS if getattr(problem.stage, name) == ()]
    return [BIAS, *[BIAS_EXCESS] * problem.has_bias_excess, *fields]


def _each_bytes(problem: Problem) -> int:
    """The bytes of a table, with room to read a whole vector at the last channel."""
    return round_up(problem.groups * problem.outputs * problem.real.size, ALIGNMENT) + ALIGNMENT


def table_offset(problem: Problem, name: str) -> int:
    return _names(problem).index(name) * _each_bytes(problem)


def filters_offset(problem: Problem) -> int:
    return len(_names(problem)) * _each_bytes(problem) + problem.flags_bytes


def tables_of(problem: Problem, stage: OutputStage, bias: Array, filters: Array) -> list[Array]:
    """The tables' numbers. `stage` is the descriptor's, and `filters` are by group and output."""
    real = problem.stage.real.numpy
    tables = {BIAS: bias.astype(np.int32 if problem.is_integer else problem.sums.numpy)}
    if problem.has_bias_excess:
        largest_sum = 255 * np.abs(filters).reshape(len(bias), -1).sum(1, np.int64)
        room = DType.s32.bounds[1] - largest_sum
        tables[BIAS] = np.clip(bias, -room, room).astype(np.int32)
        tables[BIAS_EXCESS] = (bias - tables[BIAS]).astype(real)
    for name in _names(problem)[len(tables) :]:
        tables[name] = np.array(getattr(stage, name), real if name == "unit" else np.int32)
    return list(tables.values())


class Packing(NamedTuple):
    """Weights that are ready to be written, once, wherever the caller has room for them."""

    problem: Problem
    tables: Sequence[Array]
    parts: Sequence[Part]

    @property
    def nbytes(self) -> int:
        """Its size, with room to read a whole vector at the end."""
        return self._first + sum(part.nbytes for part in self.parts) + ALIGNMENT

    @property
    def _first(self) -> int:
        return filters_offset(self.problem) - self.problem.flags_bytes

    def write(self, out: Array) -> None:
        """Write the tables into zeroed bytes, and then each part in C order."""
        problem, at, previous = self.problem, self._first, out
        for index, table in enumerate(self.tables):
            offset = index * _each_bytes(problem)
            np.ndarray(problem.groups * problem.outputs, table.dtype, out, offset)[...] = table
        for part in self.parts:
            array = np.ndarray(part.shape, part.dtype, out, at)
            if isinstance(part, Derived):
                part.compute(previous, array)
            else:
                copy_transposing(part, array)
            previous, at = array, at + part.nbytes
