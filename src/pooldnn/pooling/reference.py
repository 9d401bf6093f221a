"""The reference: every pooling problem that has a meaning, a few planes at a time.

numba's loops reduce the windows in 64 bits, and NumPy does the output stage.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from pooldnn.core import numerics
from pooldnn.core.attributes import operand_descs
from pooldnn.core.descriptor import axes_of, stage_of
from pooldnn.core.dtypes import Array
from pooldnn.core.errors import own_memory_errors
from pooldnn.core.lazy import cached_property
from pooldnn.core.memory import logical
from pooldnn.core.memory_desc import MemoryDesc
from pooldnn.core.precision import Rounding
from pooldnn.core.window import Axis
from pooldnn.pooling import reference_loops as loops
from pooldnn.pooling.desc import PoolingDesc, algorithm_of, gaps_of, src_quant_of
from pooldnn.runtime.implementation import Tensors

_PARTS = 1 << 60  # of an integer, in which a quantile between two is told
_ELEMENTS_AT_A_TIME = 1 << 18


class _Planes:
    """Some (n, c) planes of any tensor of a problem, as (planes, D, H, W)."""

    def __init__(self, numbers: Array, channels: int) -> None:
        self.batch, self.channel = np.divmod(numbers, channels)

    def _index(self, array: Array, md: MemoryDesc) -> tuple[Array, tuple[Any, ...]]:
        batch, channel = self.batch % md.dims[0], self.channel % md.dims[1]  # 1 broadcasts
        if md.block:
            return array, (batch, channel // md.block, ..., channel % md.block)
        return logical(array, md), (batch, channel)

    def read(self, array: Array, md: MemoryDesc) -> Array:
        view, index = self._index(array, md)
        return np.ascontiguousarray(view[index]).reshape(-1, *(1, 1, *md.dims[2:])[-3:])

    def write(self, array: Array, md: MemoryDesc, values: Array) -> None:
        view, index = self._index(array, md)
        view[index] = values.reshape(-1, *md.dims[2:])
        if md.block and (tail := md.dims[1] % md.block):
            array[self.batch[self.channel == md.dims[1] - 1], -1, ..., tail:] = 0


def _table(axis: Axis) -> Array:
    windows = ((axis.start(o), axis.taps(o)) for o in range(axis.out))
    step = axis.dilation
    return np.array([(at + taps.start * step, len(taps), step, taps.start) for at, taps in windows])


def _product(counts: list[list[int]]) -> Array:
    """Counts along D, H and W multiplied out; as Python's integers if 64 bits might not do."""
    kind = np.int64 if math.prod(map(max, counts)) < 2**30 else object
    depth, height, width = (np.array(axis, kind) for axis in counts)
    return np.asarray(depth[:, None, None] * height[:, None] * width)


def _widened(x: Array) -> Array:
    return x.astype({"i": np.int64, "u": np.uint64, "b": np.int64}.get(x.dtype.kind, np.float64))


class ReferenceKernel:
    def __init__(self, desc: PoolingDesc) -> None:
        self.desc = desc
        self.axes = (Axis(), Axis(), *axes_of(desc))[-3:]
        if desc.padding_mode != "constant":
            self.axes = tuple(axis.over_padding for axis in self.axes)
        self.out = tuple(axis.out for axis in self.axes)
        self.kernel = np.array([axis.kernel for axis in self.axes])

    @cached_property
    def tables(self) -> loops.Tables:
        return _table(self.axes[0]), _table(self.axes[1]), _table(self.axes[2])

    @cached_property
    def real_taps(self) -> Array:
        return _product([table[:, 1].tolist() for table in self.tables])

    @cached_property
    def padded_taps(self) -> Array:
        return _product([[axis.padded_taps(o) for o in range(axis.out)] for axis in self.axes])

    @cached_property
    def sources(self) -> Any:
        """Where the padding holds values, the index that takes padded planes from planes."""
        mode, axes = self.desc.padding_mode, (Axis(), Axis(), *axes_of(self.desc))[-3:]
        if mode == "constant":
            return None
        along = (mode.source(np.arange(-a.before, a.size + a.after), a.size) for a in axes)
        return slice(None), *np.ix_(*along)

    def _divisor(self, counts: Array) -> Array:
        if not self.desc.alg.is_average or self.desc.divisor_override:
            return np.array(self.desc.divisor_override or 1)
        if algorithm_of(self.desc) == "avg_exclude_padding":
            return np.asarray(np.maximum(counts, 1))
        return self.padded_taps

    @own_memory_errors()
    def __call__(self, tensors: Tensors, thread_id: int, num_threads: int) -> None:
        batch, channels, *spatial = self.desc.src.dims
        begin, end = (batch * channels * i // num_threads for i in (thread_id, thread_id + 1))
        step = max(1, _ELEMENTS_AT_A_TIME // max(math.prod(spatial), math.prod(self.out)))
        run = self._backward if self.desc.prop == "backward_data" else self._forward
        with np.errstate(all="ignore"):
            for first in range(begin, end, step):
                run(tensors, _Planes(np.arange(first, min(end, first + step)), channels))

    def _with_padding(self, x: Array) -> Array:
        return x if self.sources is None else np.ascontiguousarray(x[self.sources])

    def _forward(self, tensors: Tensors, planes: _Planes) -> None:
        desc, gaps = self.desc, gaps_of(self.desc)
        x = self._with_padding(planes.read(tensors["src"], desc.src))
        is_value = gaps.values_in(x)
        counts = self._sums(is_value.astype(np.int64)) if gaps.in_src else self.real_taps
        if desc.alg.is_extremum:
            picked, offsets = self._extremes(x, is_value)
            result, divisor = self._less_zero_point(picked), 1
            if desc.workspace_desc:
                offsets = np.where(counts < gaps.fewest, -1, offsets)
                planes.write(tensors["workspace"], desc.workspace_desc, offsets)
        else:
            result, divisor = self._quotient(x, is_value, counts)
        operands = [planes.read(tensors[n], md) for n, md in operand_descs(desc.attr).items()]
        stored = stage_of(desc).apply(result, operands, divisor)
        if gaps.reserved is not None:
            floored = replace(stage_of(desc), rounding=Rounding.floor)
            is_below = floored.apply(result, operands, divisor) < gaps.reserved
            below, above = np.array(gaps.stand_ins(desc.dst_desc.dtype), stored.dtype)
            clashes = (stored == stored.dtype.type(gaps.reserved)) & (counts > 0)
            stored = np.where(clashes, np.where(is_below, below, above), stored)
        if gaps.fewest:
            fill = stored.dtype.type(np.nan if gaps.fill is None else gaps.fill)
            stored = np.where(counts < gaps.fewest, fill, stored)
        planes.write(tensors["dst"], desc.dst_desc, stored)

    def _less_zero_point(self, x: Array) -> Array:
        if self.desc.src.dtype.is_float:
            return x
        wide = x.astype(object if x.itemsize == 8 else np.int64)
        wide -= src_quant_of(self.desc)[1]
        return wide

    def _quotient(self, x: Array, is_value: Array, counts: Array) -> tuple[Array, Any]:
        """Each window's result, and what is left to divide it by."""
        desc, zero_point = self.desc, src_quant_of(self.desc)[1]
        if desc.alg == "lp":
            return self._norms(np.where(is_value, x.astype(np.float64) - zero_point, 0)), 1
        if desc.alg.is_spread:
            squares = np.zeros((len(x), *self.out))
            loops.add_squared_deviations(x.astype(np.float64), is_value, self.tables, squares)
            variance = squares / (counts.astype(np.float64) - desc.ddof)
            return variance if desc.alg == "var" else np.sqrt(variance), 1
        if desc.alg.is_order_statistic:
            return self._middles(x, is_value, counts)
        x = np.where(is_value, x, x.dtype.type(0))
        if desc.src.dtype.is_float:
            return self._sums(x.astype(np.float64)), self._divisor(counts)
        taken_off = counts.astype(self.real_taps.dtype) * zero_point
        return self._integer_sums(x) - taken_off, self._divisor(counts)

    def _middles(self, x: Array, is_value: Array, counts: Array) -> tuple[Array, int]:
        wide, part = _widened(x), self.desc.quantile
        pairs = np.zeros((len(x), *self.out, 2), wide.dtype)
        loops.find_middles(
            wide, is_value, self.tables, -1.0 if self.desc.alg == "mode" else part, pairs
        )
        low, high = np.moveaxis(self._less_zero_point(pairs), -1, 0)
        if part != 0.5:
            weight = part * (counts.astype(np.float64) - 1) % 1
            mixed = low.astype(np.float64) * (1 - weight) + high.astype(np.float64) * weight
            if self.desc.src.dtype.is_float:
                return np.where(low == high, low, mixed), 1
            whole = np.frompyfunc(int, 1, 1)
            if self.desc.src.dtype.size == 8:  # f64 holds their difference better than them
                low = low.astype(object)
                return low * _PARTS + whole((high - low).astype(float) * weight * _PARTS), _PARTS
            in_parts = whole(mixed * _PARTS)
            return np.where(low == high, low.astype(object) * _PARTS, in_parts), _PARTS
        if not self.desc.src.dtype.is_float:
            return low + high, 2
        return np.where(np.isinf(low + high), low / 2 + high / 2, (low + high) / 2), 1

    def _extremes(self, x: Array, is_value: Array) -> tuple[Array, Array]:
        winners = np.empty((len(x), *self.out, 3), np.int64)
        loops.find_winners(_widened(x), is_value, self.tables, self.desc.alg == "max", winners)
        positions = tuple(np.moveaxis(winners, -1, 0))
        offsets = np.zeros_like(positions[0])
        for index, (table, position) in enumerate(zip(self.tables, positions, strict=True)):
            first, _, step, first_tap = table.T.reshape(4, -1, *(1,) * (2 - index))
            offsets = offsets * self.kernel[index] + (position - first) // step + first_tap
        return x[np.arange(len(x)).reshape(-1, 1, 1, 1), *positions], offsets

    def _sums(self, x: Array) -> Array:
        sums = np.zeros((len(x), *self.out), x.dtype)
        loops.add_up(x, self.tables, sums)
        return sums

    def _integer_sums(self, x: Array) -> Array:
        if x.itemsize < 8 and self.real_taps.dtype != object:
            return self._sums(x.astype(np.int64))
        x = x if x.itemsize == 8 else x.astype(np.int64)
        high, low = (self._sums(half.astype(np.int64)) for half in (x >> 32, x & 0xFFFFFFFF))
        return np.asarray((high.astype(object) << 32) + low)

    def _norms(self, x: Array) -> Array:
        norms = np.empty((len(x), *self.out))
        loops.take_norms(x, self.tables, self.desc.p, norms)
        return norms

    def _backward(self, tensors: Tensors, planes: _Planes) -> None:
        desc = self.desc
        dy = planes.read(tensors["diff_dst"], desc.dst_desc).astype(np.float64)
        total = np.zeros((len(dy), *(1, 1, *desc.src.dims[2:])[-3:]))
        dx = self._with_padding(total)
        if desc.workspace_desc:
            offsets = planes.read(tensors["workspace"], desc.workspace_desc).astype(np.int64)
            loops.route(dy, offsets, self.tables, self.kernel, dx)
        elif desc.alg == "lp":
            x = self._with_padding(planes.read(tensors["src"], desc.src)).astype(np.float64)
            loops.spread_norms(dy, x, self._norms(x), self.tables, desc.p, dx)
        else:
            loops.spread(dy / self._divisor(self.real_taps).astype(np.float64), self.tables, dx)
        if self.sources is not None:
            np.add.at(total, self.sources, dx)
        planes.write(tensors["diff_src"], desc.src, numerics.cast(total, desc.src.dtype))
