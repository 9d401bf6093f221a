"""Noticing that weights have changed since a network copied them."""

from __future__ import annotations

import ctypes as ct
from collections.abc import Sequence

import numpy as np
from torch import Tensor

from pooldnn.core.dtypes import Array

_SAMPLES_IN_ALL = 4096
_LEAST_SAMPLES = 8  # of each weight
_WORD = 4


class Snapshot:
    """Each weight's address, its count of writes, and some of its values.

    PyTorch counts no write through `.data` or NumPy, and none in inference tensors.
    """

    def __init__(self, weights: Sequence[Tensor]) -> None:
        self._held = [each.detach() for each in weights]  # so no other tensor gets these addresses
        self._counted = [i for i, each in enumerate(weights) if not each.is_inference()]
        self._addresses = list(map(Tensor.data_ptr, weights))
        self._versions = self._versions_of(weights)
        count = max(_LEAST_SAMPLES, _SAMPLES_IN_ALL // max(len(weights), 1))
        words = [_sampled_words(each, count) for each in self._held if each.numel()]
        self._samples = _Samples(np.concatenate(words)) if words else None

    def matches(self, weights: Sequence[Tensor]) -> bool:
        """The addresses go first: the samples may be read only while those hold."""
        return (
            list(map(Tensor.data_ptr, weights)) == self._addresses
            and self._versions_of(weights) == self._versions
            and (self._samples is None or self._samples.are_unchanged())
        )

    def _versions_of(self, weights: Sequence[Tensor]) -> list[int]:
        return [weights[i]._version for i in self._counted]


class _Samples:
    """Words from all over memory. One gather reads them, where a call a weight would be slow."""

    def __init__(self, words: Array) -> None:
        first, self._offsets = int(words.min()), words - words.min()
        span = (ct.c_uint32 * (int(self._offsets.max()) + 1)).from_address(first * _WORD)
        self._memory: Array = np.frombuffer(memoryview(span), np.uint32)
        self._values = self._memory.take(self._offsets).tobytes()

    def are_unchanged(self) -> bool:
        return bool(self._memory.take(self._offsets).tobytes() == self._values)


def _sampled_words(weight: Tensor, count: int) -> Array:
    """The addresses, in words, of evenly spaced elements from the first to the last."""
    count = min(count, weight.numel())
    flat = np.arange(count) * (weight.numel() - 1) // max(count - 1, 1)
    offsets = np.dot(weight.stride() or (0,), np.unravel_index(flat, weight.shape or (1,)))
    starts = weight.data_ptr() + offsets * weight.element_size()
    return np.asarray(np.add.outer(starts, range(0, weight.element_size(), _WORD)).ravel() // _WORD)
