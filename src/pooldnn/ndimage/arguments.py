"""Reading SciPy's arguments."""

from __future__ import annotations

import operator
import warnings
from collections.abc import Sequence
from inspect import currentframe
from itertools import takewhile
from traceback import walk_stack
from typing import Any

import numpy as np

from pooldnn.core import checks
from pooldnn.core.dtypes import Array, parse_dtype
from pooldnn.core.errors import InvalidArguments, Unimplemented, invalid, quoted
from pooldnn.core.layouts import memory_order
from pooldnn.core.memory import as_array, require_writable, shared_array
from pooldnn.core.window import PaddingMode
from pooldnn.filtering import filters
from pooldnn.filtering.desc import Filter, Reduction, Span
from pooldnn.functional import arrays
from pooldnn.functional.arrays import plain
from pooldnn.ndimage import repeats

_MODES = {
    "reflect": PaddingMode.symmetric,
    "constant": PaddingMode.constant,
    "nearest": PaddingMode.edge,
    "mirror": PaddingMode.reflect,
    "wrap": PaddingMode.wrap,
    "grid-mirror": PaddingMode.symmetric,
    "grid-constant": PaddingMode.constant,
    "grid-wrap": PaddingMode.wrap,
}


class _Refused(InvalidArguments, RuntimeError):
    """An error where SciPy raises a RuntimeError, which its users may be catching."""


class _NoInteger(InvalidArguments, TypeError):
    """An error where SciPy raises a TypeError."""


def refused(field: str, value: object, complaint: str) -> InvalidArguments:
    return _Refused(f"{field}={quoted(value)}: {complaint}")


def _require_real(field: str, dtype: np.dtype[Any]) -> None:
    if dtype.kind == "c" or (dtype.kind == "f" and dtype.itemsize > 8):
        raise Unimplemented(f"{field} has dtype {dtype}, which no filter here covers")
    if dtype.kind not in "biuf" and dtype.name != "bfloat16":
        raise refused(f"{field}.dtype", dtype, "must be a kind of number")


def real_array(field: str, given: Any) -> Array:
    """Arrays of any byte order and alignment stay where they are."""
    if isinstance(given, np.ndarray) and not np.ma.isMaskedArray(given):
        array = np.asarray(given)
    else:
        array = as_array(field, given)
    _require_real(field, array.dtype)
    return array


def names_a_dtype(output: Any) -> bool:
    return output is None or isinstance(output, type | np.dtype | str)


def input_and_output(given: Any, output: Any) -> tuple[Array, Array]:
    """`output` is an array, a dtype, or None for the input's dtype. A new one lies as the input."""
    x = real_array("input", given)
    if names_a_dtype(output):
        try:
            dtype = x.dtype.newbyteorder("=") if output is None else np.dtype(output)
        except TypeError:
            raise invalid("output", output, "is no dtype") from None
        _require_real("output", dtype)
        native = parse_dtype(dtype.newbyteorder("="))
        if x.flags.c_contiguous:
            return x, arrays.empty(x.shape, native).view(dtype)
        return x, arrays.allocator(x.shape, memory_order(x.shape, x.strides), native)().view(dtype)
    repeats.forbid()
    is_plain = isinstance(output, np.ndarray) and not np.ma.isMaskedArray(output)
    out = np.asarray(output) if is_plain else shared_array("output", output)
    _require_real("output", out.dtype)
    if out.shape != x.shape:
        raise refused("output.shape", out.shape, f"must be the input's, {x.shape}")
    require_writable("output", out, {})
    return x, out


def axes_of(x: Array, axes: Any, field: str = "axes") -> list[int]:
    if axes is None:
        return list(range(x.ndim))
    listed = plain(list(axes) if np.iterable(axes) else [axes])
    if listed and not x.ndim:
        raise invalid(field, axes, "the input has no axes")
    if any(isinstance(axis, float) for axis in listed):
        raise _NoInteger(f"{field}={quoted(axes)}: an axis must be an integer")
    named = [checks.integer(field, axis, -x.ndim, x.ndim - 1) % x.ndim for axis in listed]
    if len(set(named)) < len(named):
        raise invalid(field, axes, "names an axis twice")
    return named


def each(field: str, value: Any, axes: Sequence[int]) -> list[Any]:
    """One value for each axis, from a sequence of them or from one for all."""
    if isinstance(value, int | float | str | None) or not np.iterable(value := plain(value)):
        return [value] * len(axes)
    if len(values := list(map(plain, value))) != len(axes):
        raise refused(field, value, f"needs one value, or one for each of {len(axes)} axes")
    return values


def size_of(size: Any, least: int = 1) -> int:
    """A float is cut to a whole number, as SciPy does it."""
    size = plain(size)
    size = int(checks.real("size", size)) if isinstance(size, float | np.floating) else size
    if checks.integer("size", size, -checks.LIMIT) < least:
        raise refused("size", size, f"must be at least {least}")
    return int(size)


def span(axis: int, taps: int, origin: Any, mode: Any, *, flipped: bool = False) -> Span:
    """`flipped` gives the mirror image, as convolution and dilation use."""
    if not isinstance(mode, str) or mode not in _MODES:
        raise refused("mode", mode, f"must be one of {', '.join(_MODES)}")
    before = taps // 2 + checks.integer("origin", plain(origin), -(taps // 2), (taps - 1) // 2)
    return Span(axis, taps, taps - 1 - before if flipped else before, _MODES[mode])


def sized_spans(
    axes: Sequence[int], size: Any, origin: Any, mode: Any, *, flipped: bool = False
) -> list[Span]:
    """A size below 2 leaves its axis alone."""
    sizes = (size_of(taps, 0) for taps in each("size", size, axes))
    windows = zip(axes, sizes, each("origin", origin, axes), each("mode", mode, axes), strict=True)
    return [span(*window, flipped=flipped) for window in windows if window[1] > 1]


def over_all_axes(field: str, window: Array, x: Array, axes: Sequence[int]) -> Array:
    """A window with x's rank. Its own axes are the filtered ones, in x's order."""
    if window.ndim != len(axes) or not window.size:
        complaint = f"needs an element on each of the {len(axes)} filtered axes, and no other"
        raise refused(f"{field}.shape", window.shape, complaint)
    return np.expand_dims(window, [axis for axis in range(x.ndim) if axis not in axes])


def window_spans(
    shape: Sequence[int], axes: Sequence[int], origin: Any, mode: Any, *, flipped: bool = False
) -> tuple[Span, ...]:
    """The spans of a window of x's rank. If all axes are filtered, SciPy ignores their order."""
    if not isinstance(mode, str):
        raise refused("mode", mode, "a window that is not separable takes one mode for all axes")
    axes = range(len(shape)) if len(axes) == len(shape) else axes
    origins = zip(axes, each("origin", origin, axes), strict=True)
    return tuple(sorted(span(axis, shape[axis], at, mode, flipped=flipped) for axis, at in origins))


def with_terms(spans: Sequence[Span], used: Array) -> tuple[Span, ...]:
    """The spans of a stencil, with a term for each element of `used` that is true."""
    if not used.ndim:
        raise Unimplemented("a window of weights or heights needs an input with an axis")
    places = np.nonzero(used)
    needed = [span for span in spans if span.taps > 1] or [Span(used.ndim - 1)]
    return tuple(span._replace(places=tuple(places[span.axis].tolist())) for span in needed)


def real_number(field: str, given: Any) -> float:
    if isinstance(given := plain(given), complex | np.complexfloating):
        raise Unimplemented(f"{field}={given} is complex, which no filter here covers")
    try:
        return float(given + 0)  # text allows no sum
    except (TypeError, ValueError, OverflowError):
        raise invalid(field, given, "must be a number") from None


def whole_number(field: str, given: Any) -> int:
    try:
        return operator.index(plain(given))
    except TypeError:
        raise _NoInteger(f"{field}={quoted(given)}: must be an integer") from None


def warn_of_unused_size(size: Any, footprint: Any) -> None:
    if size is not None and footprint is not None:
        repeats.forbid()
        callers = (frame.f_globals.get("__package__") for frame, _ in walk_stack(currentframe()))
        ours = len(list(takewhile(lambda package: package == __package__, callers)))
        warnings.warn("ignoring size because footprint is set", UserWarning, stacklevel=ours + 1)


def in_memory_order(
    x: Array, out: Array, spans: Sequence[Span]
) -> tuple[Array, Array, tuple[Span, ...]]:
    """The same problem, with the axes from out's outermost to its innermost."""
    if out.flags.c_contiguous:
        return x, out, tuple(spans)
    order = memory_order(out.shape, out.strides)
    moved = tuple(span._replace(axis=order.index(span.axis)) for span in spans)
    return x.transpose(order), out.transpose(order), moved


def run(
    reduction: Reduction,
    tensors: tuple[Array, Array],
    spans: Sequence[Span],
    cval: Any,
    numbers: Sequence[float] = (),
) -> Array:
    x, out, spans = in_memory_order(*tensors, spans)
    what = Filter(reduction, spans, real_number("cval", cval), tuple(numbers))
    if (
        x.dtype == out.dtype == bool
        and reduction.is_extremum
        and what.fill in (0, 1)
        and not numbers
    ):
        x, out = x.view(np.uint8), out.view(np.uint8)
    filters.apply(what, x, out, arrays.default_engine())
    return tensors[1]
