"""What the histogram strategy keeps in scratch: a tile's codes, and the counts of a window's."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from pooldnn.codegen.values import I32, I64, U32, U64, Int, Type, Value
from pooldnn.kernel.plan import KernelBuilder

LEVEL_BITS = 4  # a bin sums up sixteen of the level below
_FAN = 1 << LEVEL_BITS
_DIGIT_BITS = 11
DIGITS = 1 << _DIGIT_BITS


@dataclass(frozen=True)
class Numbers:
    """An array of unsigned integers, read and written as i64."""

    b: KernelBuilder
    address: Value
    element: Type = U32

    def __getitem__(self, index: Int) -> Value:
        return self.b.load(self.address.at(index, self.element), self.element).to(I64)

    def __setitem__(self, index: Int, x: Int) -> None:
        self.b.store(self.address.at(index, self.element), self.b.value(x, I64).to(self.element))

    def add(self, index: Int, step: int) -> Value:
        """Returns what it held before."""
        address = self.address.at(index, self.element)
        held = self.b.load(address, self.element)
        self.b.store(address, held + step)
        return held.to(I64)


class Tally:
    """Counts of codes, at levels that are ever coarser. A pivot walks along the coarsest."""

    def __init__(self, b: KernelBuilder, levels: Sequence[Numbers]) -> None:
        self.b, self.levels = b, levels
        self.pivot, self.below = b.var(0), b.var(0)  # a bin, and the count of all before it

    def add(self, code: Value, step: int) -> None:
        for level, counts in enumerate(self.levels):
            counts.add(coarse := code >> level * LEVEL_BITS, step)
        self.below.value += (coarse < self.pivot.value).to(I64) * step

    def find(self, rank: Value) -> Value:
        """The code of that rank, which there must be."""
        b, pivot, below, (*finer, top) = self.b, self.pivot, self.below, self.levels
        with b.when(below.value > rank), b.repeat() as again:
            pivot.value -= 1
            below.value -= top[pivot.value]
            again.value = below.value > rank
        with b.repeat() as again:
            through = below.value + top[pivot.value]
            again.value = through <= rank
            below.value = b.select(again.value, through, below.value)
            pivot.value += again.value.to(I64)
        code, rest = pivot.value, (rank - below.value).to(I32)
        for counts in reversed(finer):
            own = sums = b.load(counts.address.at(code * _FAN, I32), I32.vector(_FAN))
            for shift in (1 << bit for bit in range(LEVEL_BITS)):
                moved = range(_FAN - shift, 2 * _FAN - shift)
                sums += b.shuffle(b.constant(sums.type, 0), sums, moved)
            passed = sums <= rest
            code = code * _FAN + self._total(passed.to(I32)).to(I64)
            rest -= self._total(b.select(passed, own, 0))
        return code

    def _total(self, x: Value) -> Value:
        return self.b.call(f"llvm.vector.reduce.add.{x.type.suffix}", I32, x)


def radix_sort(
    b: KernelBuilder, pairs: Sequence[tuple[Numbers, Numbers]], count: Value, starts: Numbers
) -> tuple[Numbers, Numbers]:
    """Sort the first (keys, places) by key, through the second. Returns the one that holds them."""
    (keys, places), (next_keys, next_places) = pairs
    for shift in range(0, keys.element.bits, _DIGIT_BITS):
        b.zero_bytes(starts.address, DIGITS * starts.element.size)
        with b.loop(0, count) as i:
            starts.add((keys[i].view(U64) >> shift) & DIGITS - 1, 1)
        total = b.var(0)
        with b.loop(0, DIGITS) as digit:
            starts[digit], total.value = total.value, total.value + starts[digit]
        with b.loop(0, count) as i:
            key = keys[i]
            to = starts.add((key.view(U64) >> shift) & DIGITS - 1, 1)
            next_keys[to], next_places[to] = key, places[i]
        keys, places, next_keys, next_places = next_keys, next_places, keys, places
    return keys, places
