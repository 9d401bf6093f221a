"""From sums to dst: the bias, the output stage and the store."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from enum import IntEnum
from functools import cache, partial

import numpy as np

from pooldnn.codegen.caches import CACHE_LINE
from pooldnn.codegen.conversions import saturate, to_float
from pooldnn.codegen.epilogue import apply_post_ops, finish_fixed_point, quantize
from pooldnn.codegen.program import KernelBuilder
from pooldnn.codegen.values import I32, I64, Int, Type, Value
from pooldnn.codegen.vectors import Offsets
from pooldnn.convolution.desc import FilterDesc
from pooldnn.convolution.lanes import spaced
from pooldnn.convolution.layer import CHANNELS, Layer, Place, View
from pooldnn.core.attributes import fixed_point_of
from pooldnn.core.dtypes import Array
from pooldnn.core.memory import ALIGNMENT, aligned_bytes
from pooldnn.core.window import round_up

Shift = tuple[int, int, int, int]  # a `Place` that is known while emitting


class _Table(IntEnum):
    """Packed weights begin with these tables, which have one number an output channel."""

    BIAS = 0
    SCALE = 1
    LEFT_SHIFT = 2
    MULTIPLIER = 3
    RIGHT_SHIFT = 4


def _table_bytes(layer: Layer) -> int:
    """With room to read a whole vector at the last channel."""
    return round_up(layer.groups * layer.outputs * layer.real.size, ALIGNMENT) + ALIGNMENT


def with_tables(desc: FilterDesc, layer: Layer, bias: Array, filters: Array) -> Array:
    """The bytes of packed weights: the tables, then `filters` in C order."""
    tables = {_Table.BIAS: bias.astype(np.int32 if layer.is_integer else layer.stage.real.numpy)}
    tables[_Table.SCALE] = desc._scales
    if stage := fixed_point_of(desc.attr):
        tables[_Table.LEFT_SHIFT] = np.array(stage.left_shift, np.int32)
        tables[_Table.MULTIPLIER] = np.array(stage.multiplier or 0, np.int32)
        tables[_Table.RIGHT_SHIFT] = np.array(stage.right_shift, np.int32)
    each = _table_bytes(layer)
    packed = aligned_bytes(len(_Table) * each + filters.nbytes + ALIGNMENT)
    for table, values in tables.items():
        np.ndarray(desc.out_channels, values.dtype, packed, table * each)[...] = values
    np.ndarray(filters.shape, filters.dtype, packed, len(_Table) * each)[...] = filters
    return packed


def _saturating_sum(b: KernelBuilder, x: Value, bias: Value) -> Value:
    """Half the work of LLVM's own, where several vectors share one bias."""
    low, high = I32.bounds
    return b.min(b.max(x, low - b.min(bias, 0)), high - b.max(bias, 0)) + bias


class Image:
    """The tensors of image `n`, while a kernel is written."""

    def __init__(self, b: KernelBuilder, layer: Layer, n: Int) -> None:
        self.b, self.layer = b, layer
        *addresses, self._tables = b.tensors
        views = layer.src, layer.dst, *layer.operands
        self.src, self.dst, *self._operands = (
            address.at(b.size(index) * n, view.element)
            for index, (address, view) in enumerate(zip(addresses, views, strict=True))
        )
        self.filters = self._tables.at(len(_Table) * _table_bytes(layer))

    def load(self, address: Value, offsets: Offsets, element: Type) -> Value:
        """Elements of src, less its zero point."""
        view = self.layer.src
        x = self.b.load_lanes(address, view.element, offsets)
        if self.layer.is_integer:
            return (x.to(I32 if element.is_float else element) - self.layer.src_zero_point).to(
                element
            )
        return to_float(self.b, x, view.dtype, element)

    def store(self, sums: Value, place: Place, along: int, width: int) -> None:
        """Finish the first `width` lanes, which run from `place` along the channels or the row."""
        self.store_each([sums], place, [(0, 0, 0, 0)], along, width)

    def store_each(
        self, vectors: Sequence[Value], place: Place, shifts: Sequence[Shift], along: int,
        width: int, count: Int | None = None, step: int = 1,
    ) -> None:  # fmt: skip
        """The same for the first `count` of several vectors, each at its shift from `place`.

        Their lanes lie `step` outputs apart.
        """
        b, layer, lanes = self.b, self.layer, vectors[0].type.lanes

        @cache
        def table(channel: int, which: _Table, element: Type) -> Value:
            address = self._tables.at(place[CHANNELS], element)
            address = address.at(which * _table_bytes(layer) + channel * element.size)
            kind = element.vector(lanes)
            return b.value(b.load(address, kind if along == CHANNELS else element), kind)

        def locate(view: View, image: Value, shift: Shift) -> tuple[Value, Offsets]:
            offsets = spaced(width, lanes, view.strides[along] * step)
            return view.at(view.at(image, place), shift), offsets

        def operand(shift: Shift, which: int) -> Value:
            view = layer.operands[which]
            address, offsets = locate(view, self._operands[which], shift)
            return to_float(b, b.load_lanes(address, view.element, offsets), view.dtype, layer.real)

        # The first vector is never skipped, so the others may reuse the numbers that it loads.
        assert count is None or len({shift[CHANNELS] for shift in shifts}) == 1
        for index, (sums, shift) in enumerate(zip(vectors, shifts, strict=True)):
            with nullcontext() if count is None or not index else b.when(count > index):
                bias = table(shift[CHANNELS], _Table.BIAS, sums.type.element)
                x = _saturating_sum(b, sums, bias) if layer.is_integer else sums + bias
                x = self._finish(x, partial(table, shift[CHANNELS]), partial(operand, shift))
                address, offsets = locate(layer.dst, self.dst, shift)
                b.store_lanes(address, x, offsets)

    def prefetch(self, place: Place, spots: Sequence[tuple[int, int]], count: int) -> None:
        """`count` channels of dst, at each row and column from `place`."""
        dst = self.layer.dst
        for spot in spots:
            for at in range(0, count * dst.element.size, CACHE_LINE):
                self.b.prefetch(dst.at(dst.at(self.dst, place), (0, 0, *spot)).at(at), write=True)

    def _finish(
        self, x: Value, table: Callable[[_Table, Type], Value], operand: Callable[[int], Value]
    ) -> Value:
        b, layer, stage, dtype = self.b, self.layer, self.layer.stage, self.layer.dst.dtype
        if stage.fixed_point_bounds:
            if stage.shifts_left:
                x = x.to(I64) << table(_Table.LEFT_SHIFT, I32).to(I64)
            return finish_fixed_point(
                b, x, table(_Table.MULTIPLIER, I32) if stage.has_multiplier else None,
                table(_Table.RIGHT_SHIFT, I32),
                stage.zero_point, stage.fixed_point_bounds, stage.rounding, dtype,
            )  # fmt: skip
        if stage.is_exact:
            return saturate(b, x.to(I64) + stage.zero_point if stage.zero_point else x, dtype)
        if layer.is_integer:
            x = x.to(layer.real) * table(_Table.SCALE, layer.real)
        x = apply_post_ops(b, x, stage.steps, operand)
        return quantize(b, x, dtype, stage.scale, stage.zero_point, stage.rounding)
