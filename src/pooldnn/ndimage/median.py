"""The median filter, on `median_pool` wherever that computes the same."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from pooldnn.core.dtypes import Array
from pooldnn.core.errors import invalid
from pooldnn.filtering import pieces
from pooldnn.filtering.desc import Span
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
        sizes = [arguments.size_of(taps) for taps in arguments.each("size", size, axes)]
        used = np.broadcast_to(True, sizes)
    elif not (used := arguments.real_array("footprint", footprint).astype(bool)).any():
        raise invalid("footprint", footprint, "needs an element that is not zero")
    used = arguments.over_all_axes("footprint", used, x, axes)
    spans = arguments.window_spans(used.shape, axes, origin, mode)
    spans, fill = tuple(span for span in spans if span.taps > 1), arguments.fill_of(cval)
    if not (spans and out.size):
        pieces.store(out, x, rounds=False)
        return out
    if not (used.size % 2 and len(spans) <= 3 and (footprint is None or used.all())):
        spans = arguments.with_terms(spans, used)
    _median(*arguments.in_memory_order(x, out, spans), fill)
    return out


def _median(x: Array, out: Array, spans: Sequence[Span], fill: float) -> None:
    spans, dtype = sorted(spans), pieces.stored_dtype(x.dtype)
    is_pooling, mode = not spans[0].places, spans[0].mode
    is_plain = x.dtype == out.dtype == dtype and x.flags.aligned and out.flags.aligned
    if is_pooling and is_plain and mode != "constant" and not np.may_share_memory(x, out):
        padding = [(span.before, span.taps - 1 - span.before) for span in spans]
        _pool(x, spans, padding=padding, padding_mode=mode, out=out)
        return
    (fill,) = pieces.own_numbers([fill], dtype)
    for piece, band in pieces.padded_pieces(x, out, spans, fill, dtype):
        pieces.store(band, (_pool if is_pooling else _selected)(piece, spans), rounds=False)


def _pool(x: Array, spans: Sequence[Span], **options: Any) -> Any:
    kernel, axes = [span.taps for span in spans], [span.axis for span in spans]
    return median_pool(x, kernel, 1, axes=axes, **options)


def _selected(piece: Array, spans: Sequence[Span]) -> Array:
    """From each window's own copy of its elements. A NaN sorts last, and is then the result."""
    windows = sliding_window_view(piece, [s.taps for s in spans], tuple(s.axis for s in spans))
    middles = np.empty(windows.shape[: piece.ndim], piece.dtype)
    taps = [np.array(span.places) for span in spans]
    count = len(taps[0])
    step = max(1, _MOST_GATHERED // count)
    for first in range(0, middles.size, step):
        places = np.unravel_index(np.arange(first, min(first + step, middles.size)), middles.shape)
        values = np.sort(windows[(*(place[:, None] for place in places), *taps)])
        last = values[:, -1]
        middles[places] = np.where(np.isnan(last), last, values[:, count // 2])
    return middles
