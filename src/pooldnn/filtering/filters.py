"""Filters on arrays of any rank, dtype and strides: where they lie, or band by band."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from pooldnn.core.dtypes import Array, DType, parse_dtype
from pooldnn.core.memory_desc import dense_strides
from pooldnn.core.window import PaddingMode
from pooldnn.filtering import pieces
from pooldnn.filtering.calls import (
    Filter,
    dense_axis,
    isa_of,
    layout_of,
    run_stencil,
    separable_call,
)
from pooldnn.filtering.pieces import Span
from pooldnn.filtering.problem import Reduction, real_dtype
from pooldnn.runtime.engine import Engine

_F64 = np.dtype(np.float64)
_OF_KERNELS = {np.dtype(code) for code in "bBhHiIqQfd"}
_LONGEST_WRAPPED_ROW = 1 << 17  # a kernel's scratch holds such a row whole


def stored_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """One that kernels read and write, and that holds every value of this one."""
    native = dtype.newbyteorder("=")
    return (
        native if native in _OF_KERNELS else np.dtype(np.uint8 if dtype.kind == "b" else np.float32)
    )


def separable(what: Filter, x: Array, out: Array, engine: Engine) -> None:
    """The spans are applied in their order, with no rounding between."""
    if not (what.spans and out.size):
        pieces.store(out, x, rounds=False)
        return
    if all(span.mode != "constant" for span in what.spans):
        what = what._replace(fill=0)
    if not isa_of(engine):
        _one_axis_at_a_time(what, x, out, engine)
        return
    spans = sorted(what.spans)
    if not out.flags.c_contiguous:
        order = sorted(range(out.ndim), key=lambda axis: -abs(out.strides[axis]))
        if not what.fill:  # or else the order of the axes may matter
            x, out = x.transpose(order), out.transpose(order)
            spans = sorted(span._replace(axis=order.index(span.axis)) for span in spans)
    if what.fill and spans != list(what.spans) and not all(map(_keeps_constants, spans)):
        _one_axis_at_a_time(what, x, out, engine)
    else:
        _separable(Filter(what.reduction, tuple(spans), what.fill), x, out, engine)


def _keeps_constants(span: Span) -> bool:
    return not span.weights or math.isclose(math.fsum(span.weights), 1)


def _one_axis_at_a_time(what: Filter, x: Array, out: Array, engine: Engine) -> None:
    """The plain way, through a whole array of f64."""
    is_exact = what.reduction.is_extremum and _read_dtype(what, x, out) != _F64
    y = x.astype(stored_dtype(x.dtype) if is_exact else _F64)
    for span in what.spans:
        shape = [span.taps if axis == span.axis else 1 for axis in range(x.ndim)]
        if what.reduction.is_extremum:
            extremum(what._replace(spans=(span,)), y, y, np.ones(shape, bool), engine)
        else:
            weights = np.reshape(span.weights or np.ones(span.taps), shape)
            correlate(what._replace(spans=(span,)), y, y, weights, engine)
            y /= 1 if span.weights else span.taps
    pieces.store(out, y, rounds=not what.reduction.is_extremum)


def _read_dtype(what: Filter, x: Array, out: Array) -> np.dtype[Any]:
    """It holds the constant padding too."""
    dtype = stored_dtype(x.dtype)
    if not what.fill:
        return dtype
    if dtype.kind == "f":
        return np.promote_types(dtype, stored_dtype(out.dtype))
    low, high = parse_dtype(dtype).bounds
    return dtype if low <= what.fill <= high and what.fill % 1 == 0 else _F64


def _separable(what: Filter, x: Array, out: Array, engine: Engine) -> None:
    """The spans are in the order of their axes."""
    read, dense = _read_dtype(what, x, out), dense_axis(x.shape, what.spans)
    written = read if what.reduction.is_extremum else stored_dtype(out.dtype)
    if not what.reduction.is_extremum and out.dtype.kind == "b":
        written = _F64

    def fits(array: Array, dtype: np.dtype[Any], axis: int) -> bool:
        flags = array.flags
        is_dense = flags.c_contiguous or layout_of(array).is_dense_from(axis)
        return array.dtype == dtype and flags.aligned and is_dense

    first, *others = what.spans
    is_apart = not np.may_share_memory(x, out)
    is_long = first.mode == "wrap" and dense == first.axis and x.shape[dense] > _LONGEST_WRAPPED_ROW
    if dense is None:
        is_readable = is_apart and fits(x, read, first.axis + 1)
    elif is_apart and not is_long and fits(x, read, dense) and fits(out, written, dense):
        separable_call(what, layout_of(x), layout_of(out), dense, engine)(x, out)
        return
    else:
        is_readable = False
    for source, target, span in _bands(what, x, out, None if is_readable else read):
        if dense is None:
            # The outermost axis goes first, into a band that the other axes then read.
            between = read
            if not what.reduction.is_extremum:
                between = what.real_dtype(parse_dtype(read), parse_dtype(written)).numpy
            band = pieces.blank(target.shape, between)
            layouts = layout_of(source), layout_of(band), span.axis + 1
            separable_call(what._replace(spans=(span,)), *layouts, engine)(source, band)
            _separable(what._replace(spans=tuple(others)), band, target, engine)
            continue
        band = target if fits(target, written, dense) else pieces.blank(target.shape, written)
        layouts = layout_of(source), layout_of(band), dense
        separable_call(what._replace(spans=(span, *others)), *layouts, engine)(source, band)
        if band is not target:
            pieces.store(target, band, rounds=not what.reduction.is_extremum)


def _bands(
    what: Filter, x: Array, out: Array, copy_as: np.dtype[Any] | None
) -> Iterator[tuple[Array, Array, Span]]:
    """What each band of `out` reads, the band, and the first span as it lies between the two."""
    span = what.spans[0]
    if copy_as is not None:
        for piece, band in pieces.padded_pieces(x, out, [span], what.fill, copy_as):
            yield piece, band, span._replace(before=0, mode=PaddingMode.edge)
        return
    axis = pieces.band_axis(x.shape, [span])
    for indices in pieces.bands(x.shape, span if axis == span.axis else Span(axis)):
        for index in indices:
            if axis == span.axis:
                yield x[index[:-1]], out[index], span._replace(before=span.before - index[-1].start)
            else:
                yield x[index], out[index], span


def correlate(what: Filter, x: Array, out: Array, weights: Array, engine: Engine) -> None:
    """A weight of zero takes no part, so it spreads no NaN."""
    used = weights != 0
    if not used.any():
        out[...] = 0
        return
    src, dst = (parse_dtype(stored_dtype(array.dtype)) for array in (x, out))
    real = real_dtype(src, dst, gain=float(np.abs(weights).sum()), taps=int(used.sum()))
    dtype = real.numpy if abs(what.fill) <= DType.u16.bounds[1] else _F64
    for piece, band in pieces.padded_pieces(x, out, what.spans, what.fill, dtype):
        taps = _offsets(piece, used), weights[used].astype(dtype)
        pieces.store(
            band, _stencil(Reduction.weighted, piece, band.shape, taps, engine), rounds=True
        )


def extremum(what: Filter, x: Array, out: Array, footprint: Array, engine: Engine) -> None:
    for piece, band in own_pieces(what, x, out):
        taps = [_offsets(piece, footprint)]
        pieces.store(band, _stencil(what.reduction, piece, band.shape, taps, engine), rounds=False)


def raised_extremum(
    what: Filter, x: Array, out: Array, element: tuple[Array, Array], engine: Engine
) -> None:
    """Of the values plus their heights. `element` is a footprint, and a height for each tap.

    As in SciPy, the first tap is added in f64, and the others in x's dtype, where integers wrap.
    """
    footprint, heights = element
    combine = np.maximum if what.reduction == "max" else np.minimum
    first = np.argwhere(footprint)[0]
    for piece, band in own_pieces(what, x, out):
        taps = [_offsets(piece, footprint), pieces.converted(heights, piece.dtype)]
        if piece.dtype.kind == "f":
            y = _stencil(what.reduction, piece, band.shape, taps, engine)
        else:
            y = piece[tuple(map(slice, first, first + band.shape))] + heights[:1]
            if len(heights) > 1:
                others = [each[1:] for each in taps]
                y = combine(y, _stencil(what.reduction, piece, band.shape, others, engine))
        pieces.store(band, y, rounds=False)


def own_pieces(what: Filter, x: Array, out: Array) -> Iterator[tuple[Array, Array]]:
    """Padded pieces in x's dtype, to which the constant is converted."""
    dtype = stored_dtype(x.dtype)
    fill = pieces.converted(np.array([what.fill], _F64), dtype)[0]
    return pieces.padded_pieces(x, out, what.spans, fill, dtype)


def _offsets(piece: Array, used: Array) -> Array:
    return np.argwhere(used) @ np.array(dense_strides(piece.shape), np.int64)


def _stencil(
    reduction: Reduction, piece: Array, shape: Sequence[int], taps: Sequence[Array], engine: Engine
) -> Array:
    """Every place in the piece gets a result, and those in its padding are left out."""
    results = pieces.blank(piece.shape, piece.dtype)
    count = int(np.ravel_multi_index([size - 1 for size in shape], piece.shape)) + 1
    run_stencil(reduction, piece.reshape(-1), results.reshape(-1)[:count], taps, engine)
    return results[tuple(map(slice, shape))]
