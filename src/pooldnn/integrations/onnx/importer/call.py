"""What an operator's function is given."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pooldnn.core.dtypes import Array, DType
from pooldnn.core.errors import Unimplemented, quoted
from pooldnn.graph.graph import Graph
from pooldnn.graph.nodes import Value
from pooldnn.graph.operators.views import Operand, as_value
from pooldnn.integrations.onnx.inputs import Form
from pooldnn.integrations.onnx.model import Node

FLOATS = tuple(map(np.dtype, ("float16", "float32", "float64")))


@dataclass(frozen=True)
class Call:
    """One node, with its inputs found. Each accessor refuses what a network cannot take."""

    graph: Graph
    node: Node
    attributes: dict[str, Any]
    inputs: Sequence[Operand | None]

    def has(self, index: int) -> bool:
        return index < len(self.inputs) and self.inputs[index] is not None

    def given(self, index: int) -> Operand:
        """An input that the operator's schema requires, of any type."""
        operand = self.inputs[index]
        assert operand is not None
        return operand

    def form(self, index: int) -> Form:
        x = self.given(index)
        return Form(x.shape, x.dtype.numpy if isinstance(x, Value) else x.dtype)

    def operand(self, index: int) -> Operand:
        """A value or a constant, of floats."""
        if (dtype := self.form(index).dtype) not in FLOATS:
            raise Unimplemented(f"{self._name(index)} is {dtype}, and networks compute in floats")
        return self.given(index)

    def optional(self, index: int) -> Operand | None:
        return self.operand(index) if self.has(index) else None

    @property
    def x(self) -> Value:
        """The first input, to compute with."""
        return as_value(self.operand(0))

    @property
    def x_or_bytes(self) -> Value:
        """The first input of an operator that needs no scale to work on quantized numbers."""
        return self.data if self.data.dtype in (DType.u8, DType.s8) else self.x

    @property
    def data(self) -> Value:
        """The first input, to move about: it may have any type."""
        return as_value(self.given(0))

    def constant(self, index: int) -> Array:
        if not isinstance(array := self.inputs[index], np.ndarray):
            raise Unimplemented(f"{self._name(index)} is not a constant")
        return array

    def constant_or(self, index: int, default: Any) -> Any:
        return self.constant(index) if self.has(index) else default

    def integers(self, index: int, default: Sequence[int] = ()) -> list[int]:
        return [int(each) for each in np.ravel(self.constant_or(index, default))]

    def get(self, attribute: str, default: Any) -> Any:
        return self.attributes.get(attribute, default)

    def _name(self, index: int) -> str:
        return f"its input {quoted(self.node.inputs[index])}"


# It gives the node's first outputs; a node whose later ones are read is refused.
Importer = Callable[[Call], Operand | Sequence[Operand]]
