"""Correlating a tile with weights in the frequency domain, in buffers that are used again.

NumPy transforms every axis of the window, unless the first has few taps. Summing those directly,
with a complex weight for each frequency of the others, is quicker than two more transforms.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from pooldnn.codegen.caches import spread
from pooldnn.codegen.isa import Isa
from pooldnn.codegen.values import F64
from pooldnn.core.dtypes import Array
from pooldnn.filtering import pieces
from pooldnn.filtering.routine import Routine
from pooldnn.kernel.plan import KernelBuilder

_COMPLEX = np.dtype(complex)
_MOST_TAPS_A_LANE = 11  # of an axis that is summed directly in the time of its transforms


def transforms_of(taps: Sequence[int], isa: Isa) -> float:
    """The work for a window of that shape, in axes that are transformed there and back."""
    most = _MOST_TAPS_A_LANE * isa.vector_bytes // F64.size
    return len(taps) - 1 + taps[0] / most if len(taps) > 1 and taps[0] < most else len(taps)


class Correlation:
    """One thread's correlation of tiles of up to `shape`, with weights that lie along `axes`."""

    def __init__(self, weights: Array, axes: Sequence[int], shape: Sequence[int], isa: Isa) -> None:
        self.shape, self._isa, (*self._others, self._last) = shape, isa, axes
        is_direct, own = transforms_of(weights.shape, isa) < len(axes), range(len(axes))
        self._direct = self._others.pop(0) if is_direct else None
        lengths = [shape[axis] for axis in axes[is_direct:]]
        factors = np.fft.rfftn(weights, lengths, own[is_direct:], "forward").conj()
        self._factors = np.expand_dims(factors, [*{*range(len(shape))} - {*axes}])
        halved = [n // 2 + 1 if axis == self._last else n for axis, n in enumerate(shape)]
        self._real = np.empty(shape)
        # A transform in place would make a copy.
        self._spectra = [self._buffer(halved) for _ in range(2)]
        if self._direct is not None:
            factors = self._factors
            self._factors = self._buffer([*factors.shape[: axes[0] + 1], *halved[axes[0] + 1 :]])
            self._factors[...] = factors

    def __call__(self, src: Array, offset: float, cut: pieces.Index) -> Array:
        """The part `cut` of the result, for `src` less `offset`. The next call overwrites it."""
        real, last, (spectrum, spare) = self._real, self._last, self._spectra
        read = tuple(map(slice, src.shape))
        if src.shape[last:] != real.shape[last:]:
            real.fill(0)
        if src.shape[:last] != real.shape[:last]:
            spectrum.fill(0)
        real[read] = np.subtract(src, offset, dtype=float) if offset else src
        np.fft.rfft(real[read[:last]], axis=last, out=spectrum[read[:last]])
        for axis in self._others:
            spectrum, spare = np.fft.fft(spectrum, axis=axis, out=spare), spectrum
        if (down := self._direct) is None:
            spectrum *= self._factors
        else:
            rows = math.prod(spectrum.shape[: down + 1]) - real.shape[down] + cut[down].stop
            sizes = np.array([rows, spectrum.strides[down], self._factors.shape[down]], np.int64)
            _DownTheColumns.run(self._isa, spectrum, self._factors, spare, sizes)
            spectrum, spare = spare, spectrum
        for axis in self._others:
            spectrum, spare = np.fft.ifft(spectrum, None, axis, "forward", spare), spectrum
        lines = cut[:last]
        return np.fft.irfft(spectrum[lines], real.shape[last], last, "forward", real[lines])[cut]

    def _buffer(self, shape: Sequence[int]) -> Array:
        """Room for a spectrum. For the kernel, its rows are whole vectors, and more follow."""
        if self._direct is None:
            return np.empty(shape, _COMPLEX)
        rows, width = math.prod(shape[: self._direct + 1]), math.prod(shape[self._direct + 1 :])
        pitch = spread(width * _COMPLEX.itemsize) // _COMPLEX.itemsize
        whole = pieces.blank((rows + self._isa.registers, pitch), _COMPLEX)
        whole.fill(0)
        return whole[:rows, :width].reshape(shape, copy=False)


class _DownTheColumns(Routine):
    """Row r of dst is the sum over the taps t of row r + t of src times row t of the factors."""

    name, tensors = "complex_columns", ("src", "factors", "dst", "sizes")

    def emit(self, b: KernelBuilder) -> None:
        (src, factors, dst, _), (rows, pitch, taps) = b.tensors, self.sizes(b, 3)
        kind, together = F64.vector(b.isa.vector_bytes // F64.size), b.isa.registers // 4
        lanes = range(kind.lanes)
        signs = b.constant(kind, [1 if lane % 2 else -1 for lane in lanes])
        with b.loop(0, pitch, b.isa.vector_bytes) as at, b.loop(0, rows, together) as top:
            # By the factors' real parts, and by their imaginary ones.
            sums = [[b.var(0, kind) for _ in range(2)] for _ in range(together)]
            with b.loop(0, taps, never_empty=True) as tap:
                factor, first = b.load(factors.at(tap * pitch + at), kind), (top + tap) * pitch + at
                parts = [b.shuffle(factor, None, [i & ~1 | k for i in lanes]) for k in (0, 1)]
                for row, totals in enumerate(sums):
                    x = b.load(src.at(first).at(row * pitch), kind)
                    for total, part in zip(totals, parts, strict=True):
                        total.value = b.fma(x, part, total.value)
            for row, (by_real, by_imaginary) in enumerate(sums):
                turned = b.shuffle(by_imaginary.value, None, [lane ^ 1 for lane in lanes])
                b.store(dst.at((top + row) * pitch + at), b.fma(turned, signs, by_real.value))
