"""A binary heap in scratch, of elements with their positions. The greatest entry is at its top."""

from __future__ import annotations

from dataclasses import dataclass

from pooldnn.codegen.conversions import to_float
from pooldnn.codegen.values import F32, F64, I64, Int, Type, Value
from pooldnn.core.dtypes import DType
from pooldnn.kernel.plan import KernelBuilder

_POSITION_BITS = 32


def entry_type(dtype: DType) -> Type:
    """An integer with room for an element's order, and below that its position."""
    return Type("u", 128 if dtype.size > 4 else 64)


def order_of(b: KernelBuilder, stored: Value, dtype: DType) -> Value:
    """An integer with no sign that sorts as the element does. NaN is the greatest, and -0 is 0."""
    bits = entry_type(dtype).bits // 2
    signed, sign = Type("s", bits), 1 << bits - 1
    if not dtype.is_float:
        return (stored.to(signed) ^ sign * (stored.type.kind == "s")).view(Type("u", bits))
    x = to_float(b, stored, dtype, F64 if bits == F64.bits else F32)
    word = b.select(x.eq(0), 0, x.view(signed))
    return b.select(x.eq(x), word ^ (word >> bits - 1 | sign), -1).view(Type("u", bits))


def entry_of(order: Value, position: Value) -> Value:
    kind = Type("u", 2 * order.type.bits)
    return order.to(kind) << order.type.bits | position.to(Type("u", _POSITION_BITS)).to(kind)


def position_in(entry: Value) -> Value:
    return entry.to(Type("u", _POSITION_BITS)).to(I64)


@dataclass(frozen=True)
class Heap:
    """A heap at an address, which needs room for one more entry than it holds."""

    b: KernelBuilder
    address: Value
    kind: Type

    def __getitem__(self, place: Int) -> Value:
        return self.b.load(self.address.at(place, self.kind), self.kind)

    def __setitem__(self, place: Int, entry: Value) -> None:
        self.b.store(self.address.at(place, self.kind), entry)

    def arrange(self, size: Int) -> None:
        """Make so many entries in any order into a heap."""
        with self.b.loop(0, size // 2) as turn:
            place = size // 2 - 1 - turn
            self.sink(self[place], place, size)

    def pop(self, size: Int) -> Value:
        """The top of so many entries, which leaves one fewer."""
        top = self[0]
        self.sink(self[size - 1], 0, size - 1)
        return top

    def sink(self, entry: Value, start: Int, size: Int) -> None:
        """Put an entry in the place of another, and let it sink to where it belongs."""
        b = self.b
        place = b.var(start)
        with b.when(2 * place.value + 1 < size), b.repeat() as again:
            child = 2 * place.value + 1
            child += ((child + 1 < size) & (self[child + 1] > self[child])).to(I64)
            self[place.value] = greater = self[child]
            place.value = b.select(greater > entry, child, place.value)
            again.value = (greater > entry) & (2 * child + 1 < size)
        self[place.value] = entry
