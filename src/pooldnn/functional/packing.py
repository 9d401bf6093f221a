"""Packed weights, kept between one-line calls for as long as their source stays the same.

Packing can take longer than the convolution itself. Comparing the bytes takes far less, and sees
weights that were changed in place.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pooldnn.convolution.weights import PackedWeights
from pooldnn.core.dtypes import Array
from pooldnn.runtime.dispatch import PrimitiveDesc

_MOST_BYTES = 256 << 20
_MOST_ENTRIES = 256


Runner = Callable[[Array, Array], None]  # from src to dst


class _Entry(NamedTuple):
    sources: list[bytearray]
    runner: Runner
    nbytes: int


# The least recently used first. Each use of it is one atomic step, so threads need no lock.
_kept: dict[object, _Entry] = {}


def with_weights(
    pd: PrimitiveDesc,
    weights: Array,
    bias: Array | None,
    prepare: Callable[[PackedWeights], Runner],
) -> Runner:
    """What `prepare` makes of the packed weights."""
    given = [weights] if bias is None else [weights, bias]
    # The address tells apart the layers of one shape, which would otherwise evict each other.
    key = pd, weights.ctypes.data, *[(a.dtype, a.shape, a.strides) for a in given]
    entry = _kept.pop(key, None)
    if entry and entry.sources == list(map(_bytes_of, given)):
        _kept[key] = entry
        return entry.runner
    packed = pd.pack_weights(weights, bias)
    sources, runner = [bytearray(_bytes_of(array)) for array in given], prepare(packed)
    _kept[key] = _Entry(sources, runner, sum(map(len, sources)) + packed._array.nbytes)
    _evict()
    return runner


def _bytes_of(array: Array) -> memoryview:
    return array.ravel("K").view(np.uint8).data


def _evict() -> None:
    total = 0
    for newer, (key, entry) in enumerate(reversed(_kept.copy().items())):
        total += entry.nbytes
        if total > _MOST_BYTES or newer >= _MOST_ENTRIES:
            _kept.pop(key, None)
            total -= entry.nbytes
