"""Reductions and running sums, over any axes of a tensor of any rank."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from itertools import groupby
from math import inf, nan, prod

import numpy as np

from pooldnn.core.dtypes import DType
from pooldnn.core.errors import InvalidArguments
from pooldnn.core.formula import Argument
from pooldnn.core.layouts import DESCRIBED_RANKS
from pooldnn.graph.ir.builder import Builder
from pooldnn.graph.ir.rows import Reduce
from pooldnn.graph.ir.values import Value, inverse
from pooldnn.graph.operators import views
from pooldnn.graph.operators.windows import windowed
from pooldnn.reduction.desc import Algorithm

_OF_NOTHING = {"mean": nan, "product": 1, "max": -inf, "min": inf, "log_sum_exp": -inf}


def reduce(
    graph: Builder,
    kind: str,
    x: Value,
    axes: Iterable[int],
    *,
    keep: bool = True,
    dtype: DType | None = None,
) -> Value:
    """Reduce by one of `ReductionDesc`'s algorithms. With `keep` the axes stay, at size 1.

    Floats are rounded once, to `dtype` or else to that of x. Integers wrap, and positions are s64.
    """
    reduced, alg = {views.axis_of(x, axis) for axis in axes}, Algorithm(kind)
    dtype = DType.s64 if alg.finds_a_position else dtype or x.dtype
    kept = [(size, alg.is_running or axis not in reduced) for axis, size in enumerate(x.shape)]
    shape = tuple(size if stays else 1 for size, stays in kept if stays or keep)
    if not alg.is_running and any(x.shape[axis] == 0 for axis in reduced):
        if alg.finds_a_position:
            raise InvalidArguments(f"the shape {x.shape} has no element to find along that axis")
        return views.filled(graph, shape, _of_nothing(kind, dtype))

    def add(src: Value, within: tuple[int, ...]) -> Value:
        if dtype.is_float:
            return windowed(graph, Reduce, src, dtype=dtype, alg=kind, axes=within)
        exact = {"formula": Argument(0, dtype), "prologue": Argument(0, src.dtype)}
        return graph.add(Reduce(alg=kind, axes=within, **exact), src)  # type: ignore[arg-type]

    return views.reshape(graph, over_rows(graph, x, reduced, add), shape)


def _of_nothing(kind: str, dtype: DType) -> np.ndarray:
    number = _OF_NOTHING.get(kind, 0)
    if not dtype.is_float:
        number = {"max": dtype.bounds[0], "min": dtype.bounds[1], "product": 1}.get(kind, 0)
    return np.array(number, dtype.numpy)


def over_rows(
    graph: Builder, x: Value, axes: Collection[int], add: Callable[[Value, tuple[int, ...]], Value]
) -> Value:
    """`add(x, axes)` for any rank, where that takes only a descriptor's.

    Its result has x's shape, or that with 1 on the axes.
    """
    src, order = views.untransposed(graph, x)
    within, rank = {order[axis] for axis in axes}, len(x.shape)
    if within and rank in DESCRIBED_RANKS:
        return views.transpose(graph, add(src, tuple(sorted(within))), order)
    # Neighbours of one kind become one axis. If too many remain, the axes are sorted by kind.
    runs = [list(run) for _, run in groupby(range(rank), within.__contains__)]
    if not within or len(runs) not in DESCRIBED_RANKS:
        runs = [[axis for axis in range(rank) if axis not in within], sorted(within)]
    moved = views.transpose(graph, src, grouped := [axis for run in runs for axis in run])
    merged = views.reshape(graph, moved, [prod(src.shape[axis] for axis in run) for run in runs])
    chosen = tuple(i for i, run in enumerate(runs) if within.intersection(run)) or (1,)
    y = add(merged, chosen)
    is_whole = y.shape == merged.shape
    shape = [src.shape[axis] if is_whole or axis not in within else 1 for axis in grouped]
    y = views.transpose(graph, views.reshape(graph, y, shape), inverse(grouped))
    return views.transpose(graph, y, order)
