"""What an importer is given, and what it may give back or raise."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from pooldnn.core.dtypes import Array, DType
from pooldnn.core.errors import InvalidArguments, Unimplemented, quoted
from pooldnn.core.symbols import is_open
from pooldnn.graph.ir import recipes
from pooldnn.graph.ir.builder import Builder
from pooldnn.graph.ir.values import Value
from pooldnn.graph.options import MEMORY_LIMIT
from pooldnn.integrations.onnx.attributes import chosen, required

_ORDINALS = "first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth", "ninth"


class NeedsElements(Unimplemented):
    """The error of an importer that needs a value's elements, which only a run shows."""

    def __init__(self, reason: str, value: Value | None = None, *, are_sizes: bool = False) -> None:
        super().__init__(reason)
        self.value, self.are_sizes = value, are_sizes  # sizes may stay open


class InNumPy(NamedTuple):
    """What an importer gives for a node that NumPy finishes, between two networks."""

    reason: str
    compute: Callable[..., Sequence[Array]]
    inputs: Sequence[Value]
    results: Sequence[tuple[Sequence[int | None], DType]]  # None is a size that depends on data


@dataclass(frozen=True)
class Call:
    """One node, with its inputs found. Each accessor refuses what a network cannot take."""

    graph: Builder
    operator: str
    attributes: dict[str, Any]
    inputs: Sequence[Value | None]
    outputs: int = 1  # how many the node names
    # Each imports one of the node's graphs into a builder, from values to values.
    bodies: Mapping[str, Callable[..., Sequence[Value]]] = field(default_factory=dict)
    invariants: Collection[int] = ()  # the inputs that a loop's body passes on as they are
    generator: Callable[[], np.random.Generator] = np.random.default_rng  # gives the node's own
    memory_limit: int = MEMORY_LIMIT

    def has(self, index: int) -> bool:
        """Whether an optional input is given."""
        return index < len(self.inputs) and self.inputs[index] is not None

    def value(self, index: int) -> Value:
        """An input that the operator requires, of any type."""
        if index >= len(self.inputs) or (value := self.inputs[index]) is None:
            raise InvalidArguments(f"its {_ordinal(index)} is missing")
        return value

    @property
    def data(self) -> Value:
        """The first input, of any type."""
        return self.value(0)

    def floats(self, index: int) -> Value:
        """An input of a float type."""
        if not (value := self.value(index)).dtype.is_float:
            raise Unimplemented(f"networks take it only of floats, not of {value.dtype.numpy}")
        return value

    def floats_if_given(self, index: int) -> Value | None:
        """An optional input of a float type."""
        return self.floats(index) if self.has(index) else None

    @property
    def x(self) -> Value:
        """The first input, of a float type."""
        return self.floats(0)

    @property
    def x_or_bytes(self) -> Value:
        """The first input of an operator that needs no scale to work on quantized numbers."""
        return self.data if self.data.dtype in (DType.u8, DType.s8) else self.x

    def fixed(self, index: int) -> Value:
        """An input that must be a constant, as a value: it may be quantized."""
        if (value := self.value(index)).is_constant:
            return value
        if not any(map(is_open, value.shape)) and not value.size:
            return Value.of(np.empty(value.shape, value.dtype.numpy))
        raise NeedsElements(f"its {_ordinal(index)} is not a constant", value)

    def are_constant(self, *indices: int) -> bool:
        """Whether these inputs are constants, or are left out."""
        return all(not self.has(index) or self.value(index).is_constant for index in indices)

    def constant(self, index: int) -> Array:
        """The elements of an input that must be a constant."""
        return self.fixed(index).constant

    def constant_or(self, index: int, default: Any) -> Any:
        """The elements of an optional input that must be a constant."""
        return self.constant(index) if self.has(index) else default

    def integers(self, index: int, default: Sequence[int] = ()) -> list[int]:
        """An optional constant, such as a list of axes."""
        return [int(each) for each in np.ravel(self.constant_or(index, default))]

    def numbers(self, index: int) -> list[Any]:
        """The elements of an input that is a constant, or is worked out from open sizes."""
        value = self.value(index)
        is_unknown = not (value.is_constant or recipes.is_listed(value) or value.dtype.is_float)
        if is_unknown and 0 < value.size <= recipes.MOST_LISTED:
            raise NeedsElements(f"its {_ordinal(index)} depends on data", value, are_sizes=True)
        known = value if recipes.is_listed(value) else self.fixed(index)
        return list(recipes.elements_of(known).flat)

    def sizes(self, index: int, default: Sequence[int] = ()) -> list[int]:
        """The `numbers` of an optional input of integers."""
        if not self.has(index):
            return list(default)
        if (value := self.value(index)).dtype.is_float and value.size:
            raise InvalidArguments(f"its sizes or indices are {value.dtype.numpy}, not integers")
        return self.numbers(index)

    def get(self, attribute: str, default: Any) -> Any:
        """An optional attribute."""
        return self.attributes.get(attribute, default)

    def required(self, attribute: str) -> Any:
        """An attribute with no default."""
        return required(self.attributes, attribute)

    def choice(self, attribute: str, choices: Collection[str]) -> str:
        """An attribute that names one of the choices. The first is its default."""
        return chosen(self.attributes, attribute, choices)

    def take_only(self, inputs: int, attributes: str, **harmless: Collection[Any]) -> None:
        """Refuse later inputs, and other attributes unless they are 0 or have these values.

        ONNX Runtime's operators gain options with no new version.
        """
        if extra := [index for index in range(inputs, len(self.inputs)) if self.has(index)]:
            raise Unimplemented(f"networks do not take its {_ordinal(extra[0])}")
        for name, value in self.attributes.items():
            if name not in attributes.split() and value not in harmless.get(name, (0, "NONE")):
                raise Unimplemented(f"networks do not take its attribute {quoted(name)}")


def _ordinal(index: int) -> str:
    return f"{_ORDINALS[index]} input" if index < len(_ORDINALS) else f"input {index + 1}"


# It gives the node's first outputs; a node is refused if one that it lacks is read.
Importer = Callable[[Call], Value | Sequence[Value | None] | InNumPy]
