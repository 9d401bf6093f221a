"""Filters on arrays of any rank, dtype and strides: where they lie, or band by band."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial, reduce
from typing import Any

import numpy as np

from pooldnn.core.dtypes import Array, parse_dtype
from pooldnn.core.layouts import dense_strides
from pooldnn.core.window import PaddingMode
from pooldnn.filtering import fourier, overflow, pieces
from pooldnn.filtering.calls import isa_of, run_kernel
from pooldnn.filtering.desc import Anchor, Filter, Reduction, Span
from pooldnn.filtering.pieces import own_numbers, stored_dtype
from pooldnn.runtime.engine import Engine

_F64 = np.dtype(np.float64)
_LONGEST_WRAPPED_ROW = 1 << 17  # a kernel's scratch holds such a row whole
_FEWEST_ROWS, _SHARE_OF_A_BAND = 4, 0.4  # of the input's bytes
_SHORTEST_STENCIL_ROW = 64  # shorter ones go end to end, to fill a block of vectors


def apply(what: Filter, x: Array, out: Array, engine: Engine) -> None:
    """`out` may be `x`. There is no rounding between the spans of a separable filter."""
    if not (what.spans and out.size):
        pieces.store(out, x, rounds=False)
        return
    if all(span.mode != "constant" for span in what.spans):
        what = what._replace(fill=0)
    run = partial(_run, engine=engine)
    if not overflow.is_possible(what, x, out):
        run(what, x, out)
        return
    if np.may_share_memory(x, out):
        if not overflow.is_at_hand(what, x):
            run(what, x, out)
            return
        x = x.copy()
    if run(what, x, out) and overflow.is_at_hand(what, x):
        overflow.mend(what, x, out, run)


def _run(what: Filter, x: Array, out: Array, engine: Engine) -> bool:
    """Filter x, and say whether a sum may have overflowed. Only kernels rule that out."""
    if what.reduction != "weighted" or not (isa := isa_of(engine)):
        return _directly(what, x, out, engine)
    read, written = _dtypes(what, x, out)
    real = what.real_dtype(parse_dtype(read), parse_dtype(written))
    lanes = isa.vector_bytes // real.size
    is_quicker = partial(fourier.is_quicker, shape=x.shape, isa=isa, lanes=lanes)
    if is_quicker(in_order := what._replace(spans=tuple(sorted(what.spans)))):
        direct = partial(_directly, engine=engine)
        return fourier.apply(in_order, x, out, read, direct, engine)
    each_axis = [] if what.is_stencil else [what._replace(spans=(span,)) for span in what.spans]
    if not any(map(is_quicker, each_axis)):
        return _directly(what, x, out, engine)
    y = x.astype(_F64)
    for one in each_axis:
        _run(one, y, y, engine)
    pieces.store(out, y, rounds=True)
    return True


def _directly(what: Filter, x: Array, out: Array, engine: Engine) -> bool:
    in_order = what._replace(spans=tuple(sorted(what.spans)))
    if what.is_stencil:
        return _stencil(in_order, x, out, engine)
    if isa_of(engine) and (in_order == what or _commutes(what)):
        return _separable(in_order, x, out, engine)
    _one_axis_at_a_time(what, x, out, engine)
    return True


def _commutes(what: Filter) -> bool:
    """Whether the spans may come in any order: each leaves the constant padding as it is."""
    sums = (sum(span.weights) for span in what.spans if span.weights)
    return not what.fill or all(math.isclose(total, 1) for total in sums)


def _dtypes(what: Filter, x: Array, out: Array) -> tuple[np.dtype[Any], np.dtype[Any]]:
    """What a kernel reads, which holds the constant padding too, and what it writes."""
    read, is_extremum = stored_dtype(x.dtype), what.reduction.is_extremum
    if what.fill and read.kind != "f":
        low, high = parse_dtype(read).bounds
        read = read if low <= what.fill <= high and what.fill % 1 == 0 else _F64
    elif what.fill and not is_extremum:
        read = _F64 if abs(own_numbers([what.fill], read)[0] - what.fill) > 0 else read
    elif what.fill and not what.is_stencil:
        read = np.promote_types(read, stored_dtype(out.dtype))
    return read, read if is_extremum else _F64 if out.dtype.kind == "b" else stored_dtype(out.dtype)


def _fits(array: Array, dtype: np.dtype[Any], dense: int) -> bool:
    """Whether a kernel can use it where it lies."""
    is_dense = array.flags.c_contiguous or array[(0,) * dense + (...,)].flags.c_contiguous
    return array.dtype == dtype and array.flags.aligned and is_dense


def _in_one_kernel(what: Filter, x: Array, out: Array, dense: int, engine: Engine) -> bool:
    (read, written), (first, *others) = _dtypes(what, x, out), what.spans
    is_long = first.mode == "wrap" and dense == first.axis and x.shape[dense] > _LONGEST_WRAPPED_ROW
    is_plain = _fits(x, read, dense) and _fits(out, written, dense)
    if is_plain and not is_long and not np.may_share_memory(x, out):
        return run_kernel(what, x, out, dense, engine)
    overflowed = False
    for source, target, span in _copied_bands(what, x, out, read):
        band = target if _fits(target, written, dense) else pieces.blank(target.shape, written)
        overflowed |= run_kernel(what._replace(spans=(span, *others)), source, band, dense, engine)
        if band is not target:
            pieces.store(target, band, rounds=not what.reduction.is_extremum)
    return overflowed


Band = tuple[Array, Array, Span]  # what it reads, its part of `out`, and the first span between


def _copied_bands(what: Filter, x: Array, out: Array, dtype: np.dtype[Any]) -> Iterator[Band]:
    span = what.spans[0]
    for piece, band in pieces.padded_pieces(x, out, [span], what.fill, dtype):
        yield piece, band, span._replace(before=0, mode=PaddingMode.edge)


def _viewed_bands(span: Span, x: Array, out: Array, itemsize: int) -> Iterator[Band]:
    axis = pieces.band_axis(x.shape, [span])
    # A weighted sum can do with bands that are shorter than its window, as a shallow stack needs.
    affordable = int(x.shape[axis] * x.itemsize / itemsize * _SHARE_OF_A_BAND)
    rows = min(span.taps, max(_FEWEST_ROWS, affordable)) if span.weights else span.taps
    for indices in pieces.bands(x.shape, Span(axis, rows if axis == span.axis else 1)):
        for index in indices:
            if axis == span.axis:
                yield x[index[:-1]], out[index], span._replace(before=span.before - index[-1].start)
            else:
                yield x[index], out[index], span


def _separable(what: Filter, x: Array, out: Array, engine: Engine) -> bool:
    """Run a separable filter. If one kernel is too few, the outermost axis goes first."""
    if (dense := what.dense_axis(x.shape)) is not None:
        return _in_one_kernel(what, x, out, dense, engine)
    (read, written), (first, *others) = _dtypes(what, x, out), what.spans
    real = what.real_dtype(parse_dtype(read), parse_dtype(written)).numpy
    is_readable = _fits(x, read, first.axis + 1) and not np.may_share_memory(x, out)
    overflowed = False
    viewed = partial(_viewed_bands, first, x, out, real.itemsize)
    bands = viewed() if is_readable else _copied_bands(what, x, out, read)
    for source, target, span in bands:
        band = pieces.blank(target.shape, read if what.reduction.is_extremum else real)
        run_kernel(what._replace(spans=(span,)), source, band, span.axis + 1, engine)
        overflowed |= _separable(what._replace(spans=tuple(others)), band, target, engine)
        del band  # before the next is made
    return overflowed


def _one_axis_at_a_time(what: Filter, x: Array, out: Array, engine: Engine) -> None:
    """The plain way, through a whole array of f64."""
    is_extremum = what.reduction.is_extremum
    y = x.astype(_dtypes(what, x, out)[0] if is_extremum else _F64)
    for span in what.spans:
        line = (span._replace(weights=(), places=tuple(range(span.taps))),)
        if is_extremum:
            _stencil(what._replace(spans=line), y, y, engine)
        else:
            weights = span.weights or (1,) * span.taps
            _stencil(Filter(Reduction.weighted, line, what.fill, weights), y, y, engine)
            y /= 1 if span.weights else span.taps
    pieces.store(out, y, rounds=not is_extremum)


def _stencil(what: Filter, x: Array, out: Array, engine: Engine) -> bool:
    """An extremum's constant and heights take x's dtype, where integers wrap.

    As in SciPy, the first height is the exception: it is added to an integer in f64.
    """
    first_height = None
    if what.reduction.is_extremum:
        if what.numbers and stored_dtype(x.dtype).kind != "f":
            first_height = np.float64(what.numbers[0])
        fill, *heights = own_numbers([what.fill, *what.numbers], x.dtype)
        what = what._replace(fill=fill, numbers=tuple(heights))
    dense = what.dense_axis(x.shape) if isa_of(engine) and first_height is None else None
    if dense is not None and math.prod(x.shape[dense:]) >= _SHORTEST_STENCIL_ROW:
        return _in_one_kernel(what, x, out, dense, engine)
    read, written = _dtypes(what, x, out)
    for piece, band in pieces.padded_pieces(x, out, what.spans, what.fill, read):
        if first_height is not None:
            y = _raised(what, piece, band, first_height, engine)
        else:
            y = _flattened(what, piece, band, written, engine)
        pieces.store(band, y, rounds=not what.reduction.is_extremum)
    return True


def _raised(what: Filter, piece: Array, band: Array, first: np.float64, engine: Engine) -> Array:
    y: Array = _term(what, piece, band, 0) + first
    if len(what.numbers) > 1:
        spans = tuple(span._replace(places=span.places[1:]) for span in what.spans)
        others = what._replace(spans=spans, numbers=what.numbers[1:])
        _COMBINE[what.reduction](y, _flattened(others, piece, band, piece.dtype, engine), out=y)
    return y


def _flattened(
    what: Filter, piece: Array, band: Array, dtype: np.dtype[Any], engine: Engine
) -> Array:
    """A band's results, from its padded piece seen as a picture. Those in the padding are cut."""
    if not isa_of(engine):
        return _term_by_term(what, piece, band)
    steps = dense_strides(piece.shape)
    width = steps[what.spans[0].axis]
    width = width if width >= 2 * _SHORTEST_STENCIL_ROW else piece.size
    offsets = sum(np.multiply(span.places, steps[span.axis]) for span in what.spans)
    rows, pixels = (tuple(places.tolist()) for places in np.divmod(offsets, width))
    spans = Span(0, max(rows) + 1, places=rows), Span(1, max(pixels) + 1, places=pixels)
    results, src = pieces.blank(piece.shape, dtype), piece.reshape(-1, width)
    dst = results.reshape(src.shape)[: len(src) - max(rows), : width - max(pixels)]
    run_kernel(what._replace(spans=spans), src, dst, 1, engine)
    return results[tuple(map(slice, band.shape))]


_COMBINE: dict[str, np.ufunc] = {"max": np.maximum, "min": np.minimum, "weighted": np.add}


def _term(what: Filter, piece: Array, band: Array, index: int) -> Array:
    starts = {span.axis: span.places[index] for span in what.spans}
    starts = dict.fromkeys(range(band.ndim), 0) | starts
    return piece[tuple(slice(at, at + band.shape[axis]) for axis, at in starts.items())]


@np.errstate(all="ignore")
def _term_by_term(what: Filter, piece: Array, band: Array) -> Array:
    """A band of the result, computed by NumPy one tap at a time, with no kernel."""
    anchor = Anchor.of(what.numbers) if what.reduction == "weighted" else None
    anchored = _term(what, piece, band, anchor.tap).astype(_F64) if anchor else np.zeros(())
    origin = np.where(np.isfinite(anchored), anchored, 0)

    def term(index: int) -> Array:
        x = _term(what, piece, band, index)
        if what.reduction == "weighted":
            return np.asarray((x - origin) * what.numbers[index])
        return x + what.numbers[index] if what.numbers else x

    terms = map(term, range(len(what.spans[0].places)))
    result: Array = reduce(_COMBINE[what.reduction], terms)
    return result + origin if anchor and anchor.total else result
