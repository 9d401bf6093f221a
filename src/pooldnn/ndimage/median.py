"""The median filter, on `median_pool` wherever that computes the same."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from pooldnn.core.dtypes import Array
from pooldnn.core.errors import invalid
from pooldnn.filtering import filters, pieces
from pooldnn.filtering.calls import Filter
from pooldnn.filtering.pieces import Span
from pooldnn.filtering.problem import Reduction
from pooldnn.functional.pooling import median_pool
from pooldnn.ndimage import arguments

_MOST_GATHERED = 1 << 20  # elements of windows at a time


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
    x, out = arguments.input_and_output(input, output)
    axes = arguments.axes_of(x, axes)
    arguments.warn_of_unused_size(size, footprint, depth=2)
    if footprint is None and size is None:
        raise arguments.refused("size", size, "give a size or a footprint")
    if footprint is None:
        used = np.broadcast_to(
            True, list(map(arguments.size_of, arguments.each("size", size, axes)))
        )
    elif not (used := arguments.real_array("footprint", footprint).astype(bool)).any():
        raise invalid("footprint", footprint, "needs an element that is not zero")
    used = arguments.over_all_axes("footprint", used, x, axes)
    spans = [
        span for span in arguments.window_spans(used.shape, axes, origin, mode) if span.taps > 1
    ]
    what = Filter(Reduction.max, tuple(spans), arguments.fill_of(cval))
    is_pooling = used.size % 2 and len(spans) <= 3 and (footprint is None or used.all())
    if not (spans and out.size):
        pieces.store(out, x, rounds=False)
    elif is_pooling and mode not in ("constant", "grid-constant") and _is_plain(x, out):
        padding = [(span.before, span.taps - 1 - span.before) for span in spans]
        _pool(x, spans, padding=padding, padding_mode=spans[0].mode, out=out)
    else:
        for piece, band in filters.own_pieces(what, x, out):
            middles = _pool(piece, spans) if is_pooling else _selected(piece, used)
            pieces.store(band, middles, rounds=False)
    return out


def _is_plain(x: Array, out: Array) -> bool:
    is_alike = x.dtype == out.dtype == filters.stored_dtype(x.dtype)
    return is_alike and x.flags.aligned and out.flags.aligned and not np.may_share_memory(x, out)


def _pool(x: Array, spans: Sequence[Span], **options: Any) -> Any:
    kernel, axes = [span.taps for span in spans], [span.axis for span in spans]
    return median_pool(x, kernel, 1, axes=axes, **options)


def _selected(piece: Array, used: Array) -> Array:
    """From each window's own copy of its elements. A NaN sorts last, and is then the result."""
    windows = sliding_window_view(piece, used.shape)
    middles, taps = np.empty(windows.shape[: piece.ndim], piece.dtype), np.nonzero(used)
    count = len(taps[0])
    step = max(1, _MOST_GATHERED // count)
    for first in range(0, middles.size, step):
        places = np.unravel_index(np.arange(first, min(first + step, middles.size)), middles.shape)
        values = np.sort(windows[(*(place[:, None] for place in places), *taps)])
        last = values[:, -1]
        middles[places] = np.where(np.isnan(last), last, values[:, count // 2])
    return middles
