"""Sums of many weights, by NumPy's Fourier transforms of overlapping tiles, in float64.

A transform spreads a rounding of a tile's largest element over all its results. So a tile is summed
directly if that would show in some window, and results that rounding alone keeps from an exact
value are given it.
"""

from __future__ import annotations

import itertools
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from pooldnn.codegen.isa import Isa
from pooldnn.core.cache import memoized
from pooldnn.core.cpus import shared_out
from pooldnn.core.dtypes import Array
from pooldnn.core.window import PaddingMode, ceil_div
from pooldnn.filtering import pieces
from pooldnn.filtering.calls import isa_of
from pooldnn.filtering.desc import Anchor, Filter, Reduction, Span
from pooldnn.filtering.pieces import Index
from pooldnn.filtering.spectra import Correlation, transforms_of
from pooldnn.runtime.engine import Engine
from pooldnn.runtime.float_mode import default_mode

Direct = Callable[[Filter, Array, Array], bool]  # it tells whether a sum may have overflowed

_F64 = np.dtype(np.float64)
_TILE_ELEMENTS, _TAPS_A_TILE = 100_000, 4  # which the second cache holds; and on each axis
# Nanoseconds: for an element of a tile and each axis, for the rest, and for a tile.
_A_TRANSFORM, _AN_ELEMENT, _A_TILE = 2.7, 1.0, 60_000
_A_VECTOR = 0.33  # of a direct sum, for each weight
_ROUNDINGS = 8 * np.finfo(np.float64).eps  # of the largest sum that a tile could make
_F32_RANGE, _F64_RANGE = 2.0**22, 2.0**8  # of the sizes of a tile's windows, for such results
_FAINT = 2.0**-24  # of the largest weight: what lies under smaller ones gives a window no size
_QUICK_FACTORS, _LENGTHS_KEPT = (1, 3, 5, 9, 15, 45), 256
_WHOLE_NOISE, _TIE_NOISE = 1 / 16, 2.0**-16  # the most in integer results, by their weights
_SAFE = 2.0**-400, 2.0**400  # magnitudes


def is_quicker(what: Filter, shape: Sequence[int], isa: Isa, lanes: int) -> bool:
    """Whether it beats a direct sum in vectors of that many lanes. It takes one set of weights."""
    weights, *others = what.factors or [()]
    if what.reduction != "weighted" or others or len(weights) * _A_VECTOR < _A_TRANSFORM * lanes:
        return False
    lengths = _lengths(what.spans, shape)
    elements = free = math.prod(shape) / math.prod(shape[span.axis] for span in what.spans)
    for span, length in zip(what.spans, lengths, strict=True):
        elements *= ceil_div(shape[span.axis], length - span.taps + 1) * length
    together = free * math.prod(lengths) if len(lengths) > 1 else elements
    tiles = elements / min(together, _TILE_ELEMENTS)
    # Direct sums along one axis share more loads, as if its transforms took twice as long.
    axes = transforms_of([span.taps for span in what.spans], isa) if len(lengths) > 1 else 2
    ours = elements * (_A_TRANSFORM * axes + _AN_ELEMENT) + tiles * _A_TILE
    is_safe = _SAFE[0] < sum(map(abs, weights)) < _SAFE[1]
    return is_safe and ours < math.prod(shape) * len(weights) * _A_VECTOR / lanes


@default_mode()
def apply(what: Filter, x: Array, out: Array, read: Any, direct: Direct, engine: Engine) -> bool:
    """`read` is a dtype that holds x and the constant padding. `out` may be `x`."""
    isa, threads = isa_of(engine), engine.threads
    assert isa
    first, is_line = what.spans[0], len(what.spans) == 1
    step = _lengths(what.spans, x.shape)[0] - first.taps + 1
    stacked = what._replace(spans=(first._replace(axis=first.axis + 1),)) if is_line else what
    tiles, overflows = _Tiles(stacked, out.dtype, direct, isa), [False]
    for band in pieces.padded_pieces(x, out, what.spans, what.fill, read, step):
        parts = _stacked(*band, first.axis, step) if is_line else [band]
        work = [tile for part in parts for tile in tiles.of(*part)]
        shared_out(tiles.run, work, min(threads, len(work)), lambda _, y: overflows.append(y))
    return any(overflows)


def _stacked(piece: Array, band: Array, axis: int, step: int) -> Iterator[tuple[Array, Array]]:
    """Segments of `step` outputs on a new first axis: NumPy is quickest at many short ones."""
    count, lead = band.shape[axis] // step, (slice(None),) * axis

    def segments(x: Array) -> Array:
        shape = list(x.shape)
        shape[axis] += step - band.shape[axis]
        return as_strided(x, (count, *shape), (step * x.strides[axis], *x.strides))

    if count:
        yield segments(piece), segments(band)
    if band.shape[axis] % step:
        rest = None, *lead, slice(count * step, None)
        yield piece[rest], band[rest]


def _lengths(spans: Sequence[Span], shape: Sequence[int]) -> list[int]:
    """A tile's on each span's axis, for a result of that shape."""
    return [_length(span.taps, shape[span.axis], max(len(spans), 2)) for span in spans]


@memoized(_LENGTHS_KEPT)
def _length(taps: int, outputs: int, axes: int) -> int:
    """The least work that fits a cache."""
    most = max(_TILE_ELEMENTS ** (1 / axes), 2 * _TAPS_A_TILE * taps)
    quick = (odd << a for a in range(1, 40) for odd in _QUICK_FACTORS)
    fitting = sorted(n for n in quick if taps <= n <= most)

    def work(n: int) -> float:
        """This axis's share. Starting a tile takes as long as some thousands of its elements."""
        starting = math.pow(1 + _A_TILE / (2 * _A_TRANSFORM) / n**axes, 1 / axes)
        return ceil_div(outputs, n - taps + 1) * n * (8 + math.log(n)) * starting

    return min(fitting, key=work)


class _Tiles:
    def __init__(self, what: Filter, dtype: np.dtype[Any], direct: Direct, isa: Isa) -> None:
        inside = tuple(span._replace(before=0, mode=PaddingMode.edge) for span in what.spans)
        self._what, self._direct, self._isa = what._replace(spans=inside), direct, isa
        self._axes, (weights,) = [span.axis for span in inside], what.factors
        self._places = [span.places or range(span.taps) for span in inside]
        self._weights = np.zeros([span.taps for span in inside])
        self._footprint = np.zeros(self._weights.shape, bool)
        self._weights[tuple(self._places)], self._footprint[tuple(self._places)] = weights, True
        self._gain, self._is_whole = sum(map(abs, weights)), not (self._weights % 1).any()
        self._is_wide = dtype.itemsize == 8
        self._range = _F64_RANGE if self._is_wide else _F32_RANGE
        # The ties of narrower integers may go either way.
        self._has_ties = dtype.kind in "iu" and dtype.itemsize > 2
        self._anchor = Anchor.of(weights) if self._is_wide else None
        self._total = self._anchor.total if self._anchor else math.fsum(weights)
        self._correlations: dict[tuple[int, tuple[int, ...]], Correlation] = {}

    def of(self, piece: Array, band: Array) -> Iterator[tuple[Array, Array, list[int]]]:
        """What each tile of a band reads, what it writes, and the lengths of its transforms."""
        spans = self._what.spans
        lengths = _lengths(spans, band.shape)
        steps = {span.axis: n - span.taps + 1 for span, n in zip(spans, lengths, strict=True)}
        room = _TILE_ELEMENTS // math.prod(lengths)
        for axis in sorted({*range(band.ndim)} - steps.keys(), reverse=True):
            steps[axis] = max(1, min(room, band.shape[axis]))
            room //= steps[axis]
        reach = dict.fromkeys(steps, 0) | {span.axis: span.taps - 1 for span in spans}
        starts = (range(0, size, steps[axis]) for axis, size in enumerate(band.shape))
        for corner in itertools.product(*starts):
            read = (slice(at, at + steps[axis] + reach[axis]) for axis, at in enumerate(corner))
            written = (slice(at, at + steps[axis]) for axis, at in enumerate(corner))
            yield piece[tuple(read)], band[tuple(written)], lengths

    @np.errstate(all="ignore")
    def run(self, tile: tuple[Array, Array, list[int]]) -> bool:
        src, dst, lengths = tile
        if (y := self._by_transforms(src, dst.shape, lengths)) is not None:
            pieces.store(dst, y, rounds=True)
            return False
        overflows = self._direct(self._what, src, y := pieces.blank(src.shape, _F64))
        pieces.store(dst, y[tuple(map(slice, dst.shape))], rounds=True)
        return overflows

    def _by_transforms(self, src: Array, shape: Sequence[int], lengths: list[int]) -> Array | None:
        """The tile's results, or None if the rounding of its largest element would show."""
        cut, low, high, gaps = tuple(map(slice, shape)), float(src.min()), float(src.max()), None
        if math.isnan(low):
            gaps = np.isnan(src)
            src = np.where(gaps, 0, src)
            low, high = float(src.min()), float(src.max())
        # Far from zero, the differences from one element are exact, and much smaller.
        is_offset = self._is_wide and 0 < high - low < min(abs(low), abs(high)) / 2
        offset, top = (low, high - low) if is_offset else (0.0, max(-low, high))
        noise = _ROUNDINGS * top * self._gain
        is_noisy = self._has_ties and noise > (_WHOLE_NOISE if self._is_whole else _TIE_NOISE)
        if is_noisy or (top and not _SAFE[0] < top < _SAFE[1]):
            return None
        y = self._correlation(src, lengths)(src, offset, cut)
        large = top * self._gain / self._range  # a result that only a large window can have
        least = y.min()
        least = least if least >= large else np.abs(y).min()
        if least < large and not is_offset and self._has_a_small_window(src, top, cut):
            return None
        if is_offset:
            y += offset * self._total
        for exact in self._exact_values(src, y, is_offset or least <= 2 * noise):
            np.copyto(y, exact, where=np.abs(y - exact) <= 2 * noise)
        if gaps is not None:
            y[self._greatest(gaps.view(np.uint8), self._footprint)[cut] > 0] = np.nan
        return y

    def _has_a_small_window(self, src: Array, top: float, cut: Index) -> bool:
        """Whether one holds more than zeros, but nothing that is within range of `top`."""
        is_large = np.abs(src, dtype=np.promote_types(src.dtype, np.float32)) >= top / self._range
        if is_large.all():
            return False
        sizes, weights = np.add(src != 0, is_large, dtype=np.uint8), np.abs(self._weights)
        return bool((self._greatest(sizes, weights > _FAINT * weights.max())[cut] == 1).any())

    def _greatest(self, flags: Array, footprint: Array) -> Array:
        places = [() if footprint.all() else tuple(at.tolist()) for at in np.nonzero(footprint)]
        spans = (
            span._replace(weights=(), places=at)
            for span, at in zip(self._what.spans, places, strict=True)
        )
        self._direct(Filter(Reduction.max, tuple(spans), 0), flags, y := np.empty_like(flags))
        return y

    def _exact_values(self, src: Array, y: Array, may_hold_zero: bool) -> Iterator[Any]:
        """What a direct sum gives with no rounding: ties, whole numbers, 0, and flat regions."""
        if self._is_whole or self._has_ties:
            yield np.rint(2 * y) / 2
        elif may_hold_zero:
            yield 0.0
        if self._anchor and self._anchor.total:
            starts = dict.fromkeys(range(y.ndim), 0)
            for axis, places in zip(self._axes, self._places, strict=True):
                starts[axis] = places[self._anchor.tap]
            yield src[tuple(slice(at, at + y.shape[axis]) for axis, at in starts.items())]

    def _correlation(self, src: Array, lengths: list[int]) -> Correlation:
        """This thread's, since fresh memory would take as long as a transform."""
        given = dict(zip(self._axes, lengths, strict=True))
        shape = tuple(given.get(axis, size) for axis, size in enumerate(src.shape))
        if (key := (threading.get_ident(), shape)) not in self._correlations:
            self._correlations[key] = Correlation(self._weights, self._axes, shape, self._isa)
        return self._correlations[key]
