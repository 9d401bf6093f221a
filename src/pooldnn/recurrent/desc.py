"""The recurrent problem."""

from __future__ import annotations

import math
from enum import StrEnum
from typing import Any

from pooldnn.core import checks
from pooldnn.core.dtypes import DType
from pooldnn.core.errors import invalid
from pooldnn.core.lazy import cached_property
from pooldnn.core.matrices import MatricesDesc, float_matrices, matrices
from pooldnn.core.memory_desc import MemoryDesc
from pooldnn.recurrent.cells import ACTIVATIONS, CELLS, Cell


class Direction(StrEnum):
    forward = "forward"
    reverse = "reverse"
    bidirectional = "bidirectional"


_ONLY_FOR = {"peepholes": Cell.lstm, "input_forget": Cell.lstm, "linear_before_reset": Cell.gru}


class RnnDesc(MatricesDesc):
    """The steps of a recurrent layer, with the equations and the order of gates of ONNX's.

    src is (steps, batch, directions · gates · size): the inputs times their weights, which is one
    matrix product for all steps. dst is (steps + states, batch, directions · size): each step's
    output, then the last hidden state, and for an LSTM the last cell state.

    `states` is like those last rows, and zeros if absent. `lengths` is (1, batch) integers.
    """

    _positional = ("src",)

    cell: Cell
    direction: Direction = Direction.forward
    states: MemoryDesc | None = None
    lengths: MemoryDesc | None = None
    activations: tuple[tuple[str, float, float], ...] | None = None
    clip: float | None = None
    peepholes: bool = False
    input_forget: bool = False
    linear_before_reset: bool = False

    @classmethod
    def _normalize(cls, given: dict[str, Any]) -> dict[str, Any]:
        src = given["src"] = float_matrices("src", given["src"])
        cell = given["cell"] = checks.choice("cell", given["cell"], Cell)
        direction = checks.choice("direction", given.get("direction", "forward"), Direction)
        kind, sides = CELLS[cell], 1 + (direction == Direction.bidirectional)
        if len(src.dims) != 3 or not src.dims[2] or src.dims[2] % (sides * kind.gates):
            raise invalid("src", src, f"must be (steps, batch, {sides * kind.gates} · size)")
        if given.get("states") is not None:
            dims: tuple[int, ...] = kind.states, src.dims[1], src.dims[2] // kind.gates
            states = given["states"] = float_matrices("states", given["states"])
            if states.dims != dims:
                raise invalid("states", states, f"must have the dims {dims}")
        if given.get("lengths") is not None:
            lengths = given["lengths"] = matrices("lengths", given["lengths"])
            if lengths.dims != (dims := (1, src.dims[1])) or lengths.dtype.numpy.kind not in "iu":
                raise invalid("lengths", lengths, f"must have the dims {dims}, of integers")
        for name, owner in _ONLY_FOR.items():
            if checks.flag(name, given.get(name, False)) and cell != owner:
                raise invalid(name, given[name], f"goes with cell={owner.value!r}")
        if (clip := given.get("clip")) is not None and not checks.real("clip", clip) > 0:
            raise invalid("clip", clip, "must be above 0")
        if (named := given.get("activations")) is not None:
            if not checks.is_sequence(named) or len(named) != sides * len(kind.activations):
                raise invalid("activations", named, f"needs {sides * len(kind.activations)}")
            given["activations"] = tuple(map(_activation, named))
        return given | ({"direction": direction} if "direction" in given else {})

    @cached_property
    def _dst_dims(self) -> tuple[int, ...]:
        (steps, batch, width), kind = self.src.dims, CELLS[self.cell]
        return steps + kind.states, batch, width // kind.gates

    @property
    def _other_inputs(self) -> dict[str, MemoryDesc]:
        return {name: md for name in ("states", "lengths") if (md := getattr(self, name))}

    @property
    def _factor_dtypes(self) -> tuple[DType, ...]:
        return (self.src.dtype,)


def _activation(given: Any) -> tuple[str, float, float]:
    """An activation in full, from a name or a name with its alpha and beta."""
    name, *numbers = given if checks.is_sequence(given) and len(given) else [given]
    if not isinstance(name, str) or name not in ACTIVATIONS or len(numbers) > 2:
        raise invalid("activations", given, f"must be among {', '.join(ACTIVATIONS)}")
    defaults = ACTIVATIONS[name].defaults
    alpha, beta, *_ = *(checks.real(name, n) for n in numbers), *defaults[len(numbers) :], 0.0, 0.0
    if not math.isfinite(alpha + beta):
        raise invalid("activations", given, "must have finite numbers")
    return name, alpha, beta


def backward_sides(desc: RnnDesc) -> tuple[bool, ...]:
    """Whether each direction runs from the end."""
    is_both = desc.direction == Direction.bidirectional
    return (False, True) if is_both else (desc.direction == Direction.reverse,)


def size_of(desc: RnnDesc) -> int:
    """The size of one direction's state."""
    return int(desc.dst_desc.dims[2] // len(backward_sides(desc)))
