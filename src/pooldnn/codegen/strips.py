"""Strips: the one vocabulary for fixed and scalable vectors.

A strip is the first lanes of a vector. Only loads and stores name its length, and code that needs
no constant shuffle is written once with them, for every ISA.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from pooldnn.codegen.isa import Isa
from pooldnn.codegen.loops import pieces
from pooldnn.codegen.values import BOOL, I32, I64, U32, Int, Type, Value
from pooldnn.codegen.vectors import VectorBuilder, ceil_power_of_two
from pooldnn.core.window import ceil_div

_VSCALE_BYTES = 8  # a scalable register holds vscale times this many
GROUPED_REGISTERS = 4  # leaves eight groups, and room for one widening


def shape_for(isa: Isa, element_bytes: int, count: int, grouped: int = GROUPED_REGISTERS) -> Type:
    """The widest vector, but no wider than `count` elements need: idle lanes cost time too."""
    if not isa.scalable:
        return I32.vector(ceil_power_of_two(min(isa.vector_bytes // element_bytes, count)))
    enough = ceil_power_of_two(ceil_div(count, isa.vector_bytes // _VSCALE_BYTES))
    return I32.vector(min(grouped * _VSCALE_BYTES // element_bytes, enough), True)


def least_lanes(isa: Isa, shape: Type) -> int:
    """The lanes that a shape has on any machine with this ISA."""
    return shape.lanes * (isa.vector_bytes // _VSCALE_BYTES if shape.scalable else 1)


@dataclass(frozen=True)
class Strip:
    """The first `length` lanes of a vector. The others hold anything, and touch no memory."""

    b: VectorBuilder
    shape: Type
    length: Int

    @property
    def padded(self) -> Strip:
        """A whole fixed vector, for memory that has room. It is quicker than a masked one."""
        return self if self.shape.scalable else Strip(self.b, self.shape, self.shape.lanes)

    def lane_numbers(self, element: Type) -> Value:
        kind = element.like(self.shape)
        if not kind.scalable:
            return self.b.constant(kind, range(kind.lanes))
        return self.b.call(f"llvm.stepvector.{kind.suffix}", kind)

    def load(
        self, address: Value, element: Type, step: Int = 1, mask: Value | None = None
    ) -> Value:
        """Elements `step` apart. Lanes outside the mask hold anything, and touch no memory."""
        b, kind = self.b, element.like(self.shape)
        if kind.scalable:
            name, place = self._predicated("load", kind, address, step)
            return b.call(name, kind, *place, *self._predicate(mask))
        if mask is None and isinstance(self.length, int) and isinstance(step, int):
            return b.load_lanes(address, element, self._offsets(step))
        name, pointers = self._masked("load", "gather", kind, address, step)
        return b.call(name, kind, pointers, self._mask(mask), b.constant(kind, 0))

    def store(self, address: Value, x: Value, step: Int = 1) -> None:
        if x.type.scalable:
            name, place = self._predicated("store", x.type, address, step)
            self.b.call_void(name, x, *place, *self._predicate())
        elif isinstance(self.length, int) and isinstance(step, int):
            self.b.store_lanes(address, x, self._offsets(step))
        else:
            name, pointers = self._masked("store", "scatter", x.type, address, step)
            self.b.call_void(name, x, pointers, self._mask())

    def fma(self, left: Value, right: Value, addend: Value) -> Value:
        """A sum that a loop carries must name its length, or LLVM switches lengths at each step."""
        if not addend.type.scalable:
            return self.b.fma(left, right, addend)
        name = f"llvm.vp.fma.{addend.type.suffix}"
        return self.b.call(name, addend.type, left, right, addend, *self._predicate())

    def over(self, x: Value, rest: Value) -> Value:
        """`x` in the strip's lanes, and `rest` in the others."""
        if not x.type.scalable:
            return x if self._is_full else self.b.select(self._mask(), x, rest)
        every, length = self._predicate()
        return self.b.call(f"llvm.vp.merge.{x.type.suffix}", x.type, every, x, rest, length)

    # Fixed vectors

    @property
    def _is_full(self) -> bool:
        return isinstance(self.length, int) and self.length >= self.shape.lanes

    def _offsets(self, step: int) -> list[int | None]:
        return [lane * step if lane < self.length else None for lane in range(self.shape.lanes)]

    def _mask(self, within: Value | None = None) -> Value:
        b = self.b
        if self._is_full:
            return b.constant(BOOL.like(self.shape), True) if within is None else within
        mask = self.lane_numbers(I32) < b.value(self.length, I32).to(I32)
        return mask if within is None else mask & within

    def _masked(
        self, adjacent: str, strided: str, kind: Type, address: Value, step: Int
    ) -> tuple[str, Value]:
        if not (isinstance(step, int) and step == 1):
            address, adjacent = address.at(self.lane_numbers(I64) * step, kind.element), strided
        return f"llvm.masked.{adjacent}.{kind.suffix}.{address.type.suffix}", address

    # Scalable vectors. LLVM shortens the arithmetic between loads and stores to match.

    def _predicated(
        self, verb: str, kind: Type, address: Value, step: Int
    ) -> tuple[str, list[Value]]:
        if isinstance(step, int) and step == 1:
            return f"llvm.vp.{verb}.{kind.suffix}.p0", [address]
        stride = self.b.value(step * kind.size, I64)
        return f"llvm.experimental.vp.strided.{verb}.{kind.suffix}.p0.i64", [address, stride]

    def _predicate(self, mask: Value | None = None) -> tuple[Value, Value]:
        lanes = self.b.constant(BOOL.like(self.shape), True) if mask is None else mask
        return lanes, self.b.value(self.length, I32).to(I32)


def strips(b: VectorBuilder, shape: Type, start: Int, stop: Int) -> Iterator[tuple[Int, Strip]]:
    """Emit the body for strips that cover `start` to `stop`, which is above it, with no overlap."""
    count = stop - start
    if isinstance(count, int) and count <= least_lanes(b.isa, shape):
        yield start, Strip(b, shape, count)
    elif shape.scalable:
        first = b.var(start)
        with b.repeat() as again:
            request = stop - first.value, b.constant(I32, shape.lanes), b.constant(BOOL, True)
            length = b.call("llvm.experimental.get.vector.length.i64", U32, *request).to(I64)
            yield first.value, Strip(b, shape, length)
            first.value = first.value + length
            again.value = first.value < stop
    else:
        rest = count % shape.lanes
        with b.loop(start, stop - rest, shape.lanes) as at:
            yield at, Strip(b, shape, shape.lanes)
        if (rest > 0) is not False:
            with b.when(rest > 0):
                yield stop - rest, Strip(b, shape, rest)


def overlapping_strips(
    b: VectorBuilder, shape: Type, start: Int, stop: Int, narrow: int = 1
) -> Iterator[tuple[Int, Strip]]:
    """Strips with no masks: a last fixed vector backs up, as in `pieces`."""
    if not shape.scalable:
        for at, length in pieces(b, start, stop, shape.lanes, narrow):
            yield at, Strip(b, shape, length)
        return
    with b.when(start < stop):
        yield from strips(b, shape, start, stop)


def padded_strips(b: VectorBuilder, shape: Type, count: Int) -> Iterator[tuple[Int, Strip]]:
    """Strips over scratch, where a last fixed vector may run past `count`."""
    if shape.scalable:
        yield from strips(b, shape, 0, count)
        return
    with b.loop(0, count, shape.lanes) as at:
        yield at, Strip(b, shape, shape.lanes)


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
