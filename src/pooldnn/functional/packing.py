"""Packed weights, kept between one-line calls for as long as their source stays the same.

Packing can take longer than the convolution itself. Comparing the bytes takes far less, and sees
weights that were changed in place.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from pooldnn.core.dtypes import Array
from pooldnn.runtime.dispatch import PrimitiveDesc

_MOST_BYTES = 256 << 20
_MOST_ENTRIES = 256


class _Entry(NamedTuple):
    sources: list[bytearray]
    packed: Any

    @property
    def nbytes(self) -> int:
        return int(sum(map(len, self.sources)) + self.packed._array.nbytes)


# The least recently used first. Each use of it is one atomic step, so threads need no lock.
_kept: dict[object, _Entry] = {}


def packed_weights(pd: PrimitiveDesc, weights: Array, bias: Array | None) -> Any:
    given = [weights] if bias is None else [weights, bias]
    # The address tells apart the layers of one shape, which would otherwise evict each other.
    key = pd, weights.ctypes.data, *((a.dtype, a.shape, a.strides) for a in given)
    entry = _kept.pop(key, None)
    if entry and entry.sources == list(map(_bytes_of, given)):
        _kept[key] = entry
        return entry.packed
    packed = pd.pack_weights(weights, bias)
    _kept[key] = _Entry([bytearray(_bytes_of(array)) for array in given], packed)
    _evict()
    return packed


def _bytes_of(array: Array) -> memoryview:
    return array.ravel("K").view(np.uint8).data


def _evict() -> None:
    total = 0
    for newer, (key, entry) in enumerate(reversed(_kept.copy().items())):
        total += entry.nbytes
        if total > _MOST_BYTES or newer >= _MOST_ENTRIES:
            _kept.pop(key, None)
            total -= entry.nbytes
