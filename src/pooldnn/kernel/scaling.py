"""Rounding floats to integers as a kernel runs, with a scale for each block of them.

A block of 16-bit integers is scaled to a norm that bounds each of them and each of their sums. One
of bytes is scaled by its largest. A block that is not finite gets a NaN for its scale.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from pooldnn.codegen.conversions import round_to_integer
from pooldnn.codegen.loops import blocks
from pooldnn.codegen.strips import Strip, across_lanes, shape_for, strips
from pooldnn.codegen.values import F32, F64, I8, I16, I32, Int, Type, Value
from pooldnn.codegen.vectors import VectorBuilder
from pooldnn.core.blocks import LEAST_SCALE, MOST_NORM
from pooldnn.core.precision import Rounding
from pooldnn.kernel.block_panels import SCALE, BlockPanel
from pooldnn.kernel.block_tile import INPUT_HEAD, INPUT_SCALE, INPUT_SUM, BlockTile
from pooldnn.kernel.view import Tensor

_NORM = 32_700  # with room for the rounding of the norm itself
ROUNDING_NOISE = math.hypot(_NORM, MOST_NORM) / 12**0.5  # in a block's sum, before it is scaled
_SAFE_SQUARES = 2.0**80  # a sum within this factor of 1 has lost nothing to f32's range
_VECTOR_CYCLES, _BLOCK_CYCLES = 2.5, 30


def scaling_cycles(tile: BlockTile, inputs: int, lanes: int) -> float:
    """An estimate for scaling one row or column."""
    return inputs / lanes * _VECTOR_CYCLES + tile.steps(inputs) * _BLOCK_CYCLES


def scale_row(b: VectorBuilder, tile: BlockTile, src: Value, dst: Value, count: Int) -> None:
    """Make a row of f32 into one of the tile's. dst may be src.

    A run-time count needs room for whole blocks. What follows a short block meets weights of zero.
    """
    if isinstance(count, int):
        for first, length in blocks(b, count, tile.depth, [count]):
            _scale_block(b, tile, src.at(first, F32), dst.at(first, F32), length)
        return
    with b.loop(0, count, tile.depth, never_empty=True) as first:
        rest = b.min(count - first, tile.depth)
        _scale_block(b, tile, src.at(first, F32), dst.at(first, F32), rest)


def _scale_block(b: VectorBuilder, tile: BlockTile, src: Value, dst: Value, count: Int) -> None:
    factor, most = tile.inner.input, count if isinstance(count, int) else tile.depth
    # On fixed vectors several registers go at once: sums need not wait, and integers fill one.
    shape = shape_for(b.isa, F64.size if b.isa.scalable else 1, most)

    def folded(element: Type, fold: Callable[[Value, Value], Value]) -> Value:
        total = b.var(0, element.like(shape))
        for at, strip in strips(b, shape, 0, count):
            x = strip.load(src.at(at, F32), F32)
            total.value = strip.over(fold(x, total.value), total.value)
        return total.value

    def squares(real: Type) -> list[Value]:
        return [across_lanes(b, "add", folded(real, lambda x, to: _add_square(b, x, to)))]

    if factor == I8:  # as integers, the magnitudes keep their order, and NaN is the largest
        bits = folded(I32, lambda x, to: b.max(x.view(I32) & I32.bounds[1], to))
        scale = _usable(b, across_lanes(b, "max", bits).view(F32) / I8.bounds[1])
    else:
        (scale,) = _scales_of_words(b, squares)
    multiplier, total = 1 / scale, b.var(0, I32.like(shape))
    has_zero_points = tile.panel.blocks.bits < I16.bits
    for at, strip in strips(b, shape, 0, count):
        integers = _rounded(b, strip.load(src.at(at, F32), F32) * multiplier)
        if has_zero_points:
            total.value = strip.over(total.value + integers, total.value)
        # Nothing is out of range, but x86 narrows quickest where it saturates.
        integers = b.min(b.max(integers, factor.bounds[0]), factor.bounds[1]).to(factor)
        whole = strip if isinstance(strip.length, int) else strip.padded
        whole.store(dst.at(INPUT_HEAD, F32).at(at, factor), integers)
    b.store(dst.at(INPUT_SCALE, F32), scale)
    if has_zero_points:  # negated, for a multiply-add
        b.store(dst.at(INPUT_SUM, F32), (0 - across_lanes(b, "add", total.value)).to(F32))


def scale_columns(
    strip: Strip, panel: BlockPanel, src: Tensor, dst: Value, rows: Int, columns: Sequence[Int]
) -> None:
    """Make one block of a 16-bit panel, in strips from these columns on, of rows of f32 in scratch.

    The rows fill whole steps. Their scales lie where a whole block's do.
    """
    b, depth = strip.b, panel.depth

    def squares(real: Type) -> list[Value]:
        totals = [[b.var(0, real.like(strip.shape)) for _ in range(depth)] for _ in columns]
        with b.loop(0, rows, depth, never_empty=True) as row:
            for column, own in zip(columns, totals, strict=True):
                for index, total in enumerate(own):
                    x = src.shifted(row, 0).load(strip, (index, column), 1)
                    total.value = _add_square(b, x, total.value)
        return [sum((each.value for each in own[1:]), own[0].value) for own in totals]

    scales = _scales_of_words(b, squares, strip)
    multipliers = [1 / scale for scale in scales]
    with b.loop(0, rows // depth, never_empty=True) as step:
        own, to = src.shifted(step * depth, 0), dst.at(step * panel.step_bytes)
        for column, multiplier in zip(columns, multipliers, strict=True):
            x = [_rounded(b, own.load(strip, (i, column), 1) * multiplier) for i in range(depth)]
            words = x[0].to(I16) if depth == 1 else x[0] & 0xFFFF | x[1] << 16
            strip.store(to.at(column * depth, I16), words)
    for column, scale in zip(columns, scales, strict=True):
        strip.store(dst.at(panel.numbers_offset(SCALE)).at(column, F32), scale)


def _add_square(b: VectorBuilder, x: Value, total: Value) -> Value:
    return b.fma(x.to(total.type), x.to(total.type), total)


def _rounded(b: VectorBuilder, x: Value) -> Value:
    return round_to_integer(b, x, I32, Rounding.half_even)


def _scales_of_words(
    b: VectorBuilder, squares: Callable[[Type], list[Value]], strip: Strip | None = None
) -> list[Value]:
    """The scales of 16-bit blocks. `squares` sums their squares, as scalars or along a strip."""
    totals = squares(F32)
    are_safe = [(x > 1 / _SAFE_SQUARES) & (x < _SAFE_SQUARES) for x in totals]
    scales = [b.var(b.intrinsic("sqrt", x) * (1 / _NORM), x.type) for x in totals]
    is_unsafe = ~are_safe[0]
    for is_safe in are_safe[1:]:
        is_unsafe |= ~is_safe
    if strip:
        is_unsafe = b.any(strip.over(is_unsafe, b.constant(is_unsafe.type, False)))
    with b.when(is_unsafe, rarely=True):
        for scale, is_safe, total in zip(scales, are_safe, squares(F64), strict=True):
            wide = _usable(b, (b.intrinsic("sqrt", total) / _NORM).to(F32))
            scale.value = b.select(is_safe, scale.value, wide)
    return [scale.value for scale in scales]


def _usable(b: VectorBuilder, scale: Value) -> Value:
    """The scale, raised until its reciprocal is finite. An infinite one becomes NaN."""
    return b.max(scale, LEAST_SCALE) + (scale - scale)
