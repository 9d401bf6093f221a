"""The inputs that each output reads along an axis. Kernels work them out, into small tables."""

from __future__ import annotations

import itertools
import math
import struct
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pooldnn.codegen.conversions import storage
from pooldnn.codegen.values import F64, I32, I64, Int, Type, Value
from pooldnn.codegen.vectors import VectorBuilder
from pooldnn.core.dtypes import DType
from pooldnn.core.symbols import called, value_of
from pooldnn.kernel.plan import KernelBuilder
from pooldnn.kernel.sizes import RunTime
from pooldnn.resampling.desc import ResamplingDesc, axis_rule
from pooldnn.resampling.geometry import AxisMap, NearestMode, map_bits

TABLE_OUTPUTS = 1024
_INDEX_BYTES = TABLE_OUTPUTS * I32.size
_TABLE_BYTES = _INDEX_BYTES + TABLE_OUTPUTS * F64.size
TABLES_BYTES = 3 * _TABLE_BYTES  # they begin the scratch
_FREE_OF_SIZES = "asymmetric", "half_pixel", "pytorch_half_pixel"  # their numbers, given a scale
_WIDEST_VECTOR = 16  # a table is filled up to a whole one


@dataclass(frozen=True)
class Sampling:
    """One axis, with all its numbers left to run time."""

    size: int
    out: int
    map_bits: tuple[int, ...]  # the `AxisMap`'s four numbers as f64, or none for the identity
    nearest: NearestMode | None
    arithmetic: DType
    precision: DType
    group: int = 1  # the elements of a pixel, where the axis runs over channels too

    @classmethod
    def of(cls, desc: ResamplingDesc, axis: int) -> Sampling:
        """A spatial axis. Those before the first have one element."""
        nearest = None if desc.alg == "linear" else desc.nearest_mode
        if axis < 0:
            return cls(1, 1, (), nearest, DType.f64, DType.f64)
        size, out = desc.src.dims[2 + axis], desc.output_size[axis]
        rule = axis_rule(desc, axis)
        now = rule.at(value_of(size), value_of(out))
        bits = map_bits(rule, now.size, now.out)
        if size == out and (size == 1 or now.is_identity):
            bits = ()
        elif not (desc.scales and desc.coordinates in _FREE_OF_SIZES and out > 1):
            bits = tuple(called(lambda *n, i=i: map_bits(rule, *n)[i], size, out) for i in range(4))
        size, out = (1, 1) if size == out == 1 else (RunTime(size), RunTime(out))
        return cls(size, out, tuple(map(RunTime, bits)), nearest, now.arithmetic, now.precision)

    @property
    def taps(self) -> int:
        return 2 if self.map_bits and not self.nearest else 1

    def reach(self, outputs: int) -> int:
        """A bound on the first taps of so many outputs, from the start of the first one's pixel."""
        if not self.map_bits:
            return outputs + self.group - 2

        def reach(size: int, group: int, *bits: int) -> int:
            _, times, over, shift = struct.unpack("4d", struct.pack("4q", *bits))
            rounding = 1 + int(size + abs(shift)) // 2**20
            pixels = math.ceil(math.ceil((outputs - 1) / group) * times / over) + rounding
            return min((pixels + 1) * group, size) - 1

        return called(reach, self.size, self.group, *self.map_bits)

    def locate(self, b: VectorBuilder, output: Value) -> tuple[Value, Value]:
        """The first tap, and the f64 weight of the one after it."""
        arithmetic = storage(self.arithmetic)
        numbers = (b.value(bits, I64).view(F64).to(arithmetic) for bits in self.map_bits)
        axis = AxisMap(self.size, self.out, *numbers)  # type: ignore[arg-type]
        position = axis.position((output // self.group).to(arithmetic))
        position = position.to(storage(self.precision)).to(F64)
        if self.nearest:
            position += self.nearest.nudge(self.precision)
        position = b.min(b.max(position, 0), b.value(self.size // self.group - 1, I64).to(F64))
        below = position.to(I32)
        rest = position - below.to(F64)
        if self.nearest and self.nearest.takes_ceiling:
            below += (rest > 0).to(I32)
        return below * self.group + (output % self.group).to(I32), rest


class Tap(NamedTuple):
    at: Int
    weight: Value | int


CrossedTap = tuple[list[Int], Value | int]  # a tap of several axes: its coordinates and weight


class Table:
    """The taps of a range of outputs along one axis. Make it outside the loop over work items."""

    def __init__(self, b: KernelBuilder, axis: Sampling, number: int, real: Type) -> None:
        self.b, self.axis, self.real = b, axis, real
        self.indices = b.scratch.at(number * _TABLE_BYTES)
        self.weights = self.indices.at(_INDEX_BYTES)
        self._first = b.var(-1)

    def cover(self, output: Int) -> Int:
        """Hold the range that has this output, and give its entry."""
        b, entry = self.b, output % TABLE_OUTPUTS
        if not self.axis.map_bits:
            return entry
        first = b.value(output - entry, I64)
        with b.when(first.ne(self._first.value), rarely=True):
            self._first.value = first
            with b.loop(0, b.min(self.axis.out - first + _WIDEST_VECTOR, TABLE_OUTPUTS)) as at:
                index, weight = self.axis.locate(b, first + at)
                b.store(self.indices.at(at, I32), index)
                if self.axis.taps > 1:
                    b.store(self.weights.at(at, self.real), weight.to(self.real))
        return entry

    def first_tap(self, output: Int, entry: Int) -> Int:
        if not self.axis.map_bits:
            return output
        return self.b.load(self.indices.at(entry, I32), I32).to(I64)

    def span(self, first: Int, stop: Int) -> tuple[Int, Int]:
        """The first and last input of these outputs, which begin the table, in whole pixels."""
        axis, last = self.axis, stop - 1
        low = self.first_tap(first, 0) - first % axis.group
        high = self.first_tap(last, last - first) - last % axis.group + (axis.taps * axis.group - 1)
        return low, self.b.min(high, axis.size - 1)

    def taps(self, output: Int, entry: Int | None = None) -> list[Tap]:
        """The taps of one output. Give its `entry` if the table is known to hold it."""
        entry = self.cover(output) if entry is None else entry
        index = self.first_tap(output, entry)
        if self.axis.taps == 1:
            return [Tap(index, 1)]
        weight = self.b.load(self.weights.at(entry, self.real), self.real)
        return [Tap(index, 1 - weight), Tap(self.b.min(index + 1, self.axis.size - 1), weight)]


def tables_for(b: KernelBuilder, axes: Sequence[Sampling], real: Type) -> list[Table]:
    return [Table(b, axis, number, real) for number, axis in enumerate(axes)]


def crossed(*axes: Sequence[Tap]) -> list[CrossedTap]:
    """Each combination of the taps of several axes."""
    return [
        ([tap.at for tap in taps], math.prod(tap.weight for tap in taps))
        for taps in itertools.product(*axes)
    ]


def weighted_sum(b: VectorBuilder, terms: Iterable[tuple[Value, Value | int]]) -> Value:
    """The sum of vectors times their weights. A lone term of weight 1 keeps its bits."""
    (x, weight), *rest = terms
    total = x * weight
    for x, weight in rest:
        total = b.fma(x, b.value(weight, x.type), total)
    return total
