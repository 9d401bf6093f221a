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
from functools import cache
from typing import Any

import numpy as np

from pooldnn.core.cpus import shared_out
from pooldnn.core.dtypes import Array
from pooldnn.core.window import PaddingMode, ceil_div
from pooldnn.filtering import pieces
from pooldnn.filtering.desc import Anchor, Filter, Reduction, Span
from pooldnn.runtime.float_mode import default_mode

Direct = Callable[[Filter, Array, Array], bool]  # it tells whether a sum may have overflowed

_F64 = np.dtype(np.float64)
_TILE_ELEMENTS, _TAPS_A_TILE = 100_000, 4  # which the second cache holds; and on each axis
# Nanoseconds: for an element of a tile and each axis, for the rest, and for a tile.
_A_TRANSFORM, _AN_ELEMENT, _A_TILE = 2.7, 1.0, 60_000
_A_VECTOR = 0.33  # of a direct sum, for each weight
_ROUNDINGS = 8 * np.finfo(np.float64).eps  # of the largest sum that a tile could make
_WIDEST_RANGE = {True: 2.0**8, False: 2.0**22}  # of a tile's windows, by whether results are f64
_SAFE = 2.0**-400, 2.0**400  # magnitudes


def is_quicker(what: Filter, shape: Sequence[int], lanes: int) -> bool:
    """Whether it beats a direct sum in vectors of that many lanes. It takes one set of weights."""
    weights, *others = what.factors or [()]
    if what.reduction != "weighted" or others or len(weights) * _A_VECTOR < _A_TRANSFORM * lanes:
        return False
    lengths = _lengths(
        what.spans, [n + span.taps - 1 for span in what.spans for n in [shape[span.axis]]]
    )
    elements = free = math.prod(shape) / math.prod(shape[span.axis] for span in what.spans)
    for span, length in zip(what.spans, lengths, strict=True):
        elements *= ceil_div(shape[span.axis], length - span.taps + 1) * length
    tiles = elements / min(free * math.prod(lengths), _TILE_ELEMENTS)
    ours = elements * (_A_TRANSFORM * max(len(lengths), 2) + _AN_ELEMENT) + tiles * _A_TILE
    is_safe = _SAFE[0] < sum(map(abs, weights)) < _SAFE[1]
    return is_safe and ours < math.prod(shape) * len(weights) * _A_VECTOR / lanes


@default_mode()
def apply(what: Filter, x: Array, out: Array, read: Any, direct: Direct, threads: int) -> bool:
    """`read` is a dtype that holds x and the constant padding. `out` may be `x`."""
    tiles, overflows = _Tiles(what, out.dtype, direct), [False]
    first = what.spans[0]
    rows = _lengths(what.spans, [x.shape[s.axis] + s.taps - 1 for s in what.spans])[0]
    bands = pieces.padded_pieces(x, out, what.spans, what.fill, read, rows - first.taps + 1)
    for piece, band in bands:
        work = list(tiles.of(piece, band))
        shared_out(tiles.run, work, min(threads, len(work)), lambda _, y: overflows.append(y))
    return any(overflows)


@cache
def _quick_lengths() -> list[int]:
    """Those whose only factors are 2, 3 and 5."""
    powers = itertools.product(range(1, 40), range(3), range(2))
    return sorted(2**a * 3**b * 5**c for a, b, c in powers)


def _lengths(spans: Sequence[Span], sizes: Sequence[int]) -> list[int]:
    """A tile's, on each axis of a padded array of these sizes: the least work that fits a cache."""
    side = _TILE_ELEMENTS ** (1 / len(spans))

    def length(span: Span, size: int) -> int:
        most, outputs = max(side, 2 * _TAPS_A_TILE * span.taps), size - span.taps + 1
        fitting = (n for n in _quick_lengths() if span.taps <= n <= most)
        return min(
            fitting, key=lambda n: ceil_div(outputs, n - span.taps + 1) * n * (8 + math.log(n))
        )

    return list(map(length, spans, sizes))


class _Tiles:
    def __init__(self, what: Filter, dtype: np.dtype[Any], direct: Direct) -> None:
        inside = tuple(span._replace(before=0, mode=PaddingMode.edge) for span in what.spans)
        self._what, self._direct = what._replace(spans=inside), direct
        self._axes, (weights,) = [span.axis for span in inside], what.factors
        self._places = [span.places or range(span.taps) for span in inside]
        self._weights = np.zeros([span.taps for span in inside])
        self._weights[tuple(self._places)] = weights
        self._gain, self._is_whole = sum(map(abs, weights)), not (self._weights % 1).any()
        self._is_dense, self._is_wide = len(weights) == self._weights.size, dtype.itemsize == 8
        anchor = Anchor.of(weights)
        self._anchor = anchor if anchor and anchor.total and self._is_wide else None
        self._spectra: dict[tuple[int, ...], Array] = {}
        self._own = threading.local()

    def of(self, piece: Array, band: Array) -> Iterator[tuple[Array, Array, list[int]]]:
        """What each tile of a band reads, what it writes, and the lengths of its transforms."""
        spans = self._what.spans
        lengths = _lengths(spans, [piece.shape[axis] for axis in self._axes])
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
        cut, top = tuple(map(slice, dst.shape)), max(-float(src.min()), float(src.max()))
        # Every window holds one of these.
        sample = src[
            tuple(slice(None, None, n - m + 1) for n, m in zip(src.shape, dst.shape, strict=True))
        ]
        least, gaps = np.abs(sample, dtype=_F64).min(), None
        if not least * _WIDEST_RANGE[self._is_wide] >= top:
            least, top, gaps = self._ranges(src, cut)
        if top and not (_SAFE[0] < top < _SAFE[1] and least * _WIDEST_RANGE[self._is_wide] >= top):
            overflows = self._direct(self._what, src, whole := pieces.blank(src.shape, _F64))
            pieces.store(dst, whole[cut], rounds=True)
            return overflows
        y = self._transformed(src if gaps is None else np.nan_to_num(src), lengths)[cut]
        for exact in self._exact_values(src, y):
            distances = np.abs(y if exact is None else y - exact)
            if (are_near := distances <= _ROUNDINGS * top * self._gain).any():
                np.copyto(y, 0.0 if exact is None else exact, where=are_near)
        if gaps is not None:
            y[gaps] = np.nan
        pieces.store(dst, y, rounds=True)
        return False

    def _ranges(self, src: Array, cut: tuple[slice, ...]) -> tuple[float, float, Array | None]:
        """The least and the greatest size of a window that is not all 0, and those with a NaN."""
        box = tuple(span._replace(weights=(), places=()) for span in self._what.spans)
        sizes, magnitudes = pieces.blank(src.shape, _F64), np.abs(src, dtype=_F64)
        self._direct(Filter(Reduction.max, box, 0), magnitudes, sizes)
        sizes, gaps = sizes[cut], np.isnan(sizes[cut])
        if gaps.any() and not self._is_dense:
            return 0, math.inf, None
        least = np.min(sizes, initial=math.inf, where=sizes > 0)
        return (
            float(least),
            float(np.fmax.reduce(magnitudes, None, initial=0)),
            gaps if gaps.any() else None,
        )

    def _exact_values(self, src: Array, y: Array) -> Iterator[Any]:
        """What a direct sum gives with no rounding: on zeros, whole numbers, and flat regions."""
        yield np.rint(y) if self._is_whole else None  # for 0
        if self._anchor:
            starts = {
                a: at[self._anchor.tap] for a, at in zip(self._axes, self._places, strict=True)
            }
            yield src[
                tuple(slice(starts.get(a, 0), starts.get(a, 0) + n) for a, n in enumerate(y.shape))
            ]

    def _transformed(self, src: Array, lengths: list[int]) -> Array:
        """In this thread's buffers, since fresh memory would take as long as a transform."""
        *others, last = self._axes
        given = dict(zip(self._axes, lengths, strict=True))
        shape = tuple(given.get(axis, size) for axis, size in enumerate(src.shape))
        if getattr(self._own, "shape", None) != shape:
            halved = [n // 2 + 1 if axis == last else n for axis, n in enumerate(shape)]
            self._own.buffers = np.empty(shape), *np.empty((2, *halved), complex)
            self._own.shape = shape
        real, spectrum, spare = self._own.buffers  # a transform in place would make a copy
        if src.shape != shape:
            real.fill(0)
        real[tuple(map(slice, src.shape))] = src
        np.fft.rfft(real, axis=last, out=spectrum)
        for axis in others:
            spectrum, spare = np.fft.fft(spectrum, axis=axis, out=spare), spectrum
        spectrum *= self._spectrum(tuple(lengths), src.ndim)
        for axis in others:
            spectrum, spare = np.fft.ifft(spectrum, None, axis, "forward", spare), spectrum
        return np.fft.irfft(spectrum, shape[last], last, "forward", real)

    def _spectrum(self, lengths: tuple[int, ...], rank: int) -> Array:
        if lengths not in self._spectra:
            own = np.fft.rfftn(self._weights, lengths, range(len(lengths)), "forward").conj()
            self._spectra[lengths] = np.expand_dims(own, [*{*range(rank)} - {*self._axes}])
        return self._spectra[lengths]
