"""RNN, GRU and LSTM. ONNX's own ignore lengths, activations, `clip` and `input_forget`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from pooldnn.core.dtypes import Array
from pooldnn.core.errors import InvalidArguments, invalid
from pooldnn.integrations.onnx.corrections.operation import Correction, Operation, Outputs, in_f32

Activation = Callable[[Array], Array]

# Each function, and the defaults of the alpha and the beta that it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Array], tuple[float, ...]]] = {
    "relu": (lambda x: np.maximum(x, 0), ()),
    "tanh": (np.tanh, ()),
    "sigmoid": (lambda x: 1 / (1 + np.exp(-x)), ()),
    "softsign": (lambda x: x / (1 + np.abs(x)), ()),
    "softplus": (lambda x: np.logaddexp(x, 0), ()),
    "leakyrelu": (lambda a, x: np.where(x < 0, a * x, x), (0.01,)),
    "thresholdedrelu": (lambda a, x: np.where(x > a, x, 0), (1.0,)),
    "elu": (lambda a, x: np.where(x < 0, a * np.expm1(x), x), (1.0,)),
    "affine": (lambda a, b, x: a * x + b, (1.0, 0.0)),
    "scaledtanh": (lambda a, b, x: a * np.tanh(b * x), (1.0, 1.0)),
    "hardsigmoid": (lambda a, b, x: np.clip(a * x + b, 0, 1), (0.2, 0.5)),
}
_IS_BACKWARD = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


@dataclass(frozen=True)
class _Cell:
    """One direction's step: from `x @ W.T + Wb` and the states to the next states."""

    op: Operation
    weights: Array  # R, transposed
    bias: Array  # Rb
    peepholes: Array | None
    activations: Sequence[Activation]

    def gate(self, activation: int, x: Array) -> Array:
        limit = self.op.get("clip", None)
        return self.activations[activation](x if limit is None else x.clip(-limit, limit))

    def rnn(self, x: Array, h: Array) -> Outputs:
        return (self.gate(0, x + h @ self.weights + self.bias),)

    def gru(self, x: Array, h: Array) -> Outputs:
        size = h.shape[1]
        gates, new = np.s_[..., : 2 * size], np.s_[..., 2 * size :]
        both = self.gate(0, x[gates] + h @ self.weights[gates] + self.bias[gates])
        update, reset = both[:, :size], both[:, size:]
        if self.op.get("linear_before_reset", 0):
            recalled = reset * (h @ self.weights[new] + self.bias[new])
        else:
            recalled = (reset * h) @ self.weights[new] + self.bias[new]
        return ((1 - update) * self.gate(1, x[new] + recalled) + update * h,)

    def lstm(self, x: Array, h: Array, c: Array) -> Outputs:
        sums = x + h @ self.weights + self.bias
        i, o, f, new = sums.reshape(len(h), 4, h.shape[1]).swapaxes(0, 1)
        if self.peepholes is not None:
            i, f = i + self.peepholes[0] * c, f + self.peepholes[2] * c
        i = self.gate(0, i)
        f = 1 - i if self.op.get("input_forget", 0) else self.gate(0, f)
        c = f * c + i * self.gate(1, new)
        if self.peepholes is not None:
            o = o + self.peepholes[1] * c
        return self.gate(0, o) * self.activations[2](c), c


def _activations(op: Operation, defaults: list[str]) -> list[Activation]:
    """Those of all directions. Each takes the next alpha and beta, if it has a use for them."""
    names = [
        each.decode(errors="replace").lower() for each in op.get("activations", ())
    ] or defaults
    if len(names) < len(defaults) or not _ACTIVATIONS.keys() >= set(names):
        raise invalid("activations", names, f"needs {len(defaults)} of {', '.join(_ACTIVATIONS)}")
    given = [list(op.get(f"activation_{each}", ())) for each in ("alpha", "beta")]
    activations: list[Activation] = []
    for name in names:
        function, usual = _ACTIVATIONS[name]
        taken = (left.pop(0) if left else other for left, other in zip(given, usual, strict=False))
        activations.append(partial(function, *taken))
    return activations


def _recurrence(
    step: Callable[..., Outputs], defaults: list[str], op: Operation, *inputs: Array | None
) -> Outputs:
    x, w, r, bias, lengths, h, c, peepholes = (*inputs, *[None] * 5)[:8]
    assert x is not None
    assert w is not None
    assert r is not None
    direction, is_batch_first = op.get("direction", "forward"), op.get("layout", 0)
    if len(backward := _IS_BACKWARD.get(direction, [])) != len(w):
        raise invalid("direction", direction, f"W has shape {w.shape}")
    if op.get("clip", 1) <= 0:
        raise invalid("clip", op.attributes["clip"], "must be above 0")
    firsts = [h, c] if op.name == "LSTM" else [h]
    if is_batch_first:
        x, firsts = x.swapaxes(0, 1), [s if s is None else s.swapaxes(0, 1) for s in firsts]
    (steps, batch, _), size = x.shape, r.shape[2]
    if lengths is None:
        lengths = np.full(batch, steps)
    if lengths.shape != (batch,) or ((lengths < 0) | (lengths > steps)).any():
        raise InvalidArguments(f"sequence_lens needs {batch} lengths from 0 to {steps}")
    if bias is None:
        bias = np.zeros((len(w), 2 * w.shape[1]), x.dtype)
    y = np.zeros((steps, len(w), batch, size), x.dtype)
    lasts = np.zeros((len(firsts), *y.shape[1:]), x.dtype)
    activations, count = _activations(op, defaults * len(w)), len(defaults)
    for side, is_backward in enumerate(backward):
        own, recurrent = np.split(bias[side], 2)
        holes = None if peepholes is None else peepholes[side].reshape(3, size)
        cell = _Cell(op, r[side].T, recurrent, holes, activations[side * count :])
        sums = np.tensordot(x, w[side], (2, 1)) + own
        states = [np.zeros((batch, size), x.dtype) if s is None else s[side] for s in firsts]
        order = range(steps)[:: -1 if is_backward else 1]
        lasts[:, side] = _scan(partial(step, cell), sums, states, lengths, order, y[:, side])
    return (y.transpose(2, 0, 1, 3), *lasts.swapaxes(1, 2)) if is_batch_first else (y, *lasts)


def _scan(
    step: Callable[..., Outputs],
    sums: Array,
    states: Sequence[Array],
    lengths: Array,
    order: range,
    y: Array,
) -> Array:
    """Fill `y`, and give the last states. Past its length, a sequence rests and gives zeros."""
    lengths, shortest = lengths[:, None], lengths.min(initial=len(y))
    for time in order:
        following = step(sums[time], *states)
        if time < shortest:
            states, y[time] = following, following[0]
        else:
            states = list(np.where(time < lengths, following, states))
            y[time] = np.where(time < lengths, states[0], 0)
    return np.where(lengths > 0, states, 0)


CORRECTIONS: dict[str, Correction] = {
    "RNN": in_f32(partial(_recurrence, _Cell.rnn, ["tanh"])),
    "GRU": in_f32(partial(_recurrence, _Cell.gru, ["sigmoid", "tanh"])),
    "LSTM": in_f32(partial(_recurrence, _Cell.lstm, ["sigmoid", "tanh", "tanh"])),
}
