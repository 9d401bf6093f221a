"""An array that kernels cannot read in place is converted, or padded, a piece at a time."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np

from pooldnn.core.dtypes import Array, DType, parse_dtype
from pooldnn.core.layouts import memory_order
from pooldnn.core.memory import is_masked
from pooldnn.functional import arrays
from pooldnn.functional.axes import Keywords
from pooldnn.functional.pooling_call import masked_output, pool_whole
from pooldnn.functional.tiling import Span, TiledCall, kernels_lack_border, place_of

_PIECE_BYTES = 1 << 22
_PIECES_WITH_INDICES = 16  # in place of one: each passes through several arrays of int64


def pool(alg: str, arguments: Keywords) -> Any:
    """Run a one-line call, from all its `arguments` by name."""
    x = arguments["x"]
    if isinstance(x, np.ndarray) and x.nbytes > _PIECE_BYTES and _needs_converting(x):
        return _in_pieces(x, arguments | {"alg": alg})
    if kernels_lack_border(arguments):
        x = x if is_masked(x) else arrays.as_array("x", x)
        return _in_pieces(x, arguments | {"alg": alg})
    return pool_whole(alg, arguments)


def _needs_converting(x: Array) -> bool:
    return is_masked(x) or not x.dtype.isnative or any(stride % x.itemsize for stride in x.strides)


def _read(x: Any, tiling: TiledCall, tile: Sequence[Span]) -> Array:
    if not is_masked(x):
        return tiling.read(x, tile)
    mask = np.broadcast_to(x.mask, x.shape)
    return np.ma.MaskedArray(tiling.read(x.data, tile), tiling.read(mask, tile))


def _in_pieces(x: Array, options: Keywords) -> Any:
    out, engine = options.pop("out"), arrays.engine_or_default(options.pop("engine"))
    del options["x"]
    tiling = TiledCall(x.shape, x.dtype, options, is_masked(x))
    order = memory_order(x.shape, x.strides)
    shape, dtype = tiling.shape, parse_dtype(tiling.dtype)
    if is_masked(x):
        out = y = masked_output(x, out, shape, dtype)
    elif out is None:
        out = y = arrays.allocator(shape, order, dtype)()
    else:
        y = arrays.as_output(out)
        arrays.check_output(y, shape, dtype, x=x)
    indices = arrays.allocator(shape, order, DType.s64)() if options.get("return_indices") else None
    nbytes = _PIECE_BYTES if indices is None else _PIECE_BYTES // _PIECES_WITH_INDICES
    for tile in product(*tiling.blocks(nbytes, order, [1] * x.ndim)):
        result = tiling.pool(_read(x, tiling, tile), tile, engine)
        if indices is not None:
            result, indices[place_of(tile)] = result
        y[place_of(tile)] = result
    return out if indices is None else (out, indices)
