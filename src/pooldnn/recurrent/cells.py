"""One step of each kind of cell, as formulas that the kernel and the reference share.

A step is one or two phases. Each multiplies a row by the weights of some gates, and then works out
new rows, element by element. The formulas' arguments are numbered by `Row`.
"""

from __future__ import annotations

from collections.abc import Callable
from enum import IntEnum, StrEnum
from functools import partial
from typing import Any, NamedTuple

from pooldnn.core.dtypes import DType
from pooldnn.core.formula import Argument, Constant, Formula, select


class Cell(StrEnum):
    rnn = "rnn"
    gru = "gru"
    lstm = "lstm"


class Kind(NamedTuple):
    gates: int
    states: int
    activations: tuple[str, ...]  # by default


CELLS = {
    Cell.rnn: Kind(1, 1, ("tanh",)),
    Cell.gru: Kind(3, 1, ("sigmoid", "tanh")),
    Cell.lstm: Kind(4, 2, ("sigmoid", "tanh", "tanh")),
}
PEEPHOLES = 3


class Activation(NamedTuple):
    function: Callable[[Formula, float, float], Formula]
    defaults: tuple[float, ...] = ()  # of the alpha and the beta that it takes


def _curve(name: str, *defaults: float) -> Activation:
    return Activation(lambda x, *numbers: x.then(name, *numbers[: len(defaults)]), defaults)


def _thresholded(x: Formula, alpha: float, _: float) -> Formula:
    return select(x.then("less_or_equal", alpha), Constant.of(0, x.dtype), x)


ACTIVATIONS = {
    "relu": _curve("relu"),
    "tanh": _curve("tanh"),
    "sigmoid": _curve("sigmoid"),
    "softplus": _curve("softplus"),
    "softsign": Activation(lambda x, *_: x / (x.then("abs") + 1)),
    "leakyrelu": _curve("relu", 0.01),
    "thresholdedrelu": Activation(_thresholded, (1.0,)),
    "elu": _curve("elu", 1.0),
    "affine": _curve("linear", 1.0, 0.0),
    "scaledtanh": Activation(lambda x, alpha, beta: (x * beta).then("tanh") * alpha, (1.0, 1.0)),
    "hardsigmoid": _curve("hardsigmoid", 0.2, 0.5),
}


class Row(IntEnum):
    """What a formula may read. The last three begin one for each gate, or each peephole."""

    HIDDEN = 0
    CELL = 1
    RESET = 2  # the hidden state, as a GRU's reset gate leaves it
    SCALED = 3  # one of those as integers, for the kernel's own use
    SUM = 4  # a product by the recurrent weights, with their bias
    INPUT = 8
    PEEPHOLE = 12


class Phase(NamedTuple):
    factor: Row
    gates: range
    results: tuple[tuple[Row, Formula], ...]  # each may read those before it


def phases_of(desc: Any, side: int, real: DType) -> tuple[Phase, ...]:
    """The phases of a step in one of an `RnnDesc`'s directions."""
    usual = CELLS[desc.cell].activations
    named = desc.activations or [(name, 0, 0) for name in usual * (side + 1)]
    row = partial(Argument, dtype=real)
    hidden, memory = row(Row.HIDDEN), row(Row.CELL)

    def activated(which: int, x: Formula) -> Formula:
        name, alpha, beta = named[side * len(usual) + which]
        return ACTIVATIONS[name].function(x, alpha, beta)

    def gate(number: int, which: int = 0, recalled: Formula | None = None) -> Formula:
        x = row(Row.INPUT + number) + (recalled or row(Row.SUM + number))
        x = x + row(Row.PEEPHOLE + number) * memory if desc.peepholes and not which else x
        return activated(which, x.then("clip", -desc.clip, desc.clip) if desc.clip else x)

    def whole(*results: tuple[Row, Formula]) -> tuple[Phase, ...]:
        return (Phase(Row.HIDDEN, range(CELLS[desc.cell].gates), results),)

    if desc.cell == Cell.rnn:
        return whole((Row.HIDDEN, gate(0)))
    first, one = gate(0), Constant.of(1, real)
    if desc.cell == Cell.lstm:  # its gates are input, output, forget and new
        kept = (one - first if desc.input_forget else gate(2)) * memory
        output = gate(1) * activated(2, memory)
        return whole((Row.CELL, first * gate(3, 1) + kept), (Row.HIDDEN, output))
    new = gate(2, 1, gate(1) * row(Row.SUM + 2) if desc.linear_before_reset else None)
    mixed = Row.HIDDEN, new * (one - first) + first * hidden  # of update, reset and new
    if desc.linear_before_reset:
        return whole(mixed)
    resetting = Phase(Row.HIDDEN, range(2), ((Row.RESET, gate(1) * hidden),))
    return resetting, Phase(Row.RESET, range(2, 3), (mixed,))
