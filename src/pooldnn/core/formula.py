"""Formulas: typed arithmetic on single elements, as a DAG. `kernel.formula` emits them.

One is the body of an elementwise step, and one ends every other kernel. This is a leaky ReLU:

    x = Argument(0, DType.f32)
    select(x.then("less", 0), x * 0.1, x)

A function's operands have one dtype, and only conversions change it. Nothing computes in 16-bit
floats: they are cast first.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pooldnn.core import functions
from pooldnn.core.dtypes import Array, DType
from pooldnn.core.lazy import cached_property


class Formula:
    """An `Argument`, a `Constant` or an `Apply`. A number beside one becomes a constant."""

    dtype: DType
    operands: tuple[Formula, ...] = ()
    parameters: tuple[Any, ...] = ()
    function = ""

    def then(self, function: str, *others: Formula | float) -> Apply:
        """The function of it and of any others. A curve's numbers, such as a slope, follow too."""
        if function in functions.CURVES:
            return Apply(self.dtype, function, (self,), tuple(map(float, (*others, 0, 0)))[:2])  # type: ignore[arg-type]
        dtype = DType.boolean if function in functions.COMPARISONS else self.dtype
        return Apply(dtype, function, (self, *map(self._beside, others)))

    def cast(self, dtype: DType) -> Formula:
        """A conversion as in C: integers wrap, and floats are cut toward zero or saturate."""
        return self if dtype == self.dtype else Apply(dtype, "cast", (self,))

    def dequantized(self, dtype: DType, scale: float, zero_point: int) -> Formula:
        """`(self - zero_point) * scale`, of an integer."""
        return Apply(dtype, "dequantize", (self,), (scale, zero_point))

    def quantized(self, dtype: DType, scale: float, zero_point: int, rounding: str) -> Formula:
        """`self / scale + zero_point`, rounded and saturated. NaN becomes 0."""
        return Apply(dtype, "quantize", (self,), (scale, zero_point, rounding))

    def _beside(self, other: Formula | float) -> Formula:
        return other if isinstance(other, Formula) else Constant.of(other, self.dtype)

    def __add__(self, other: Formula | float) -> Apply:
        return self.then("add", other)

    def __sub__(self, other: Formula | float) -> Apply:
        return self.then("sub", other)

    def __mul__(self, other: Formula | float) -> Apply:
        return self.then("mul", other)

    def __truediv__(self, other: Formula | float) -> Apply:
        return self.then("div", other)

    @cached_property
    def terms(self) -> tuple[Formula, ...]:
        """Each distinct part after its operands, and so itself last."""
        return *dict.fromkeys(term for each in self.operands for term in each.terms), self

    @cached_property
    def uses(self) -> Counter[Formula]:
        """How often each part is an operand."""
        return Counter(each for term in self.terms for each in term.operands)

    @property
    def arguments(self) -> list[Argument]:
        """The arguments that it reads, in the order of their first use."""
        return [term for term in self.terms if isinstance(term, Argument)]

    @cached_property
    def function_count(self) -> int:
        """The functions that it applies, less the conversions of what it loads and stores."""
        inner = (term for term in self.terms[:-1] if not term.is_loading)
        own = bool(self.operands) and self.function not in functions.CONVERSIONS
        return sum(bool(term.operands) for term in inner) + own

    @cached_property
    def leaves(self) -> int:
        """Its size as a tree, which bounds the work of comparing it."""
        return sum(each.leaves for each in self.operands) or 1

    @property
    def is_loading(self) -> bool:
        """Whether it only converts an argument."""
        return self.function in ("cast", "dequantize") and isinstance(self.operands[0], Argument)

    def rewritten(self, rule: Callable[[Formula], Formula | None]) -> Formula:
        """A copy with the rule's answer in the place of each part that has one, from below."""
        new: dict[Formula, Formula] = {}
        for term in self.terms:
            operands, rebuilt = tuple(new[each] for each in term.operands), term
            if isinstance(term, Apply) and operands != term.operands:
                rebuilt = Apply(term.dtype, term.function, operands, term.parameters)
            new[term] = rule(rebuilt) or rebuilt
        return new[self]

    def with_arguments(self, given: Mapping[int, Formula]) -> Formula:
        """A copy with these in the places of the arguments of their numbers."""
        return self.rewritten(lambda x: given.get(x.index) if isinstance(x, Argument) else None)

    @np.errstate(all="ignore")
    def compute(self, arguments: Sequence[Array]) -> Array:
        """Its NumPy model. The arguments broadcast."""
        values: dict[Formula, Array] = {}
        for term in self.terms:
            if isinstance(term, Apply):
                operands = [values[each] for each in term.operands]
                result = functions.compute(term.function, operands, term.parameters, term.dtype)
            else:
                result = arguments[term.index] if isinstance(term, Argument) else term.array  # type: ignore[attr-defined]
            values[term] = np.asarray(result, term.dtype.numpy)
        return values[self]


@dataclass(frozen=True)
class Argument(Formula):
    """An element of the tensor of this number."""

    index: int
    dtype: DType


@dataclass(frozen=True)
class Constant(Formula):
    """One number. Its bits tell 0 from -0, and make a NaN equal to itself."""

    dtype: DType
    bits: bytes

    @classmethod
    @np.errstate(over="ignore", under="ignore")
    def of(cls, number: Any, dtype: DType) -> Constant:
        return cls(dtype, np.asarray(number).astype(dtype.numpy).tobytes())

    @property
    def array(self) -> Array:
        return np.frombuffer(self.bits, self.dtype.numpy).reshape(())

    @property
    def number(self) -> Any:
        return self.array.item()


@dataclass(frozen=True)
class Apply(Formula):
    """One of `core.functions`, of other formulas."""

    dtype: DType
    function: str
    operands: tuple[Formula, ...]
    parameters: tuple[Any, ...] = ()

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        return hash((self.dtype, self.function, self.operands, self.parameters))


def select(condition: Formula, chosen: Formula, otherwise: Formula) -> Formula:
    return Apply(chosen.dtype, "select", (condition, chosen, otherwise))


@dataclass(frozen=True)
class OfNumbers:
    """A formula as a function of plain numbers. Equal ones give one expression."""

    formula: Formula

    def __call__(self, *numbers: Any) -> Any:
        return self.formula.compute(list(map(np.asarray, numbers))).item()
