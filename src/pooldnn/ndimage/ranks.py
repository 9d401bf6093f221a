"""The filters that pick an element of each window by its rank."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from pooldnn.core.dtypes import Array
from pooldnn.filtering import pieces, ranking
from pooldnn.filtering.desc import Reduction
from pooldnn.functional import arrays
from pooldnn.ndimage import arguments
from pooldnn.ndimage.arguments import input_and_output
from pooldnn.ndimage.repeats import repeatable


@repeatable
def median_filter(
    input: Any,
    size: Any = None,
    footprint: Any = None,
    output: Any = None,
    mode: str = "reflect",
    cval: float = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Array:
    """The middle element of a box or a `footprint`. Of an even count, the upper middle one."""
    tensors, window = input_and_output(input, output), (size, footprint, origin, mode, axes)
    return _filter(tensors, window, cval, lambda count: count // 2)


@repeatable
def rank_filter(
    input: Any,
    rank: int,
    size: Any = None,
    footprint: Any = None,
    output: Any = None,
    mode: str = "reflect",
    cval: float = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Array:
    """The element of that rank in each window: 0 is the least, and -1 the greatest."""
    tensors, window = input_and_output(input, output), (size, footprint, origin, mode, axes)
    return _filter(tensors, window, cval, partial(_rank_among, rank))


@repeatable
def percentile_filter(
    input: Any,
    percentile: float,
    size: Any = None,
    footprint: Any = None,
    output: Any = None,
    mode: str = "reflect",
    cval: float = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Array:
    """The element that so many hundredths of each window lie below. A negative one counts back."""
    tensors, window = input_and_output(input, output), (size, footprint, origin, mode, axes)
    return _filter(tensors, window, cval, partial(_percentile_among, percentile))


def _rank_among(given: Any, count: int) -> int:
    if not -count <= (rank := arguments.whole_number("rank", given)) < count:
        raise arguments.refused("rank", rank, f"must be within the window's {count} elements")
    return rank % count


def _percentile_among(given: Any, count: int) -> int:
    if not -100 <= (percentile := arguments.real_number("percentile", given)) <= 100:
        raise arguments.refused("percentile", percentile, "must be from -100 to 100")
    return min(int(count * (percentile + 100 * (percentile < 0)) / 100), count - 1)


def _filter(
    tensors: tuple[Array, Array], window: tuple[Any, ...], cval: Any, among: Callable[[int], int]
) -> Array:
    (x, out), (size, footprint, origin, mode, axes) = tensors, window
    axes = arguments.axes_of(x, axes)
    arguments.warn_of_unused_size(size, footprint)
    if footprint is None and size is None:
        raise arguments.refused("size", size, "give a size or a footprint")
    if footprint is None:
        sizes = [arguments.size_of(taps) for taps in arguments.each("size", size, axes)]
        used, count = np.broadcast_to(True, sizes), math.prod(sizes)
    else:
        used = arguments.real_array("footprint", footprint).astype(bool)
        if not (count := int(np.count_nonzero(used))):
            raise arguments.refused("footprint", footprint, "needs an element that is not zero")
    used, rank = arguments.over_all_axes("footprint", used, x, axes), among(count)
    spans = arguments.window_spans(used.shape, axes, origin, mode)
    spans = tuple(span for span in spans if span.taps > 1)
    fill = arguments.real_number("cval", cval)
    if not (spans and out.size):
        pieces.store(out, x, rounds=False)
        return out
    spans = spans if count == used.size else arguments.with_terms(spans, used)
    if rank in (0, count - 1):
        return arguments.run(Reduction.max if rank else Reduction.min, (x, out), spans, fill)
    ranking.apply(*arguments.in_memory_order(x, out, spans), (rank, fill), arrays.default_engine())
    return out
