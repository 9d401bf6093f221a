"""Random recurrent problems, against PyTorch. `dynamic_models` has the options that it lacks."""

import numpy as np
import torch

import pooldnn as dnn
from pooldnn.core.descriptor import is_fast
from pooldnn.core.dtypes import DType
from tools.fuzz import tensors
from tools.fuzz.matmul import random_matrices, random_operands, random_output
from tools.fuzz.problem import Dice
from tools.fuzz.real_cases import with_oracle

# PyTorch's layer, and which of our gates each of its own is.
_CELLS = {
    "rnn": (torch.nn.RNN, [0]),
    "gru": (torch.nn.GRU, [1, 0, 2]),
    "lstm": (torch.nn.LSTM, [0, 2, 3, 1]),
}


@torch.no_grad()
def _one_sequence(cell, sums, weights, bias, states):
    """Of one direction: each step's output, and then the last states."""
    (kind, order), size = _CELLS[cell], weights.shape[1]
    layer = kind(len(weights), size, dtype=torch.float64)
    rows = np.arange(len(weights)).reshape(-1, size)[order].ravel()
    for own, given in zip(
        layer.parameters(), (np.eye(len(rows)), weights, 0 * bias, bias), strict=True
    ):
        own[...] = torch.from_numpy(given[rows])
    first = torch.from_numpy(states.copy())[:, None]
    y, last = layer(torch.from_numpy(sums.copy()), tuple(first) if cell == "lstm" else first[0])
    return y.numpy(), torch.cat(last if cell == "lstm" else [last]).numpy()


def case(seed, precision="full"):
    dice = Dice(f"recurrent {seed}")
    cell, dtype = dice.choice(list(_CELLS)), dice.weighted(tensors.FLOATS)
    direction = dice.choice(["forward", "reverse", "bidirectional"])
    backward = {"forward": [False], "reverse": [True]}.get(direction, [False, True])
    steps, batch = dice.choice([1, 2, 7]), dice.choice([1, 1, 2, 5, 7, 15, 26])
    size, count = dice.choice([1, 3, 16, 64, dice.randint(2, 90)]), 1 + (cell == "lstm")
    sides, rows = len(backward), len(_CELLS[cell][1]) * size
    fields = {"src": random_matrices(dice, (steps, batch, sides * rows), dtype)}
    if dice.chance(0.6):
        fields["states"] = random_matrices(dice, (count, batch, sides * size), dtype)
    inputs = {name: tensors.random_operand(dice, md) for name, md in fields.items()}
    if dice.chance(0.5):
        fields["lengths"] = md = random_matrices(
            dice, (1, batch), dice.choice([DType.s32, DType.s64])
        )
        lengths = dice.arrays.integers(-1, steps + 2, md.dims, md.dtype.numpy)
        inputs["lengths"] = tensors.as_held_by(md, lengths)
    weights = (dice.arrays.standard_normal((sides, rows, size)) / (2 * size**0.5)).astype(
        dtype.numpy
    )
    bias = dice.arrays.standard_normal((sides, rows)).astype(dtype.numpy)
    y = np.zeros((steps + count, batch, sides, size))
    sums = inputs["src"].astype(float).reshape(steps, batch, sides, rows)
    states = inputs.get("states", y[steps:]).astype(float).reshape(y[steps:].shape)
    for n, side in np.ndindex(batch, sides):
        if length := np.clip(inputs["lengths"][0, n], 0, steps) if "lengths" in inputs else steps:
            times = np.arange(length)[:: -1 if backward[side] else 1]
            own = sums[times, n, side], weights[side].astype(float), bias[side].astype(float)
            y[times, n, side], y[steps:, n, side] = _one_sequence(cell, *own, states[:, n, side])
    y = y.reshape(steps + count, batch, -1)
    fields |= {"cell": cell, "direction": direction, "linear_before_reset": cell == "gru"}
    desc = dnn.RnnDesc(**fields, **random_output(dice, y.shape, dtype, precision))
    inputs |= {"weights": weights, "bias": bias} | random_operands(dice, desc)
    return with_oracle(
        seed,
        desc,
        inputs,
        y,
        np.full(y.shape, (1e4 if is_fast(desc) else 100) * max(1, abs(states).max())),
    )
