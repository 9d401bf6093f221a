"""How a product in tiles is cut, so that what it reads again is still in a cache."""

from __future__ import annotations

import math
from dataclasses import replace
from enum import Enum, auto
from typing import NamedTuple

from pooldnn.codegen.caches import PAGE
from pooldnn.core.symbols import same, typical
from pooldnn.kernel.block_tile import BlockTile
from pooldnn.kernel.tile import MatrixTile, WeightsShape
from pooldnn.matrix_product.problem import Problem

_MOST_ROWS = 8  # each row of a tile keeps its address in a register
_MOST_ROWS_BESIDE_STREAMS = 6  # so does each stream, and with more LLVM spills the sums too
_BAND_BYTES = _BLOCK_BYTES = 192 << 10  # a band and some panels share the second-level cache
_PACKED_SLICE_BYTES, _COPIED_SLICE_BYTES = 3072, 1024  # of a row
_MOST_BAND_ROWS, _COPIED_ITEM_ROWS, _COPIED_BAND_ROWS = 256, 384, 48
_NARROW_ITEM, _WIDE_ITEM = 64, 192  # columns; a wide one repays fetching or copying its band
_STREAMS, _STREAMED_SUMS_BYTES = 16, 16 << 10  # of the right matrix's rows, read side by side
_MOST_STREAMED_ROWS, _CACHED_BYTES = 16, 32 << 10
_SHALLOW, _SHALLOW_ITEM = 16, 2048  # so few products take less time than writing their sum


class Source(Enum):
    """Where the panels are read."""

    packed = auto()
    copied = auto()
    cached = auto()  # in place, where the right matrix is small
    streamed = auto()  # in place, a few of its long rows at a time
    fetched = auto()  # the same with short rows, which no hardware foresees


class Blocking(NamedTuple):
    """The limits on a slice, an item and a band."""

    depth: int  # of a slice
    rows: int  # of an item
    columns: int
    band: int  # rows

    @classmethod
    def of(cls, problem: Problem, source: Source, tile: MatrixTile) -> Blocking:
        size, depth = problem.real.size, typical(problem.depth)
        if source in (Source.streamed, Source.fetched):
            rows = _MOST_STREAMED_ROWS + tile.rows
            return cls(_STREAMS, rows, _STREAMED_SUMS_BYTES // size, rows)
        if is_scaled := isinstance(tile, BlockTile) and tile.scales_inputs:
            size //= 2
        most = (_PACKED_SLICE_BYTES if problem.is_packed else _COPIED_SLICE_BYTES) // size
        most = tile.depth if is_scaled and not problem.is_packed else most
        most *= 4 if problem.is_packed and same(problem.rows, 1) else 1
        row_bytes = math.ceil(depth / math.ceil(depth / most)) * size
        if depth <= _SHALLOW and not problem.is_packed:  # it writes whole rows, one after another
            is_wide = typical(problem.columns) > _NARROW_ITEM
            band = tile.rows if is_wide else _COPIED_BAND_ROWS
            return cls(most, _COPIED_ITEM_ROWS, _SHALLOW_ITEM, band)
        if source == Source.copied:
            columns = min(_BLOCK_BYTES // row_bytes, 2 * _WIDE_ITEM)
            return cls(most, _COPIED_ITEM_ROWS, columns, _COPIED_BAND_ROWS)
        rows = min(_BAND_BYTES // row_bytes, _MOST_BAND_ROWS)
        is_wide = depth > most or not problem.is_readable(problem.left, 1, problem.depth)
        columns = _WIDE_ITEM if is_wide or not problem.is_packed else _NARROW_ITEM
        return cls(most, rows, columns, rows)


def sources_of(problem: Problem) -> list[Source]:
    """The sources of panels that are worth weighing."""
    if problem.is_packed:
        return [Source.packed]
    if not problem.is_readable(problem.right, 1, problem.columns):
        return [Source.copied]
    one = typical(problem.depth) * typical(problem.columns) * problem.real.size
    pairs = zip(problem.planes, problem.right.plane_strides, strict=True)
    count = math.prod(typical(extent) for extent, stride in pairs if not same(stride, 0))
    if one <= _CACHED_BYTES and (one <= PAGE or one * count <= 8 * _BLOCK_BYTES):
        return [Source.copied, Source.cached]
    if typical(problem.rows) > _MOST_STREAMED_ROWS:
        return [Source.copied]
    is_short = typical(problem.columns) * problem.real.size < PAGE
    return [Source.copied, Source.fetched if is_short else Source.streamed]


def tile_for(problem: Problem) -> MatrixTile:
    """The tile of floats. Packed weights alone decide its width, so they fit any rows."""
    shape = WeightsShape(+typical(problem.columns), 1, +problem.depth if problem.is_packed else 1)
    tile = MatrixTile.best(problem.isa, problem.real, shape, most_tile_rows(problem))
    return for_rows(tile, problem)


def most_tile_rows(problem: Problem) -> int:
    if problem.is_packed:
        return _MOST_ROWS_BESIDE_STREAMS
    rows = problem.rows if type(problem.rows) is int else max(+typical(problem.rows), 2)
    return min(rows, _MOST_ROWS)


def for_rows(tile: MatrixTile, problem: Problem) -> MatrixTile:
    """The tile, no taller than the problem's rows are known to be."""
    return replace(tile, rows=min(tile.rows, problem.rows)) if type(problem.rows) is int else tile
