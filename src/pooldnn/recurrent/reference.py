"""The reference: the cell's formulas in NumPy, in f64."""

from __future__ import annotations

from typing import Any

import numpy as np

from pooldnn.core.dtypes import Array, DType
from pooldnn.core.memory import logical
from pooldnn.core.real_desc import write_result
from pooldnn.recurrent.cells import CELLS, PEEPHOLES, Row, phases_of
from pooldnn.recurrent.desc import RnnDesc, backward_sides, size_of
from pooldnn.runtime.implementation import Tensors


def compute(desc: RnnDesc, tensors: Tensors) -> None:
    result = np.zeros(desc.dst_desc.dims)
    steps, sides = desc.src.dims[0], len(backward_sides(desc))
    lengths = logical(tensors["lengths"], desc.lengths).T if desc.lengths else np.array(steps)
    if desc.states:
        result[steps:] = logical(tensors["states"], desc.states)
    inputs = np.split(logical(tensors["src"], desc.src).astype(float), sides, 2)
    for side, own in enumerate(np.split(result, sides, 2)):
        _run(desc, side, inputs[side], tensors["weights"], lengths.clip(0, steps), own)
    write_result(desc, tensors, result)


def _run(
    desc: RnnDesc, side: int, inputs: Array, weights: Any, lengths: Array, result: Array
) -> None:
    """Run one direction. On entry, the last rows of `result` hold its first states."""
    size, (gates, states, _) = size_of(desc), CELLS[desc.cell]
    matrices = np.asarray(weights[side], float).reshape(gates, size, size)
    biases = weights.bias[side].astype(float).reshape(-1, size)
    rows: list[Any] = [None] * (Row.PEEPHOLE + PEEPHOLES)
    rows[:states], rows[Row.PEEPHOLE :] = result[-states:], biases[gates:]
    phases = phases_of(desc, side, DType.f64)
    for time in range(len(inputs))[:: -1 if backward_sides(desc)[side] else 1]:
        rows[Row.INPUT : Row.INPUT + gates] = np.split(inputs[time], gates, 1)
        for factor, own, results in phases:
            for gate in own:
                rows[Row.SUM + gate] = rows[factor] @ matrices[gate].T + biases[gate]
            for row, formula in results:
                old = 0 if rows[row] is None else rows[row]
                rows[row] = np.where(time < lengths, formula.compute(rows), old)
        result[time] = np.where(time < lengths, rows[Row.HIDDEN], 0)
    result[-states:] = np.where(lengths > 0, rows[:states], 0)
