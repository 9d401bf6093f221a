"""What the one-line calls share: reading array-likes, checking `out`, and remembering plans."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Hashable, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np

from pooldnn.core.cache import Cache
from pooldnn.core.dtypes import Array, ArrayForm, DType
from pooldnn.core.errors import InvalidArguments, invalid
from pooldnn.core.memory import (
    Memory,
    aligned_bytes,
    as_array as as_array,
    is_masked,
    logical,
    require_writable,
    shared_array,
)
from pooldnn.runtime.engine import (
    Engine,
    default_engine as default_engine,
    engine_or_default as engine_or_default,
    registered_on,
)

Plan = TypeVar("Plan")

_PLANS_KEPT = 256
_LONGEST_ARGUMENT = 1024
_SEQUENCES = list, tuple
_INT, _SCALARS = frozenset({int}), frozenset({int, bool, float, str, type(None)})
_SMALL_BYTES = 1 << 16  # below this, aligning an output costs more than it saves


def readable(field: str, given: Any) -> Array:
    """Any array-like, as an array that a kernel can read."""
    is_ready = type(given) is np.ndarray and given.dtype.isnative and given.flags.aligned
    return given if is_ready else as_array(field, given)


def has_form(layout: ArrayForm, shape: tuple[int, ...], dtype: DType) -> bool:
    """Whether an array of this layout has that shape and dtype."""
    return layout[0] == shape and layout[2] == dtype.numpy


def empty(shape: tuple[int, ...], dtype: DType) -> Array:
    nbytes = math.prod(shape) * dtype.size
    if 0 < nbytes < _SMALL_BYTES:
        return np.empty(shape, dtype.numpy)
    try:
        return np.ndarray(shape, dtype.numpy, aligned_bytes(nbytes, zeroed=False))
    except ValueError:
        raise invalid("shape", shape, "is too large for an array") from None


def allocator(shape: tuple[int, ...], order: Sequence[int], dtype: DType) -> Callable[[], Array]:
    """A function that makes dense arrays of `shape` whose axes lie in `order`, outermost first."""
    in_memory, unorder = tuple(shape[axis] for axis in order), np.argsort(order).tolist()
    if unorder != sorted(unorder):
        return lambda: empty(in_memory, dtype).transpose(unorder)
    is_small = 0 < math.prod(shape) * dtype.size < _SMALL_BYTES
    return partial(np.empty, shape, dtype.numpy) if is_small else partial(empty, shape, dtype)


def as_output(out: Any) -> Array:
    """The `out` argument as an ndarray over the same memory."""
    if not isinstance(out, Memory):
        return shared_array("out", out)
    if out.desc.block:
        raise invalid("out", out, "has blocked channels; use a Primitive for those")
    return logical(out.array, out.desc)


def check_output(out: Array, shape: tuple[int, ...], dtype: DType, **inputs: Array) -> None:
    if out.shape != shape or out.dtype != dtype.numpy:
        raise InvalidArguments(
            f"out has shape {out.shape} and dtype {out.dtype}, "
            f"but the result has {shape} and {dtype.numpy}"
        )
    if any(stride % out.itemsize for stride in out.strides):
        raise invalid("out.strides", out.strides, "must be whole elements")
    require_writable("out", out, inputs)


def plain(value: Any, depth: int = 2) -> Any:
    """An argument with a NumPy scalar in the place of each 0-d array, such as xarray's results."""
    if depth and type(value) in _SEQUENCES:
        return type(value)(plain(item, depth - 1) for item in value)
    is_array = hasattr(type(value), "__array__") and not isinstance(value, np.generic)
    if is_array and getattr(value, "shape", None) == () and not is_masked(value):
        return np.asarray(value)[()]
    return value


def plain_options(options: dict[str, Any]) -> dict[str, Any]:
    return {name: plain(value) for name, value in options.items()}


def _spelling(value: Any, depth: int = 2) -> Any:
    """A key for what a user wrote. 2, 2.0 and True compare equal, but only the first is valid."""
    if depth and isinstance(value, _SEQUENCES):
        if _INT.issuperset(map(type, value)):
            return tuple(value)
        return tuple(_spelling(item, depth - 1) for item in value)
    if type(value) is np.ndarray and value.size <= _LONGEST_ARGUMENT and not value.dtype.hasobject:
        return value.dtype, value.shape, value.tobytes()
    kind = type(value := plain(value, 0))
    holds_others = hasattr(kind, "__array__") or hasattr(kind, "__getitem__")
    if holds_others and not isinstance(value, str | range | np.generic | np.dtype):
        return [value]  # which has no hash: a tensor can change, and its own would not follow
    return kind, value


def key_of(values: Collection[Any]) -> Hashable:
    """A key for arguments as written. Hashing it fails if one is too large or is mutable."""
    kinds = tuple(map(type, values))
    if _SCALARS.issuperset(kinds):
        return kinds, tuple(values)
    return kinds, tuple([x if type(x) in _SCALARS else _spelling(x) for x in values])


def remembered(make_plan: Callable[..., Plan]) -> Callable[..., Plan]:
    """Cache `make_plan(options, engine, *facts)`. Options are as the user wrote them."""
    plans: Cache[Plan] = Cache(_PLANS_KEPT)

    def plan(options: dict[str, Any], engine: Engine, *facts: Hashable) -> Plan:
        # A choice made before `register` is stale after it.
        key = engine, len(registered_on(engine)), facts, tuple(options), key_of(options.values())
        try:
            found = plans.get(key)
        except (TypeError, ValueError):
            return make_plan(plain_options(options), engine, *facts)  # which says what is wrong
        if found is None:
            found = plans.put(key, make_plan(plain_options(options), engine, *facts))
        return found

    return plan
