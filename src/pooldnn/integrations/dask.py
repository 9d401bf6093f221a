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
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial, wraps
from itertools import accumulate, pairwise, product
from typing import Any, ParamSpec

import numpy as np

from pooldnn.core import checks
from pooldnn.core.dtypes import Array
from pooldnn.core.errors import InvalidArguments, invalid
from pooldnn.core.memory import is_masked
from pooldnn.functional import arrays, pooling
from pooldnn.functional.tiling import Span, TiledCall
from pooldnn.integrations.extras import requiring
from pooldnn.runtime.engine import Engine, on_one_thread

with requiring("dask"):
    import dask.array as da
    from dask.array.core import handle_out
    from dask.base import tokenize
    from dask.highlevelgraph import HighLevelGraph

__all__ = [
    "avg_pool",
    "lp_pool",
    "max_pool",
    "median_pool",
    "min_pool",
    "mode_pool",
    "quantile_pool",
    "std_pool",
    "sum_pool",
    "var_pool",
]

Parameters = ParamSpec("Parameters")
Part = slice | Array  # of a chunk, along one axis

_WHOLE = slice(None)
_MOST_JOINED_BYTES = 64 << 20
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
lp_pool = _lazy(pooling.lp_pool, "lp")
var_pool = _lazy(pooling.var_pool, "var")
std_pool = _lazy(pooling.std_pool, "std")
median_pool = _lazy(pooling.median_pool, "median")
quantile_pool = _lazy(pooling.quantile_pool, "median")
mode_pool = _lazy(pooling.mode_pool, "mode")


def _pool(x: Any, out: Any, engine: Engine | None, **options: Any) -> Any:
    x = _as_dask_array(x)
    tiling = TiledCall(x.shape, x.dtype, options, masked=is_masked(x._meta))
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
    tiles = tiling.joined(spans, _MOST_JOINED_BYTES)
    tasks = _tasks(name if tiles == spans else f"tile-{name}", x, cuts, tiles, tiling, engine)
    if tiles != spans:
        tasks |= _cut_apart(name, spans, tiles)
    meta = np.empty((0,) * x.ndim, tiling.dtype)
    result = _array_of(tasks, name, chunks, np.ma.asarray(meta) if is_masked(x._meta) else meta, x)
    if not options.get("return_indices"):
        return handle_out(out, result)
    values, indices = (
        result.map_blocks(operator.getitem, item, meta=like)
        for item, like in enumerate((result._meta, meta.astype(np.int64)))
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
    return x


def _tasks(
    name: str,
    x: Any,
    cuts: Sequence[Sequence[int]],
    spans: Sequence[Sequence[Span]],
    tiling: TiledCall,
    engine: Engine | None,
) -> dict[Any, Any]:
    """A task for each tile, and one for each piece of halo, so that no whole chunk is fetched."""
    tasks: dict[Any, Any] = {}
    for index in np.ndindex(*map(len, spans)):
        tile = tuple(along[i] for along, i in zip(spans, index, strict=True))
        pieces = [_pieces(cuts[i], tiling.sources(i, span)) for i, span in enumerate(tile)]
        keys = []
        for number, piece in enumerate(product(*pieces)):
            chunk, where = zip(*piece, strict=True)
            key = (x.name, *chunk)
            if any(part is not _WHOLE for part in where):
                source, key = key, (f"halo-{name}", *index, number)
                tasks[key] = (partial(_cut, where), source)
            keys.append(key)
        grid = tuple(map(len, pieces))
        tasks[name, *index] = (partial(_pool_tile, tiling, tile, grid, engine), keys)
    return tasks


def _cut_apart(
    name: str, spans: Sequence[Sequence[Span]], tiles: Sequence[Sequence[Span]]
) -> dict[Any, Any]:
    """The tasks that take each chunk of the result from the tile that holds it."""
    ends = ([0, *(tile.outputs.stop for tile in along)] for along in tiles)
    homes = [
        [_pieces(cuts, span.outputs)[0] for span in along]
        for cuts, along in zip(ends, spans, strict=True)
    ]
    tasks = {}
    for index in np.ndindex(*map(len, spans)):
        tile, where = zip(*(along[i] for along, i in zip(homes, index, strict=True)), strict=True)
        tasks[name, *index] = (partial(_cut_each, where), (f"tile-{name}", *tile))
    return tasks


def _cut_each(where: Sequence[Part], result: Any) -> Any:
    """`_cut` of a tile's result, which may be a pair of values and indices."""
    return tuple(_cut(where, x) for x in result) if type(result) is tuple else _cut(where, result)


def _pieces(cuts: Sequence[int], inputs: range | Array) -> list[tuple[int, Part]]:
    """The chunks along an axis that hold `inputs`, each with the part of it that does."""
    if not isinstance(inputs, range):
        chunks = np.searchsorted(cuts, inputs, "right") - 1
        ends = pairwise([0, *np.flatnonzero(np.diff(chunks)) + 1, len(inputs)])
        return [(int(chunks[i]), inputs[i:stop] - cuts[chunks[i]]) for i, stop in ends]
    if not inputs:
        return [(0, _WHOLE)]
    pieces: list[tuple[int, Part]] = []
    for chunk in range(bisect_right(cuts, inputs.start) - 1, bisect_left(cuts, inputs.stop)):
        first, stop = cuts[chunk : chunk + 2]
        part = slice(max(inputs.start - first, 0), inputs.stop - first)
        pieces.append((chunk, _WHOLE if inputs.start <= first and stop <= inputs.stop else part))
    return pieces


def _cut(where: Sequence[Part], chunk: Array) -> Array:
    """A part of a chunk. A small one is copied, since a view would keep the rest in memory."""
    cut = chunk[tuple(part if isinstance(part, slice) else _WHOLE for part in where)]
    for axis, part in enumerate(where):
        cut = cut if isinstance(part, slice) else cut.take(part, axis)
    return cut.copy() if 2 * cut.size <= chunk.size else cut


@cache
def _single_threaded_engine() -> Engine:
    return Engine(threads=1)


def _pool_tile(
    tiling: TiledCall,
    tile: Sequence[Span],
    grid: tuple[int, ...],
    engine: Engine | None,
    pieces: list[Array],
) -> Any:
    def joined(parts: Iterable[Array]) -> Array:
        rest = list(parts)  # `np.block` takes several times as long over many small pieces
        for axis, count in reversed(list(enumerate(grid))):
            runs = (rest[first : first + count] for first in range(0, len(rest), count))
            rest = [np.concatenate(run, axis) for run in runs] if count > 1 else rest
        return rest[0]

    inputs = pieces[0]
    if len(pieces) > 1:
        inputs = joined(map(np.asarray, pieces))
        if any(map(is_masked, pieces)):
            mask = joined(map(np.ma.getmaskarray, pieces))
            fill = getattr(pieces[0], "fill_value", None)
            inputs = np.ma.MaskedArray(inputs, mask, fill_value=fill)
    return tiling.pool(inputs, tile, engine or _single_threaded_engine())
