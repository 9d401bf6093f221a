"""Packed weights, kept between one-line calls for as long as their source stays the same.

Packing can take longer than the convolution itself. Comparing the bytes takes far less, and sees
weights that were changed in place.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import NamedTuple

import numpy as np

from pooldnn.core.cache import Cache, memoized
from pooldnn.core.dtypes import Array
from pooldnn.runtime.dispatch import PrimitiveDesc, arguments_of
from pooldnn.runtime.implementation import Argument
from pooldnn.runtime.weights import PackedWeights, array_of

_MOST_BYTES = 256 << 20
_MOST_ENTRIES = 1024
_SIZES_KEPT = 16  # of one layer


Runner = Callable[[Array, Array], None]  # from src to dst


class _Entry(NamedTuple):
    sources: list[bytearray]
    packed: PackedWeights
    runners: Cache[Runner]  # by problem


_kept: Cache[_Entry] = Cache(_MOST_BYTES)


@memoized(_MOST_ENTRIES)
def _form(pd: PrimitiveDesc) -> Hashable:
    """A token that the problems share which read weights alike. It is quick to hash."""
    return _token(arguments_of(pd)["weights"])


@memoized(_MOST_ENTRIES)
def _token(_: Argument) -> Hashable:
    return object()


def with_weights(
    pd: PrimitiveDesc,
    weights: Array,
    bias: Array | None,
    prepare: Callable[[PackedWeights], Runner],
) -> Runner:
    """What `prepare` makes of the packed weights."""
    given = [weights] if bias is None else [weights, bias]
    # The address tells apart the layers of one shape, which would otherwise evict each other.
    key = _form(pd), weights.ctypes.data, *[(a.dtype, a.shape, a.strides) for a in given]
    entry = _kept.get(key)
    if not entry or entry.sources != list(map(_bytes_of, given)):
        packed = pd.pack_weights(weights, bias)
        sources = [bytearray(_bytes_of(array)) for array in given]
        entry = _Entry(sources, packed, Cache(_SIZES_KEPT))
        nbytes = sum(map(len, sources)) + array_of(packed).nbytes
        _kept.put(key, entry, max(nbytes, _MOST_BYTES // _MOST_ENTRIES))
    return entry.runners.get(pd) or entry.runners.put(pd, prepare(entry.packed))


def _bytes_of(array: Array) -> memoryview:
    return array.ravel("K").view(np.uint8).data
