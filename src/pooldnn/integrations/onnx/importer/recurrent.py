"""Recurrent layers: one matrix product for the inputs of all steps, and then the steps."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from pooldnn.core import checks
from pooldnn.core.errors import InvalidArguments, invalid
from pooldnn.core.precision import Precision
from pooldnn.graph.ir.values import Shape, Value
from pooldnn.graph.operators import indexing, views
from pooldnn.graph.operators.linear import matmul
from pooldnn.graph.operators.recurrence import recur, whole_lengths, zero_states
from pooldnn.integrations.onnx.importer.call import Call, Importer
from pooldnn.integrations.onnx.importer.integers import dynamic_matmul
from pooldnn.integrations.onnx.scales import require_finite
from pooldnn.recurrent.cells import ACTIVATIONS, CELLS, PEEPHOLES, Cell
from pooldnn.recurrent.desc import Direction

_X, _W, _R, _BIAS, _LENGTHS, _STATES = range(6)
_PEEPHOLES, _SCALES = 7, 8
_NAMES = "X", "W", "R", "B", "sequence_lens", "initial_h", "initial_c", "P"


def _shaped(call: Call, index: int, shape: Shape) -> Value:
    if (x := call.value(index)).shape != shape:
        raise InvalidArguments(f"its {_NAMES[index]} has the shape {x.shape}, and needs {shape}")
    return x


def imported(
    cell: Cell, call: Call, product: Callable[[Value], Value] | None = None
) -> list[Value]:
    """A layer's results. `product` multiplies the inputs and adds a bias, if weights are bytes."""
    graph, x, kind = call.graph, call.x, CELLS[cell]
    direction = checks.choice("direction", call.get("direction", "forward"), Direction)
    if len(x.shape) != 3 or len(call.value(_R).shape) != 3:
        raise InvalidArguments(f"its X and R have the shapes {x.shape} and {call.value(_R).shape}")
    is_batch_first, sides = call.get("layout", 0), 1 + (direction == Direction.bidirectional)
    size = int(call.get("hidden_size", call.value(_R).shape[2]))
    (steps, batch), rows = x.shape[:2][:: -1 if is_batch_first else 1], kind.gates * size

    def constant(index: int, *shape: int) -> np.ndarray:
        if not call.has(index):
            return np.zeros((sides, *shape), x.dtype.numpy)
        call.fixed(index)
        return _shaped(call, index, (sides, *shape)).constant

    recurrent = constant(_R, rows, size)
    own_bias, bias = np.split(constant(_BIAS, 2 * rows), 2, 1)
    if call.has(_PEEPHOLES):
        bias = np.concatenate([bias, constant(_PEEPHOLES, PEEPHOLES * size)], 1)
    weights = views.reshape(graph, _shaped(call, _W, (sides, rows, x.shape[2])), (sides * rows, -1))
    weights, own = views.transpose(graph, weights, (1, 0)), Value.of(own_bias.ravel())
    sums = product(own) if product else matmul(graph, x, weights, own, wide=True)
    sums = views.move_axis(graph, sums, is_batch_first, 0)

    def state(index: int) -> Value:
        if not call.has(index):
            return zero_states(graph, (1, batch, sides * size), x.dtype)
        shape = (batch, sides, size) if is_batch_first else (sides, batch, size)
        given = views.move_axis(graph, _shaped(call, index, shape), 1 - is_batch_first, 0)
        return views.reshape(graph, given, (1, batch, sides * size))

    states = views.concat(graph, [state(_STATES + each) for each in range(kind.states)], 0)
    lengths = whole_lengths(graph, batch)
    if call.has(_LENGTHS):
        lengths = views.reshape(graph, _shaped(call, _LENGTHS, (batch,)), (1, batch))
        complaint = "its sequence_lens must lie between 0 and the number of steps"
        lengths = indexing.up_to(graph, lengths, steps, complaint)
    fields = {name: bool(call.get(name, 0)) for name in ("input_forget", "linear_before_reset")}
    y = recur(
        graph,
        *(sums, states, lengths, Value.of(recurrent), Value.of(bias)),
        dtype=x.dtype,
        precision=Precision.fast if product else Precision.full,
        may_loop=not (product or x.is_constant),  # a constant is for the evaluator
        cell=cell,
        direction=direction,
        activations=_activations(call, sides * len(kind.activations)),
        clip=call.get("clip", None),
        peepholes=call.has(_PEEPHOLES),
        **fields,
    )
    y = views.reshape(graph, y, (steps + kind.states, batch, sides, size))
    every, *lasts = views.split(graph, y, 0, [steps, *[1] * kind.states])
    lasts = [views.reshape(graph, each, each.shape[1:]) for each in lasts]
    if is_batch_first:
        return [views.move_axis(graph, every, 1, 0), *lasts]
    return [views.move_axis(graph, each, -2, -3) for each in (every, *lasts)]


def _activations(call: Call, count: int) -> tuple[tuple[str, float, float], ...] | None:
    """The gates' functions. Each takes the next alpha and beta, if it has a use for them."""
    names = [each.decode(errors="replace").lower() for each in call.get("activations", ())]
    if not names:
        return None
    if len(names) < count or not ACTIVATIONS.keys() >= set(names):
        raise invalid("activations", names, f"needs {count} of {', '.join(ACTIVATIONS)}")
    given = [list(call.get(f"activation_{each}", ())) for each in ("alpha", "beta")]
    activations = []
    for name in names[:count]:
        pairs = zip(given, ACTIVATIONS[name].defaults, strict=False)
        alpha, beta, *_ = *(left.pop(0) if left else usual for left, usual in pairs), 0.0, 0.0
        activations.append((name, alpha, beta))
    return tuple(activations)


def _quantized_lstm(call: Call) -> list[Value]:
    """An LSTM whose inputs are rounded to bytes, and whose states only to 16 bits."""
    inputs = list(call.inputs[:_SCALES])
    for index, first in (_W, _SCALES), (_R, _SCALES + 2):
        integers, scale, zero = map(call.constant, (index, first, first + 1))
        require_finite(scale)
        allowed = {integers.shape[:1], integers.shape[::2]}
        if integers.ndim != 3 or {scale.shape, zero.shape} - allowed:
            shapes = f"the shapes {integers.shape}, {scale.shape} and {zero.shape}"
            raise InvalidArguments(f"its {_NAMES[index]}, scale and zero point have {shapes}")
        scale, zero = (each.reshape(len(each), -1, 1) for each in (scale, zero))
        inputs[index] = Value.of((integers.swapaxes(1, 2).astype(scale.dtype) - zero) * scale)
    sides, features, rows = (integers := call.constant(_W)).shape
    numbers = (
        np.broadcast_to(call.constant(_SCALES + i).reshape(sides, -1), (sides, rows)).ravel()
        for i in range(2)
    )
    factors = [call.x, *map(Value.of, (integers.swapaxes(0, 1).reshape(features, -1), *numbers))]

    def product(bias: Value) -> Value:
        return dynamic_matmul(replace(call, inputs=[*factors, bias], attributes={}))

    return imported(Cell.lstm, replace(call, inputs=inputs), product)


IMPORTERS: dict[str, Importer] = {
    **{cell.upper(): partial(imported, cell) for cell in Cell},
    "com.microsoft.DynamicQuantizeLSTM": _quantized_lstm,
}
