"""A large array that kernels cannot read in place is converted and pooled a piece at a time."""

from __future__ import annotations

from itertools import product
from typing import Any

import numpy as np

from pooldnn.core.dtypes import Array, DType, parse_dtype
from pooldnn.functional import arrays
from pooldnn.functional.axes import Options
from pooldnn.functional.folding import memory_order
from pooldnn.functional.pooling_call import is_masked, pool_whole
from pooldnn.functional.tiling import Tiling, place_of

_PIECE_BYTES = 1 << 22


def pool(alg: str, arguments: Options) -> Any:
    """Run a one-line call, from all its `arguments` by name."""
    x = arguments["x"]
    is_large = isinstance(x, np.ndarray) and x.nbytes > _PIECE_BYTES and not is_masked(x)
    if is_large and (not x.dtype.isnative or any(stride % x.itemsize for stride in x.strides)):
        return _in_pieces(x, arguments | {"alg": alg})
    return pool_whole(alg, arguments)


def _in_pieces(x: Array, options: Options) -> Any:
    out, engine = options.pop("out"), arrays.engine_or_default(options.pop("engine"))
    del options["x"]
    tiling, order = Tiling(x.shape, x.dtype, options), memory_order(x.shape, x.strides)
    shape, dtype = tiling.shape, parse_dtype(tiling.dtype)
    if out is None:
        out = y = arrays.allocator(shape, order, dtype)()
    else:
        y = arrays.as_output(out)
        arrays.check_output(y, shape, dtype, x=x)
    indices = arrays.allocator(shape, order, DType.s64)() if options.get("return_indices") else None
    for tile in product(*tiling.blocks(_PIECE_BYTES, order, [1] * x.ndim)):
        result = tiling.pool(tiling.read(x, tile), tile, engine)
        if indices is not None:
            result, indices[place_of(tile)] = result
        y[place_of(tile)] = result
    return out if indices is None else (out, indices)
