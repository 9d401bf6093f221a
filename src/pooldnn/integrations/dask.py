"""The one-line pooling calls on Dask arrays: lazy, and right for any chunking.

Each task pools one chunk and its halo on one thread, and leaves parallelism to Dask's scheduler.
An `engine` chooses the ISA and the implementations; without one each worker uses its own best.
Indices are positions in the whole array's pooled axes.
"""

from __future__ import annotations

import inspect
import math
import operator
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from functools import cache, partial, wraps
from itertools import accumulate, product
from typing import Any, ParamSpec

import numpy as np

from pooldnn.core import checks
from pooldnn.core.dtypes import Array
from pooldnn.core.errors import InvalidArguments, invalid
from pooldnn.functional import arrays, pooling
from pooldnn.integrations.extras import requiring
from pooldnn.integrations.tiling import Span, Tiling
from pooldnn.runtime.engine import Engine, on_one_thread

with requiring("dask"):
    import dask.array as da
    from dask.array.chunk import getitem
    from dask.array.core import handle_out
    from dask.base import tokenize
    from dask.highlevelgraph import HighLevelGraph

__all__ = ["avg_pool", "max_pool", "min_pool", "sum_pool"]

Parameters = ParamSpec("Parameters")

_PLANS_QUERIES = da.array_expr_enabled()  # Dask settles this as it is imported


def _lazy(call: Callable[Parameters, Any], alg: str) -> Callable[Parameters, Any]:
    """A one-line call's twin, with its name and signature."""
    signature = inspect.signature(call)

    @wraps(call)
    def twin(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Any:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return _pool(alg=alg, **bound.arguments)

    twin.__module__ = __name__  # where pickle looks for it
    twin.__doc__ = f"A lazy `pooldnn.{call.__name__}`. {call.__doc__}"
    return twin


max_pool = _lazy(pooling.max_pool, "max")
min_pool = _lazy(pooling.min_pool, "min")
avg_pool = _lazy(pooling.avg_pool, "avg")
sum_pool = _lazy(pooling.sum_pool, "sum")


def _pool(x: Any, out: Any, engine: Engine | None, **options: Any) -> Any:
    x = _as_dask_array(x)
    tiling = Tiling(x.shape, x.dtype, options)
    wanted = tiling.shape, tiling.dtype
    if out is not None and _PLANS_QUERIES:
        raise invalid("out", out, "cannot be written to under Dask's query planning")
    if out is not None and not (isinstance(out, da.Array) and (out.shape, out.dtype) == wanted):
        complaint = f"must be a Dask array of {wanted}; dask.array.store writes to anything else"
        raise invalid("out", out, complaint)
    if engine is not None:
        engine = on_one_thread(checks.instance("engine", engine, Engine))

    if _PLANS_QUERIES:
        x = x.optimize()  # which settles the names and sizes of its chunks
    cuts = [list(accumulate(sizes, initial=0)) for sizes in x.chunks]
    spans = [tiling.spans(dimension, along) for dimension, along in enumerate(cuts)]
    chunks = tuple(tuple(len(span.outputs) for span in along) for along in spans)
    name = f"{options['alg']}_pool-{tokenize(x, engine, options)}"
    tasks = _tasks(name, x, cuts, spans, tiling, engine)
    result = _array_of(tasks, name, chunks, np.empty((0,) * x.ndim, tiling.dtype), x)
    if not options.get("return_indices"):
        return handle_out(out, result)
    values, indices = (
        result.map_blocks(operator.getitem, item, meta=result._meta.astype(dtype))
        for item, dtype in enumerate((tiling.dtype, np.int64))
    )
    return handle_out(out, values), indices


def _array_of(tasks: dict[Any, Any], name: str, chunks: Any, meta: Array, x: Any) -> Any:
    """The array whose chunks are the tasks called `name`, which read those of `x`."""
    if not _PLANS_QUERIES:
        return da.Array(HighLevelGraph.from_collections(name, tasks, [x]), name, chunks, meta=meta)
    # Dask has no public way to make an expression of tasks.
    from dask.array._array_expr._collection import from_graph

    keys = [key for key in tasks if key[0] == name]
    return from_graph({**x.__dask_graph__(), **tasks}, meta, chunks, keys, name)


def _as_dask_array(x: Any) -> Any:
    if not isinstance(x, da.Array):
        # What has a NumPy dtype may be far larger than memory, as a Zarr array is: leave it unread.
        is_sliceable = isinstance(getattr(x, "dtype", None), np.dtype)
        x = da.asanyarray(x if is_sliceable else arrays.as_array("x", x))
    if any(map(math.isnan, x.shape)):
        raise InvalidArguments("x has chunks of unknown size; call x.compute_chunk_sizes() first")
    arrays.as_array("x", x._meta)  # refuses masked chunks, whose masks joining would lose
    return x


def _tasks(
    name: str,
    x: Any,
    cuts: Sequence[Sequence[int]],
    spans: Sequence[Sequence[Span]],
    tiling: Tiling,
    engine: Engine | None,
) -> dict[Any, Any]:
    """A halo is cut by a task of its own, so no worker fetches or holds a whole chunk for it."""
    tasks: dict[Any, Any] = {}
    for index in np.ndindex(*map(len, spans)):
        tile = tuple(along[i] for along, i in zip(spans, index, strict=True))
        pieces = [_pieces(along, span.inputs) for along, span in zip(cuts, tile, strict=True)]
        keys = []
        for number, piece in enumerate(product(*pieces)):
            chunk, where = zip(*piece, strict=True)
            key = (x.name, *chunk)
            if any(part != slice(None) for part in where):
                source, key = key, (f"halo-{name}", *index, number)
                tasks[key] = (getitem, source, where)
            keys.append(key)
        grid = tuple(map(len, pieces))
        tasks[name, *index] = (partial(_pool_tile, tiling, tile, grid, engine), keys)
    return tasks


def _pieces(cuts: Sequence[int], inputs: range) -> list[tuple[int, slice]]:
    """The chunks along an axis that hold `inputs`, each with the part of it that does."""
    if not inputs:
        return [(0, slice(None))]
    pieces = []
    for chunk in range(bisect_right(cuts, inputs.start) - 1, bisect_left(cuts, inputs.stop)):
        first, stop = cuts[chunk : chunk + 2]
        start = inputs.start - first if inputs.start > first else None
        pieces.append((chunk, slice(start, inputs.stop - first if inputs.stop < stop else None)))
    return pieces


@cache
def _single_threaded_engine() -> Engine:
    return Engine(threads=1)


def _pool_tile(
    tiling: Tiling,
    tile: Sequence[Span],
    grid: tuple[int, ...],
    engine: Engine | None,
    pieces: list[Array],
) -> Any:
    nested = np.fromiter(pieces, object).reshape(grid).tolist()
    inputs = pieces[0] if len(pieces) == 1 else np.block(nested)
    return tiling.pool(inputs, tile, engine or _single_threaded_engine())
