"""What the networks of one model share, when it is planned for many sizes."""

from __future__ import annotations

import hashlib
from collections.abc import Hashable
from dataclasses import dataclass, field
from weakref import WeakValueDictionary

import numpy as np

from pooldnn.core.dtypes import Array
from pooldnn.core.pointers import address_of
from pooldnn.graph.graph import is_immutable


@dataclass(eq=False)
class Shared:
    """Packed weights live as long as some network reads them. Arenas grow to the largest's size.

    With `any_picture`, the sizes after the batch vary too. Each convolution then takes the
    strategy of a nominal picture, so that one form of its weights serves them all.
    """

    any_picture: bool = False
    weights: WeakValueDictionary[Hashable, Array] = field(default_factory=WeakValueDictionary)
    idle_arenas: list[Array] = field(default_factory=list)


@dataclass(frozen=True)
class _Address:
    number: int
    held: Array = field(compare=False)  # so that nothing else comes to lie there


def contents_key(array: Array | None) -> Hashable:
    """Equal only for equal arrays. Names would not do: a model may compute weights from a size."""
    if array is None:
        return None
    form = array.shape, array.strides, array.dtype
    if is_immutable(array):
        return _Address(address_of(array), array), form
    return hashlib.sha256(np.ascontiguousarray(array).data).digest(), form
