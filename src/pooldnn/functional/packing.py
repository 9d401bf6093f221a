"""Packed weights, kept between one-line calls for as long as their source stays the same.

Packing can take longer than the convolution itself. Comparing the bytes takes far less, and sees
weights that were changed in place.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pooldnn.convolution.weights import PackedWeights, array_of
from pooldnn.core.cache import Cache
from pooldnn.core.dtypes import Array
from pooldnn.runtime.dispatch import PrimitiveDesc

_MOST_BYTES = 256 << 20
_MOST_ENTRIES = 1024


Runner = Callable[[Array, Array], None]  # from src to dst


class _Entry(NamedTuple):
    sources: list[bytearray]
    runner: Runner


_kept: Cache[_Entry] = Cache(_MOST_BYTES)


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
    entry = _kept.get(key)
    if entry and entry.sources == list(map(_bytes_of, given)):
        return entry.runner
    packed = pd.pack_weights(weights, bias)
    sources, runner = [bytearray(_bytes_of(array)) for array in given], prepare(packed)
    nbytes = sum(map(len, sources)) + array_of(packed).nbytes
    _kept.put(key, _Entry(sources, runner), max(nbytes, _MOST_BYTES // _MOST_ENTRIES))
    return runner


def _bytes_of(array: Array) -> memoryview:
    return array.ravel("K").view(np.uint8).data
