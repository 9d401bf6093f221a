"""Recurrent layers: one kernel, or a loop of products where a step is worth sharing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from pooldnn.core.attributes import Attributes
from pooldnn.core.dtypes import DType
from pooldnn.core.formula import Constant, Formula, select
from pooldnn.graph.ir import recipes
from pooldnn.graph.ir.builder import Builder
from pooldnn.graph.ir.kernels import bare_formula
from pooldnn.graph.ir.products import Recurrence
from pooldnn.graph.ir.values import Shape, Value
from pooldnn.graph.operators import control, indexing, views
from pooldnn.graph.operators.elementwise import applied, cast, computed_in, mapped
from pooldnn.graph.operators.linear import matmul
from pooldnn.recurrent.cells import CELLS, Row, phases_of
from pooldnn.recurrent.desc import backward_sides

# The kernel gives each thread whole sequences. Past this, threads had better share the weights.
_MOST_KERNEL_BYTES = 2 << 20


def zero_states(graph: Builder, shape: Shape, dtype: DType) -> Value:
    return views.filled(graph, shape, np.zeros((), dtype.numpy))


def whole_lengths(graph: Builder, batch: int) -> Value:
    """Lengths that are longer than any sequence."""
    return views.filled(graph, (1, batch), np.array(DType.s32.bounds[1], np.int32))


def recur(graph: Builder, *inputs: Value, dtype: DType, may_loop: bool, **fields: Any) -> Value:
    """The result of a `Recurrence` of these inputs and fields."""
    sums, states, lengths, weights, _ = inputs
    op = Recurrence(formula=bare_formula(sums.dtype, dtype), **fields)
    if weights.nbytes // weights.shape[0] <= _MOST_KERNEL_BYTES or not may_loop:
        return graph.add(op, *inputs)
    op.types(*inputs)
    desc = op.described(sums.desc, None, Attributes(), states.desc, lengths.desc)
    sides = [_in_a_loop(graph, desc, side, *inputs) for side in range(weights.shape[0])]
    return cast(graph, views.concat(graph, sides, 2), dtype)


def _in_a_loop(graph: Builder, desc: Any, side: int, *inputs: Value) -> Value:
    """One direction's share of the result."""
    (sums, states, lengths, weights, bias), real = inputs, computed_in(inputs[0])
    (steps, batch, _), (gates, count, _) = sums.shape, CELLS[desc.cell]
    size, way = weights.shape[2], -1 if backward_sides(desc)[side] else 1
    matrices, biases = (np.asarray(x.constant[side], real.numpy) for x in (weights, bias))
    sums = views.select(graph, sums, 2, side * gates * size, gates * size)
    states = cast(graph, views.select(graph, states, 2, side * size, size), real)
    layers = views.split(graph, states, 0, [1] * count)
    firsts = [views.reshape(graph, x, (batch, size)) for x in layers]
    lengths = views.reshape(graph, cast(graph, lengths, DType.s64), (batch, 1))
    last = recipes.listed(steps - 1, DType.s64)

    def step(body: Builder, turn: Value, own: Sequence[Value]) -> control.Turn:
        time = turn if way == 1 else applied(body, "sub", last, turn)
        is_running, rows = applied(body, "less", time, lengths), dict(enumerate(own))
        now = indexing.take(body, sums, time, 0)
        rows |= enumerate(views.split(body, now, 1, [size] * gates), Row.INPUT)
        rows |= enumerate(map(Value.of, biases[gates * size :].reshape(-1, size)), Row.PEEPHOLE)
        for factor, span, results in phases_of(desc, side, real):
            part = slice(span.start * size, span.stop * size)
            product = matmul(body, rows[factor], Value.of(matrices[part].T), Value.of(biases[part]))
            by_gate = views.split(body, product, 1, [size] * len(span))
            rows |= enumerate(by_gate, Row.SUM + span.start)
            for row, formula in results:
                new = _of_rows(body, formula, rows)
                rows[row] = mapped(body, select, is_running, new, rows[row]) if row < count else new
        output = _zeros_unless(body, is_running, rows[Row.HIDDEN])
        return control.Turn(control.TRUE, [rows[row] for row in range(count)], [output])

    lasts, (outputs,), _ = control.counted_loop(graph, step, firsts, steps)
    has_run = mapped(graph, lambda n: n.cast(DType.boolean), lengths)
    lasts = [views.with_rank(graph, _zeros_unless(graph, has_run, each), 3) for each in lasts]
    return views.concat(graph, [views.sliced(graph, outputs, 0, None, None, way), *lasts], 0)


def _of_rows(graph: Builder, formula: Formula, rows: dict[int, Value]) -> Value:
    read = [each.index for each in formula.arguments]

    def bound(*elements: Formula) -> Formula:
        return formula.with_arguments(dict(zip(read, elements, strict=True)))

    return mapped(graph, bound, *map(rows.__getitem__, read))


def _zeros_unless(graph: Builder, flags: Value, x: Value) -> Value:
    return mapped(graph, lambda on, x: select(on, x, Constant.of(0, x.dtype)), flags, x)
