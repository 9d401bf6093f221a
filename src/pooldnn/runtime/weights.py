"""Weights that are packed once, and then passed to every run."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from pooldnn.core.dtypes import Array, DType, parse_dtype
from pooldnn.core.errors import InvalidArguments, invalid
from pooldnn.core.memory import aligned_bytes, as_array
from pooldnn.runtime.implementation import Argument, Packing


class PlainWeights(np.ndarray):
    """Weights in the caller's order, as the reference and users' implementations get them."""

    bias: Array  # zeros if none was given


def with_bias(weights: Array, bias: Array) -> PlainWeights:
    both = weights.view(PlainWeights)
    both.bias = bias
    return both


@dataclass(frozen=True, eq=False, repr=False)
class PackedWeights:
    """A copy of weights and a bias, in the form that one implementation of one problem reads."""

    _array: Array
    _key: Hashable
    _label: str

    def __getstate__(self) -> dict[str, Any]:
        bias = getattr(self._array, "bias", None)
        return vars(self) | {"_array": np.asarray(self._array), "bias": bias}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """NumPy's copies and pickles keep neither a subclass's attributes nor alignment."""
        given = state["_array"]
        array = aligned_bytes(given.nbytes, zeroed=False).view(given.dtype).reshape(given.shape)
        array[...] = given
        if state["bias"] is not None:
            array = with_bias(array, state["bias"])
        vars(self).update(_array=array, _key=state["_key"], _label=state["_label"])

    def __repr__(self) -> str:
        return f"PackedWeights({self._label})"


def array_of(weights: PackedWeights) -> Array:
    return weights._array  # noqa: SLF001


@dataclass(frozen=True)
class WeightsArgument(Argument):
    key: Hashable = None

    def resolve(self, name: str, given: object) -> Array:
        if not isinstance(given, PackedWeights):
            raise invalid(name, type(given), "must be what pack_weights returns")
        if given._key != self.key:  # noqa: SLF001
            raise InvalidArguments(
                f"{name}={given!r} were packed for another problem or implementation; "
                "pack them with this primitive's PrimitiveDesc"
            )
        return given._array  # noqa: SLF001


def checked(field: str, given: object, shape: tuple[int, ...], dtypes: list[DType]) -> Array:
    """The caller's array, which must have this shape and one of these dtypes."""
    array = as_array(field, given)
    if array.shape != shape:
        raise InvalidArguments(f"{field} has shape {array.shape}, but the problem needs {shape}")
    if parse_dtype(array.dtype) not in dtypes:
        wanted = " or ".join(dict.fromkeys(dtype.numpy.name for dtype in dtypes))
        raise InvalidArguments(f"{field} has dtype {array.dtype}, but the problem needs {wanted}")
    return array


def packed(form: Packing | PlainWeights, key: Hashable, label: str) -> PackedWeights:
    """A copy, in memory of its own."""
    if isinstance(form, PlainWeights):
        return PackedWeights(with_bias(form.copy(), form.bias.copy()), key, label)
    form.write(array := aligned_bytes(form.nbytes))
    return PackedWeights(array, key, label)
