"""A work item's tensors: loading inputs, and taking sums through the output stage to dst."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, partial
from typing import NamedTuple

from pooldnn.codegen.caches import CACHE_LINE
from pooldnn.codegen.conversions import from_float, to_float
from pooldnn.codegen.strips import Strip
from pooldnn.codegen.values import I32, I64, Int, Type, Value
from pooldnn.convolution.blocked import BlockedTensor
from pooldnn.convolution.problem import Problem
from pooldnn.convolution.tables import BIAS, BIAS_EXCESS, filters_offset, table_offset
from pooldnn.core.dtypes import DType
from pooldnn.core.output_stage import Arithmetic
from pooldnn.kernel.output import Result, finish
from pooldnn.kernel.plan import Item, KernelBuilder
from pooldnn.kernel.view import CHANNELS, Place

Shift = tuple[int, Int, Int, Int]  # a `Place` whose channel is known while emitting


class Outputs(NamedTuple):
    """Where a vector's first `length` lanes belong: from `place`, `step` apart along one axis."""

    place: Place
    along: int
    length: Int
    step: int = 1


class Image:
    def __init__(self, b: KernelBuilder, problem: Problem, item: Item) -> None:
        self.b, self.problem = b, problem
        self.src, self.dst, *self._operands, weights = map(BlockedTensor.if_blocked, item.tensors)
        self._tables = weights.address
        self.filters = self._tables.at(filters_offset(problem))

    def as_input(self, stored: Value, element: Type) -> Value:
        """Elements of src, less its zero point."""
        if not self.problem.is_integer:
            x = to_float(self.b, stored, self.src.view.dtype, element)
            return x - self.problem.src_zero_point
        wide = stored.to(I32 if element.is_float else element)
        return (wide - self.problem.src_zero_point).to(element)

    def load(self, strip: Strip, address: Value, step: Int, element: Type) -> Value:
        return self.as_input(strip.load(address, self.src.view.element, step), element)

    def store(self, sums: dict[Shift, Value], outputs: Outputs, count: Int | None = None) -> None:
        """Finish the first `count` vectors of sums, each at its shift from `outputs`."""
        b, (place, along, length, step) = self.b, outputs
        strip = Strip(b, next(iter(sums.values())).type, length)
        dst, *operands = (tensor.shifted(*place) for tensor in (self.dst, *self._operands))

        @cache
        def table(channel: int, name: str, element: Type) -> Value:
            address = self._tables.at(place[CHANNELS], element)
            address = address.at(table_offset(self.problem, name) + channel * element.size)
            kind = element.like(strip.shape)
            if along == CHANNELS:
                return strip.padded.load(address, element)
            return b.value(b.load(address, element), kind)

        def operand(shift: Shift, index: int) -> Value:
            tensor, view = operands[index], operands[index].view
            if isinstance(tensor, BlockedTensor) and along == CHANNELS:
                return tensor.shifted(*shift).load_channels(strip)
            return strip.load(tensor.at(*shift), view.element, view.strides[along] * step)

        def write(shift: Shift, y: Value) -> None:
            if isinstance(dst, BlockedTensor):
                dst.shifted(*shift).store(strip, y)
            else:
                strip.store(dst.at(*shift), y, dst.view.strides[along] * step)

        def finished(shift: Shift) -> Value:
            numbers = partial(table, shift[CHANNELS])
            x = self._with_bias(sums[shift], numbers(BIAS, strip.shape.element))
            if self.problem.has_bias_excess:
                x = x.to(self.problem.real) + numbers(BIAS_EXCESS, self.problem.real)
            return finish(b, self.problem.stage, Result(x, partial(operand, shift), numbers))

        if count is None:
            # Every load goes first: an operand may be dst, and two sums may be one output's.
            for shift, y in [(shift, finished(shift)) for shift in sums]:
                write(shift, y)
            return
        # The first vector is never skipped, so the others may reuse the numbers that it loads.
        assert len({shift[CHANNELS] for shift in sums}) == 1
        for index, shift in enumerate(sums):
            with b.when(not index or count > index):
                write(shift, finished(shift))

    def _with_bias(self, x: Value, bias: Value) -> Value:
        b, stage = self.b, self.problem.stage
        if stage.arithmetic == Arithmetic.real:
            return x + bias
        if x.type.is_float:  # a shift to the left would leave it saturated
            return from_float(b, x + bias, DType.s32)
        if stage.arithmetic == Arithmetic.exact and (stage.dtype.size == 8 or stage.zero_point):
            return x.to(I64) + bias.to(I64)
        # Half the work of LLVM's saturating sum, where several vectors share one bias.
        low, high = I32.bounds
        return b.min(b.max(x, low - b.min(bias, 0)), high - b.max(bias, 0)) + bias

    def prefetch(self, place: Place, pixels: Sequence[tuple[Int, Int]], channels: int) -> None:
        """Ask for so many channels of dst, at each row and column from `place`."""
        dst = self.dst.shifted(*place)
        for pixel in pixels:
            for at in range(0, channels * dst.view.dtype.size, CACHE_LINE):
                self.b.prefetch(dst.at(0, 0, *pixel).at(at), write=True)
