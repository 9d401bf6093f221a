"""A repeated call goes straight to its kernel. On a small array, the arguments take longest."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import ParamSpec

import numpy as np

from pooldnn.core.cache import Cache
from pooldnn.core.dtypes import Array, parse_dtype
from pooldnn.core.layouts import memory_order
from pooldnn.filtering.calls import ArrayCall, Noted, extents_of, noted
from pooldnn.functional import arrays

Arguments = ParamSpec("Arguments")

_CALLS_KEPT = 64  # for each function


def repeatable(function: Callable[Arguments, Array]) -> Callable[Arguments, Array]:
    """Speed up a filter that makes its output first, and leaves a kernel's result as it is.

    It remembers a call in which one kernel read the whole input and wrote a whole new array.
    """
    known: Cache[tuple[Callable[[], Array], ArrayCall]] = Cache(_CALLS_KEPT)

    @wraps(function)
    def recall(*given: Arguments.args, **named: Arguments.kwargs) -> Array:
        x = given[0] if given else None
        if type(x) is not np.ndarray or not x.flags.aligned:
            return function(*given, **named)
        others = *given[1:], *named.values()
        try:
            layout = x.shape, x.strides, x.dtype
            key = layout, arrays.default_engine(), tuple(named), arrays.key_of(others)
            found = known.get(key)
        except (TypeError, ValueError):
            return function(*given, **named)
        if found:
            allocate, call = found
            may_have_overflowed = call(x, out := allocate())
            return function(*given, **named) if may_have_overflowed else out
        steps: list[Noted | None] = []
        token = noted.set(steps)
        try:
            out = function(*given, **named)
        finally:
            noted.reset(token)
        if len(steps) == 1 and (step := steps[0]) and step.extents == extents_of(x, out):
            order, dtype = memory_order(out.shape, out.strides), parse_dtype(out.dtype)
            known.put(key, (arrays.allocator(out.shape, order, dtype), step.call))
        return out

    return recall


def forbid() -> None:
    """The call that is under way does more than return a new array."""
    if (steps := noted.get()) is not None:
        steps.append(None)
