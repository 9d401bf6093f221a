"""Vectors whose length only the running machine knows, as on RISC-V.

Only loads and stores name a length. LLVM shortens the arithmetic between them to match.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from pooldnn.codegen.isa import Isa
from pooldnn.codegen.values import BOOL, I32, I64, U32, Int, Type, Value
from pooldnn.codegen.vectors import VectorBuilder, ceil_power_of_two
from pooldnn.core.window import ceil_div

_VSCALE_BYTES = 8  # a register holds vscale times this many
_GROUPED_REGISTERS = 4  # leaves eight groups, and room for one widening


def _least_vscale(isa: Isa) -> int:
    return isa.vector_bytes // _VSCALE_BYTES


def shape_for(isa: Isa, element_bytes: int, count: int) -> Type:
    """A group of registers, but no larger than `count` elements need: idle ones cost time too."""
    enough = ceil_power_of_two(ceil_div(count, _least_vscale(isa)))
    return I32.vector(min(_GROUPED_REGISTERS * _VSCALE_BYTES // element_bytes, enough), True)


@dataclass(frozen=True)
class Strip:
    """The first `length` lanes of a vector. The others hold anything, and touch no memory."""

    b: VectorBuilder
    shape: Type
    length: Int

    def lane_numbers(self, element: Type) -> Value:
        kind = element.like(self.shape)
        return self.b.call(f"llvm.stepvector.{kind.suffix}", kind)

    def load(self, address: Value, element: Type, step: int, mask: Value | None = None) -> Value:
        """Elements `step` apart. Lanes outside the mask hold anything, and touch no memory."""
        kind = element.like(self.shape)
        name, place = self._access("load", kind, address, step)
        return self.b.call(name, kind, *place, *self._active(mask))

    def store(self, address: Value, x: Value, step: int) -> None:
        name, place = self._access("store", x.type, address, step)
        self.b.call_void(name, x, *place, *self._active())

    def over(self, x: Value, rest: Value) -> Value:
        """`x` in the strip's lanes, and `rest` in the others."""
        every, length = self._active()
        return self.b.call(f"llvm.vp.merge.{x.type.suffix}", x.type, every, x, rest, length)

    def _access(self, verb: str, kind: Type, address: Value, step: int) -> tuple[str, list[Value]]:
        if step == 1:
            return f"llvm.vp.{verb}.{kind.suffix}.p0", [address]
        stride = self.b.constant(I64, step * kind.size)
        return f"llvm.experimental.vp.strided.{verb}.{kind.suffix}.p0.i64", [address, stride]

    def _active(self, mask: Value | None = None) -> tuple[Value, Value]:
        lanes = self.b.constant(BOOL.like(self.shape), True) if mask is None else mask
        return lanes, self.b.value(self.length, I32).to(I32)


@contextmanager
def strips(b: VectorBuilder, shape: Type, start: Int, stop: Int) -> Iterator[tuple[Int, Strip]]:
    """Cover `start` to `stop`, which is above it, in steps of what the machine holds."""
    count = stop - start
    if isinstance(count, int) and count <= shape.lanes * _least_vscale(b.isa):
        yield start, Strip(b, shape, count)
        return
    first = b.var(start)
    with b.repeat() as again:
        request = stop - first.value, b.constant(I32, shape.lanes), b.constant(BOOL, True)
        length = b.call("llvm.experimental.get.vector.length.i64", U32, *request).to(I64)
        yield first.value, Strip(b, shape, length)
        first.value = first.value + length
        again.value = first.value < stop


def across_lanes(b: VectorBuilder, operation: str, x: Value) -> Value:
    """The `add`, `max` or `min` of all lanes, as a scalar. NaN passes through."""
    element = x.type.element
    if not element.is_float:
        name = operation if operation == "add" else element.kind + operation
    elif operation == "add":
        # Without `reassoc`, the machine would have to add one lane after another.
        name = f"@llvm.vector.reduce.fadd.{x.type.suffix}"
        b.declarations.add(f"declare {element} {name}({element}, {x.type})")
        return b.pure(element, f"call reassoc {element} {name}({b.constant(element, 0)}, {x})")
    else:
        name = f"f{operation}imum"
    return b.call(f"llvm.vector.reduce.{name}.{x.type.suffix}", element, x)
