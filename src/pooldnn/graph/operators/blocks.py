"""Constants that are quantized in blocks. A product or a gather reads a matrix of them packed."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from pooldnn.core.blocks import MOST_SIZE, Blocks, packed, unpacked
from pooldnn.core.dtypes import Array, DType, parse_dtype
from pooldnn.core.formula import Formula, select
from pooldnn.core.layouts import DESCRIBED_RANKS
from pooldnn.core.numerics import narrowest_float
from pooldnn.core.window import round_up
from pooldnn.graph.ir.builder import Builder
from pooldnn.graph.ir.products import BlockProduct
from pooldnn.graph.ir.values import Blocked, Value
from pooldnn.graph.operators import views
from pooldnn.graph.operators.elementwise import mapped
from pooldnn.graph.operators.windows import windowed

SIZE_MULTIPLE = 16  # of a block that kernels take


def from_integers(integers: Array, scales: Array, zeros: Array, axis: int, size: int) -> Value:
    """Integers as a constant of the scales' dtype, with a scale and a zero point a block."""
    length, dtype = integers.shape[axis], parse_dtype(scales.dtype)
    size = min(size, round_up(length, SIZE_MULTIPLE))
    if integers.ndim != 2 or not integers.size or size % SIZE_MULTIPLE or dtype == DType.f64:
        scales, zeros = (x.take(np.arange(length) // size, axis) for x in (scales, zeros))
        return Value.of(((integers.astype(np.float32) - zeros) * scales).astype(dtype.numpy))
    least = int(integers.min())
    bits = 4 if int(integers.max()) - least < 16 else 8
    lines, scales, zeros = (np.moveaxis(x, axis, 1) for x in (integers, scales, zeros))
    unsigned = np.pad((lines - least).view(np.uint8), [(0, 0), (0, -length % size)])
    stored = packed(unsigned, bits).reshape(*scales.shape, -1)
    return from_bytes(stored, bits, scales, zeros.astype(np.float32) - least, length, axis)


def from_bytes(
    stored: Array, bits: int, scales: Array, zeros: Array, length: int, axis: int
) -> Value:
    """A constant matrix of packed integers of 2, 4 or 8 bits, as (lines, blocks, bytes)."""
    if bits == 2:
        stored, bits = packed(unpacked(stored, bits), 4), 4
    whole = stored.shape[-1] * 8 // bits
    size = whole if whole <= MOST_SIZE else math.gcd(whole, MOST_SIZE)
    is_shared = not np.ptp(zeros) and float(zeros.flat[0]).is_integer()
    each = [x.astype(np.float32) for x in (scales, zeros)[: 2 - is_shared]]
    shared = int(zeros.flat[0]) if is_shared else None
    blocks = Blocks(size, bits, shared, tuple(map(narrowest_float, each)))
    count = round_up(length, size) // size
    numbers = np.stack(each, -1).repeat(whole // size, 1)[:, :count]
    stored = stored.reshape(len(stored), -1, size * bits // 8)[:, :count]
    return Value.of(Blocked(blocks, stored, numbers, length, parse_dtype(scales.dtype), axis))


def along(x: Value, axis: int) -> Blocked | None:
    """A value's contents, if it is a matrix in blocks along that axis."""
    return x.contents if isinstance(x.contents, Blocked) and x.contents.axis == axis else None


def multiplied(graph: Builder, x: Value, matrix: Blocked, dtype: DType, **fields: Any) -> Value:
    """`x @ matrix`, whose columns are in blocks. The fields are `BlockProduct`'s."""
    rows = x = views.with_extent(graph, x, len(x.shape) - 1, matrix.length)
    if len(x.shape) not in DESCRIBED_RANKS:
        rows = views.reshape(graph, x, (math.prod(x.shape[:-1]), x.shape[-1]))
    parameters = map(Value.of, (matrix.stored, matrix.numbers))
    fields |= {"matrix": matrix.shape, "blocks": matrix.blocks}
    y = windowed(graph, BlockProduct, rows, *parameters, dtype=dtype, **fields)
    return views.reshape(graph, y, (*x.shape[:-1], matrix.shape[1]))


def decoded(graph: Builder, table: Blocked, stored: Value, numbers: Value) -> Value:
    """Some rows of a matrix whose rows are in blocks, from those of its two arrays."""
    blocks, (count, per_row, _) = table.blocks, stored.shape

    def real(byte: Formula, is_high: Formula, scale: Formula, *own: Formula) -> Formula:
        integer = byte.cast(DType.f32)
        if blocks.bits == 4:
            high = (integer / 16).then("floor")
            integer = select(is_high, high, integer - high * 16)
        return (integer - (own[0] if blocks.zero_point is None else blocks.zero_point)) * scale

    halves = np.array([False, True][: 8 // blocks.bits])
    parts = stored, *views.split(graph, numbers, 2, [1] * len(blocks.numbers))
    first, *others = (views.reshape(graph, x, (*x.shape, 1)) for x in parts)
    reals = mapped(graph, real, first, halves, *others, dtype=table.dtype)
    rows = views.reshape(graph, reals, (count, per_row * blocks.size))
    return views.select(graph, rows, 1, 0, table.length)
