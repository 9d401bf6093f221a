"""Typed SSA values. Python's operators on them emit instructions."""

from __future__ import annotations

import struct
from dataclasses import dataclass
from functools import cache
from typing import Protocol

import numpy as np

from pooldnn.core.lazy import cached_property

_EXACT_IN_EVERY_FLOAT = 2048


@dataclass(frozen=True)
class Type:
    """A scalar or a vector. Unlike LLVM's, an integer type knows whether it is signed."""

    kind: str  # "f" float, "s" signed, "u" unsigned, "p" pointer
    bits: int
    lanes: int = 0  # 0 is a scalar
    scalable: bool = False  # `lanes` times the machine's vscale

    def __str__(self) -> str:
        return self.text

    @cached_property
    def text(self) -> str:
        if self.lanes:
            return f"<{'vscale x ' * self.scalable}{self.lanes} x {self.element}>"
        if self.kind == "f":
            return {16: "half", 32: "float", 64: "double"}[self.bits]
        return "ptr" if self.kind == "p" else f"i{self.bits}"

    @cached_property
    def suffix(self) -> str:
        """How an intrinsic's name spells this type."""
        element = {"f": f"f{self.bits}", "p": "p0"}.get(self.kind, f"i{self.bits}")
        return f"{'nx' * self.scalable}v{self.lanes}{element}" if self.lanes else element

    @cached_property
    def element(self) -> Type:
        return _shared(self.kind, self.bits)

    @property
    def size(self) -> int:
        """The bytes of one element."""
        return self.bits // 8

    @property
    def is_float(self) -> bool:
        return self.kind == "f"

    @property
    def bounds(self) -> tuple[int, int]:
        low = -(1 << self.bits - 1) if self.kind == "s" else 0
        return low, low + (1 << self.bits) - 1

    def vector(self, lanes: int, scalable: bool = False) -> Type:
        return _shared(self.kind, self.bits, lanes, scalable)

    def like(self, other: Type) -> Type:
        """This element in the shape of `other`."""
        return self.vector(other.lanes, other.scalable)

    def literal(self, number: float) -> str:
        """One element as LLVM writes it."""
        if self.kind == "p":
            return "null"
        if self.is_float:
            if not (abs(number) <= _EXACT_IN_EVERY_FLOAT and number == int(number)):
                with np.errstate(over="ignore"):
                    number = float(np.dtype(f"f{self.size}").type(number))
            return "0x" + struct.pack(">d", number).hex()
        return str(int(number) % (1 << self.bits))


_shared = cache(Type)  # so that each type spells itself once

F64, F32, F16 = Type("f", 64), Type("f", 32), Type("f", 16)
I64, I32, I16, I8 = (Type("s", bits) for bits in (64, 32, 16, 8))
U64, U32, U16, U8 = (Type("u", bits) for bits in (64, 32, 16, 8))
BOOL, PTR = Type("u", 1), Type("p", 64)


class Emitter(Protocol):
    """What a value needs of the builder that made it."""

    def binary(self, operation: str, left: Operand, right: Operand) -> Value: ...
    def compare(self, relation: str, left: Operand, right: Operand) -> Value: ...
    def convert(self, x: Value, kind: Type) -> Value: ...
    def bitcast(self, x: Value, kind: Type) -> Value: ...
    def value(self, operand: Operand, kind: Type) -> Value: ...
    def pure(self, kind: Type, text: str) -> Value: ...
    def select(self, condition: Value, chosen: Operand, otherwise: Operand) -> Value: ...
    def max(self, left: Value, right: Operand) -> Value: ...


@dataclass(eq=False, slots=True)  # never changed, but a frozen one takes thrice as long to make
class Value:
    """The other operand may be a Python number, or a scalar beside a vector.

    `//` and `%` are for non-negative integers. Float comparisons are false on NaN, except `ne`.
    """

    builder: Emitter
    type: Type
    name: str

    def __str__(self) -> str:
        return f"{self.type.text} {self.name}"

    def __bool__(self) -> bool:
        raise TypeError("a run-time value cannot steer Python; use `when` or `select`")

    def __add__(self, other: Operand) -> Value:
        return self.builder.binary("add", self, other)

    def __sub__(self, other: Operand) -> Value:
        return self.builder.binary("sub", self, other)

    def __rsub__(self, other: float) -> Value:
        return self.builder.binary("sub", other, self)

    def __mul__(self, other: Operand) -> Value:
        return self.builder.binary("mul", self, other)

    def __truediv__(self, other: Operand) -> Value:
        return self.builder.binary("div", self, other)

    def __rtruediv__(self, other: float) -> Value:
        return self.builder.binary("div", other, self)

    def __floordiv__(self, other: Operand) -> Value:
        return self.builder.binary("udiv", self, other)

    def __rfloordiv__(self, other: int) -> Value:
        return self.builder.binary("udiv", other, self)

    def __mod__(self, other: Operand) -> Value:
        return self.builder.binary("urem", self, other)

    def __rmod__(self, other: int) -> Value:
        return self.builder.binary("urem", other, self)

    def __and__(self, other: Operand) -> Value:
        return self.builder.binary("and", self, other)

    def __or__(self, other: Operand) -> Value:
        return self.builder.binary("or", self, other)

    def __xor__(self, other: Operand) -> Value:
        return self.builder.binary("xor", self, other)

    def __lshift__(self, other: Operand) -> Value:
        return self.builder.binary("shl", self, other)

    def __rshift__(self, other: Operand) -> Value:
        return self.builder.binary("ashr" if self.type.kind == "s" else "lshr", self, other)

    __radd__, __rmul__, __rand__, __ror__ = __add__, __mul__, __and__, __or__

    def __neg__(self) -> Value:
        return self * -1

    def __invert__(self) -> Value:
        return self ^ -1

    def __lt__(self, other: Operand) -> Value:
        return self.builder.compare("lt", self, other)

    def __le__(self, other: Operand) -> Value:
        return self.builder.compare("le", self, other)

    def __gt__(self, other: Operand) -> Value:
        return self.builder.compare("gt", self, other)

    def __ge__(self, other: Operand) -> Value:
        return self.builder.compare("ge", self, other)

    def eq(self, other: Operand) -> Value:
        return self.builder.compare("eq", self, other)

    def ne(self, other: Operand) -> Value:
        return self.builder.compare("ne", self, other)

    def to(self, element: Type) -> Value:
        """Convert each lane as C would: integers wrap, and floats truncate toward zero."""
        return self.builder.convert(self, element.like(self.type))

    def view(self, element: Type) -> Value:
        """The same bits, lane for lane, as another type."""
        return self.builder.bitcast(self, element.like(self.type))

    def at(self, offset: Int, element: Type = U8) -> Value:
        """This pointer advanced by `offset` elements."""
        if isinstance(offset, int) and offset == 0:
            return self
        index = self.builder.value(offset, I64)
        return self.builder.pure(PTR.like(index.type), f"getelementptr {element}, {self}, {index}")


Operand = Value | float
Int = Value | int  # an i64 that may be known while emitting


def negation(condition: Value | bool) -> Value | bool:
    return ~condition if isinstance(condition, Value) else not condition
